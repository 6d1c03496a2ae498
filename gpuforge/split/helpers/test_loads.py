"""Checks that an output's files load with only its own requirements: python test_loads.py PACKAGE."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

PREFIX = Path(os.environ["PREFIX"]).resolve()
RECORDS = {
    record["name"]: record
    for record in map(json.loads, map(Path.read_bytes, PREFIX.glob("conda-meta/*.json")))
}
DRIVER = r"libcuda\.so|libnvidia-\w+\.so"
GLIBC = r"lib(c|m|mvec|dl|rt|pthread|util|resolv|anl)\.so|ld-linux"
NO_GPU = rf"{DRIVER}|no NVIDIA driver|driver version is insufficient|No \w+ GPUs"
MODULE = r".*?site-packages/([\w/]+?)(?:/__init__)?(\.py|\.(?:cpython-[\w-]+|abi3)\.so)"
NOT_FOR_USERS = r"(^|\.)(\w*tests?|test\w*|\w*bench\w*|examples?|docs?|scripts|tools|setup|__main__)(\.|$)"


def lacking_libraries(path: Path) -> list[str]:
    """Return the libraries that the loader does not find, or finds only because this machine has them."""
    places = subprocess.run(["ldd", path], capture_output=True, text=True, check=False).stdout
    found = dict(re.findall(r"(\S+) => (.+?)(?: \(0x\w+\))?$", places, re.MULTILINE))
    # A library that lies in another folder of the environment is opened by its full path first.
    installed = {Path(name).name for record in RECORDS.values() for name in record["files"]}
    return [name for name in found if name not in installed and not re.match(f"{DRIVER}|{GLIBC}", name)]


def import_error(module: str) -> str:
    # An extension finds torch's libraries only once torch has loaded them.
    modules = f"torch, {module}" if "pytorch" in RECORDS else module
    command = [str(PREFIX / "bin/python"), "-I", "-c", f"import {modules}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return (done.stderr.strip() or f"exit status {done.returncode}") if done.returncode else ""


def modules_to_import(package: str) -> list[str]:
    """Return a core's top-level and compiled modules, or every module of an optional output."""
    found = [match for name in RECORDS[package]["files"] if (match := re.fullmatch(MODULE, name))]
    if package.endswith("-core"):
        found = [match for match in found if "/" not in match[1] or match[2] != ".py"]
    names = sorted(match[1].replace("/", ".") for match in found)
    return [name for name in names if not re.search(NOT_FOR_USERS, name)]


def main(package: str) -> None:
    faults = []
    for name in RECORDS[package]["files"]:
        path = PREFIX / name
        if not path.exists():
            faults.append(f"{name} points to a file that is not installed")
        elif path.is_file() and not path.is_symlink():
            with path.open("rb") as stream:
                is_binary = stream.read(4) == b"\x7fELF"
            for library in lacking_libraries(path) if is_binary else ():
                faults.append(f"{name}: {library}: cannot open shared object file")
    for module in modules_to_import(package):
        error = import_error(module)
        if re.search(NO_GPU, error):
            print(f"{module} is not imported, because it needs a GPU: {error.splitlines()[-1]}")
        elif error:
            faults.append(error)
        else:
            print(f"imported {module}")
    for fault in faults:
        print(f"error: {package} does not load by itself: {fault}", file=sys.stderr)
    sys.exit(bool(faults))


main(sys.argv[1])

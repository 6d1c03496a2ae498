"""Writes a package's wheel, which auditwheel completes with other packages' libraries, checks and tags."""

import json
import os
import re
import sys
import zipfile
from dataclasses import asdict
from pathlib import Path

from gpuforge.build.finalize import sdk_need_of
from gpuforge.build.wheels.groups import WheelGroup, WheelSource, is_from_the_machine
from gpuforge.build.wheels.layout import NO_PREFIX, lay_out
from gpuforge.build.wheels.metadata import outside_specs, stem_of, tags_of, write_metadata
from gpuforge.build.wheels.patching import patchelf, run_path_flags
from gpuforge.build.wheels.rebuilding import GLIBC, WheelFailure, too_new_library
from gpuforge.conda.tools import program
from gpuforge.facts.folders import read_path
from gpuforge.facts.metadata import SDK_NAME
from gpuforge.loader.manylinux import is_manylinux
from gpuforge.plan.builds import Plan
from gpuforge.pypi.wheel_file import ReproducibleWheel, pack_wheel
from gpuforge.util.folders import remove_folder
from gpuforge.util.graphs import reachable
from gpuforge.util.platforms import processor
from gpuforge.util.process import capture

# auditwheel finds libraries through LD_LIBRARY_PATH. Python itself must start with the user's value of that.
_AUDITWHEEL = """
import os, sys
from auditwheel.main import main
os.environ["LD_LIBRARY_PATH"] = sys.argv.pop(1)
sys.exit(main())
"""


def link_requirements(plan: Plan, source: WheelSource, prefix: Path, to_copy: bool) -> Path:
    """Install the source's third-party run requirements in the prefix, once, and return its lib/.

    Libraries that are `to_copy` into a wheel must not name the folder, which differs between checkouts.
    """
    from gpuforge.conda import solver  # slow to load

    if not prefix.exists():
        index = solver.Index(source.build.channels, source.build.output.subdir, to_install=True)
        records = index.solve(outside_specs(plan, source))
        named = NO_PREFIX.decode() if to_copy else None
        solver.link(records, prefix, platform=source.build.output.subdir, named_prefix=named)
    return prefix / "lib"


def why_not_to_copy(group: WheelGroup, source: WheelSource, folder: Path) -> str:
    """Return why a library that the wheel needs cannot be copied from the folder, or nothing."""
    reasons = []

    def needs(name: str) -> list[str]:
        """Return the libraries that one needs in turn, and note any reason against copying it."""
        path = (folder / name).resolve()
        (library,) = read_path(path)
        # A package may hold only a link to the machine's copy.
        if library.errors or not path.is_relative_to(folder.parent.resolve()):
            reasons.append(f"it needs {name}, which none of its requirements has in lib/")
        elif too_new := too_new_library(library):
            reasons.append(
                f"it needs {name}, which conda-forge builds for a newer {too_new} than manylinux has"
            )
        names = [
            needed for binary in library.binaries for needed in binary.needed if not is_manylinux(needed)
        ]
        reasons.extend(f"it needs {name}, which needs {needed}" for needed in names if is_of_a_gpu(needed))
        return [] if reasons else names

    def is_of_a_gpu(name: str) -> bool:
        return bool(group.library_wheel(name)) or is_from_the_machine(name)

    reachable(group.to_copy(source), needs)
    return reasons[0] if reasons else ""


def pack(plan: Plan, group: WheelGroup, source: WheelSource, folder: Path, libraries: Path | None) -> Path:
    """Write the wheel in the folder, and return it. The package's own files stay there, in prefix/."""
    stem, tree = stem_of(group, source), folder / "tree"
    tree.mkdir(parents=True)
    lay_out(group, source, folder / "prefix", tree, stem)
    write_metadata(plan, group, source, tree / f"{stem}.dist-info")
    if need := sdk_need_of(source.artifact, source.build.sdk):
        (tree / f"{stem}.dist-info" / SDK_NAME).write_text(json.dumps(asdict(need), indent=2))
    wheel = folder / ("-".join(filter(None, (stem, *tags_of(source)))) + ".whl")
    compression = zipfile.ZIP_STORED if source.linked else zipfile.ZIP_DEFLATED  # auditwheel unpacks it again
    pack_wheel(tree, wheel, compression)
    remove_folder(tree)
    return _run_auditwheel(group, source, wheel, libraries) if source.linked else wheel


def _lead_to_sdk(source: WheelSource, file: Path) -> None:
    """Add the SDK's folders to the run path of a file that links it. auditwheel would have taken them out."""
    sdk = source.build.sdk
    if not (sdk and sdk.run_paths):
        return
    with file.open("rb") as stream:
        if stream.read(4) != b"\x7fELF":
            return
    (artifact,) = read_path(file)
    for binary in artifact.binaries:
        links_it = any(name in sdk.libraries and not is_manylinux(name) for name in binary.needed)
        if links_it and (problem := patchelf(file, run_path_flags([*binary.runpath, *sdk.run_paths]))):
            raise WheelFailure(source.build, problem)


def _run_auditwheel(group: WheelGroup, source: WheelSource, wheel: Path, libraries: Path | None) -> Path:
    """Run `auditwheel repair`, and return the wheel that takes this one's place."""
    platform = "manylinux_{}_{}_{}".format(*GLIBC, processor(source.build.output.subdir))
    command = [sys.executable, "-P", "-c", _AUDITWHEEL, str(libraries or ""), "repair", str(wheel)]
    command += [f"--plat={platform}", "--only-plat", f"--wheel-dir={wheel.parent}/repaired"]
    command += [f"--exclude={library}" for library in group.not_to_copy(source)]
    env = {name: value for name, value in os.environ.items() if not name.startswith("AUDITWHEEL_")} | {
        "PATH": f"{Path(program('patchelf')).parent}{os.pathsep}{os.defpath}",
        "PYTHONHASHSEED": "0",  # it patches libraries in the order of its sets
        "AUDITWHEEL_ZIP_COMPRESSION_LEVEL": "0",
    }
    done = capture(command, env)
    if done.returncode:
        message = re.sub(r"^.*?error: ", "", done.stderr.strip().splitlines()[-1])
        raise WheelFailure(source.build, f"auditwheel refuses it: {message}")
    wheel.unlink()
    (repaired,) = (wheel.parent / "repaired").glob("*.whl")
    # Its zip file has the time of day, and modes that depend on the umask.
    final = wheel.with_name(repaired.name)
    with zipfile.ZipFile(repaired) as old, ReproducibleWheel(final, "w") as new:
        for entry in old.infolist():
            if not entry.is_dir() and entry.filename != new.record_path:
                file = Path(old.extract(entry, repaired.parent / "files"))
                _lead_to_sdk(source, file)
                new.add_file(entry.filename, file, entry.external_attr >> 16)
    remove_folder(repaired.parent)
    return final

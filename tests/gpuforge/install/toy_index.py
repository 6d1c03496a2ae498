"""A folder of toy wheels and sdists, with a toy torch, and a virtual environment to install them in."""

import hashlib
import os
import platform
import sys
import tarfile
import zipfile
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from gpuforge import api
from tests.gpuforge.environments import calling, defining, library
from tests.support import run, write_files

OLD, NEW, BOTH = "_ZN3c103oldEv", "_ZN3c103newEv", "_ZN3c104bothEv"
NATIVE = f"py3-none-linux_{platform.machine()}"
LOADS = "import ctypes, os\nctypes.CDLL(os.path.dirname(__file__) + '/{}', ctypes.RTLD_GLOBAL)\n"
# A build back end that needs nothing from an index. The wheel notes the torch that the build has seen.
BACKEND = """
import os, zipfile
def prepare_metadata_for_build_wheel(folder, config_settings=None):
    os.makedirs(os.path.join(folder, INFO))
    open(os.path.join(folder, INFO, "METADATA"), "w").write(METADATA)
    return INFO
def build_wheel(folder, config_settings=None, metadata_directory=None):
    assert "broken" not in NAME, "this project does not build"
    import torch
    files = {NAME + "/__init__.py": "BUILT_WITH = %r" % torch.__version__, INFO + "/METADATA": METADATA}
    files[INFO + "/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[INFO + "/RECORD"] = "".join(name + ",,\\n" for name in [*files, INFO + "/RECORD"])
    name = INFO.replace(".dist-info", "-py3-none-any.whl")
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        for member, text in files.items():
            wheel.writestr(member, text)
    return name
"""


@cache
def _library(name, source, *links):
    with TemporaryDirectory() as folder:
        needs = [library(Path(folder, link)) for link in links]
        return library(Path(folder, name), source, *needs, runpath="$ORIGIN/../torch/lib").read_bytes()


def _metadata(name, version, requires, extras=()):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Provides-Extra: {extra}" for extra in extras]
    return "\n".join([*lines, *(f"Requires-Dist: {spec}" for spec in requires)]) + "\n"


class ToyIndex:
    def __init__(self, folder):
        self.folder, self.files, self.prefix = folder, folder / "the wheels", folder / "my env"
        self.files.mkdir()
        run(sys.executable, "-m", "venv", "--without-pip", self.prefix)
        self.site = next(self.prefix.glob("lib/*/site-packages"))

    def wheel(self, name, version, *requires, code="", files=None, tag="py3-none-any", extras=()):
        module = name.replace("-", "_")
        info = f"{module}-{version}.dist-info"
        members = {f"{module}/__init__.py": code, **(files or {})}
        members[f"{info}/METADATA"] = _metadata(name, version, requires, extras)
        members[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n"
        members[f"{info}/RECORD"] = "".join(f"{member},,\n" for member in (*members, f"{info}/RECORD"))
        with zipfile.ZipFile(path := self.files / f"{module}-{version}-{tag}.whl", "w") as wheel:
            for member, content in members.items():
                wheel.writestr(member, content)
        return path

    def torch(self, version, *requires):
        """Add a torch. 2.10 has the symbol OLD, later ones NEW, and all have BOTH."""
        symbols = defining(OLD if version.startswith("2.10") else NEW, BOTH)
        files = {"torch/lib/libc10.so": _library("libc10.so", symbols)}
        files["torch/version.py"] = f"__version__ = '{version}'\n"
        code = "from .version import __version__\n" + LOADS.format("lib/libc10.so")
        return self.wheel("torch", version, *requires, code=code, files=files, tag=NATIVE)

    def extension(self, name, version, symbol, *requires, build=""):
        files = {f"{name}/_C.so": _library("_C.so", calling(symbol) + "void PyInit__C(void) {}", "libc10.so")}
        return self.wheel(
            name, version, *requires, code=LOADS.format("_C.so"), files=files, tag=build + NATIVE
        )

    def project(self, name, version, *requires):
        folder = self.folder / "sources" / f"{name}-{version}"
        values = {
            "NAME": name,
            "INFO": f"{folder.name}.dist-info",
            "METADATA": _metadata(name, version, requires),
        }
        settings = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        backend = "".join(f"{key} = {value!r}\n" for key, value in values.items()) + BACKEND
        write_files(folder, {"pyproject.toml": settings, "backend.py": backend})
        return folder

    def sdist(self, name, version, *requires):
        folder = self.project(name, version, *requires)
        with tarfile.open(path := self.files / f"{folder.name}.tar.gz", "w:gz") as archive:
            archive.add(folder, folder.name)
        return path

    def install(self, *specs, **options):
        return api.install(
            specs, **{"prefix": self.prefix, "gpus": "none", "find_links": self.files} | options
        )

    def given(self, *wheels):
        """Put the wheels into the environment, whether they fit or not."""
        for wheel in wheels:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(self.site)

    def versions(self):
        return {path.stem for path in self.site.glob("*.dist-info")}

    def evaluate(self, module, expression):
        return run(self.prefix / "bin/python", "-c", f"import {module}; print({expression})").stdout.strip()

    def snapshot(self):
        """Return every path in the environment, with the content of each file."""
        walk = os.walk(self.prefix)
        paths = [Path(folder, name) for folder, folders, files in walk for name in (*folders, *files)]
        return {
            path: path.is_file() and not path.is_symlink() and hashlib.sha256(path.read_bytes()).digest()
            for path in paths
        }

"""Lays a conda package's files out as a wheel.

What lay in site-packages stays there. The rest of the prefix moves, with its layout, to one folder there that
a family's wheels share, so a library still finds the plugins beside it.
"""

import configparser
import json
import os
import posixpath
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from conda_package_streaming.extract import extract_stream
from conda_package_streaming.package_streaming import stream_conda_component

from gpuforge.build.wheels.links import Links
from gpuforge.build.wheels.parts import SITE_PACKAGES, WheelGroup, WheelSource
from gpuforge.build.wheels.sources import WheelFailure
from gpuforge.conda.package import is_by_product, read_info
from gpuforge.conda.tools import program
from gpuforge.facts import Binary
from gpuforge.loader.manylinux import is_manylinux
from gpuforge.loader.survey import TORCH_LIBRARY
from gpuforge.util.process import capture

# For conda's own use, or for building against an environment.
_DROPPED = re.compile(
    r"etc/conda/.*|bin/\..*|(lib|share)/(cmake|pkgconfig)/.*|lib/[^/]*\.l?a|.*\.egg-info(/.*)?"
    r"|.*\.dist-info/(INSTALLER|REQUESTED|RECORD|WHEEL|direct_url\.json|uv_\w+\.json)"
)
_SCRIPT = re.compile(r"(bin|python-scripts)/([^/]+)")
NO_PREFIX = "/nonexistent"
_NO_PREFIX = NO_PREFIX.encode()
_LAUNCHER = """#!python
import os
import sys

places = (os.path.join(folder, {place!r}) for folder in sys.path[1:])
os.execv(next(filter(os.path.exists, places)), sys.argv)
"""


def unpack(package: Path, folder: Path) -> None:
    extract_stream(stream_conda_component(str(package)), folder)


def place_in(family: WheelGroup, path: str) -> str:
    """Return where a path of the conda prefix lies, from site-packages."""
    if found := SITE_PACKAGES.match(f"{path}/"):
        return path[found.end() :]
    return f"{family.main.name.replace('-', '_')}.prefix/{path}"


def lay_out(family: WheelGroup, part: WheelSource, unpacked: Path, wheel: Path, stem: str) -> None:
    """Fill the folder `wheel`. `stem` is NAME-VERSION, as in the names of its own folders."""
    links = Links(unpacked, part.artifact.members)
    _refuse_to_lose(family, part, links.dropped)
    _forget_prefix(part, unpacked)
    binaries = {binary.path: binary for binary in part.linked}
    entry_points = _entry_points(unpacked, part)
    for name, real in links.files():
        source, script, binary = unpacked / real, _SCRIPT.fullmatch(name), binaries.get(real)
        if is_by_product(name) or _DROPPED.fullmatch(name) or (script and script[2] in entry_points):
            continue
        is_link = name != real and name in part.artifact.members  # and not a file in a linked folder
        if is_link and binary and not script and not SITE_PACKAGES.match(name):
            if name != _as_loaded(binary):
                links.dropped[name] = f"the library is stored once, as {_as_loaded(binary)}"
            continue
        place = place_in(family, _as_loaded(binary) if binary and name == real else name)
        place = re.sub(r"^[^/]+(?=\.dist-info/)", lambda _: stem, place)
        if script:
            launcher = wheel / f"{stem}.data/scripts" / script[2]
            text = _LAUNCHER.format(place=place).encode() if binary else source.read_bytes()
            _write_script(launcher, re.sub(rb"\A#!\S*/(env )?python[\d.]*", b"#!python", text))
        if binary or not script:
            _copy(source, wheel / place)
        if binary:
            _set_run_path(part, wheel / place, _run_path(family, part, binary, place))
    part.dropped_links = {name: why for name, why in sorted(links.dropped.items()) if not is_by_product(name)}


def _refuse_to_lose(family: WheelGroup, part: WheelSource, dropped: Mapping[str, str]) -> None:
    """auditwheel would take the machine's copy of a library that the wheel needs and lacks."""
    own = {name for name in part.needed if not is_manylinux(name)} - set(family.not_to_copy(part))
    own -= {posixpath.basename(name) for name in part.artifact.members if name not in dropped}
    for name, why in dropped.items():
        if posixpath.basename(name) in own or name == part.metadata:
            raise WheelFailure(part.build, f"it needs the link {name}, and {why}. Install the file itself")


def _as_loaded(binary: Binary) -> str:
    soname = binary.dynamic.soname if binary.dynamic else ""
    is_versioned = soname and posixpath.basename(binary.path).startswith(soname)
    return posixpath.join(posixpath.dirname(binary.path), soname) if is_versioned else binary.path


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    target.chmod(0o755 if source.stat().st_mode & 0o100 else 0o644)


def _write_script(path: Path, text: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(re.sub(rb"\A#!" + _NO_PREFIX + rb"/bin/", b"#!/usr/bin/env ", text))
    path.chmod(0o755)


def _entry_points(unpacked: Path, part: WheelSource) -> set[str]:
    """Return the scripts that pip writes itself."""
    table = configparser.ConfigParser(delimiters="=", interpolation=None)
    table.optionxform = str  # type: ignore[assignment, method-assign]
    table.read((unpacked / part.metadata).with_name("entry_points.txt") if part.metadata else [], "utf-8")
    return {name for kind in ("console_scripts", "gui_scripts") if kind in table for name in table[kind]}


def _forget_prefix(part: WheelSource, unpacked: Path) -> None:
    """Replace the path of the build's environment, as conda does when it installs a package."""
    for entry in json.loads(read_info(part.package, ["paths.json"])["paths.json"])["paths"]:
        path, prefix = unpacked / entry["_path"], entry.get("prefix_placeholder", "").encode()
        if prefix and path.is_file() and not path.is_symlink():
            path.chmod(path.stat().st_mode | 0o200)
            path.write_bytes(_without(prefix, path.read_bytes(), entry.get("file_mode") == "binary"))


def _without(prefix: bytes, content: bytes, is_binary: bool) -> bytes:
    def padded(string: re.Match[bytes]) -> bytes:
        return string[0].replace(prefix, _NO_PREFIX).ljust(len(string[0]), b"\0")

    if is_binary:
        return re.sub(re.escape(prefix) + rb"[^\0]*", padded, content)
    return content.replace(prefix, _NO_PREFIX)


def _run_path(family: WheelGroup, part: WheelSource, binary: Binary, place: str) -> list[str]:
    """Return the folders that the binary must search, each from its own."""
    members = [name for one in family.with_required(part) for name in one.artifact.members]
    present = {posixpath.dirname(name) for name in members}
    old = (re.sub(r"^\$\{?ORIGIN\}?", posixpath.dirname(binary.path) or ".", one) for one in binary.runpath)
    folders = [place_in(family, folder) for folder in map(posixpath.normpath, old) if folder in present]
    for library in binary.needed:
        if holders := [name for name in members if posixpath.basename(name) == library]:
            folders.append(place_in(family, posixpath.dirname(holders[0])))
        elif wheel := family.library_wheel(library):
            folders.append(wheel.folder)
        elif TORCH_LIBRARY.fullmatch(library):
            folders.append("torch/lib")
    steps = (posixpath.relpath(f"/{folder}", f"/{posixpath.dirname(place)}") for folder in folders)
    return list(dict.fromkeys(f"$ORIGIN/{step}".removesuffix("/.") for step in steps))


def _set_run_path(part: WheelSource, path: Path, folders: list[str]) -> None:
    if any(binary.runpath for binary in part.linked) or folders:
        change = ["--force-rpath", "--set-rpath", ":".join(folders)] if folders else ["--remove-rpath"]
        done = capture([program("patchelf"), *change, str(path)], os.environ)
        if done.returncode and "statically linked" not in done.stderr:
            raise WheelFailure(part.build, f"patchelf cannot change {path.name}: {done.stderr.strip()}")

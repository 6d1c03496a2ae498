"""Lays a conda package's files out as a wheel.

What lay in site-packages stays there. The rest of the prefix moves, with its layout, to one folder there that
a group's wheels share, so a library still finds the plugins beside it.
"""

import configparser
import json
import posixpath
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from conda_package_streaming.extract import extract_stream
from conda_package_streaming.package_streaming import stream_conda_component

from gpuforge.build.wheels.groups import SITE_PACKAGES, WheelGroup, WheelSource
from gpuforge.build.wheels.links import Links
from gpuforge.build.wheels.patching import from_origin, patchelf, run_path_flags
from gpuforge.build.wheels.rebuilding import WheelFailure
from gpuforge.conda.package import is_by_product, read_info
from gpuforge.facts import Binary
from gpuforge.loader.manylinux import is_manylinux
from gpuforge.loader.survey import TORCH_LIBRARY

# For conda's own use, or for building against an environment.
_DROPPED = re.compile(
    r"etc/conda/.*|bin/\..*|(lib|share)/(cmake|pkgconfig)/.*|lib/[^/]*\.l?a|.*\.egg-info(/.*)?"
    r"|.*\.dist-info/(INSTALLER|REQUESTED|RECORD|WHEEL|direct_url\.json|uv_\w+\.json)"
)
_SCRIPT = re.compile(r"(bin|python-scripts)/([^/]+)")
NO_PREFIX = b"/nonexistent"
_LAUNCHER = """#!python
import sys

places = (os.path.join(folder, {place!r}) for folder in sys.path[1:])
os.execv(next(filter(os.path.exists, places)), sys.argv)
"""


def place_in(group: WheelGroup, path: str) -> str:
    """Return a conda file's path in the wheel. One outside site-packages goes below NAME.prefix/."""
    if site := SITE_PACKAGES.match(f"{path}/"):
        return path[site.end() :]
    return f"{group.main.name.replace('-', '_')}.prefix/{path}"


def lay_out(group: WheelGroup, source: WheelSource, unpacked: Path, wheel: Path, stem: str) -> None:
    """Extract the package into `unpacked`, and copy its files to their places in the folder `wheel`.

    `stem` is NAME-VERSION, as in the names of the .dist-info and .data folders.
    """
    extract_stream(stream_conda_component(str(source.package)), unpacked)
    links = Links(unpacked, source.artifact.members)
    _check_dropped_links(group, source, links.dropped)
    _replace_prefix(source, unpacked)
    binaries = {binary.path: binary for binary in source.linked}
    entry_points = _entry_points(unpacked, source)
    for name, real in links.files():
        file = unpacked / real
        script = _SCRIPT.fullmatch(name)
        binary = binaries.get(real)
        if is_by_product(name) or _DROPPED.fullmatch(name) or (script and script[2] in entry_points):
            continue
        is_link = name != real and name in source.artifact.members  # and not a file in a linked folder
        if is_link and binary and not script and not SITE_PACKAGES.match(name):
            if name != _soname_path(binary, unpacked):
                links.dropped[name] = f"the library is stored once, as {_soname_path(binary, unpacked)}"
            continue
        place = place_in(group, _soname_path(binary, unpacked) if binary and name == real else name)
        place = re.sub(r"^[^/]+(?=\.dist-info/)", lambda _: stem, place)
        if script:
            launcher = wheel / f"{stem}.data/scripts" / script[2]
            text = _LAUNCHER.format(place=place).encode() if binary else file.read_bytes()
            _write_script(launcher, re.sub(rb"\A#!\S*/(env )?python[\d.]*", b"#!python", text))
        if binary or not script:
            _copy(file, wheel / place)
        if binary:
            _set_run_path(source, wheel / place, _run_path(group, source, binary, place))
    source.dropped_links = {
        name: why for name, why in sorted(links.dropped.items()) if not is_by_product(name)
    }


def _check_dropped_links(group: WheelGroup, source: WheelSource, dropped: Mapping[str, str]) -> None:
    """Refuse a wheel that needs a dropped link. auditwheel would take the machine's copy of that library."""
    lacking = {name for name in source.needed if not is_manylinux(name)} - set(group.not_to_copy(source))
    lacking -= {posixpath.basename(name) for name in source.artifact.members if name not in dropped}
    for name, why in dropped.items():
        if posixpath.basename(name) in lacking or name == source.metadata:
            raise WheelFailure(source.build, f"it needs the link {name}, and {why}. Install the file itself")


def _soname_path(binary: Binary, unpacked: Path) -> str:
    """Return the path by which the loader asks for a library: lib/libx.so.1 for lib/libx.so.1.2."""
    soname = binary.dynamic.soname if binary.dynamic else ""
    if not soname:
        return binary.path
    path = posixpath.join(posixpath.dirname(binary.path), soname)
    is_linked = (unpacked / path).resolve() == (unpacked / binary.path).resolve()
    return path if is_linked or binary.path.startswith(path) else binary.path


def _copy(file: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, target)
    target.chmod(0o755 if file.stat().st_mode & 0o100 else 0o644)


def _write_script(path: Path, text: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(re.sub(rb"\A#!" + NO_PREFIX + rb"/bin/", b"#!/usr/bin/env ", text))
    path.chmod(0o755)


def _entry_points(unpacked: Path, source: WheelSource) -> set[str]:
    """Return the scripts that pip writes itself."""
    table = configparser.ConfigParser(delimiters="=", interpolation=None)
    table.optionxform = str  # type: ignore[assignment, method-assign]
    table.read((unpacked / source.metadata).with_name("entry_points.txt") if source.metadata else [], "utf-8")
    return {name for kind in ("console_scripts", "gui_scripts") if kind in table for name in table[kind]}


def _replace_prefix(source: WheelSource, unpacked: Path) -> None:
    """Replace the path of the build's environment, as conda does when it installs a package."""
    for entry in json.loads(read_info(source.package, ["paths.json"])["paths.json"])["paths"]:
        path = unpacked / entry["_path"]
        prefix = entry.get("prefix_placeholder", "").encode()
        if prefix and path.is_file() and not path.is_symlink():
            path.chmod(path.stat().st_mode | 0o200)
            path.write_bytes(
                _with_prefix_replaced(prefix, path.read_bytes(), entry.get("file_mode") == "binary")
            )


def _with_prefix_replaced(prefix: bytes, content: bytes, is_binary: bool) -> bytes:
    """Return a file's content without the prefix. Each string in a binary is padded to its old length."""

    def padded(string: re.Match[bytes]) -> bytes:
        return string[0].replace(prefix, NO_PREFIX).ljust(len(string[0]), b"\0")

    if is_binary:
        return re.sub(re.escape(prefix) + rb"[^\0]*", padded, content)
    return content.replace(prefix, NO_PREFIX)


def _run_path(group: WheelGroup, source: WheelSource, binary: Binary, place: str) -> list[str]:
    """Return the binary's run path in the wheel, with each folder relative to $ORIGIN."""
    members = [name for required in group.with_required(source) for name in required.artifact.members]
    present = {posixpath.dirname(name) for name in members}
    origin = posixpath.dirname(binary.path) or "."
    old = (re.sub(r"^\$\{?ORIGIN\}?", origin, entry) for entry in binary.runpath)
    folders = [place_in(group, folder) for folder in map(posixpath.normpath, old) if folder in present]
    for library in binary.needed:
        if copies := [name for name in members if posixpath.basename(name) == library]:
            folders.append(place_in(group, posixpath.dirname(copies[0])))
        elif wheel := group.library_wheel(library):
            folders.extend(wheel.folders)
        elif TORCH_LIBRARY.fullmatch(library):
            folders.append("torch/lib")
    return from_origin([f"/{folder}" for folder in folders], f"/{place}")


def _set_run_path(source: WheelSource, path: Path, folders: list[str]) -> None:
    """Write a binary's RPATH with patchelf, or remove it if there are no folders."""
    may_change = folders or any(binary.runpath for binary in source.linked)
    if may_change and (problem := patchelf(path, run_path_flags(folders))):
        raise WheelFailure(source.build, problem)

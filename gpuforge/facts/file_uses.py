"""Reads from built packages what each of their files links, opens and imports."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from conda_package_streaming.package_streaming import stream_conda_component

from gpuforge.conda.package import is_by_product
from gpuforge.errors import GpuforgeError
from gpuforge.facts import Binary
from gpuforge.facts.archives import read_archive
from gpuforge.facts.parts import PARTS
from gpuforge.facts.python_files import read_python

SITE = "site-packages/"
_LIBRARY_NAME = re.compile(rb"lib[\w+.-]{1,100}?\.so(?:\.\d+)*(?=\0)")
_IN_CMAKE = re.compile(rb"\$\{_IMPORT_PREFIX\}/([^\"\s;]+)")
_MODULE = re.compile(r"(?P<stem>[\w/]+?)(/__init__)?(\.py|(\.[\w-]+)?\.so)")
# pip starts a script by way of sh, if Python's path is too long for the first line.
_PYTHON_SCRIPT = re.compile(rb"#!(/bin/sh\n'''exec')?.*python")
_CHUNK = 4 << 20


@dataclass
class File:
    """One file, as it is in any of the variants. Its path has site-packages/ for each Python's folder."""

    path: str
    is_binary: bool = False  # a program or a shared library
    is_compiled: bool = False  # one of those, or a static library
    has_gpu_code: bool = False
    module: str = ""  # the name that Python imports it by
    links: set[str] = field(default_factory=set)  # libraries without which it does not load
    opens: set[str] = field(default_factory=set)  # libraries that it may open as it runs
    imports: set[str] = field(default_factory=set)  # modules without which it does not load
    may_import: set[str] = field(default_factory=set)
    points_to: set[str] = field(default_factory=set)  # paths: a link's target, or what a CMake file lists
    plugin_for: set[str] = field(default_factory=set)  # parts
    has_code_for: set[str] = field(default_factory=set)  # parts whose symbols or static copy it holds

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)


def read_files(packages: Iterable[Path]) -> dict[str, File]:
    """Return the files of several packages, by path. The builder's own are left out."""
    files: dict[str, File] = {}
    for package in packages:
        artifact = read_archive(package)
        if artifact.errors:
            raise GpuforgeError(f"{package.name}: {artifact.errors[0]}", "Build it again with --force.")
        binaries = {binary.path: binary for binary in artifact.binaries if binary.kind != "kernel"}
        for archive, member in stream_conda_component(str(package)):
            if member.isdir() or is_by_product(member.name):
                continue
            path = common_path(member.name)
            file = files.setdefault(path, File(path))
            if target := artifact.links.get(member.name):
                joined = posixpath.normpath(posixpath.join(posixpath.dirname(member.name), target))
                file.points_to.add(common_path(joined))
            elif content := archive.extractfile(member):
                if member.name in binaries:
                    _read_binary(file, binaries[member.name], content)
                else:
                    _read_text(file, content)
    return files


def common_path(path: str) -> str:
    """Return a path that is the same for every Python, and in a package that is built for all of them."""
    return re.sub(r"^python-scripts/", "bin/", re.sub(rf"^lib/python3\.\d+t?/{SITE}", SITE, path))


def _module_of(path: str) -> str:
    """Return the name that Python imports a file by, or nothing if it is no module."""
    match = _MODULE.fullmatch(path.removeprefix(SITE)) if path.startswith(SITE) else None
    return match["stem"].replace("/", ".") if match else ""


def _read_binary(file: File, binary: Binary, content: IO[bytes]) -> None:
    """Add to `file` what a binary links, what it may open with dlopen, and which parts show in its bytes."""
    file.is_compiled = True
    marked, named, window = set[str](), set[str](), b""
    while chunk := content.read(_CHUNK):
        window = window[-200:] + chunk  # a name may lie across two chunks
        marked.update(part.name for part in PARTS if any(mark in window for mark in part.marks))
        file.has_code_for.update(part.name for part in PARTS if any(trace in window for trace in part.traces))
        named.update(name.decode() for name in _LIBRARY_NAME.findall(window))
    if not binary.dynamic:
        return
    file.is_binary = True
    file.has_gpu_code |= bool(binary.code)
    file.links.update(binary.needed)
    file.plugin_for |= marked
    if binary.dynamic.is_python_module:
        file.module = _module_of(file.path)
    if any(names & {b"dlopen", b"dlmopen"} for names in binary.dynamic.imports.values()):
        file.opens |= named
    file.opens -= {*file.links, binary.dynamic.soname}


def _read_text(file: File, content: IO[bytes]) -> None:
    """Add to `file` the paths that a CMake file lists, or what a Python file imports and opens."""
    start = content.read(1000)
    if file.path.endswith(".cmake"):
        listed = _IN_CMAKE.findall(start + content.read())
        file.points_to.update(common_path(path.decode(errors="replace")) for path in listed)
    elif file.path.endswith(".py") or _PYTHON_SCRIPT.match(start):
        file.module = _module_of(file.path)
        package = posixpath.dirname(file.path).removeprefix(SITE).replace("/", ".") if file.module else ""
        needed, possible = read_python(start + content.read(), package)
        file.links.update(needed.libraries)
        file.opens.update(possible.libraries - needed.libraries)
        file.imports.update(needed.modules)
        file.may_import.update(possible.modules - needed.modules)

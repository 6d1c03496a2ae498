"""What the loader can open: the files of an environment, or of packages as if they were installed."""

import os
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from gpuforge.facts import Artifact
from gpuforge.facts.environments import base_prefix
from gpuforge.facts.members import read_members
from gpuforge.loader import Library

_PYTHON_CODE = re.compile(r"^(lib/python[\d.t]+/)?site-packages/")
_MAX_LINKS = 40  # as in Linux


class Installed:
    """An environment on the disk. Files outside it and its packages count only with `sees_system_files`.

    The conda environment whose Python a virtual environment runs counts as a part of it, and so do the
    folders of `library_path`.
    """

    def __init__(
        self,
        prefix: str,
        artifacts: Sequence[Artifact],
        sees_system_files: bool,
        library_path: Sequence[str] = (),
    ) -> None:
        self.prefix, self._sees_system_files = prefix, sees_system_files
        base = base_prefix(Path(prefix))
        roots = [prefix, *library_path]
        if base and (base / "conda-meta").is_dir():
            roots.append(str(base))
        self._roots = tuple(f"{root}/" for root in roots)
        self.tried: dict[str, Library | None] = {}  # every path that was asked for
        self._by_path: dict[str, Library | None] = {}
        for artifact in artifacts:  # of two packages with one path, pip's comes later and is on the disk
            for binary in artifact.binaries:
                if binary.dynamic:
                    # Where the file is a link into a cache, it is still opened under its own name.
                    folder, _, name = f"{prefix}/{binary.path}".rpartition("/")
                    path = f"{os.path.realpath(folder)}/{name}"
                    self._by_path[os.path.realpath(path)] = Library(path, artifact, binary)
        self.libraries = [library for library in self._by_path.values() if library]

    def open(self, path: str) -> Library | None:
        """Return the file at an absolute path, if there is one."""
        if path not in self.tried:
            self.tried[path] = self._open(os.path.realpath(path)) if os.access(path, os.R_OK) else None
        return self.tried[path]

    def _open(self, path: str) -> Library | None:
        if path not in self._by_path and (self._sees_system_files or path.startswith(self._roots)):
            self._by_path[path] = read_library(path)
        return self._by_path.get(path)


def read_library(path: str) -> Library | None:
    """Read a file that belongs to no package. Return None unless it is a dynamically linked ELF file."""
    alone = Artifact(path, "file")
    read_members(alone, Path("/"), [path])
    return next((Library(path, None, binary) for binary in alone.binaries if binary.dynamic), None)


class Unpacked:
    """Packages, as they would lie in a new environment."""

    def __init__(
        self, artifacts: Sequence[Artifact], prefix: str = "/environment", beside: Sequence[Artifact] = ()
    ) -> None:
        """The packages `beside`, which are installed at `prefix`, show where Python code goes."""
        self.prefix = prefix
        names = (name for artifact in (*beside, *artifacts) for name in artifact.members)
        sites = (match[0] for name in names if (match := _PYTHON_CODE.match(name)) and match[1])
        self._site = next(sites, "lib/python3/site-packages/")
        self._files: dict[str, Library] = {}
        self._links: dict[str, str] = {}
        for artifact in artifacts:
            for name, target in artifact.links.items():
                self._links[self._install_path(artifact, name)] = target
            for binary in artifact.binaries:
                if binary.dynamic:
                    path = self._install_path(artifact, binary.path)
                    self._files[path] = Library(path, artifact, binary)
        self.libraries = list(self._files.values())

    def _install_path(self, artifact: Artifact, name: str) -> str:
        """Return the absolute path at which an installer would put a file of a package."""
        if artifact.kind != "wheel":
            name = _PYTHON_CODE.sub(self._site, name)
        elif data := re.fullmatch(r"[^/]+\.data/(\w+)/(.*)", name):
            name = {"scripts": "bin/", "data": ""}.get(data[1], self._site) + data[2]
        else:
            name = self._site + name
        return posixpath.normpath(f"{self.prefix}/{name}")

    def open(self, path: str) -> Library | None:
        """Return the file at a path, following the packages' symbolic links as the kernel would."""
        resolved = ""
        steps = path.split("/")[::-1]  # a stack, with the next step on top
        links_followed = 0
        while steps and links_followed < _MAX_LINKS:
            step = steps.pop()
            if step == "..":
                resolved = resolved.rpartition("/")[0]
            elif target := self._links.get(f"{resolved}/{step}"):
                links_followed += 1
                if target.startswith("/"):
                    resolved = ""
                steps += target.split("/")[::-1]
            elif step not in ("", "."):
                resolved += f"/{step}"
        return self._files.get(resolved)


class Changed(Installed):
    """An environment on the disk, as it would be with some archives `added` and some packages `dropped`."""

    def __init__(
        self,
        prefix: str,
        installed: Sequence[Artifact],
        added: Sequence[Artifact],
        dropped: Sequence[Artifact],
        sees_system_files: bool,
        library_path: Sequence[str],
    ) -> None:
        super().__init__(
            prefix, [old for old in installed if old not in dropped], sees_system_files, library_path
        )
        self._added = Unpacked(added, prefix, beside=installed)
        self._gone = {f"{prefix}/{name}" for artifact in dropped for name in artifact.members}
        self.libraries += self._added.libraries

    def open(self, path: str) -> Library | None:
        real = os.path.realpath(path)
        if library := self._added.open(path) or self._added.open(real):
            return library
        # A run path may lead through a folder that only an added package has.
        return super().open(real) if self._gone.isdisjoint((real, posixpath.normpath(path))) else None


Files = Installed | Unpacked  # each has a prefix, its linked libraries, and `open`

"""The folder in the cache where one project is built for one kind of environment."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gpuforge.build.job_setup import lock_folder
from gpuforge.install.source.opening import Source
from gpuforge.toolchain.target import Target
from gpuforge.util.cache import BUILDS, CACHE_LOCK, cache_folder
from gpuforge.util.digest import digest
from gpuforge.util.folders import remove_folder
from gpuforge.util.locks import lock


@dataclass(frozen=True)
class Workspace:
    source: Source
    target: Target
    in_place: bool  # whether the build runs in the user's own folder, as for -e

    @property
    def folder(self) -> Path:
        """The same path in every run, since ccache serves an object only where its paths are the same."""
        torch = self.target.torch.version if self.target.torch else ""
        key = digest([self.target.python_abi, torch, list(map(str, self.target.architectures))])
        name = re.sub(r"[^\w.-]", "_", self.source.label, flags=re.ASCII)[:40]
        return cache_folder() / BUILDS / f"{name}-{key[:8]}________"  # as `clean` knows build folders

    @property
    def log(self) -> Path:
        return self.folder / "build.log"

    @property
    def statistics(self) -> Path:
        """The file in which ccache lists each compile."""
        return self.folder / "compiles.log"

    @property
    def overlay(self) -> Path:
        return self.folder / "overlay"

    @property
    def home(self) -> Path:
        return self.folder / "home"

    @property
    def bytecode(self) -> Path:
        return self.folder / "bytecode"

    @property
    def temporary(self) -> Path:
        return self.folder / "tmp"

    @property
    def copy(self) -> Path:
        """Where the sources are copied to. UnitWatcher names a unit by its path below bld/work."""
        return self.folder / "bld/work" / self.folder.name.rpartition("-")[0]

    @property
    def output(self) -> Path:
        """Where the backend writes. Another run may empty it as soon as the lock is free."""
        return self.folder / "output"

    @property
    def needs_file(self) -> Path:
        # An edit must not make -e find out everything again.
        sources = self.source.url if self.in_place else self.source.identity
        target = self.target
        return self.folder / f"needs-{digest([sources, target.backend, str(target.prefix)])}.json"

    def reset(self) -> Path:
        """Remove all that an earlier attempt has left, and return the folder to build in.

        An object may be half written, or older than its headers. ccache has the ones that are right.
        """
        self.remove_products()
        for folder in (self.output, self.temporary, self.home):
            folder.mkdir(parents=True, exist_ok=True)
        for file in (self.log, self.statistics):
            file.write_bytes(b"")
        return self.source.folder if self.in_place else self.source.copy_to(self.copy)

    def remove_products(self) -> None:
        # Another release's file may have the same size and time, which is all that Python compares.
        own_bytecode = self.bytecode / self.folder.relative_to("/")
        for folder in (self.copy.parent, self.output, self.temporary, own_bytecode):
            remove_folder(folder)

    def note(self, text: str) -> None:
        """Add a line to the log."""
        with self.log.open("a", encoding="utf-8") as log:
            print(text, file=log)


@contextmanager
def open_workspace(source: Source, target: Target, in_place: bool = False) -> Iterator[Workspace]:
    """Give the workspace once no other process builds in it, and keep `clean` from the tools meanwhile."""
    workspace = Workspace(source, target, in_place)
    with lock(cache_folder() / CACHE_LOCK, shared=True), lock_folder(workspace.folder):
        yield workspace

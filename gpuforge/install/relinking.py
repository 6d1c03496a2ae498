"""Points built binaries at libraries that will still be there when the toolchain is gone.

A library comes from the wheel itself, torch, the GPU vendor's wheel, the environment or an installed toolkit.
Any other that the toolchain has is copied into the wheel. The driver, and what every Linux has, are left to
the machine.
"""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpuforge.build.wheels.groups import SITE_LIBRARIES, is_from_the_machine
from gpuforge.build.wheels.patching import from_origin, patchelf, run_path_flags
from gpuforge.errors import GpuforgeError
from gpuforge.facts import Artifact, Binary
from gpuforge.facts.environments import site_folders
from gpuforge.facts.members import read_members
from gpuforge.gpu.toolkit import LibraryWheel
from gpuforge.loader.manylinux import is_manylinux
from gpuforge.loader.survey import TORCH_LIBRARY
from gpuforge.toolchain import Toolchain
from gpuforge.toolchain.needs import linker_name
from gpuforge.util.cache import cache_folder
from gpuforge.util.digest import file_digest

# A copy's name has a hash, since a process loads only one library of each name, whichever wheel it is from.
_COPY_MARK = re.compile(r"-copy[0-9a-f]{8}(?=\.so)")


@dataclass(frozen=True)
class Linked:
    """A binary to relink."""

    file: Path  # where it is now
    place: Path  # where it will be loaded from
    binary: Binary

    @property
    def stays(self) -> bool:
        """Whether it lies in the user's project, and so does not move with the environment."""
        return self.file == self.place


def read_linked(places: Mapping[Path, Path]) -> list[Linked]:
    """Return those of the files that are dynamically linked, given where each will be loaded from."""
    artifact = Artifact("", "file")
    read_members(artifact, Path("/"), map(str, places))
    binaries = (binary for binary in artifact.binaries if binary.dynamic)
    return [Linked(Path(binary.path), places[Path(binary.path)], binary) for binary in binaries]


def site_of(toolchain: Toolchain) -> Path:
    """Return the folder that the target's wheels are installed in."""
    target = toolchain.target
    flags = "t" if target.python_abi.endswith("t") else ""
    return target.prefix.resolve() / f"lib/python{target.python_version}{flags}/site-packages"


class Relinker:
    """Relinks the binaries of one wheel, and collects what the wheel then needs."""

    def __init__(self, toolchain: Toolchain, binaries: list[Linked], copies: Path) -> None:
        """`copies` is the folder, at the top of the unpacked wheel, for the libraries that are copied."""
        self._toolchain, self._target = toolchain, toolchain.target
        self._prefix, self._site = self._target.prefix.resolve(), site_of(toolchain)
        self._own, self._copies = binaries, copies
        self.requirements: list[str] = []  # on the vendor's wheels
        self.environment_libraries: set[str] = set()  # those that a conda environment's lib/ must have
        self.linked_files: set[Path] = set()  # the libraries of other installed packages

    def relink(self, linked: Linked) -> None:
        """Give one binary its lasting run path, and copy the libraries that it needs."""
        binary = linked.binary
        folders: list[Path] = []
        renames = []
        for needed in binary.needed:
            name = _COPY_MARK.sub("", Path(needed).name)
            is_copied = _COPY_MARK.search(needed)  # by an earlier editable build
            found: list[Path] | None
            if runtime := self._in_runtime(name):
                name, found = runtime
            else:
                found = None if is_copied else self._lasting_folders(name, needed, linked)
            if found is None and (original := self._in_toolchain(name)):
                name, found = self._copy(name, original), [self._site / self._copies.name]
            elif not found:
                name = needed
            folders += found or []
            if name != needed:
                renames += ["--replace-needed", needed, name]
        # The binary may also open libraries itself, from a folder that its project gave it.
        folders += [folder for folder in self._searched(binary) if self._is_installed(folder)]
        run_path = [entry for entry in binary.runpath if entry.startswith("$")]
        for folder in folders:
            moves_along = not linked.stays and folder.is_relative_to(self._prefix)
            run_path += from_origin([folder], linked.place) if moves_along else [str(folder)]
        run_path = list(dict.fromkeys(run_path))
        if renames:
            _patch(linked.file, renames)
        if run_path != binary.runpath:
            _patch(linked.file, run_path_flags(run_path))

    def _in_runtime(self, name: str) -> tuple[str, list[Path]] | None:
        """Return the file name and the folders by which one of the toolkit's installed libraries is found."""
        if not is_from_the_machine(name) or any(other.place.name == name for other in self._own):
            return None
        torch, folders = self._target.torch, self._target.runtime_folders
        for folder in folders:
            is_torchs = torch and folder == torch.folder / "lib"
            # torch's wheels keep their copies under names with no version.
            names = [name, linker_name(name)] if is_torchs else [name]
            if not (file_name := next((other for other in names if (folder / other).exists()), "")):
                continue
            if is_torchs and not self._links_torch:
                self.requirements.append("torch")
            if folder == self._target.prefix / "lib":
                self.environment_libraries.add(name)
            if folder.is_relative_to(self._target.prefix):
                return file_name, [folder.resolve()]
            return file_name, [other for other in folders if other.resolve() == folder.resolve()]
        return None

    def _lasting_folders(self, name: str, needed: str, linked: Linked) -> list[Path] | None:
        """Return the folders to search for a library, which may be none, or None if it must be copied."""
        if own := [other.place.parent for other in self._own if other.place.name == name]:
            return [linked.place.parent if linked.place.parent in own else own[0]]
        if is_manylinux(name):  # a second libstdc++ beside torch's would crash the process
            return []
        torch = self._target.torch
        in_environment = self._is_conda and (self._prefix / "lib" / name).exists()
        if wheel := self._library_wheel(name):
            folders = [self._site / folder for folder in wheel.folders]
            if not in_environment or any((folder / name).exists() for folder in folders):
                self.requirements.append(wheel.requirement)
                return [*folders, *self._in_other_sites(folders)]
        # That includes its OpenMP, of which a process should have only one.
        elif torch and self._links_torch and (torch.folder / "lib" / name).exists():
            folders = [self._site / "torch/lib"]
            return [*folders, *self._in_other_sites(folders)]
        if in_environment:
            self.environment_libraries.add(name)
            return [self._prefix / "lib"]
        searched = [Path(needed).parent] if needed.startswith("/") else self._searched(linked.binary)
        for folder in searched:
            if (folder / name).exists() and not self._is_temporary(folder):
                if self._is_installed(folder):
                    self.linked_files.add(folder / name)
                return [folder]
        is_the_sites = any(re.fullmatch(pattern, name) for pattern in SITE_LIBRARIES)
        return [] if is_the_sites or is_from_the_machine(name) or TORCH_LIBRARY.fullmatch(name) else None

    def _copy(self, name: str, original: Path) -> str:
        """Copy a library into the wheel, with those that it needs in turn, and return its name there."""
        stem, _, ending = name.partition(".so")
        copy = self._copies / f"{stem}-copy{file_digest(original)[:8]}.so{ending}"
        if not copy.exists():
            self._copies.mkdir(exist_ok=True)
            shutil.copyfile(original, copy)
            _patch(copy, ["--remove-rpath"])
            _patch(copy, ["--set-soname", copy.name])
            for linked in read_linked({copy: self._site / self._copies.name / copy.name}):
                self.relink(linked)
        return copy.name

    def _in_toolchain(self, name: str) -> Path | None:
        folders = [*self._toolchain.library_folders, self._toolchain.prefix / "build/lib"]
        return next((folder / name for folder in folders if (folder / name).is_file()), None)

    def _library_wheel(self, name: str) -> LibraryWheel | None:
        vendor, release = self._target.vendor, self._target.toolkit_release
        return vendor.toolkit.library_wheel(name, release[0]) if vendor and release else None

    def _in_other_sites(self, folders: list[Path]) -> Iterator[Path]:
        """Yield the same folders in the base Python's site-packages, where the environment shares those."""
        for site in site_folders(self._prefix):
            if not site.is_relative_to(self._prefix):
                shared = (site / folder.relative_to(self._site) for folder in folders)
                yield from filter(Path.is_dir, shared)

    def _searched(self, binary: Binary) -> list[Path]:
        return [Path(os.path.realpath(entry)) for entry in binary.runpath if entry.startswith("/")]

    def _is_installed(self, folder: Path) -> bool:
        return folder.is_relative_to(self._site)

    def _is_temporary(self, folder: Path) -> bool:
        """Return whether a folder is the toolchain's or the build's."""
        cache = cache_folder()
        # Either of the cache and the environment may lie within the other.
        is_environments = self._prefix.is_relative_to(cache) and folder.is_relative_to(self._prefix)
        return folder.is_relative_to(cache) and not is_environments

    @cached_property
    def _is_conda(self) -> bool:
        return (self._prefix / "conda-meta").is_dir()

    @cached_property
    def _links_torch(self) -> bool:
        return any(TORCH_LIBRARY.fullmatch(name) for own in self._own for name in own.binary.needed)


def _patch(file: Path, flags: list[str]) -> None:
    if problem := patchelf(file, flags):
        raise GpuforgeError(problem, "Check that the disk has room, and run the command again.")

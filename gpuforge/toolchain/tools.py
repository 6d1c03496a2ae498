"""Finds the toolchain for a target in the cache, and makes it there the first time."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import gpuforge
from gpuforge.builders.environment import compiler_cache
from gpuforge.gpu.registry import vendors
from gpuforge.toolchain.needs import Needs, needs_of
from gpuforge.toolchain.target import Target
from gpuforge.toolchain.variables import command_variables
from gpuforge.util.atomic import write_file
from gpuforge.util.cache import cache_folder
from gpuforge.util.digest import digest
from gpuforge.util.locks import lock, lock_beside

# The files, below gpuforge/, that decide what a toolchain holds. Each vendor's recipe.j2 does too.
_SOURCES = (
    "toolchain/assembly.py",
    "toolchain/launcher.sh",
    "init/templates/toolchain.sh.j2",
    "gpu/helpers/compiler.sh",
    "gpu/ccache_preprocess.sh",
)


@dataclass(frozen=True)
class Toolchain:
    """Compilers in gpuforge's cache that build for one target.

    As in a conda build, `prefix` has a `build` environment with the programs, and a `host` with libraries.
    """

    target: Target
    prefix: Path
    needs: Needs
    compilers: str  # such as "CUDA 12.8, gcc 12.4.0"
    settings: Mapping[str, str]  # the variables that toolchain.sh exports

    @property
    def description(self) -> str:
        architectures = ", ".join(map(str, self.target.architectures))
        return f"{self.compilers}, for {architectures}" if architectures else self.compilers

    @property
    def writable(self) -> tuple[Path, ...]:
        return (compiler_cache(), self.prefix / "build/nvcc-architectures")

    @property
    def library_folders(self) -> tuple[Path, ...]:
        """Where the linker finds libraries. Some of the files are links to the environment's own."""
        folders = (self.prefix / "host/lib", *self.prefix.glob("build/targets/*/lib"))
        return tuple(folder for folder in folders if folder.is_dir())

    def variables(self, base: Mapping[str, str], for_build: bool = True) -> dict[str, str]:
        """Return all the variables for a command, given the user's.

        In a build, torch reports the target's GPU whatever this machine has.
        """
        return command_variables(self.target, self.prefix, self.needs, self.settings, base, for_build)


def toolchain_for(target: Target, libraries: Sequence[str] = ()) -> Toolchain:
    """Return the toolchain for a target, with these conda packages added. It is fetched only once."""
    needs = needs_of(target, libraries)
    sources = [Path(gpuforge.__file__).parent / name for name in _SOURCES]
    sources += [vendor.folder / "recipe.j2" for vendor in vendors()]
    key = digest([repr(asdict(needs)), [digest(path.read_bytes()) for path in sources]])
    prefix = cache_folder() / "tools" / f"toolchain-{key[:12]}"
    # An environment cannot be renamed into place, so a file written last says that it is whole.
    marker = prefix / ".complete"
    record = prefix / f"settings-{digest(list(map(str, target.architectures)))[:12]}.json"
    compiler_cache().mkdir(parents=True, exist_ok=True)
    with suppress(OSError):
        os.utime(marker)  # `clean` goes by this
    with suppress(FileNotFoundError):
        return Toolchain(target, prefix, needs, marker.read_text(), json.loads(record.read_bytes()))

    from gpuforge.toolchain import assembly  # slow to load
    from gpuforge.toolchain.choice import choose_toolkit

    if not marker.exists() and (choice := choose_toolkit(target)):
        logging.getLogger(__name__).info("using %s", choice)
    with lock(lock_beside(prefix), "waiting for another command that is fetching the same compilers"):
        if not marker.exists():
            write_file(marker, assembly.assemble(needs, prefix).encode())
        settings = assembly.exported_settings(needs, target.architectures, prefix)
        write_file(record, json.dumps(settings).encode())
    return Toolchain(target, prefix, needs, marker.read_text(), settings)

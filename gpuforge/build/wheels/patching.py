"""Changes where a binary looks for its libraries, with patchelf."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpuforge.conda.tools import program
from gpuforge.util.process import capture


def from_origin(folders: Iterable[str | Path], binary: str | Path) -> list[str]:
    """Return the run path that leads from a binary to the folders. All the paths are absolute."""
    steps = (os.path.relpath(folder, Path(binary).parent) for folder in folders)
    return list(dict.fromkeys(f"$ORIGIN/{step}".removesuffix("/.") for step in steps))


def run_path_flags(folders: Sequence[str]) -> list[str]:
    """Return patchelf's flags that write an RPATH, or that remove it if there are no folders."""
    return ["--force-rpath", "--set-rpath", ":".join(folders)] if folders else ["--remove-rpath"]


def patchelf(path: Path, flags: Sequence[str]) -> str:
    """Run patchelf on a file, and return why it has failed, or nothing."""
    done = capture([program("patchelf"), *flags, str(path)], os.environ)
    if done.returncode and "statically linked" not in done.stderr:
        return f"patchelf cannot change {path.name}: {done.stderr.strip()}"
    return ""

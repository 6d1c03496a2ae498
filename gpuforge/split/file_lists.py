"""Writes an output's files as globs, which hold for the next version and for every Python.

A folder that one output has to itself is taken whole. Other files are named, so that a new one among them
matches nothing and fails the build.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Mapping

from gpuforge.facts.file_uses import SITE
from gpuforge.split.names import CORE

# Folders that all packages share. A main Python package is where new modules of any kind appear.
_SHARED = re.compile(rf"(bin|lib|lib64|libexec|etc|{SITE[:-1]}|{SITE}\w+)?")


def globs_for(output: str, places: Mapping[str, str]) -> list[str]:
    """Return the globs that match an output's files and no others. `places` has every file's output."""
    mixed = {folder for path, place in places.items() if place != output for folder in _parents(path)}
    globs = set()
    paths = [path for path, place in places.items() if place == output]
    sizes = Counter(folder for path in paths for folder in _parents(path))
    for path in paths:
        owned = [folder for folder in _parents(path) if folder not in mixed and not _SHARED.fullmatch(folder)]
        if output != CORE:  # a part claims no folder for a lone file, and no general one
            owned = [folder for folder in owned if sizes[folder] > 1 and folder not in ("include", "share")]
        globs.add(f"{_as_glob(owned[-1])}/**" if owned else _as_glob(path))
    return sorted(globs)


def _parents(path: str) -> list[str]:
    """Return the folders around a file, from the inside out."""
    folder = posixpath.dirname(path)
    return [folder, *_parents(folder)] if folder else []


def _as_glob(path: str) -> str:
    """Return a glob for a path that also matches it in other versions, and for other Pythons."""
    glob = re.sub(r"([*?\[\]{}\\])", r"[\1]", path)
    glob = re.sub(r"\.(cpython-[\w-]+|abi3)\.so$", ".*.so", glob)
    glob = re.sub(r"\.so(\.\d+)+$|(?<=/)(lib[^/*]+)\.so$", r"\2.so*", glob)
    glob = re.sub(r"-\d+(\.\d+)+(?=\.so|/|$)", "-[0-9]*", glob)
    glob = re.sub(r"-\d[^/]*(?=\.(dist|egg)-info)", "-*", glob)
    return re.sub(rf"^{SITE}", f"lib/python*/{SITE}", glob)

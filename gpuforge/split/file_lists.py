"""Writes an output's files as globs, which hold for the next version and for every Python.

A folder that one output has to itself is taken whole. Other files are named, so that a new one among them
matches nothing and fails the build.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Mapping

from gpuforge.split.contents import SITE
from gpuforge.split.parts import CORE

# Folders that all packages share. A main Python package is where new modules of any kind appear.
_SHARED = re.compile(rf"(bin|lib|lib64|libexec|etc|{SITE[:-1]}|{SITE}\w+)?")


def globs_for(output: str, places: Mapping[str, str]) -> list[str]:
    """`places` has the output of every file."""
    mixed = {folder for path, place in places.items() if place != output for folder in _folders(path)}
    globs = set()
    own = [path for path, place in places.items() if place == output]
    sizes = Counter(folder for path in own for folder in _folders(path))
    for path in own:
        whole = [one for one in _folders(path) if one not in mixed and not _SHARED.fullmatch(one)]
        if output != CORE:  # a part claims no folder for a lone file, and no general one
            whole = [one for one in whole if sizes[one] > 1 and one not in ("include", "share")]
        globs.add(f"{_general(whole[-1])}/**" if whole else _general(path))
    return sorted(globs)


def _folders(path: str) -> list[str]:
    """Return the folders around a file, from the inside out."""
    folder = posixpath.dirname(path)
    return [folder, *_folders(folder)] if folder else []


def _general(path: str) -> str:
    glob = re.sub(r"([*?\[\]{}\\])", r"[\1]", path)
    glob = re.sub(r"\.(cpython-[\w-]+|abi3)\.so$", ".*.so", glob)
    glob = re.sub(r"\.so(\.\d+)+$|(?<=/)(lib[^/*]+)\.so$", r"\2.so*", glob)
    glob = re.sub(r"-\d+(\.\d+)+(?=\.so|/|$)", "-[0-9]*", glob)
    glob = re.sub(r"-\d[^/]*(?=\.(dist|egg)-info)", "-*", glob)
    return re.sub(rf"^{SITE}", f"lib/python*/{SITE}", glob)

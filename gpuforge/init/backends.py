"""The back ends that a project has code for, and so is probed for."""

import os
import re
from functools import cache
from pathlib import Path

from gpuforge.errors import BadInput, suggest
from gpuforge.facts.known_packages import known_provider
from gpuforge.gpu.registry import vendors
from gpuforge.recipes.sources import INCIDENTAL, code_files

PATTERNS = {vendor.backend: vendor.patterns for vendor in vendors()}
BACKENDS = ("cpu", *PATTERNS)
_ENDINGS = {patterns.source_ending: backend for backend, patterns in PATTERNS.items()}
_INCLUDE = re.compile(rb"#\s*include\s*<([\w./]+\.h\w*)>")
_FOR_DEVELOPERS = re.compile(r"(?i)(^|/)((\w+[_-]|unit)?tests?|examples?|samples?|docs?|bench\w*)/")
_KERNEL = re.compile(rb"\b__global__\b|<<<")


class GpuSources:
    """The files of a project that have a GPU toolkit's ending, or include its headers."""

    def __init__(self, root: Path, folders: list[Path]) -> None:
        """Read the code in the `folders`. Files are named from `root`."""
        self.files: dict[str, list[str]] = {}  # by back end, with tests and examples last
        self.kernels: list[str] = []  # the project's own sources that define or launch one
        self.other_kernels: list[str] = []  # headers and vendored files that do
        paths = {os.path.relpath(path, root): path for folder in folders for path in code_files(folder)}
        for name in sorted(paths, key=lambda name: (bool(INCIDENTAL.search(name)), name)):
            text, ending = paths[name].read_bytes(), paths[name].suffix
            shown = [backend for backend, patterns in PATTERNS.items() if patterns.include.search(text)]
            if not shown:  # it may use only a toolkit's libraries
                headers = (header.decode() for header in _INCLUDE.findall(text))
                shown = list(dict.fromkeys(filter(None, map(_backend_of_header, headers))))
            # One vendor's code is often kept in files with another's ending.
            is_borrowed = len(shown) == 1 and ending in PATTERNS[shown[0]].borrowed_endings
            if ending in _ENDINGS and not is_borrowed:
                shown.append(_ENDINGS[ending])
            for backend in shown:
                self.files.setdefault(backend, []).append(name)
            if (ending in _ENDINGS or _KERNEL.search(text)) and not _FOR_DEVELOPERS.search(name):
                is_header = "h" in ending and ending not in _ENDINGS
                (self.other_kernels if is_header or INCIDENTAL.search(name) else self.kernels).append(name)

    @property
    def central(self) -> list[str]:
        """The back ends that it has code for outside its tests, examples and vendored folders."""
        return [
            backend for backend in PATTERNS if not INCIDENTAL.search(self.files.get(backend, ["test/"])[0])
        ]


@cache
def _backend_of_header(name: str) -> str:
    known = known_provider("header", name)
    return known.backend if known else ""


def parse_backends(asked: str) -> list[str]:
    words = [word for word in re.split(r"[\s,;]+", asked.lower()) if word]
    for word in words or [""]:
        if word not in BACKENDS:
            fix = suggest("cuda" if word in ("gpu", "nvidia") else word, BACKENDS)
            raise BadInput(f"--backends: '{word}' is not a back end", fix)
    return [backend for backend in BACKENDS if backend in words]

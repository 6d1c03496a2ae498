"""The mark that `slim` adds to the end of a file. It goes wherever the file goes, and loaders ignore it."""

import re
from collections.abc import Mapping, Sequence

from gpuforge.gpu.code import GpuCode
from gpuforge.util.region import Region

_START = b"\0slimmed by gpuforge for "
_MARK = re.compile(rb"(?P<gpus>[\w:+ -]+);(?P<releases>( \w+=\d{1,3})*)\n")
_MOST_BYTES = 2048


def make_mark(gpus: Sequence[str], releases: Mapping[str, int]) -> bytes:
    """Return the mark for a file that was slimmed for those GPUs.

    `releases` has, by back end, the toolkit's major version, which the code that is left may not show.
    """
    majors = "".join(f" {backend}={major}" for backend, major in releases.items() if major)
    return _START + f"{' '.join(gpus)};{majors}\n".encode()


def read_mark(file: Region, code: GpuCode) -> None:
    """Record in `code` what the file's mark says, if it has one."""
    _, start, rest = file.peek(max(file.size - _MOST_BYTES, 0), _MOST_BYTES).rpartition(_START)
    if start and (match := _MARK.fullmatch(rest)):
        code.slimmed_for = tuple(match["gpus"].decode().split())
        pairs = (word.split("=") for word in match["releases"].decode().split())
        code.releases = {backend: int(major) for backend, major in pairs}

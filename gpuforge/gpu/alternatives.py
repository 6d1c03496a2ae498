"""Tells which files of a package are alternatives to each other."""

import re

from gpuforge.gpu.registry import vendors

# The part of a path that gives a toolkit or an architecture, as in libops_cuda121.so.
_TAGS = "|".join(tag for vendor in vendors() for tag in vendor.toolkit.file_tags)
_TOOLKIT_TAG = re.compile(rf"(?<![a-z])({_TAGS})[_-]?v?\d[\d.]*[a-fxX]?")


def library_group(path: str) -> str:
    """Return what is common to libraries whose paths differ only by a toolkit or an architecture."""
    return _TOOLKIT_TAG.sub("", path)


def kernel_group(path: str) -> str:
    """Return what is common to the kernel files of one folder, and of its siblings for other GPUs."""
    return library_group(path.rpartition("/")[0]) + "/"

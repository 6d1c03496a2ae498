"""Imports torch, and loads the library that registers torch.ops.moeferry."""

import re
from pathlib import Path

from moeferry import _native

try:
    import torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "moeferry.torch needs PyTorch 2.10 or later; "
        "run `conda install moeferry-torch` or `pip install torch`",
        name="torch",
    ) from None

if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < (2, 10):
    raise ImportError(
        f"moeferry.torch needs PyTorch 2.10 or later, but this is {torch.__version__}; upgrade it"
    )

_LIBRARY = Path(_native.library_path()).parent / "moeferry" / "libmoeferry_torch.so"
if not _LIBRARY.exists():
    raise ImportError(
        "the torch extension is not installed; run `conda install moeferry-torch-ext`, which leaves your "
        "torch as it is, or `pip install 'moeferry[torch]'` with the index that moeferry came from, "
        f"or build from source with MOEFERRY_TORCH=ON (there is no {_LIBRARY})"
    )

torch.ops.load_library(str(_LIBRARY))
ops = torch.ops.moeferry

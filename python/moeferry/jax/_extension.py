"""Imports JAX, and registers moeferry's handlers with XLA."""

import ctypes
from pathlib import Path

from moeferry import _native

try:
    import jax
except ModuleNotFoundError as error:
    if error.name != "jax":
        raise
    raise ModuleNotFoundError(
        "moeferry.jax needs JAX 0.5 or later; run `conda install moeferry-jax` or `pip install jax`",
        name="jax",
    ) from None

TARGET = "moeferry"
if jax.__version_info__ < (0, 5):
    raise ImportError(f"moeferry.jax needs JAX 0.5 or later, but this is {jax.__version__}; upgrade it")

_LIBRARY = Path(_native.library_path()).parent / "moeferry" / "libmoeferry_jax.so"
if not _LIBRARY.exists():
    raise ImportError(
        "the JAX extension is not installed; run `conda install moeferry-jax`, or `pip install "
        f"'moeferry[jax]'` with the index that moeferry came from (there is no {_LIBRARY})"
    )

_handlers = ctypes.CDLL(str(_LIBRARY))
for _platform in ("cpu", "CUDA", "ROCM"):
    _handler = getattr(_handlers, f"moeferry_xla_{_platform.lower()}")
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(_handler), platform=_platform)

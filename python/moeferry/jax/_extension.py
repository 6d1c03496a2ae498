"""Imports JAX, and registers moeferry's handlers with XLA."""

import ctypes
from importlib import import_module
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
_TESTED = "jax>=0.5,<0.13"
if jax.__version_info__ < (0, 5):
    raise ImportError(f"moeferry.jax needs JAX 0.5 or later, but this is {jax.__version__}; upgrade it")

_LIBRARY = Path(_native.library_path()).parent / "moeferry" / "libmoeferry_jax.so"
if not _LIBRARY.exists():
    raise ImportError(
        "the JAX extension is not installed; run `conda install moeferry-jax`, or `pip install "
        f"'moeferry[jax]'` with the index that moeferry came from (there is no {_LIBRARY})"
    )


def _check_ffi_version(handler: object) -> None:
    """Raise ImportError if XLA refuses `handler`, which it says only when a handler is registered.

    jax.ffi queues a handler until its back end starts. A refusal then stops the CPU's back end, and with it
    all of JAX, and a GPU's plugin drops it without a word. So this registers one at once, under another name.
    """
    try:
        register = import_module("jaxlib.xla_client")._xla.register_custom_call_target
    except (ImportError, AttributeError):
        # That name is private. The public way needs the back ends started, which an import should avoid.
        jax.devices()
        register = jax.ffi.register_ffi_target
    try:
        register(f"{TARGET}_version_check", handler, "cpu", 1)
    except RuntimeError as error:
        raise ImportError(
            f"JAX {jax.__version__} refuses moeferry-jax {_native.version()}, which was built for another "
            "version of XLA's FFI; XLA keeps an old one for only 12 months. Update moeferry-jax, or install "
            f"a JAX that it was tested with: '{_TESTED}'. XLA says: {error}"
        ) from None


_handlers = ctypes.CDLL(str(_LIBRARY))
_check_ffi_version(jax.ffi.pycapsule(_handlers.moeferry_xla_cpu))
for _platform in ("cpu", "CUDA", "ROCM"):
    _handler = getattr(_handlers, f"moeferry_xla_{_platform.lower()}")
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(_handler), platform=_platform)

"""GPU plugins that are compiled on this machine. The C library asks here when its packaged one will not
do."""

import os

from _moeferry_toolkits import ToolkitError, switch
from _moeferry_toolkits.gpus import Runtime, find_runtime, targets
from moeferry import _hip
from moeferry._jit.cache import GET_SOURCES, Cache, read_sources

_failures: dict[tuple[str, ...], ToolkitError] = {}  # so that a compile that fails is not run at every call


def find_plugin(backend: str, device: int) -> str:
    """A plugin's path, or "" if there is no GPU to advise on. A `device` of -1 is any."""
    sources = read_sources()
    cache = Cache(backend, sources)
    # Until the driver is loaded, the newest entry is the answer. Trying it loads the driver, and if it
    # does not fit, the library asks again.
    if sources and (entry := cache.find(*_look(backend, device, quick=True))):
        return str(entry.plugin)
    runtime, gpus = _look(backend, device, quick=False)
    if not gpus:
        return ""
    command = f"`python -m moeferry compile --backend {backend} --arch {','.join(targets(gpus))}`"
    advice = f"to compile one for {' and '.join(targets(gpus))}, run"
    if not sources:
        raise ToolkitError(f"{advice} {GET_SOURCES}, then {command}")
    if not switch("MOEFERRY_JIT", os.environ.get("MOEFERRY_JIT", "")):
        raise ToolkitError(f"{cache.describe(runtime)}; {advice} {command}, or set MOEFERRY_JIT=1")

    from moeferry._jit.compiler import compile_plugin  # slow to load

    wanted = (backend, *targets(gpus))
    if wanted not in _failures:
        try:
            return str(compile_plugin(backend, targets(gpus), for_here=True).plugin)
        except ToolkitError as error:
            _failures[wanted] = error
    raise _failures[wanted]


def _look(backend: str, device: int, quick: bool) -> tuple[Runtime | None, list[str]]:
    runtime = find_runtime(backend, _hip.torchs_runtime(), quick)
    gpus = runtime.gpus if runtime else []
    return runtime, gpus if device < 0 else gpus[device : device + 1]

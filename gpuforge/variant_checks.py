"""Refuses variants that cannot compile, before any time is spent on them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from gpuforge import archs, hardware
from gpuforge.errors import BadInput
from gpuforge.hardware import Version, show
from gpuforge.variants import OFF, Variant, place, scalars


@dataclass(frozen=True)
class _Toolkit:
    name: str
    version_keys: tuple[str, ...]
    archs_key: str
    parse: Callable[[str], Sequence[archs.CudaArch | archs.GfxArch]]


_CUDA = _Toolkit("CUDA", ("cuda_compiler_version",), "cuda_archs", archs.parse_cuda)
_ROCM = _Toolkit("ROCm", ("rocm_version", "hip_compiler_version"), "rocm_archs", archs.parse_gfx)
_KEYS = (
    "cuda_compiler_version",
    "cuda_archs",
    "rocm_version",
    "rocm_archs",
    "variant_rank",
    "variant_optional",
)
_SWITCH = ("true", "yes", "on", "false", "no", "off")


def check_keys(variant: Variant, recipe_text: str) -> None:
    """A misspelt key is legal in a variant config, and would quietly give the pins' value."""
    for key, node in variant.settings.items():
        if key.startswith(_KEYS) or key.endswith(("_compiler", "_compiler_version")):
            continue
        near = get_close_matches(key.lower(), _KEYS, n=1, cutoff=0.88)
        if near and key not in recipe_text.replace(near[0], ""):
            raise BadInput(f"{place(node)}: nothing reads {key}", f"Did you mean {near[0]}?")
    for value in variant.values("variant_optional"):
        if value.lower() not in _SWITCH:
            where = variant.where("variant_optional", value)
            raise BadInput(f"{where}: variant_optional is '{value}'", "Write true or false.")
    for toolkit in (_CUDA, _ROCM):
        for key in toolkit.version_keys:
            for value in variant.values(key):
                if value != OFF and not hardware.parse_version(value):
                    cause = f"{variant.where(key, value)}: {key} '{value}' is not a version"
                    raise BadInput(cause, f'Write it like "12.9", or "{OFF}" to turn {toolkit.name} off.')


def check_build(variant: Variant, used: Mapping[str, object]) -> None:
    """Checks the values of one build, so zip_keys and conditions count as the builder read them."""
    single = {key: found[0] for key in variant.settings if len(found := variant.values(key)) == 1}
    values = single | {key: str(value) for key, value in used.items() if key in variant.settings}
    for toolkit in (_CUDA, _ROCM):
        versions = (hardware.parse_version(values.get(key, OFF)) for key in toolkit.version_keys)
        if version := next(filter(None, versions), None):
            _check_archs(variant, values, toolkit, version)
            if toolkit is _CUDA:
                _check_gcc(variant, values, version)


def _check_archs(variant: Variant, values: Mapping[str, str], toolkit: _Toolkit, version: Version) -> None:
    key = toolkit.archs_key
    if key not in values:
        return
    where, release = variant.where(key, values[key]), f"{toolkit.name} {show(version)}"
    if values[key] == OFF:
        raise BadInput(
            f"{where}: {key} is {OFF}, but {variant.name} uses {release}", f"Set {key} in its file."
        )
    for arch in toolkit.parse(values[key]):
        span = arch.span
        if len(variant.values(key)) == 1:
            where = next(
                place(item) for item in scalars(variant.written[key]) if arch in toolkit.parse(item.value)
            )
        if version < span.first:
            cause = f"{where}: {release} does not know {arch}"
            raise BadInput(cause, f"Remove it, or use {toolkit.name} {show(span.first)} or later.")
        if span.dropped and version >= span.dropped:
            cause = f"{where}: {release} no longer compiles for {arch}"
            raise BadInput(
                cause, f"Remove it, or build it with a {toolkit.name} before {show(span.dropped)}."
            )


def _check_gcc(variant: Variant, values: Mapping[str, str], cuda: Version) -> None:
    newest = hardware.newest_gcc(cuda)
    for language, compiler in (("cxx", "gxx"), ("c", "gcc")):
        key = f"{language}_compiler_version"
        gcc = hardware.parse_version(values.get(key, ""))
        if newest and gcc and gcc[0] > newest and values.get(f"{language}_compiler", compiler) == compiler:
            raise BadInput(
                f"{variant.where(key, values[key])}: gcc {values[key]} is too new for nvcc {show(cuda)}",
                f"Set {key} to {newest} or lower for {variant.name}.",
            )

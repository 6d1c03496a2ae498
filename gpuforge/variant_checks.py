"""Refuses variants that cannot compile, before any time is spent on them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import accumulate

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
    for value in variant.values("variant_rank"):
        if not value.isdecimal():
            raise BadInput(
                f"{variant.where('variant_rank', value)}: variant_rank is '{value}'", "Write a whole number."
            )
    if "variant_rank" in recipe_text and "variant_rank" not in variant.settings:
        raise BadInput(
            f"the variant {variant.name} has no variant_rank", "Add one to its file; the highest wins."
        )
    for toolkit in (_CUDA, _ROCM):
        versions = {value for key in toolkit.version_keys for value in variant.values(key)}
        if (
            versions == {OFF}
            and toolkit.archs_key in variant.own
            and variant.values(toolkit.archs_key) != [OFF]
        ):
            raise BadInput(
                f"{place(variant.settings[toolkit.archs_key])}: {toolkit.name} is off, so this does nothing",
                f"Set {toolkit.version_keys[0]} too.",
            )
        for key in toolkit.version_keys:
            for value in variant.values(key):
                if value != OFF and not hardware.parse_version(value):
                    cause = f"{variant.where(key, value)}: {key} '{value}' is not a version"
                    raise BadInput(cause, f'Write it like "12.9", or "{OFF}" to turn {toolkit.name} off.')


def check_ranks(builds: Iterable[tuple[str, Variant, Mapping[str, object]]]) -> None:
    """Takes each build's package, variant and values. Solvers choose between equal ranks by date."""
    seen: dict[tuple[str, str], Variant] = {}
    for name, variant, used in builds:
        rank = str(used.get("variant_rank", ""))
        if rank and (other := seen.setdefault((name, rank), variant)) is not variant:
            cause = f"{variant.where('variant_rank', rank)}: {other.name} has rank {rank} too"
            raise BadInput(cause, f"Give the higher rank to the build of {name} that should be the default.")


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
            items = list(scalars(variant.written[key]))
            lists = accumulate((item.value for item in items), "{} {}".format)
            where = next(
                place(item) for item, text in zip(items, lists, strict=True) if arch in toolkit.parse(text)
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

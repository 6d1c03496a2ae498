"""The variants that `init` writes: their toolkits, ranks and architectures, and the machines they serve."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from gpuforge.errors import BadInput
from gpuforge.gpu.arch import Arch
from gpuforge.gpu.hardware import release
from gpuforge.gpu.registry import parse_mixed, unknown_warnings, vendor_of, vendors
from gpuforge.gpu.toolkit import DefaultVariant
from gpuforge.gpu.vendor import Vendor
from gpuforge.init.options import InitOptions
from gpuforge.init.sdk_variant import SDK, sdk_variant
from gpuforge.util.versions import Version, show

GCC = 14  # in pins.yaml
_GPUS = "variant_gpus"  # those of --gpu. A variant's file has them only as a comment.

Settings = Mapping[str, str]
Variants = dict[str, dict[str, str]]


@dataclass(frozen=True)
class MachineRow:
    """An entry of machines.toml."""

    gpu: str
    driver: str  # empty if the vendor's driver has no version that matters
    expect: str
    build: str  # a glob for the build string that it gets


def allowed_backends(options: InitOptions) -> list[str] | None:
    """Return the CPU and the back ends of the GPUs of --gpu, or None if it was not given."""
    if not options.gpus:
        return None
    return ["cpu", *dict.fromkeys(gpu.backend for gpu in _parse_gpus(options.gpus))]


def backend_of(settings: Settings) -> str:
    """Return the back end of a variant."""
    return next((vendor.backend for vendor in vendors() if vendor.toolkit.archs_key in settings), "cpu")


def choose_variants(backends: Sequence[str], options: InitOptions, torch: bool, notes: list[str]) -> Variants:
    """Return the settings of each variant of the back ends, by name and by rising rank."""
    gpus = _parse_gpus(options.gpus)
    notes += unknown_warnings(gpus)
    variants: Variants = {}
    for rank, variant in _ranked(options):
        settings = {"variant_rank": str(rank), **variant.settings}
        backend = backend_of(settings)
        if backend not in backends:
            continue
        if gpus and backend != "cpu":
            settings[_GPUS] = " ".join(options.gpus)
            if not _narrow_to(settings, gpus):
                notes.append(f"{variant.name} is left out, since it cannot compile for {_names(gpus)}.")
                continue
        if variant.optional or (torch and variant.optional_with_torch):
            settings["variant_optional"] = "true"
        variants[variant.name] = settings
    for vendor in vendors():
        if torch and vendor.backend in backends and not vendor.toolkit.torch_build:
            if vendor.backend == options.sdk_backend:
                continue  # it takes pip's
            name = vendor.toolkit.name
            notes.append(f"conda-forge has no {name} pytorch, so the {name} variants get the CPU one.")
    if any(gpu.backend in backends for gpu in gpus):
        flag = "--sdk" if options.sdk else "--cuda"
        _check_served(variants, gpus, notes, f"Choose other GPUs, or a toolkit for these with {flag}.")
    _require_sole_variants(variants)
    return variants


def fit_architectures(
    variants: Mapping[str, Settings],
    backend: str,
    compiled: Sequence[Arch],
    links_device_code: bool,
    notes: list[str],
) -> Variants:
    """Return the variants, with a back end's lists fitted to what the project compiles for.

    `compiled` is what compiler.sh gave the project's least demanding file under the variant that was probed.
    """
    fitted = {name: dict(settings) for name, settings in variants.items()}
    own = {name: settings for name, settings in fitted.items() if backend_of(settings) == backend}
    if backend == "cpu" or not own:
        return fitted
    vendor, first = vendor_of(backend), next(iter(own.values()))
    gpus = _parse_gpus(first.get(_GPUS, "").split())
    # A project that names no architectures hands back the list of whichever variant was probed.
    offered = next(
        (archs for archs in map(_archs, own.values()) if set(archs) == set(compiled)), _archs(first)
    )
    for name, settings in own.items():
        before = _archs(settings)
        archs = _fitted(settings, offered, compiled, gpus)
        if links_device_code and (machine_code := _machine_code(archs)) and machine_code != archs:
            archs = machine_code
            notes.append("Device code is linked, which keeps no PTX, so later GPUs are not served.")
        if not archs:
            del fitted[name]
            notes.append(f"{name} is left out, since the project's code is for {_names(compiled)}.")
            continue
        settings[vendor.toolkit.archs_key] = vendor.for_cmake(archs)
        if _machine_code(archs) != _machine_code(before):
            notes.append(
                f"The project names its own architectures, so {name} is for {_names(_machine_code(archs))} "
                f"and not {_names(_machine_code(before))}."
            )
    fix = f"The project's code is for {_names(compiled)}. Choose GPUs and a toolkit to suit it."
    if gpus:
        _check_served(fitted, gpus, notes, fix)
    elif not own.keys() & fitted:
        raise BadInput(f"none of {', '.join(own)} can compile the project", fix)
    _require_sole_variants(fitted)
    return fitted


def without(variants: Mapping[str, Settings], names: Collection[str]) -> Variants:
    """Return the variants less the named ones."""
    kept = {name: dict(settings) for name, settings in variants.items() if name not in names}
    _require_sole_variants(kept)
    return kept


def machine_rows(variants: Mapping[str, Settings], vendor: Vendor[Any]) -> list[MachineRow]:
    """Return machines that are sure to be served: the GPUs of --gpu, or else a usual card.

    Where the driver limits what runs, there are rows for each of its major versions.
    """
    names = [name for name, settings in variants.items() if backend_of(settings) == vendor.backend]
    if len(variants) > 1:  # the others are also built and verified where the SDK is not, as in CI
        names = [name for name in names if SDK not in variants[name]]
    by_major = groupby(names, lambda name: _release(variants[name])[0] if vendor.driver else 0)
    rows: list[MachineRow] = []
    for _, group in by_major:
        # A solver takes the highest rank, or a lower one while the channel lacks the optional ones.
        candidates = []
        for name in reversed(list(group)):
            candidates.append(name)
            if "variant_optional" not in variants[name]:
                break
        else:
            continue
        highest = variants[candidates[0]]
        driver = show(_release(highest)) if vendor.driver else ""
        build = f"{candidates[0]}_*" if vendor.driver and len(candidates) == 1 else f"{vendor.backend}*"
        asked = highest.get(_GPUS, "").split()
        cards = {card.name: card.arch for card in vendor.cards.values() if not card.platform}
        usual = vendor.toolkit.usual_cards
        served = []
        for gpu in asked or [*usual[len(rows) :], *usual, *cards]:
            (arch,) = _parse_gpus([cards.get(gpu, gpu)])
            code = [_code_for(variants[name], arch) for name in candidates]
            if all(map(_machine_code, code)):
                served.append(MachineRow(gpu, driver, "native", build))
            elif all(code) and not _machine_code(_archs(highest)):
                served.append(MachineRow(gpu, driver, "ptx", build))
        rows += served if asked else served[:1]
    return rows


def _ranked(options: InitOptions) -> list[tuple[int, DefaultVariant]]:
    """Return the variants of every back end with their ranks. That of --sdk replaces its rivals."""
    ranked = list(enumerate(_by_rank(options.cudas)))
    if not options.sdk:
        return ranked
    own = sdk_variant(options.sdk)
    replaced = [pair for pair in ranked if backend_of(pair[1].settings) == backend_of(own.settings)]
    # No solver can tell whether a machine has the SDK, so it gets the lowest of their ranks.
    kept = [(replaced[0][0], own), *(pair for pair in ranked if pair not in replaced)]
    return sorted(kept, key=lambda pair: pair[0])


def _by_rank(cudas: Sequence[str]) -> list[DefaultVariant]:
    """Return the variants of every back end, lowest first.

    A build that cannot ask for a driver stands below the CPU's, or every machine would get it.
    """
    ranked = [DefaultVariant("cpu", {})]
    for vendor in vendors():
        if vendor.driver:
            releases = sorted(set(map(release, cudas)))
            ranked += [_variant_for(vendor, version) for version in releases] or vendor.toolkit.variants
        else:
            ranked = [*vendor.toolkit.variants, *ranked]
    return ranked


def _variant_for(vendor: Vendor[Any], version: Version) -> DefaultVariant:
    """Return a variant for any release of the toolkit, made from the default one of the nearest major."""
    toolkit = vendor.toolkit
    default = min(toolkit.variants, key=lambda variant: abs(_release(variant.settings)[0] - version[0]))
    if _release(default.settings) == version:
        return default
    settings = {**default.settings, toolkit.version_keys[0]: show(version)}
    archs = _compilable(settings, _machine_code(_archs(settings)))
    settings[toolkit.archs_key] = vendor.for_cmake(vendor.with_fallback(archs))
    if (gcc := vendor.newest_gcc(version) or GCC) < GCC:
        settings |= {f"{language}_compiler_version": str(gcc) for language in ("c", "cxx", "fortran")}
    name = vendor.backend + show(version).replace(".", "")
    return replace(default, name=name, settings=settings, optional_with_torch=True)


def _narrow_to(settings: dict[str, str], gpus: Sequence[Arch]) -> bool:
    """Set a variant's list to those of the GPUs that it can compile for. Return whether there are any."""
    vendor = vendor_of(backend_of(settings))
    archs = _compilable(settings, (gpu for gpu in gpus if gpu.backend == vendor.backend))
    # A list with no machine code serves all of the vendor's GPUs as it is.
    if archs and _machine_code(_archs(settings)):
        settings[vendor.toolkit.archs_key] = vendor.for_cmake(vendor.with_fallback(archs))
    return bool(archs)


def _fitted(
    settings: Settings, offered: Sequence[Arch], compiled: Sequence[Arch], gpus: Sequence[Arch]
) -> list[Arch]:
    """Return a variant's architectures for a project that made `compiled` out of the list `offered`."""
    archs = _archs(settings)
    if not compiled or set(compiled) == set(offered):
        return archs
    if all(arch.is_specific for arch in compiled):
        own = [gpu for gpu in gpus if gpu.backend == compiled[0].backend]
        return _compilable(settings, (arch for arch in compiled if not own or any(map(arch.runs_on, own))))
    vendor = vendor_of(compiled[0].backend)
    kept = vendor.from_oldest(_machine_code(archs), compiled)
    named = [arch.gpu for arch in compiled if not arch.is_specific and arch.gpu not in offered]
    return list(vendor.with_fallback(_compilable(settings, vendor.with_gpus(kept, named))))


def _check_served(variants: Variants, gpus: Sequence[Arch], notes: list[str], fix: str) -> None:
    """Add a note on the GPUs that no variant serves. Raise BadInput if that is all of them."""
    unserved = [gpu for gpu in gpus if not any(_code_for(settings, gpu) for settings in variants.values())]
    if len(unserved) == len(gpus):
        if unknown := [gpu for gpu in gpus if not gpu.is_known]:
            fix = f"gpuforge does not know {_names(unknown)}, so check the spelling. {fix}"
        raise BadInput(f"--gpu: no variant can serve {_names(gpus)}", fix)
    if unserved:
        notes.append(f"--gpu names {_names(unserved)}, which no variant serves.")


def _require_sole_variants(variants: Variants) -> None:
    """Keep a back end's only variant from being optional, or a build could succeed with nothing for it."""
    backends = [backend_of(settings) for settings in variants.values()]
    for settings in variants.values():
        if backends.count(backend_of(settings)) == 1:
            settings.pop("variant_optional", None)


def _compilable(settings: Settings, archs: Iterable[Arch]) -> list[Arch]:
    """Return, in order, those of the architectures that the variant's toolkit compiles for."""
    return sorted({arch for arch in archs if _release(settings) in arch.span})


def _code_for(settings: Settings, gpu: Arch) -> list[Arch]:
    """Return those of a variant's architectures that run on the GPU."""
    if backend_of(settings) != gpu.backend:
        return []
    return [arch for arch in _archs(settings) if arch.runs_on(gpu)]


def _archs(settings: Settings) -> list[Arch]:
    vendor = vendor_of(backend_of(settings))
    return list(vendor.parse(settings[vendor.toolkit.archs_key]))


def _release(settings: Settings) -> Version:
    return release(settings[vendor_of(backend_of(settings)).toolkit.version_keys[0]])


def _parse_gpus(names: Sequence[str]) -> list[Arch]:
    return parse_mixed(" ".join(names)) if names else []


def _machine_code(archs: Iterable[Arch]) -> list[Arch]:
    return [arch for arch in archs if arch.is_machine_code]


def _names(archs: Iterable[Arch]) -> str:
    return " ".join(map(str, archs))

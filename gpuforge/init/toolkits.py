"""Which of a back end's toolkits is probed, and which can serve the project, as the channels have them."""

from collections.abc import Sequence
from dataclasses import replace

from gpuforge.builders.shims import replaceable
from gpuforge.gpu.hardware import release
from gpuforge.gpu.registry import vendor_of
from gpuforge.init.draft import Draft
from gpuforge.init.matrix import Settings, Variants, backend_of, without
from gpuforge.init.sdk_variant import SDK, find_sdk, has_part
from gpuforge.plan.availability import why_unsolvable
from gpuforge.util.platforms import native_platform


def variants_to_probe(variants: Variants, channels: Sequence[str]) -> Variants:
    """Return one variant of each back end: the last optional one that the channels have, or else the first.

    A toolkit is optional because it is new, and a project may need what only that one has.
    """
    chosen: dict[str, str] = {}
    for name, settings in variants.items():
        backend = backend_of(settings)
        if backend not in chosen or ("variant_optional" in settings and _has_toolkit(settings, channels)):
            chosen[backend] = name
    return {name: variants[name] for name in chosen.values()}


def without_unsupplied(draft: Draft, probed: Variants, channels: Sequence[str], notes: list[str]) -> Draft:
    """Return the draft less the variants, older than the probed ones, for which a library is not packaged."""
    left_out = []
    for probed_name in probed.keys() & draft.variants.keys():
        backend, names = backend_of(probed[probed_name]), list(draft.variants)
        needs = [need for listed in draft.requirements.values() for need in listed if not need.is_tool]
        libraries = [need.spec for need in needs if need.backend == backend]
        for name in names[: names.index(probed_name)]:
            if backend_of(draft.variants[name]) != backend:
                continue
            pin = _release_pin(draft.variants[name])
            if lacking := [spec for spec in libraries if why_unsolvable([spec, pin], channels, "noarch")]:
                left_out.append(name)
                notes.append(f"{name} is left out, since the channels have no {lacking[0]} for its release.")
    return replace(draft, variants=without(draft.variants, left_out))


def note_sdk(draft: Draft, notes: list[str]) -> None:
    """Add notes on what the SDK of a variant lacks, and on what its package needs of users."""
    for name, settings in draft.variants.items():
        if SDK not in settings:
            continue
        vendor, layout = find_sdk(settings[SDK])
        toolkit, folder = vendor.toolkit, layout.folder
        needs = (need for listed in draft.requirements.values() for need in listed)
        parts = dict.fromkeys(need.name for need in needs if need.backend == vendor.backend)
        if lacking := [part for part in parts if not has_part(folder, part)]:
            notes.append(
                f"The project asks for {', '.join(lacking)}, which {folder} lacks. Install it there."
            )
        places = " or ".join(dict.fromkeys([str(folder), toolkit.system_folder]))
        notes.append(f"What {name} builds runs where {toolkit.name} {layout.release[0]} is in {places}.")
        if draft.torch:
            notes.append(
                f"{name} is built against pip's torch for {toolkit.name}, and gives only wheels. "
                "Name the index that has that torch in UV_INDEX."
            )


def _has_toolkit(settings: Settings, channels: Sequence[str]) -> bool:
    """Return whether the channels, with gpuforge's shims, have a variant's compilers and libraries."""
    toolkit = vendor_of(backend_of(settings)).toolkit
    if not toolkit.packages:
        return False
    programs, libraries = toolkit.packages(release(settings[toolkit.version_keys[0]]), native_platform())
    specs = [spec for spec in (*programs, *libraries) if not replaceable([spec])]
    return not why_unsolvable(specs, channels, "noarch")


def _release_pin(settings: Settings) -> str:
    toolkit = vendor_of(backend_of(settings)).toolkit
    return f"{toolkit.release_package} {settings[toolkit.version_keys[0]]}.*"

"""Drafts a recipe: probes each back end that the project has code for, and keeps those that build."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpuforge.errors import BadInput, GpuforgeError
from gpuforge.facts.known_packages import KnownPackage
from gpuforge.init.backends import BACKENDS, PATTERNS, GpuSources, parse_backends
from gpuforge.init.conclusions import conclude
from gpuforge.init.crates import supply_crates
from gpuforge.init.draft import Draft
from gpuforge.init.identity import PROVISIONAL
from gpuforge.init.layout import read_layout
from gpuforge.init.matrix import allowed_backends, backend_of, choose_variants
from gpuforge.init.notes import note_given
from gpuforge.init.options import InitOptions
from gpuforge.init.overrides import unused_overrides
from gpuforge.init.prober import Attempt, Prober, Reach
from gpuforge.init.pyproject import PyProject
from gpuforge.init.python import PythonPackage, choose_pythons, host_specs
from gpuforge.init.requirements import given, requirements_of
from gpuforge.init.search import Search
from gpuforge.init.switches import Setting
from gpuforge.init.toolkits import note_sdk, variants_to_probe, without_unsupplied
from gpuforge.probe.dry_build import dry_builder
from gpuforge.probe.options import OptionKind
from gpuforge.recipes.rust import find_rust
from gpuforge.recipes.sources import Sources, find_sources
from gpuforge.recipes.vendored import checkout_command, missing_submodules

_OPTION_KINDS: dict[str, OptionKind] = {
    "autotools": "configure",
    "cmake": "cmake",
    "meson": "meson",
    "make": "make",
    "cargo": "cargo",
}


def draft_recipe(
    root: Path,
    pyproject: PyProject,
    options: InitOptions,
    channels: Sequence[str],
    notes: list[str],
    project: Path,
) -> Draft:
    """Return the recipe for the sources in `root`, which `project` is to hold.

    This runs their build files, on a copy.
    """
    draft = _first_draft(root, pyproject, options, notes)
    known_rust = draft.rust
    if known_rust:
        supply_crates(known_rust, root, project, notes)
    code = GpuSources(root, draft.sources.folders)
    candidates = _candidates(code, draft, options)
    variants = variants_to_probe(choose_variants(candidates, options, False, []), channels)
    candidates = [backend for backend in candidates if backend in map(backend_of, variants.values())]
    was_asked = options.backends is not None or options.gpus or options.cudas
    required = candidates if was_asked else ["cpu", *code.central[:1], options.sdk_backend]
    with dry_builder(channels) as builder:
        prober = Prober(draft, variants, builder, channels)
        attempts, failures = _search(prober, candidates, code, required)
        compiles = any(attempt.observation.compiles for attempt in attempts.values())
        needs_native = not compiles and all(attempt.observation.passed for attempt in attempts.values())
        if draft.python and draft.layout.system and code.central and needs_native:
            # pip compiles nothing, so the build system beside it may.
            with_native = Prober(
                replace(prober.draft, system=draft.layout.system), variants, builder, channels
            )
            more_attempts, more_failures = _search(with_native, candidates, code, required)
            if any(attempt.observation.compiles for attempt in more_attempts.values()):
                prober, attempts, failures = with_native, more_attempts, more_failures
        read = [name for attempt in attempts.values() for name in attempt.observation.read]
        if (sources := prober.draft.sources.narrowed_to(read)) != prober.draft.sources:
            prober.draft, code = replace(prober.draft, sources=sources), GpuSources(root, sources.folders)
        if builder.why_no_sandbox:
            notes.append(
                f"The probe ran with no sandbox, which builds here must do too. {builder.why_no_sandbox.fix}"
            )
        chosen = _choose(attempts, failures, code, options)
        note_given(options, attempts, chosen, root, notes)
        _note_failures(chosen, failures, code, notes)
        draft = conclude(prober, chosen, code, pyproject, options, notes)
    note_sdk(draft, notes)
    if draft.rust and not known_rust:  # only the probe has shown that the build runs cargo
        supply_crates(draft.rust, root, project, notes)
    for name in unused_overrides(draft.asked_specs, options.overrides):
        notes.append(f"--override {name}: the project has no such requirement. Check its spelling.")
    return without_unsupplied(draft, variants, channels, notes)


def _first_draft(root: Path, pyproject: PyProject, options: InitOptions, notes: list[str]) -> Draft:
    """Return the draft that the first dry build is made of."""
    sources, layout = find_sources(root), read_layout(root)
    pythons = choose_pythons(options.pythons, pyproject.declared.requires_python)
    submodules = _replace_submodules(sources, notes)
    needs = [need for package in submodules.values() for need in requirements_of(package)]
    system, driven = layout.system, set()
    if pyproject.is_package:
        needs += map(given, host_specs(pyproject, pythons, notes))
        system, driven = "", {"cmake"} if layout.has_cmake_files else set()
        driven |= {"meson"} if pyproject.build_backend == "mesonpy" else set()
    elif nested := sorted([*root.glob("*/pyproject.toml"), *root.glob("*/setup.py")]):
        folder = nested[0].parent.name
        notes.append(f"{folder}/{nested[0].name} is not packaged. For that, run gpuforge init in {folder}.")
    if options.target and system not in ("make", "autotools"):
        raise BadInput("--target is for make, which does not build this project", "Leave it out.")
    uses_cargo = system == "cargo" or pyproject.build_backend == "maturin"
    if pyproject.build_backend == "maturin":
        driven.add("cargo")
    kinds = [_OPTION_KINDS[name] for name in (system, *sorted(driven, reverse=True), layout.system) if name]
    return Draft(
        identity=PROVISIONAL,
        sources=sources,
        layout=layout,
        system=system,
        python=PythonPackage() if pyproject.is_package else None,
        pythons=pythons,
        torches=options.torches,
        target=options.target or "",
        submodules=submodules,
        driven=frozenset(driven),
        rust=find_rust(root) if uses_cargo else None,
        requirements={"": [*needs, *map(given, options.host)]},
        settings=_given_settings(options, kinds),
        overrides=options.overrides,
    )


def _given_settings(options: InitOptions, kinds: Sequence[OptionKind]) -> dict[str, list[Setting]]:
    """Return the maintainer's -D and --env by back end. `kinds` are those of the project's build systems."""
    if options.defines and not kinds:
        raise BadInput("-D is for a build system, and the project has none", "For setup.py, use --env.")
    settings: dict[str, list[Setting]] = {"": []}
    for key, value in options.environment.items():
        backend, _, name = key.rpartition(":")
        settings.setdefault(backend, []).append(Setting("environment", name, value))
    for key, value in options.defines.items():
        backend, _, name = key.rpartition(":")
        settings.setdefault(backend, []).append(Setting(kinds[0], name, value))
    return settings


def _replace_submodules(sources: Sources, notes: list[str]) -> dict[str, KnownPackage]:
    """Return conda-forge's package for each submodule that is not checked out, by its folder."""
    missing = [
        submodule
        for submodule in missing_submodules(sources.root)
        if any(map(submodule.folder.is_relative_to, sources.folders))
    ]
    packages = {}
    for submodule in missing:
        if submodule.package:
            folder = os.path.relpath(submodule.folder, sources.root)
            packages[folder] = submodule.package
            notes.append(
                f"{folder} is not checked out, so conda-forge's {submodule.package.name} replaces it."
            )
    if unknown := [submodule for submodule in missing if not submodule.package]:
        notes.append(f"Submodules are not checked out. Run: {checkout_command(sources.root, unknown)}")
    return packages


def _candidates(code: GpuSources, draft: Draft, options: InitOptions) -> list[str]:
    """Return the back ends to probe."""
    if options.backends is not None:
        backends = parse_backends(options.backends)
    elif options.gpus:
        backends = list(BACKENDS)
    else:
        likely = ("cpu", *code.files, *draft.layout.mentioned, options.sdk_backend)
        backends = [name for name in BACKENDS if name in likely]
    return [backend for backend in backends if backend in (allowed_backends(options) or backends)]


def _search(
    prober: Prober, backends: Sequence[str], code: GpuSources, required: Sequence[str]
) -> tuple[dict[str, Attempt], dict[str, str]]:
    """Return the best attempt for each back end, and why any other of its attempts has failed.

    It is an error if the environments of a `required` back end cannot be installed.
    """
    from gpuforge.conda.solver import Unsolvable  # slow to load

    attempts, failures, search = {}, {}, None
    for backend in sorted(backends, key=lambda backend: backend == "cpu"):
        # Where the compiler needs a flag for GPU code, the recipe gives that to every file.
        needs_flag = backend in PATTERNS and PATTERNS[backend].enabling_flag
        has_kernels = bool(code.kernels or code.other_kernels) and not needs_flag
        search = Search(prober, backend, has_kernels, search)
        try:
            attempts[backend] = search.run()
            failures[backend] = search.failure
        except Unsolvable as error:
            if backend in required:
                cause = f"the requirements of the {backend} build cannot be installed:\n{error.cause}"
                raise GpuforgeError(
                    cause,
                    "Check the names of --host, the releases and --backends, or add a channel with -c. "
                    "--override gives a requirement of the project's other bounds, or leaves it out.",
                ) from None
            failures[backend] = error.cause
    return attempts, failures


def _choose(
    attempts: Mapping[str, Attempt],
    failures: Mapping[str, str],
    code: GpuSources,
    options: InitOptions,
) -> dict[str, Attempt]:
    """Return the attempts of the back ends that get variants."""
    if options.backends is not None:
        return dict(attempts)
    gpus = {backend: attempt for backend, attempt in attempts.items() if attempt.reach >= Reach.HOST_CODE}
    if options.sdk and attempts[options.sdk_backend].reach == Reach.FAILS:
        gpus[options.sdk_backend] = attempts[options.sdk_backend]  # it was asked for, so its error is shown
    # A project with GPU code of its own is never packaged for the CPU alone, even if no switch was found.
    if not gpus and (central := [backend for backend in code.central if backend in attempts]):
        gpus = {central[0]: attempts[central[0]]}
    if "cpu" in attempts and (not gpus or _has_cpu_build(attempts["cpu"], list(gpus.values()))):
        return gpus | {"cpu": attempts["cpu"]}
    return gpus or dict(attempts)


def _note_failures(
    chosen: Mapping[str, Attempt], failures: Mapping[str, str], code: GpuSources, notes: list[str]
) -> None:
    """Add a note on each back end that gets no variant, or whose dry build did not pass."""
    for backend, failure in failures.items():
        attempt = chosen.get(backend)
        reason = f" The dry build ended with:\n{failure}" if failure else ""
        if attempt is None and backend in code.central:
            place = f"{code.files[backend][0]} has {PATTERNS[backend].language} code"
            notes.append(f"{place}, but no dry build has compiled it, so it gets no variant.{reason}")
        elif attempt and attempt.reach == Reach.FAILS:
            advice = "Once that is fixed, run gpuforge init --update."
            notes.append(f"The {backend} build does not configure, so its draft is a guess. {advice}{reason}")
        elif attempt and backend != "cpu" and attempt.reach == Reach.NO_GPU and failure:
            notes.append(f"The likeliest switch for {backend} does not work.{reason}")
        elif attempt and attempt.error:
            notes.append(f"The dry build for {backend} stopped early, so it may need more:\n{attempt.error}")


def _has_cpu_build(cpu: Attempt, gpus: Sequence[Attempt]) -> bool:
    """Return whether the project builds with no toolkit, and then still compiles something."""
    ends_as_well = cpu.observation.passed or not any(attempt.observation.passed for attempt in gpus)
    compiles = bool(cpu.observation.compiles) or "cargo" in cpu.observation.programs  # rustc is not recorded
    return cpu.reach > Reach.FAILS and ends_as_well and compiles

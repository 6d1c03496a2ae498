"""Makes the final draft out of the attempts of the back ends that get variants."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpuforge.conda.specs import spec_name
from gpuforge.errors import BadInput
from gpuforge.facts.known_packages import known_packages, known_provider
from gpuforge.gpu.arch import Arch
from gpuforge.gpu.registry import vendor_of, vendors
from gpuforge.init.backends import PATTERNS, GpuSources
from gpuforge.init.cmake import CMakeProject
from gpuforge.init.draft import TORCHES, Draft
from gpuforge.init.identity import find_identity
from gpuforge.init.matrix import Variants, choose_variants, fit_architectures
from gpuforge.init.notes import note_options
from gpuforge.init.options import InitOptions
from gpuforge.init.prober import Attempt, Prober, Reach
from gpuforge.init.pyproject import PyProject
from gpuforge.init.python import calls_compiler, describe_package, pinned_as_at_run_time
from gpuforge.init.requirements import Requirement
from gpuforge.init.switches import ALREADY_SET
from gpuforge.probe.observation import Observation
from gpuforge.recipes.rust import cargo_libraries
from gpuforge.recipes.vendored import fetch_advice
from gpuforge.util.text import first_few


def conclude(
    prober: Prober,
    attempts: Mapping[str, Attempt],
    code: GpuSources,
    pyproject: PyProject,
    options: InitOptions,
    notes: list[str],
) -> Draft:
    """Return the draft with the metadata, requirements, switches and architectures that the attempts show."""
    draft, observations = prober.draft, [attempt.observation for attempt in attempts.values()]
    cmake = CMakeProject([command for observation in observations for command in observation.trace])
    sources = draft.sources
    identity = find_identity(sources, observations, pyproject, options.name, notes)
    if identity is None:
        raise BadInput(
            f"the project's build stopped before it gave a name:\n{next(iter(attempts.values())).error}",
            "Fix that, or give what it lacks with -D, --env or --host. With --name, init goes on anyway.",
        )
    settings = {"": draft.settings[""]}
    for backend, attempt in attempts.items():
        settings[backend] = [*attempt.learnt, *attempt.switches, *draft.settings.get(backend, ())]
    is_set = {setting.name for listed in settings.values() for setting in listed}
    variables = {
        option.name: option
        for observation in observations
        for option in observation.options
        if option.kind == "environment"
        and option.name not in is_set
        and not ALREADY_SET.fullmatch(option.name)
    }
    draft = replace(
        draft,
        identity=identity,
        cmake_project=cmake,
        driven=_driven(draft, list(attempts.values())),
        requirements=_requirements(prober, attempts, notes),
        settings=settings,
        variables=list(variables.values()),
        without_kernels=_without_kernels(attempts, code, notes),
    )
    draft = _with_run_requirements(draft, attempts, pyproject, options, notes)
    if options.gpus and list(attempts) == ["cpu"]:
        notes.append("The project builds nothing for a GPU, so --gpu changes nothing.")
    _check_options(draft, list(attempts), options)
    uses_torch = any(spec_name(spec) in TORCHES for specs in draft.run.values() for spec in specs)
    variants = choose_variants(list(attempts), options, uses_torch, notes)
    for attempt in attempts.values():
        if attempt.reach == Reach.GPU_CODE:
            variants = _fit_variants(variants, prober, attempt, options, notes)
    draft = replace(draft, variants=variants)
    for backend, specs in draft.run.items():
        for spec in specs:
            if spec_name(spec) not in ("python", *TORCHES):  # which the variants pin
                prober.installs(Requirement(spec), backend or "cpu")
    _note_what_is_lacking(draft, list(prober.absent), notes)
    note_options(observations, is_set, notes)
    return draft


def _driven(draft: Draft, attempts: Sequence[Attempt]) -> frozenset[str]:
    """Return the build systems that pip runs. CMake was only supposed, so it goes if no build has run it."""
    may_run_cmake = any(
        attempt.reach == Reach.FAILS or "cmake" in attempt.observation.programs for attempt in attempts
    )
    return draft.driven if may_run_cmake else draft.driven - {"cmake"}


def _requirements(
    prober: Prober, attempts: Mapping[str, Attempt], notes: list[str]
) -> dict[str, list[Requirement]]:
    """Return the build's packages. Those that all back ends need are under ""."""
    users: dict[Requirement, list[str]] = {}
    for backend, attempt in attempts.items():
        to_compile, unknown = prober.providers(backend).to_compile(attempt.observation)
        sought = attempt.requirements
        if attempt.observation.passed and not attempt.observation.compiles:
            # It does without torch, and compiles nothing with it, so one package serves every torch.
            sought = tuple(need for need in sought if need.name not in TORCHES)
        for need in dict.fromkeys([*sought, *to_compile]):
            if need.backend in ("", backend) and prober.installs(need, backend):
                users.setdefault(need, []).append(backend)
        if prober.draft.rust:  # a dry build may lack the crates from which cargo makes these
            made = cargo_libraries(prober.draft.sources.root)
            unknown = [name for name in unknown if name.removeprefix("lib") not in made]
        if unknown:
            notes.append(
                f"No package was found for {first_few(unknown)}, which the {backend} build asks for."
            )
    requirements = {"": list(prober.draft.requirements[""])}
    for need, backends in users.items():
        for backend in [""] if len(backends) == len(attempts) else backends:
            requirements.setdefault(backend, []).append(need)
    return requirements


def _without_kernels(attempts: Mapping[str, Attempt], code: GpuSources, notes: list[str]) -> dict[str, str]:
    """Return why each GPU back end that compiles no kernel needs none, with a note on each."""
    reasons = {}
    for backend, attempt in attempts.items():
        if (
            backend == "cpu"
            or attempt.reach in (Reach.FAILS, Reach.GPU_CODE)
            or PATTERNS[backend].enabling_flag
        ):
            continue
        if reason := _why_no_kernels(attempt, code):
            reasons[backend] = reason
            notes.append(f"{reason} So gpuforge.toml lets the {backend} build hold no GPU code.")
        else:
            unbuilt = next(iter([*code.kernels, *code.other_kernels]), "GPU code")
            notes.append(
                f"No switch was found that compiles {unbuilt}, so the {backend} build will fail. "
                "Give the switch with -D or --env."
            )
    return reasons


def _why_no_kernels(attempt: Attempt, code: GpuSources) -> str:
    """Return what shows that a build is right to compile no kernel, or nothing if it may skip them."""
    observation, python = attempt.observation, attempt.observation.python
    if not observation.passed:
        return ""
    if attempt.reach == Reach.HOST_CODE and not code.kernels and not code.other_kernels:
        return "The project has no kernels of its own."
    shipped = set(observation.installed)
    if not python and not code.kernels and any(Path(name).name in shipped for name in code.other_kernels):
        return "The project's kernels are in headers that it installs."
    compiler = vendor_of(attempt.backend).reader.compiler
    links_a_compiler = compiler and any(
        f"lib{name}".startswith(compiler.library) for name in observation.libraries
    )
    has_a_compiler = links_a_compiler or (python and calls_compiler(python, attempt.backend))
    if has_a_compiler and all(Path(name).name in shipped for name in code.kernels):
        return "The project compiles its kernels at run time."
    return ""


def _with_run_requirements(
    draft: Draft,
    attempts: Mapping[str, Attempt],
    pyproject: PyProject,
    options: InitOptions,
    notes: list[str],
) -> Draft:
    """Return the draft with what each back end's package needs in order to run."""
    run: dict[str, list[str]] = {backend: [] for backend in ("", "cpu", *PATTERNS)}
    if draft.python:
        builds = {
            backend: attempt.observation.python or pyproject.declared for backend, attempt in attempts.items()
        }
        package = describe_package(builds, pyproject, options, bool(draft.torch), notes)
        for backend, specs in package.run.items():
            for spec in specs:
                known = known_packages().get(spec_name(spec))
                run[backend or (known.backend if known else "")].append(spec)
        for backend, build in builds.items():
            if backend != "cpu" and (module := calls_compiler(build, backend)):
                run[backend] += PATTERNS[backend].run_time_compiler
                notes.append(
                    f"{module} calls {PATTERNS[backend].compiler}, so the package requires that compiler."
                )
        shared = [
            replace(need, spec=pinned_as_at_run_time(need.spec, run[""])) for need in draft.requirements[""]
        ]
        draft = replace(
            draft, python=package, pythons=package.pythons, requirements={**draft.requirements, "": shared}
        )
    elif "python" in draft.names:
        run[""].append("python")
    # A solver would be content with the CPU build, beside which the kernels cannot run.
    if draft.torch or "pytorch" in map(spec_name, run[""]):
        for vendor in vendors():
            if vendor.toolkit.torch_build and vendor.backend in attempts:
                run[vendor.backend].append(f"{draft.torch or 'pytorch'} * {vendor.toolkit.torch_build}*")
    return replace(
        draft, run={backend: specs for backend, specs in run.items() if backend in ("", *attempts)}
    )


def _check_options(draft: Draft, backends: Sequence[str], options: InitOptions) -> None:
    """Refuse a flag that has turned out to do nothing for this project."""
    if options.cudas and "cuda" not in backends:
        raise BadInput("--cuda was given, but the project does not use CUDA", "Leave it out.")
    if options.sdk and options.sdk_backend not in backends:
        name = vendor_of(options.sdk_backend).toolkit.name
        fix = f"Leave it out, or give the project's switch for {name} with -D or --env."
        raise BadInput(f"--sdk was given, but no dry build of the project has used {name}", fix)
    if options.pythons and "python" not in draft.names:
        raise BadInput(
            "--python was given, but the project does not use Python", "Leave it out, or add --host python."
        )
    if options.torches and not draft.torch:
        raise BadInput(
            "--torch was given, but the project is not built against torch",
            "Leave it out, or add --host pytorch.",
        )


def _fit_variants(
    variants: Variants, prober: Prober, attempt: Attempt, options: InitOptions, notes: list[str]
) -> Variants:
    """Return the variants, with the back end's architectures cut to those that the project is for."""
    observation, backend = attempt.observation, attempt.backend
    # The recipe overrides the defaults of CMake and torch, which tell the oldest GPU that the code is for.
    has_defaults = CMakeProject(observation.trace).has_default_architectures or any(
        option.name == "TORCH_CUDA_ARCH_LIST" and option.value for option in observation.options
    )
    given = [*options.defines, *options.environment]
    is_overruled = any(re.search(r"CMAKE_\w+_ARCHITECTURES$|TORCH_CUDA_ARCH_LIST$", name) for name in given)
    if has_defaults and not is_overruled and PATTERNS[backend].torch_archs:
        with_defaults = prober.attempt(backend, attempt.switches, after=attempt, own_architectures=True)
        if with_defaults.reach == Reach.GPU_CODE:
            observation = with_defaults.observation
    flags = [word for call in observation.calls if call.backend == backend for word in call.arguments]
    links_device_code = any(word in PATTERNS[backend].device_link_flags for word in flags)
    return fit_architectures(
        variants, backend, _least_demanding(observation, backend), links_device_code, notes
    )


def _least_demanding(observation: Observation, backend: str) -> Sequence[Arch]:
    """Return the architectures of the source that starts at the oldest GPU. The longest list wins."""
    pattern, lists = PATTERNS[backend].arch_names, []
    for call in observation.compiles:
        names = pattern.findall(" ".join(word for word in call.arguments if not word.startswith("-D")))
        if call.backend == backend and names and not re.search(r"\.(ptx|cubin)$", call.output):
            lists.append(vendor_of(backend).parse(" ".join(names)))
    lists.sort(key=lambda archs: (all(arch.is_specific for arch in archs), min(archs).gpu, -len(archs)))
    served = list(lists[0]) if lists else []
    for archs in lists[1:]:
        # Another source may be for another line of GPUs, as gfx1100 is beside gfx942.
        plain = [arch for arch in archs if arch.is_machine_code and not arch.is_specific]
        served += [arch for arch in plain if not vendor_of(backend).from_oldest([arch], served)]
    return served


def _note_what_is_lacking(draft: Draft, absent: Sequence[str], notes: list[str]) -> None:
    """Add notes on what the maintainer must supply, or should know."""
    root, cmake = draft.sources.root, draft.cmake_project
    if absent:
        notes.append(
            f"The project asks for {', '.join(absent)}, which the channels cannot install. -c adds one. "
            "--override gives a requirement other bounds, or leaves it out."
        )
    if draft.sources.siblings:
        used = first_few([os.path.relpath(path, root) for path in draft.sources.siblings])
        notes.append(f"The build also gets {used}. Add any other outside files to the recipe's source.")
    if (
        draft.system == "cmake"
        and cmake.commands
        and not (draft.python or cmake.installs_targets or cmake.is_headers_only)
    ):
        notes.append(
            "Nothing is installed by CMake, so the package gets each program and library that is built."
        )
    for command in cmake.named("fetchcontent_declare"):
        name, address = command.args[0], command.after("GIT_REPOSITORY") or command.after("URL")
        if "://" not in address or (root / "fetched" / name.lower()).is_dir():
            continue
        if known := known_provider("repository", name):
            notes.append(
                f"{command.where}: {name} comes from conda-forge's {known.name}, not from a download."
            )
        elif name.lower() not in draft.names:
            advice = fetch_advice(name, address, command.after("GIT_TAG"))
            notes.append(f"{command.where}: builds download nothing. If it needs {name}: {advice}")

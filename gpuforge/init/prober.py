"""Dry builds of a draft, repeated until it has what the project's build files ask for."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

from gpuforge.build.logs import excerpt
from gpuforge.builders.rattler_build import RattlerBuild
from gpuforge.builders.shims import replaceable
from gpuforge.facts.known_packages import known_provider
from gpuforge.fix.causes import find_causes
from gpuforge.fix.releases import OLD_PROTOBUF
from gpuforge.gpu.registry import vendor_of
from gpuforge.init import switches
from gpuforge.init.backends import PATTERNS
from gpuforge.init.cmake import CMakeProject
from gpuforge.init.draft import TORCHES, Draft
from gpuforge.init.matrix import Variants, backend_of
from gpuforge.init.overrides import overridden
from gpuforge.init.pypi import build_specs
from gpuforge.init.requirements import (
    Providers,
    Requirement,
    given,
    located_by_variables,
    requirements_of,
    sought_programs,
)
from gpuforge.init.sdk_variant import SDK
from gpuforge.init.switches import Setting
from gpuforge.plan.availability import why_unsolvable
from gpuforge.probe.dry_build import DryBuild, DryBuilder
from gpuforge.probe.observation import Observation
from gpuforge.project import Project
from gpuforge.recipes.rust import find_rust
from gpuforge.util import git
from gpuforge.util.folders import remove_folder
from gpuforge.variants.files import load_variants
from gpuforge.variants.sdk import sdk_of

_MOST_ROUNDS = 10


class Reach(IntEnum):
    """How far a dry build has used its back end."""

    FAILS = 0  # it does not configure, or needs another back end's toolkit
    NO_GPU = 1
    HOST_CODE = 2  # it includes the toolkit's headers, or links its libraries
    GPU_CODE = 3


@dataclass(frozen=True)
class Attempt:
    """The last of the dry builds for one back end with some switches."""

    backend: str
    switches: tuple[Setting, ...]
    learnt: tuple[Setting, ...]  # other settings, which it has turned out to need
    requirements: tuple[Requirement, ...]  # those that its build files look for
    observation: Observation
    reach: Reach
    error: str  # why it stopped, or failed
    lacks_a_package: bool  # it failed, and asks for one that the channels do not have


class Prober:
    """Runs attempts. What they show of the project as a whole goes into `draft`."""

    def __init__(
        self, draft: Draft, variants: Variants, builder: DryBuilder, channels: Sequence[str]
    ) -> None:
        self.draft, self.builder, self._variants, self._channels = draft, builder, variants, tuple(channels)
        self.absent: dict[str, None] = {}  # packages that were looked for, and that the channels lack
        self._installable: set[tuple[str, str]] = set()
        self._providers: dict[str, Providers] = {}

    @cached_property
    def _torches(self) -> list[str]:
        """The first release of --torch that the channels have, if any. Otherwise the default is probed."""
        pythons = [f"python {python}.*" for python in self.draft.pythons[:1]]
        for release in self.draft.torches:
            if not why_unsolvable([f"pytorch {release}.* cpu_generic*", *pythons], self._channels, "noarch"):
                return [release]
        return []

    def providers(self, backend: str) -> Providers:
        if backend not in self._providers:
            self._providers[backend] = Providers(self._channels, self._pins(backend), backend)
        return self._providers[backend]

    def attempt(
        self,
        backend: str,
        chosen: Iterable[Setting],
        after: Attempt | None = None,
        own_architectures: bool = False,
    ) -> Attempt:
        """Run dry builds until one asks for nothing new. The first has what the attempt `after` needed."""
        chosen = tuple(chosen)
        needs, learnt = (after.requirements, after.learnt) if after else ((), ())
        for _ in range(_MOST_ROUNDS):
            observation = self._run(backend, (*learnt, *chosen), needs, own_architectures)
            reach, before = _reach(observation, backend), self.draft
            self.draft = self._draft_after(observation, self.providers(backend))
            is_off = reach == Reach.NO_GPU and backend != "cpu" and observation.passed
            if not is_off and _turns_off_tests(before, self.draft):
                continue  # what it has looked for may be for those
            more_needs, more_settings = self._lacking(backend, observation, needs, learnt)
            if is_off and not any(need.backend or need.name in TORCHES for need in more_needs):
                break  # it has looked for nothing that could turn the back end on
            needs, learnt = (*needs, *more_needs), (*learnt, *more_settings)
            if observation.passed:
                # Such a build may have left out a part for want of a tool, but git gives only the version.
                finds_more = any(need.name != "git" for need in more_needs)
                may_differ = finds_more or before.sources != self.draft.sources
            else:
                may_differ = bool(more_needs or more_settings) or before.files() != self.draft.files()
            if not may_differ:
                break
        error = "" if observation.passed else excerpt(observation.log)
        if reach == Reach.FAILS and (foreign := _of_other_toolkits(observation, backend)):
            error = f"It needs {foreign[0]}."
        wanted = self.providers(backend).named_in_log(observation)
        lacks_a_package = any(
            need.backend in ("", backend) and not self.installs(need, backend) for need in wanted
        )
        if reach == Reach.FAILS and not self._has_sdk(backend) and _lacks_its_torch(error, backend):
            name = vendor_of(backend).toolkit.name
            error = f"It builds a torch extension, and conda-forge has no pytorch for {name}.\n{error}"
            lacks_a_package = True
        return Attempt(backend, chosen, learnt, needs, observation, reach, error, lacks_a_package)

    def installs(self, need: Requirement, backend: str) -> bool:
        """Return whether the channels can install a package for the back end. If not, add it to `absent`."""
        from gpuforge.conda import solver  # slow to load

        if not (specs := overridden([need.spec], self.draft.overrides)):
            return True  # no recipe will have it
        need = replace(need, spec=specs[0])
        if "$" in need.spec or replaceable([need.spec]) or (need.spec, backend) in self._installable:
            return True
        if need.backend == backend and self._has_sdk(backend):
            return True  # the channels are not asked for it
        index = solver.Index(self._channels)
        try:
            pins = [] if need.is_tool else [pin for pin in self._pins(backend) if index.query([pin])]
            index.solve([need.spec, *pins])
        except solver.Unsolvable:
            self.absent[need.spec] = None
            return False
        self._installable.add((need.spec, backend))
        return True

    def _pins(self, backend: str) -> list[str]:
        """Return the Python and the toolkit beside which any other package must install."""
        pins = [f"python {self.draft.pythons[0]}.*"]
        if backend != "cpu" and not self._has_sdk(backend):
            toolkit = vendor_of(backend).toolkit
            release = self._variants[self._first_variant(backend)][toolkit.version_keys[0]]
            pins.append(f"{toolkit.release_package} {release}.*")
        return pins

    def _has_sdk(self, backend: str) -> bool:
        return SDK in self._variants[self._first_variant(backend)]

    def _first_variant(self, backend: str) -> str:
        return next(name for name, settings in self._variants.items() if backend_of(settings) == backend)

    def _run(
        self, backend: str, settings: Sequence[Setting], needs: Sequence[Requirement], own_architectures: bool
    ) -> Observation:
        """Write the draft for one variant with these additions, and have a dry build made of it."""
        shown = " ".join(map(str, settings))
        logging.getLogger(__name__).info("probing %s%s", backend, f" with {shown}" if shown else "")
        shared, variant = self.draft, self._first_variant(backend)
        draft = replace(
            shared,
            variants={variant: self._variants[variant]},
            requirements={"": [*shared.requirements.get("", ()), *needs]},
            settings={**shared.settings, backend: [*settings, *shared.settings.get(backend, ())]},
            pythons=shared.pythons[:1],
            torches=self._torches,
            is_for_probe=True,
        )
        root = self.builder.folder / "draft"
        remove_folder(root)
        for name, text in draft.files().items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text, "utf-8")
        project = Project(root, root / "dist", self._channels)
        (written,) = load_variants(project)
        outputs = RattlerBuild(project).render(written)
        output = next(output for output in outputs if output.name == draft.identity.name)
        sources = draft.sources
        checkout = sources.top_folder if sources.has_history else None
        job = DryBuild(
            output,
            project.recipe.parent,
            sources.copied,
            sources.folder,
            draft.layout.shown,
            checkout,
            own_architectures,
            sdk_of(written),
        )
        return self.builder.run(job)

    def _draft_after(self, observation: Observation, providers: Providers) -> Draft:
        """Return the draft with what a dry build has shown of all of the project's builds."""
        draft, root = self.draft, self.draft.sources.root
        commands = dict.fromkeys([*draft.cmake_project.commands, *observation.trace])
        cmake = CMakeProject(tuple(commands))
        settings = list(draft.settings.get("", ()))
        for setting in switches.for_every_build(observation.options, cmake.installs_examples):
            if all(setting.name != other.name for listed in draft.settings.values() for other in listed):
                settings.append(setting)
        needs = list(draft.requirements.get("", ()))
        asked = build_specs(observation.build_requires, draft.pythons[:1], [])
        needs += [need for need in map(given, asked) if need not in needs and self.installs(need, "cpu")]
        # What the build's own Python imports, it most likely imports for every back end.
        for cause in () if observation.passed else find_causes(observation.log):
            if cause.kind in ("module", "pypi"):
                needs += [need for need in providers.find(cause.kind, cause.name) if not need.backend]
            elif cause.kind == "old-protobuf":
                draft = replace(draft, old_protobuf=OLD_PROTOBUF)
        sources = draft.sources
        if _needs_history(observation) and git.top_folder(root) == sources.top_folder:
            sources = replace(sources, has_history=True)
        is_driven = {"cmake", "make"} & observation.programs if draft.python else set()
        return replace(
            draft,
            sources=sources,
            cmake_project=cmake,
            driven=draft.driven | is_driven,
            rust=draft.rust or (find_rust(root) if "cargo" in observation.programs else None),
            settings={**draft.settings, "": settings},
            requirements={"": list(dict.fromkeys(needs))},
        )

    def _lacking(
        self, backend: str, observation: Observation, needs: Sequence[Requirement], learnt: Sequence[Setting]
    ) -> tuple[list[Requirement], list[Setting]]:
        """Return the packages and the settings that the next dry build should also have."""
        present = [*self.draft.requirements[""], *needs]

        def new(wanted: Iterable[Requirement]) -> list[Requirement]:
            usable = (need for need in dict.fromkeys(wanted) if need.backend in ("", backend))
            # A bare name adds nothing to a spec with bounds. A tool in host is on the PATH too.
            unknown = (
                need
                for need in usable
                if not any(
                    need.spec in (has.spec, has.name) and has.is_tool <= need.is_tool for has in present
                )
            )
            return [need for need in unknown if self.installs(need, backend)]

        wanted = new(self.providers(backend).to_configure(observation, self.draft.layout.system_headers))
        if wanted or observation.passed:
            return wanted, []
        if any(cause.kind == "old-cmake" for cause in find_causes(observation.log)):
            policy = Setting("environment", "CMAKE_POLICY_VERSION_MINIMUM", "3.5")
            return [], [] if policy in learnt else [policy]
        # Many builds only ask whether a library's program, such as mpicc, is there. This one may insist.
        sought = [need for package in sought_programs(observation) for need in requirements_of(package)]
        if not observation.compiles and (wanted := new(sought)):
            return wanted, []
        # The variable that was read last is the likeliest to be what it lacked.
        for packages, setting in reversed(list(located_by_variables(observation))):
            is_usable = all(
                need.backend in ("", backend) and self.installs(need, backend) for need in packages
            )
            if is_usable and not observation.compiles and not set(packages) <= set(present):
                return new(packages), [setting]
        return [], []


def _turns_off_tests(before: Draft, after: Draft) -> bool:
    """Return whether a draft has gained a build system's option, as those for tests and docs are."""
    return any(
        setting.kind != "environment" for setting in set(after.settings[""]) - set(before.settings[""])
    )


def _lacks_its_torch(error: str, backend: str) -> bool:
    """Return whether the CPU's torch, in the place of the back end's, has refused to build GPU code."""
    if backend == "cpu" or vendor_of(backend).toolkit.torch_build:
        return False
    return "torch/utils/cpp_extension.py" in error


def _needs_history(observation: Observation) -> bool:
    """Return whether the build has asked git in vain, and has then failed or been left with no version."""
    if "git" not in observation.programs:
        return False
    if observation.passed:
        # A version that git could not give may have been compiled in as "unknown".
        return "git describe" in observation.programs or observation.metadata.version.startswith("0+")
    if not observation.metadata.version and not observation.compiles and not find_causes(observation.log):
        return True
    return bool(re.search(r"not a git repository|Command '\W*git\b", excerpt(observation.log)))


def _reach(observation: Observation, backend: str) -> Reach:
    # Once it compiles, a dry build may fail only because its programs and libraries are placeholders.
    if not (observation.passed or observation.compiles) or _of_other_toolkits(observation, backend):
        return Reach.FAILS
    by_gcc = [call for call in observation.compiles if not call.backend]
    may_replace_gcc = backend != "cpu" and PATTERNS[backend].cxx_compilers
    if may_replace_gcc and any(call.has_flags_of(backend) for call in by_gcc):
        return Reach.HOST_CODE  # gcc would refuse the flag, whatever other files the GPU's compiler gets
    if any(call.backend == backend for call in observation.calls):
        return Reach.GPU_CODE
    if backend != "cpu":
        includes = "".join(f"include <{name}>" for name in observation.headers.found).encode()
        linked = filter(None, (known_provider("library", name) for name in observation.libraries))
        if PATTERNS[backend].include.search(includes) or any(known.backend == backend for known in linked):
            return Reach.HOST_CODE
    return Reach.NO_GPU


def _of_other_toolkits(observation: Observation, backend: str) -> list[str]:
    """Return the headers, libraries and compilers that a build lacks, and only another back end has."""
    names = []
    for kind, name in observation.missing_files:
        if (known := known_provider(kind, name, backend)) and known.backend not in ("", backend):
            names.append(name if kind == "header" else f"lib{name}")
    log = "" if observation.passed else observation.log.read_text("utf-8", "replace")
    for other, patterns in PATTERNS.items():
        is_lacking = re.search(
            rf"\b{patterns.compiler}'?: (No such|(command )?not found)|No such.*\b{patterns.compiler}'", log
        )
        has_its_flags = any(call.has_flags_of(other) for call in observation.compiles)
        if other != backend and (is_lacking or has_its_flags):
            names.append(patterns.compiler)
    return names

"""Solves for a machine, reads the chosen packages, and judges whether they run on it."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from threading import Lock

from rattler import RepoDataRecord

from gpuforge.advice.external_solvers import solve_with
from gpuforge.conda import solver
from gpuforge.conda.specs import spec_name
from gpuforge.errors import BadInput
from gpuforge.facts import Artifact
from gpuforge.facts.archives import read_archive
from gpuforge.facts.parts import PARTS
from gpuforge.gpu.registry import backends, stem, versioned_driver
from gpuforge.gpu.verdict import Verdict
from gpuforge.machines import Machine
from gpuforge.machines.table import Case
from gpuforge.verdicts.loading import PackageJudge

CPU = "cpu"
_PART_WORDS = "|".join(word for part in PARTS for word in (part.name, f"no{part.name}", *part.choices))
_CHOSEN_PARTS = re.compile(rf"(?:(?:{_PART_WORDS})_)+")


def chosen_parts(build: str) -> str:
    """Return the start of a build string that says which optional parts it has, such as mpi_mpich_norpc_."""
    match = _CHOSEN_PARTS.match(build)
    return match[0] if match else ""


def built_for(build: str) -> str | None:
    """Return what a build string says it is for: `cuda` for cuda129_h1a2b_0, `cpu` for cpu_0, or None."""
    match = re.match(
        rf"({'|'.join(backends())})_?\d|({CPU})(?![a-z])", build.removeprefix(chosen_parts(build))
    )
    return match and (match[1] or match[2])


def is_gpu_build(build: str) -> bool:
    return built_for(build) not in (CPU, None)


@dataclass(frozen=True)
class CheckedSolve:
    """What a solver installs for a case, and the verdict on it."""

    case: Case
    packages: Sequence[RepoDataRecord]
    verdict: Verdict
    unread: Sequence[str] = ()  # dependencies whose build strings name a GPU toolkit
    cpu_builds: Sequence[str] = ()  # packages that were chosen in their CPU build
    read: Sequence[Artifact] = ()

    @property
    def unmet(self) -> list[str]:
        """The case's expectations that this solve does not meet."""
        return self.case.unmet(
            self.verdict, {record.name.normalized: record.build for record in self.packages}
        )


@dataclass(frozen=True)
class Solution:
    """What a solver chose, which is the same for many machines."""

    packages: Mapping[str, RepoDataRecord]
    builds: Mapping[str, str]
    cpu_builds: Sequence[str]
    gpu_builds: Sequence[str]
    arch_bounds: Sequence[tuple[str, str]]  # a package, and its spec on the machine's oldest GPU


class SolveChecker:
    """Solves specs and judges the result, with a cache for each step. It is safe to share among threads."""

    def __init__(
        self,
        channels: Sequence[str],
        deep: bool = False,
        open_index: Callable[[str], solver.Index] | None = None,
        artifacts: Mapping[str, Artifact] | None = None,
    ) -> None:
        """Take the channels, or else `open_index`, which returns the index of a platform.

        With `artifacts`, which are keyed by file name, no other package is read.
        """
        self._deep = deep
        self._given = artifacts
        self.index = cache(open_index or partial(solver.Index, channels))  # takes a platform
        self._solutions: dict[Hashable, Solution | str] = {}
        self._read: dict[Hashable, tuple[Artifact, ...]] = {}
        self.judge = PackageJudge(has_all_requirements=deep).judge
        self._artifacts: dict[str, Artifact] = {}
        self._reading = Lock()

    def attempt(self, case: Case, installer: str = "rattler") -> CheckedSolve:
        """Return what the case's specs install, and how that fares on its machine."""
        machine = case.machine
        solution = self.solve(case.specs, case.solver_machine, installer)
        if isinstance(solution, str):
            return CheckedSolve(case, (), Verdict("unsolvable", solution))
        read = self._read_packages(solution, case.specs)
        verdict = self.judge(read, machine)
        if verdict.kind != "fails":
            verdict = _gpu_excluded_verdict(solution, machine) or verdict
        read_names = {artifact.name for artifact in read}
        unread = [name for name in solution.gpu_builds if name not in read_names]
        return CheckedSolve(
            case, list(solution.packages.values()), verdict, unread, solution.cpu_builds, read
        )

    def solve(self, specs: tuple[str, ...], machine: Machine, installer: str = "rattler") -> Solution | str:
        """Return what the solver chooses when it is told of that machine, or else why it cannot."""
        index, virtual = self.index(machine.platform), machine.virtual_packages
        key = (specs, installer, machine.platform, index.kind_of(virtual))
        if key not in self._solutions:
            try:
                if installer == "rattler":
                    records = index.solve(specs, virtual)
                else:
                    records = solve_with(installer, index, specs, machine)
                self._solutions[key] = _summarize_solution(records)
            except solver.Unsolvable as error:
                self._solutions[key] = " ".join(re.sub(r"[│├└─]", " ", error.cause).split())
        return self._solutions[key]

    def is_local(self, record: RepoDataRecord) -> bool:
        """Return whether the package can be read without a download."""
        return bool(solver.path_in(record.url)) if self._given is None else record.file_name in self._given

    def artifact(self, record: RepoDataRecord) -> Artifact:
        """Return the facts of a package, which is downloaded if need be."""
        if self._given is not None:
            return self._given[record.file_name]
        with self._reading:
            if record.url not in self._artifacts:
                self._artifacts[record.url] = read_archive(solver.fetch(record))
        artifact = self._artifacts[record.url]
        if artifact.errors:
            raise BadInput(
                f"{artifact.path}: {artifact.errors[0]}", "Delete it, and build or fetch it again."
            )
        return artifact

    def _read_packages(self, solution: Solution, specs: tuple[str, ...]) -> tuple[Artifact, ...]:
        """Read the solution's local packages and those that the specs name, or with `deep` all of them."""
        key = (specs, id(solution))  # solutions stay cached, so no id is reused
        if key not in self._read:
            named = {spec_name(spec).lower() for spec in specs} if self._given is None else set()
            self._read[key] = tuple(
                self.artifact(record)
                for name, record in solution.packages.items()
                if self._deep or name in named or self.is_local(record)
            )
        return self._read[key]


def _summarize_solution(records: Sequence[RepoDataRecord]) -> Solution:
    """Sort the solver's packages into CPU and GPU builds, and collect their constraints on the GPU."""
    packages = {record.name.normalized: record for record in records}
    builds = {name: record.build for name, record in packages.items()}
    made_for = {name: built_for(build) for name, build in builds.items()}
    # The CPU build of NAME is no loss beside a plugin such as NAME-cuda.
    with_plugin = {stem(name) for name in packages if stem(name) != name}
    arch_package = versioned_driver().arch_package
    return Solution(
        packages,
        builds,
        cpu_builds=sorted(name for name in packages if made_for[name] == CPU and name not in with_plugin),
        gpu_builds=[name for name in packages if is_gpu_build(builds[name])],
        arch_bounds=[
            (name, spec)
            for name, record in packages.items()
            for spec in record.constrains
            if spec_name(spec) == arch_package
        ],
    )


def _gpu_excluded_verdict(solution: Solution, machine: Machine) -> Verdict | None:
    """Return `fails` if a chosen package's constraints exclude the machine's GPU.

    A solver that does not see the GPU may take a package that says it is not for that GPU.
    """
    arch_package = versioned_driver().arch_package
    if solution.arch_bounds and (oldest := machine.virtual_packages.get(arch_package)):
        for name, spec in solution.arch_bounds:
            if not solver.accepts(spec, oldest):
                build = solution.builds[name]
                return Verdict("fails", f"{name} {build} is for {spec}, and the GPU is {oldest}")
    return None

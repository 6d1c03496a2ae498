"""Works out what to install, and changes nothing.

uv resolves with wheels alone, since an sdist of GPU code cannot tell its requirements without torch and a
compiler. A package with no usable wheel is left out of the solve until its release has been chosen, and is
then shown to uv as a stub, as the installed ones are. Each wheel that would not run starts another round.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuforge.advice.wheel_files import Wheel
from gpuforge.advice.wheel_solves import FRAMEWORKS
from gpuforge.conda import offline
from gpuforge.errors import BadInput, GpuforgeError
from gpuforge.facts import Artifact
from gpuforge.facts.origins import source_of
from gpuforge.gpu.frameworks import framework_of, is_vendor_package
from gpuforge.install.candidates import Candidate
from gpuforge.install.catalog import Pin, is_offline
from gpuforge.install.choosing import Chooser, Conflict
from gpuforge.install.inputs import toolkit_ceilings
from gpuforge.install.specs import UNNAMED, Request, parse_request
from gpuforge.install.torch_release import why_not_for_torch
from gpuforge.pypi.fetch import public_url
from gpuforge.pypi.installed import valid_requirements
from gpuforge.toolchain.choice import how_to_get_library


@dataclass
class Plan:
    """What is to happen to an environment."""

    added: list[Candidate] = field(default_factory=list)  # each replaces any installed one of its name
    left: list[str] = field(default_factory=list)  # named, installed and healthy
    removed: list[str] = field(default_factory=list)
    named: set[str] = field(default_factory=set)
    reasons: dict[str, str] = field(default_factory=dict)  # why an installed one is replaced
    verdicts: dict[str, tuple[str, str]] = field(default_factory=dict)


class NeedsTorch(Exception):
    """Torch must be installed before anything that uses it can be judged or built."""

    def __init__(self, spec: str) -> None:
        self.spec = spec


class Planner:
    """Plans the requests. Those in `forced` are replaced even if they are installed and healthy."""

    def __init__(
        self,
        chooser: Chooser,
        requests: Sequence[Request],
        constraints: Sequence[Requirement],
        forced: Collection[str] = (),
    ) -> None:
        self._chooser, self._environment, self._catalog = chooser, chooser.environment, chooser.catalog
        self._requests, self._forced = requests, forced
        self._constraints = constraints
        self._plan = Plan()
        self._roots: list[Requirement] = []
        self._addresses: dict[str, Request] = {}  # by name
        self._chosen: dict[str, Candidate] = {}
        self._left_out: set[str] = set()

    def plan(self) -> Plan:
        """Return a plan in which every wheel loads and runs. It may hold sources that are not built yet."""
        for request in sorted(self._requests, key=lambda request: not request.address):
            self._take(request)
        if self._chooser.no_deps:  # the solver would follow their requirements
            self._left_out |= self._chooser.movable
        self._plan.left = sorted(self._plan.named - self._chooser.movable)
        while True:
            wheels = self._solve()
            if self._choose_more(wheels):
                continue
            solved = [Candidate("prebuilt", public_url(wheel.url), wheel=wheel) for wheel in wheels.values()]
            self._plan.added = [*self._chosen.values(), *solved]
            if not self._refuse_failing():
                self._check_what_stays()
                self._warn_of_unknown_extras(wheels)
                return self._plan

    def _take(self, request: Request) -> None:
        """Add a request, and decide whether an installed package of its name stays."""
        name, requirement = request.name, request.requirement
        if name in self._addresses and not request.address:  # a bare name only adds extras and bounds to that
            self._roots.append(Requirement(f"{name}[{','.join(requirement.extras)}]{requirement.specifier}"))
            return
        is_healthy = self._environment.meets(requirement) and not self._fault(name)
        if name in self._environment.installed and not request.address and not is_healthy:
            request = self._from_its_origin(request)
        if request.address:
            candidate = self._from_address(request)
            name = candidate.name
            is_healthy = self._has_same_commit(candidate) and not self._fault(name)
        self._plan.named.add(name)
        self._roots.append(Requirement(f"{name}[{','.join(requirement.extras)}]{requirement.specifier}"))
        if is_healthy and name not in self._forced:
            self._chosen.pop(name, None)
        else:
            self._chooser.movable.add(name)

    def _fault(self, name: str) -> str:
        """Return why an installed package must be replaced, or nothing."""
        package = self._environment.installed.get(name)
        if not package or (name in FRAMEWORKS):  # those were judged before all else
            return ""
        fault = self._environment.fault_of(name)
        torch = self._environment.installed.get("torch")
        if torch and not fault and not self._chooser.no_deps:
            for requirement in filter(self._environment.applies, package.requires):
                if requirement.name == "torch" and not self._environment.meets(requirement):
                    fault = (
                        f"it requires torch{requirement.specifier}, and the environment has {torch.version}"
                    )
        self._plan.reasons[name] = fault
        return fault

    def _from_its_origin(self, request: Request) -> Request:
        """Return the request for the repository or the folder that a broken package was built from."""
        for artifact in self._environment.records.named(request.name):
            if (source := source_of(artifact)) and self._environment.meets(request.requirement):
                if source.startswith("/") and not Path(source).exists():
                    raise BadInput(
                        f"{request.name} must be built again, and its sources at {source} are gone",
                        "Give their new place. Or uninstall it, to get a release from the indexes.",
                    )
                return replace(
                    request, address=parse_request(source).address, editable=bool(artifact.project)
                )
        return request

    def _from_address(self, request: Request) -> Candidate:
        candidate = self._chooser.candidates.of_request(request, self._chooser.refused)
        if request.name not in (UNNAMED, candidate.name):
            raise BadInput(
                f"{request.address} is {candidate.name}, and not {request.name}", "Correct the name."
            )
        if (other := self._addresses.setdefault(candidate.name, request)).address != request.address:
            raise BadInput(f"{other.text} and {request.text} are both {candidate.name}", "Give one of them.")
        file = candidate.wheel
        if not request.is_wheel:
            file = Wheel(candidate.name, "", "", candidate.source.sha256 if candidate.source else "")
        if file and not self._chooser.has_allowed_hash(file, request.address):
            raise BadInput(f"the hash of {request.text} is not in the requirements file", "Check the file.")
        self._chosen[candidate.name] = candidate
        return candidate

    def _has_same_commit(self, candidate: Candidate) -> bool:
        commit = candidate.source.commit if candidate.source else ""
        installed = self._environment.installed.get(candidate.name)
        return bool(commit and installed and commit in installed.origin)

    def _solve(self) -> dict[str, Wheel]:
        """Return the wheels that uv adds to the pins, after leaving out the packages that it cannot get."""
        for candidate in self._chosen.values():
            reason, needed = self._chooser.conflict_of(candidate)
            if reason:
                raise Conflict(f"{candidate.name} {candidate.version} does not fit: {reason}", needed)
        bounds = [requirement for _, requirement in self._chooser.installed_bounds()]
        constraints = [f"{bound.name}{bound.specifier}" for bound in (*bounds, *self._constraints)]
        for root in self._roots:
            if self._catalog.saved and canonicalize_name(root.name) in self._chooser.movable - set(
                self._chosen
            ):
                saved = self._catalog.saved.newest([f"{root.name}{root.specifier}"])
                constraints += [f"{files.name}<={Version(files.version).public}" for files in saved]
        built = [new for new in self._chosen.values() if new.origin != "prebuilt"]
        absent = [
            need
            for new in built
            for need in self._chooser.requirements_of(new)
            if need.name not in self._environment.installed
        ]
        # One of the vendor's libraries may bring the runtime in turn, with no bound.
        if any(is_vendor_package(need.name) for need in absent):
            constraints += toolkit_ceilings(self._environment.target, self._environment.installed)
        while True:
            self._follow_addresses()
            pins = self._pins()
            specs = list(map(str, self._roots))
            releases = self._catalog.solve(specs, pins, constraints, self._left_out - set(pins))
            if not isinstance(releases, str):
                fitting = {files.name: self._catalog.fitting(files.wheels) for files in releases}
                if not (unfit := {name for name, wheels in fitting.items() if not wheels}):
                    return {name: wheels[0] for name, wheels in fitting.items()}
                self._left_out |= unfit
                continue
            # The fewer are left out, the more of the choice stays with the solver.
            lacking = re.findall(r"Wheels are required for `([\w.-]+)`", releases)
            mentioned = re.findall(r"(?:depends? on|you require|Because|\band) ([\w.-]+)", releases)
            for names in (lacking, mentioned):
                if new := set(map(str, map(canonicalize_name, names))) - self._left_out - set(pins):
                    self._left_out |= new
                    break
            else:
                raise self._unsolvable(releases, pins)

    def _pins(self) -> dict[str, Pin]:
        """Return what uv must take as it is: the packages that stay, and those that have been chosen."""
        environment, pins = self._environment, {}
        for name, package in environment.installed.items():
            if name not in self._chooser.movable:
                # What is broken already must not block the install, but a named package gets what it lacks.
                requires = [
                    requirement
                    for requirement in package.requires
                    if not environment.applies(requirement)
                    or environment.meets(requirement)
                    or (
                        name in self._plan.named
                        and canonicalize_name(requirement.name) not in environment.installed
                    )
                ]
                if self._chooser.no_deps:
                    requires = []
                pins[name] = Pin(package.version, list(map(_without_url, requires)), package.extras)
        for name, candidate in self._chosen.items():
            extras = candidate.known_metadata.extras if candidate.known_metadata else ()
            requires = list(map(_without_url, self._chooser.requirements_of(candidate)))
            pins[name] = Pin(candidate.version, requires, extras)
        return pins

    def _follow_addresses(self) -> None:
        """Choose the packages that a chosen one requires by their address, unless they are installed."""
        while new := [
            requirement
            for name, requirements in self._requirements({}).items()
            for requirement in requirements
            if requirement.url and name not in self._chosen and name not in self._environment.installed
        ]:
            self._from_address(parse_request(f"{new[0].name} @ {new[0].url}"))

    def _requirements(self, wheels: Mapping[str, Wheel]) -> dict[str, list[Requirement]]:
        """Return, by name, what the requests require in turn of each package."""
        found: dict[str, list[Requirement]] = defaultdict(list)
        pending, followed = list(self._roots), set()
        while pending:
            requirement = pending.pop()
            name: str = canonicalize_name(requirement.name)
            found[name].append(requirement)
            if name in self._chosen:
                requires = self._chooser.requirements_of(self._chosen[name])
            elif name in wheels and (wheels[name].is_local or not is_offline()):
                requires = valid_requirements(self._catalog.metadata(wheels[name]).requires)
            elif name in self._environment.installed and name not in self._chooser.movable:
                requires = () if self._chooser.no_deps else self._environment.installed[name].requires
            else:
                continue
            for extra in {"", *requirement.extras}:
                if (name, extra) not in followed:
                    followed.add((name, extra))
                    pending += [other for other in requires if self._environment.applies(other, extra)]
        return dict(found)

    def _choose_more(self, wheels: Mapping[str, Wheel]) -> bool:
        """Choose a release for each package that the solver's wheel does not settle. Return if any was."""
        if "torch" in {*wheels, *self._chosen}:
            raise NeedsTorch(f"torch{self._bounds('torch', self._requirements(wheels))}")
        newest = {files.name: files for files in self._catalog.newest(wheels)} if wheels else {}
        doubtful = set(self._left_out) - set(self._pins())
        for name, wheel in wheels.items():
            is_behind = name in newest and Version(newest[name].version) > Version(wheel.version)
            if (
                (is_behind and (name in self._plan.named or not self._catalog.fitting(newest[name].wheels)))
                or wheel.url in self._chooser.refused
                or not self._chooser.has_allowed_hash(wheel)
            ) or (name in self._plan.named and self._catalog.saved):
                doubtful.add(name)
            elif not _is_pure(wheel) and (name in self._plan.named or wheel.is_local or "+" in wheel.version):
                doubtful.add(name)  # it may have rivals, whose fate is worth telling
        if not doubtful:
            return False
        required = self._requirements(wheels)
        # One at a time and from the top, since each choice bounds those below it.
        for name in sorted(required, key=lambda name: name not in self._plan.named):
            if name in doubtful:
                bounds = self._bounds(name, required)
                self._chosen[name] = self._chooser.choose(name, bounds, wheels.get(name))
                return True
        return False

    def _bounds(self, name: str, required: Mapping[str, Sequence[Requirement]]) -> SpecifierSet:
        constraints = [bound for bound in self._constraints if canonicalize_name(bound.name) == name]
        return SpecifierSet(",".join(str(bound.specifier) for bound in (*required[name], *constraints)))

    def _refuse_failing(self) -> bool:
        """Judge the plan's wheels together, refuse those that would not run, and return whether any was."""
        added = {candidate: self._facts(candidate) for candidate in self._plan.added}
        artifacts = list(added.values())
        # What a wheel needs may be in one that is yet to be built, and it is judged again after that.
        unbuilt = {candidate.name for candidate in added if not candidate.wheel}
        subjects = [
            artifact
            for artifact in artifacts
            if unbuilt.isdisjoint(
                canonicalize_name(need.name) for need in valid_requirements(artifact.depends)
            )
        ]
        faults = self._environment.faults(subjects, artifacts, [candidate.name for candidate in added])
        has_refused = False
        for candidate, artifact in added.items():
            if not (candidate.wheel and artifact.binaries):
                continue
            needs_proof = candidate.origin == "prebuilt" and not candidate.direct_url
            fault = faults.get(artifact) or why_not_for_torch(artifact, self._environment.torch, needs_proof)
            if fault:
                self._refuse(candidate, candidate.wheel, fault)
                has_refused = True
            else:
                beside = [*self._environment.packages.artifacts, *artifacts]
                self._plan.verdicts[candidate.name] = self._environment.verdict(artifact, beside)
        if has_refused:  # the choices below a refused wheel may have been made for its sake
            self._chosen = {name: new for name, new in self._chosen.items() if name in self._addresses}
        return has_refused

    def _refuse(self, candidate: Candidate, wheel: Wheel, fault: str) -> None:
        if candidate.origin == "built":
            missing = re.search(r"it needs (\S+), which is in no package", fault)
            step = how_to_get_library(self._environment.target, missing[1]) if missing else ""
            step = step or f"`gpuforge audit {wheel.path}` shows all that is wrong with the wheel."
            raise GpuforgeError(
                f"{candidate.name} {candidate.version} was built, but would not run here: {fault}",
                f"Nothing was changed. {step}",
            )
        request = self._addresses.get(candidate.name)
        if request and request.is_wheel:
            raise GpuforgeError(
                f"{wheel.file_name} would not run here: {fault}",
                f"Nothing was changed. `gpuforge install {candidate.name}` finds or builds one that does.",
            )
        self._chooser.refuse(wheel, fault)
        if request:
            self._from_address(request)

    def _facts(self, candidate: Candidate) -> Artifact:
        """Return what a wheel holds. One for any platform on a server is not fetched for that."""
        wheel = candidate.wheel
        if wheel and (wheel.is_local or not _is_pure(wheel)):
            return self._catalog.reader.read(wheel)
        return Artifact(candidate.location, "wheel", candidate.name, candidate.version)

    def _check_what_stays(self) -> None:
        """Raise if an extension that the new packages require is installed for another torch."""
        needed = {
            canonicalize_name(need.name)
            for new in self._chosen.values()
            for need in self._chooser.requirements_of(new)
            if self._environment.applies(need)
        }
        for name in sorted(needed & set(self._environment.installed) - self._chooser.movable):
            if framework_of(name) or is_vendor_package(name):
                continue
            binaries = (binary for old in self._environment.packages.named(name) for binary in old.binaries)
            if any(binary.torch_abi for binary in binaries) and (fault := self._environment.fault_of(name)):
                raise Conflict(f"{name} is required, and the installed one does not run: {fault}", [name])

    def _warn_of_unknown_extras(self, wheels: Mapping[str, Wheel]) -> None:
        for root in (root for root in self._roots if root.extras and not is_offline()):
            name = canonicalize_name(root.name)
            known = (
                self._catalog.metadata(wheels[name]).extras if name in wheels else self._pins()[name].extras
            )
            for extra in sorted(
                set(map(canonicalize_name, root.extras)) - set(map(canonicalize_name, known))
            ):
                offline.warn(f"{name} has no extra named {extra}.")

    def _unsolvable(self, message: str, pins: Collection[str]) -> GpuforgeError:
        reason = re.sub(r"(?: @ )?file://\S*-py3-none-any\.whl| hint: .*", "", message)
        words = set(map(str, map(canonicalize_name, re.findall(r"([\w.-]+)[=<>!~]", reason))))
        staying = sorted(words & set(pins) - set(self._chosen))
        cause = f"the requirements cannot be met beside what is installed: {reason}"
        if not staying:
            return GpuforgeError(cause, "Nothing was changed. Ask for versions that suit each other.")
        required = self._requirements({})
        unmet = [name for name in staying if not all(map(self._environment.meets, required.get(name, ())))]
        return Conflict(cause, [f"{name}{self._bounds(name, required)}" for name in unmet] or staying)


def _is_pure(wheel: Wheel) -> bool:
    return wheel.file_name.endswith("-any.whl")


def _without_url(requirement: Requirement) -> Requirement:
    """Return the requirement with no address, from which uv would try to build."""
    if not requirement.url:
        return requirement
    plain = Requirement(str(requirement))
    plain.url = None
    return plain

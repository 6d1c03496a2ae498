"""Plans torch and JAX, which go in first: every extension is judged and built against them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuforge.advice.frameworks import newest_that_runs
from gpuforge.advice.wheel_solves import FRAMEWORKS, WheelChecker, belongs_to
from gpuforge.doctor.remedies.wheels import is_of_toolkit
from gpuforge.errors import BadInput, GpuforgeError
from gpuforge.gpu.frameworks import framework_of
from gpuforge.install.candidates import Candidate
from gpuforge.install.catalog import Pin, without_preamble
from gpuforge.install.choosing import Chooser, Conflict
from gpuforge.install.planning import Plan
from gpuforge.install.specs import Request
from gpuforge.pypi.fetch import public_url


def plan_frameworks(
    chooser: Chooser,
    requests: Sequence[Request],
    constraints: Sequence[Requirement],
    named: Collection[str],
    forced: Collection[str],
) -> Plan:
    """Return the plan for the named frameworks that are absent or do not run. It is empty if there are none.

    The other `named` packages follow afterwards, so what their installed releases require does not count.
    """
    environment, plan = chooser.environment, Plan()
    specs, chosen = [], {}
    for name in FRAMEWORKS:
        own = [request for request in requests if request.name == name]
        if not own:
            continue
        wanted = _merged(name, [*(request.requirement for request in own), *constraints])
        address = next((request for request in own if request.address), None)
        if environment.meets(wanted) and not address and name not in forced:
            plan.reasons[name] = "" if "+" in str(wanted.specifier) else environment.fault_of(name)
            if not plan.reasons[name]:
                continue
        plan.named.add(name)
        if address:
            chosen[name] = _from_address(chooser, address)
        else:
            others = [request for request in requests if request.name not in FRAMEWORKS]
            wanted, plan.verdicts[name] = _newest_that_runs(chooser, wanted, others)
        specs.append(str(wanted))
    if not specs:
        return plan
    parts = _parts_of(chooser, plan.named)
    chooser = replace(chooser, movable={*plan.named, *parts, *named} - (set(FRAMEWORKS) - plan.named))
    # A named package that the framework requires, such as numpy, keeps its version for now.
    pins = {
        name: Pin(package.version, (), package.extras)
        for name, package in environment.installed.items()
        if name not in {*plan.named, *parts, *forced}
    }
    pins |= {name: Pin(new.version, new.requires, ()) for name, new in chosen.items()}
    bounds = [f"{bound.name}{bound.specifier}" for bound in constraints]
    releases = chooser.catalog.solve(specs, pins, bounds, ())
    if isinstance(releases, str):
        raise _unsolvable(chooser, specs, releases)
    wheels = [chooser.catalog.fitting(files.wheels)[0] for files in releases]
    if unlisted := [wheel for wheel in wheels if not chooser.has_allowed_hash(wheel)]:
        raise BadInput(f"the hash of {unlisted[0].file_name} is not in the requirements file", "Add it.")
    solved = [Candidate("prebuilt", public_url(wheel.url), wheel=wheel) for wheel in wheels]
    for new in (*chosen.values(), *solved):
        old = environment.installed.get(new.name)
        if new.name in plan.named or not old or Version(old.version) != Version(new.version):
            reason, needed = chooser.conflict_of(replace(new, known_metadata=None))
            if reason:
                raise Conflict(f"{new.name} {new.version} does not fit: {reason}", needed)
            plan.added.append(new)
    # The libraries of two toolkits overwrite each other, so the old ones go when new ones come.
    if any(is_of_toolkit(new.name) and new.name not in environment.installed for new in plan.added):
        unused = set(filter(is_of_toolkit, parts)) - {wheel.name for wheel in wheels}
        plan.removed = sorted(
            unused - _required_by(chooser, set(environment.installed) - chooser.movable, plan.named)
        )
        plan.reasons |= dict.fromkeys(plan.removed, "only the earlier framework needed it")
    return plan


def _merged(name: str, requirements: Sequence[Requirement]) -> Requirement:
    own = [requirement for requirement in requirements if canonicalize_name(requirement.name) == name]
    extras = ",".join(extra for requirement in own for extra in requirement.extras)
    return Requirement(f"{name}[{extras}]{','.join(filter(None, (str(bound.specifier) for bound in own)))}")


def _from_address(chooser: Chooser, request: Request) -> Candidate:
    if not request.is_wheel:
        raise BadInput(f"gpuforge does not build {request.name} itself", "Give its version, or a wheel.")
    candidate = chooser.candidates.of_request(request, ())
    assert candidate.wheel
    if not chooser.has_allowed_hash(candidate.wheel, request.address):
        raise BadInput(f"the hash of {request.text} is not in the requirements file", "Check the file.")
    kind, reason = chooser.environment.verdict(chooser.catalog.reader.read(candidate.wheel), ())
    if kind == "fails":
        raise GpuforgeError(
            f"{candidate.wheel.file_name} would not run here: {reason}",
            f"Nothing was changed. `gpuforge install {request.name}` finds one that does.",
        )
    return candidate


def _newest_that_runs(
    chooser: Chooser, wanted: Requirement, others: Sequence[Request]
) -> tuple[Requirement, tuple[str, str]]:
    """Return the requirement for the newest build that runs on the GPUs, and the verdict on it."""
    target = chooser.environment.target
    if not target.machine.gpus or "+" in str(wanted.specifier):  # as in 2.10.0+cpu, which is a choice
        return wanted, ("unknown", "")
    checker = WheelChecker(options=chooser.catalog.flags)
    # A named package whose newest release is a wheel may have been built for one release of the framework.
    indexed = [f"{other.name}{other.requirement.specifier}" for other in others if not other.address]
    newest = chooser.catalog.newest(indexed) if indexed else []
    pinned = tuple(f"{files.name}=={Version(files.version).public}" for files in newest if files.wheels)
    for beside in dict.fromkeys((pinned, ())):
        narrowed = Requirement(str(wanted))
        while True:
            release = newest_that_runs(checker, str(narrowed), target.machine, target.python_version, beside)
            version = next((wheel.version for wheel in release.wheels if wheel.name == wanted.name), "")
            if release.requirement:
                extras = ",".join(Requirement(release.requirement).extras)
                return Requirement(f"{wanted.name}[{extras}]==={version}"), (
                    release.verdict.kind,
                    release.verdict.reason,
                )
            if release.verdict.kind != "cpu" or "+" not in version:
                break
            narrowed.specifier &= f"!={version}"  # a build for the CPU sorts above the plain version
    if release.verdict.kind == "unsolvable":
        reason = without_preamble(release.verdict.reason)
        raise BadInput(f"cannot install {wanted}: {reason}", "Check the version and the indexes.")
    raise GpuforgeError(
        f"no build of {wanted} on the indexes runs on {target.machine}: {release.verdict.reason}",
        "Nothing was changed. Allow another version, or give an index with builds for this GPU with --index.",
    )


def _parts_of(chooser: Chooser, frameworks: Collection[str]) -> set[str]:
    """Return the installed packages that go with the frameworks: toolkits, plugins and what they pin."""
    installed = chooser.environment.installed
    pinned = {
        canonicalize_name(requirement.name)
        for name in frameworks
        if name in installed
        for requirement in installed[name].requires
        if any(clause.operator == "==" for clause in requirement.specifier)
    }
    return {
        name
        for name in _required_by(chooser, frameworks, ()) - set(FRAMEWORKS)
        if is_of_toolkit(name) or name in pinned or belongs_to(name, tuple(frameworks)) or framework_of(name)
    }


def _required_by(chooser: Chooser, names: Collection[str], barred: Collection[str]) -> set[str]:
    """Return what installed packages require in turn, under any extra, but not by way of the `barred`."""
    installed = chooser.environment.installed
    found = set(names) & set(installed)
    pending = list(found)
    while pending:
        for requirement in installed[pending.pop()].requires:
            name = canonicalize_name(requirement.name)
            if name in installed and name not in found and name not in barred:
                found.add(name)
                pending.append(name)
    return found


def _unsolvable(chooser: Chooser, specs: Sequence[str], message: str) -> GpuforgeError:
    """Return the error for frameworks that do not install, with the package that is in the way."""
    wanted = " ".join(specs).replace("===", "==")
    alone = chooser.catalog.solve(specs, {}, (), ())
    if isinstance(alone, str):
        return BadInput(f"cannot install {wanted}: {alone}", "Check the version and the indexes.")
    for files in alone:
        if belongs_to(files.name, FRAMEWORKS) or framework_of(files.name):
            new = chooser.candidates.of_wheel(chooser.catalog.fitting(files.wheels)[0])
            reason, needed = chooser.conflict_of(new)
            if reason:
                return Conflict(f"{new.name} {new.version} does not fit: {reason}", needed)
    return GpuforgeError(
        f"cannot install {wanted} beside what is installed: {message}", "Use a new environment."
    )

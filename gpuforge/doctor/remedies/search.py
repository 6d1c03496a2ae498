"""Finds, among the remedies for a fault, one that breaks nothing else and changes little."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gpuforge.conda.specs import spec_name
from gpuforge.doctor.remedies import installers
from gpuforge.doctor.remedies.changes import Candidate, Changes, Solver
from gpuforge.doctor.remedies.conda import CondaSolver
from gpuforge.doctor.remedies.names import newest_with, newest_without
from gpuforge.doctor.remedies.trial import Trial
from gpuforge.doctor.remedies.wheels import WheelSolver, is_of_toolkit
from gpuforge.doctor.results import FixPlan, PackageChange
from gpuforge.facts import Artifact
from gpuforge.facts.built_for import read_built_for
from gpuforge.facts.environments import importable_packages, outside_folders
from gpuforge.facts.origins import is_from_source, source_of
from gpuforge.gpu.frameworks import framework_of
from gpuforge.loader.packages import TORCH, Packages, is_pixi_environment, rebuild, uses_uv
from gpuforge.util.finding import Finding, Remedy
from gpuforge.util.secrets import redact
from gpuforge.util.text import first_few
from gpuforge.util.versions import show

_CHEAP = 200 << 20  # what may be downloaded to confirm a remedy that a rule is sure of
_BUDGET, _THOROUGH_BUDGET = 400 << 20, 4 << 30  # for all the releases that are read
_RELEASES_TRIED = 4  # in each direction from the installed one
_READABLE_CHANGES = 4
_TOO_LARGE = "It breaks no requirement, but the new binaries are too large to be checked beforehand."
_SHARED_BY_ALL = re.compile(r"(^|/)__init__\.py$|\.pyc$")  # as in a namespace package


@dataclass(frozen=True)
class Outcome:
    """What to tell the user about a fault, and the plan if an installer can fix it."""

    fix: str
    command: str | None = None
    plan: FixPlan | None = None


class Search:
    """Resolves remedies in one environment. A `thorough` search may download much more."""

    def __init__(self, trial: Trial, channels: Sequence[str], scratch: Path, thorough: bool) -> None:
        self._trial, self._packages = trial, trial.packages
        self._channels, self._scratch, self._thorough = channels, scratch, thorough
        self._budget = _THOROUGH_BUDGET if thorough else _BUDGET
        self._outside = outside_folders(Path(trial.prefix))
        self._paid_for: set[str] = set()
        self._tried: dict[tuple[Changes, Finding], bool | None] = {}
        self._doubts: list[str] = []  # why remedies for the present fault could not be judged
        self._refuted: list[str] = []  # and why others do not work

    def resolve(self, errors: Sequence[Finding]) -> Outcome:
        """Return the best way to fix some errors, which all have the same remedies."""
        self._doubts, self._refuted = [], []
        lead = errors[0]
        if outcome := self._without_outside_folder(errors):
            return outcome
        if plan := self._built_again(errors):
            return Outcome(f"Run `{redact(plan.command)}`. {plan.caveat}", redact(plan.command), plan)
        for move_others in (False, True):
            for remedy in lead.remedies:
                if remedy.shell:
                    return Outcome(
                        lead.fix if remedy is lead.remedies[0] else f"Run `{remedy.shell}`.", remedy.shell
                    )
                if not remedy.advice and (plan := self._plan(remedy, errors, move_others)):
                    command = redact(plan.command)
                    notes = filter(None, (_in_short(plan), plan.caveat))
                    return Outcome(" ".join((f"Run `{command}`.", *notes)), command, plan)
        if not self._refuted:
            doubts = "; ".join(dict.fromkeys(self._doubts))
            return Outcome(f"{lead.fix} Not checked: {doubts}." if doubts else lead.fix)
        # The rule's own command is known not to work, so it must not be shown.
        advice = [remedy.advice for remedy in lead.remedies if remedy.advice]
        if not advice:
            advice = ["Keep these packages in separate environments." if "`" in lead.fix else lead.fix]
        reasons = "; ".join(dict.fromkeys((*self._refuted, *self._doubts)))
        return Outcome(f"{' '.join(advice)} No release was found that fixes it: {reasons}.")

    def _built_again(self, errors: Sequence[Finding]) -> FixPlan | None:
        """Return the plan that has `gpuforge install` fit extensions to this torch, if they have sources."""
        labels = {error.package for error in errors}
        owners = [old for old in self._packages.artifacts if old.label in labels]
        if (
            not owners
            or not all(map(_is_about_torch, errors))
            or is_pixi_environment(Path(self._trial.prefix))
        ):
            return None
        for old in owners:
            is_ours = old.kind == "wheel" and old.version and Path(old.path).parent not in self._outside
            if not (is_ours and any(binary.torch_abi for binary in old.binaries)) or framework_of(old.name):
                return None
        prebuilt = [old for old in owners if not (source_of(old) or self._wheels.has_sdist(old.name))]
        others = (f"{old.name}!={old.version.partition('+')[0]}" for old in prebuilt)
        if prebuilt == owners or not all(map(self._wheels.offers, others)):
            return None
        changes = tuple(PackageChange(old.name, old.version, old.version) for old in owners)
        command = (*rebuild(owners), *self._machine_flags(owners))
        names = first_few([old.name for old in owners])
        caveat = f"It builds {names} again, unless a wheel for this torch exists."
        return FixPlan(errors[0].summary, changes, (command,), (), caveat)

    def _machine_flags(self, extensions: Sequence[Artifact]) -> list[str]:
        """Return the flags for a described machine or, with no GPU, for those that the extensions serve."""
        machine = self._trial.machine
        if machine.gpus and self._trial.system.is_this_machine:
            return []
        records = filter(None, (read_built_for(Path(old.path)) for old in extensions))
        gpus = list(map(str, machine.gpus)) or [arch for record in records for arch in record.architectures]
        flags = ["--gpu", ",".join(dict.fromkeys(gpus))] if gpus else []
        return [*flags, "--driver", show(machine.driver)] if machine.gpus and machine.driver else flags

    def _without_outside_folder(self, errors: Sequence[Finding]) -> Outcome | None:
        """Return the command that drops a folder from Python's path, if the copy that it hides is sound."""
        said = " ".join(f"{error.package} {error.cause.summary if error.cause else ''}" for error in errors)
        for old in self._packages.artifacts:
            if (folder := Path(old.path).parent) in self._outside and old.label in said:
                others = Packages(importable_packages(Path(self._trial.prefix), without=folder))
                if others.named(old.name) and self._trial.is_cured_among(others, errors):
                    note = f"{old.label} in {folder} hides the environment's own."
                    return Outcome(f"Run `{self._outside[folder]}`. {note}", self._outside[folder])
        return None

    def _plan(self, remedy: Remedy, errors: Sequence[Finding], move_others: bool) -> FixPlan | None:
        """Return the plan for one remedy, or else note why there is none."""
        names = [remedy.other_release, remedy.framework, *map(spec_name, remedy.install), *remedy.reinstall]
        if remedy.framework in TORCH:
            names += TORCH
        named = [artifact for name in (*names, *remedy.remove) for artifact in self._packages.named(name)]
        owners = [old for old in self._packages.artifacts if old.label == errors[0].package]
        if not (like := next(iter([*named, *owners]), None)):
            return None
        for old in named:
            if (folder := Path(old.path).parent) in self._outside:
                self._doubts.append(f"{old.name} comes from {folder} and not from the environment")
                return None
        if remedy.reinstall:  # where pip wrote over conda's package, both have the name
            like = self._packages.named(remedy.reinstall[0])[0]
        elif remedy.install and like.kind == "conda":
            remedy = replace(remedy, install=tuple(map(self._with_conda_name, remedy.install)))
        if like in named and is_from_source(like) and not remedy.reinstall and not remedy.remove:
            self._doubts.append(f"{like.name} was built from its source, so no release may take its place")
            return None
        if (remedy.with_name or remedy.without_use) and like.kind == "wheel":
            return self._by_name(remedy, like, errors, move_others)
        if remedy.other_release:
            return self._other_release(like, errors, move_others)
        if remedy.framework:
            return self._framework(remedy.framework, like, errors, move_others)
        return self._requested(remedy, like, errors, move_others)

    def _with_conda_name(self, spec: str) -> str:
        """Return the spec with the name of the conda package that has it, such as pytorch for torch."""
        names = [artifact.name for artifact in self._packages.named(spec) if artifact.kind == "conda"]
        return spec if not names or spec_name(spec) in names else spec.replace(spec_name(spec), names[0], 1)

    def _requested(
        self, remedy: Remedy, like: Artifact, errors: Sequence[Finding], move_others: bool
    ) -> FixPlan | None:
        """Return the plan that removes, installs and reinstalls what a rule has named."""
        solver = self._solver(like)
        removed = [self._packages.named(name)[-1] for name in remedy.remove if self._packages.named(name)]
        again = [self._packages.named(name)[0] for name in remedy.reinstall]
        # Nothing may be removed unless what is to take its place can be had.
        needed = [*remedy.install, *map(solver.same_release, again)]
        if lacking := [spec for spec in needed if not solver.offers(spec)]:
            self._doubts.append(solver.not_offered(lacking[0]))
            return None
        if not needed and (askers := self._packages.askers(removed)):
            self._refuted.append(f"{askers[0].name} requires {first_few(remedy.remove)}")
            return None
        changes = (
            solver.solve(remedy.install, removed, move_others)
            if remedy.install
            else Changes((), tuple(removed))
        )
        if changes is None:
            self._refuted.append(f"{' '.join(remedy.install)} conflicts with what else is installed")
            return None
        changes = replace(changes, reinstalled=tuple(again))
        if not changes.added:
            return self._describe(changes, like, errors, "") if changes else None
        if changes.download_size > _CHEAP or not self._can_read(changes):
            return self._describe(changes, like, errors, _TOO_LARGE)
        if self._cures(changes, like, errors) is False:
            self._refuted.append(f"the environment fails with {' '.join(remedy.install)} too")
            return None
        return self._describe(changes, like, errors, "")

    def _framework(
        self, name: str, like: Artifact, errors: Sequence[Finding], move_others: bool
    ) -> FixPlan | None:
        """Return the plan that installs the newest build of a framework that runs on the machine."""
        if not self._trial.machine.gpus:
            return None
        if like.kind == "conda":
            backend = self._trial.machine.gpus[0].backend
            spec = f"{'jaxlib' if name == 'jax' else like.name}=*=*{backend}*"
            return self._requested(Remedy(install=(spec,)), like, errors, move_others)
        release = self._wheels.newest_framework(name, read=self._thorough)
        if not release.requirement:
            self._doubts.append(release.verdict.reason)
            return None
        return self._requested(Remedy(install=(release.requirement,)), like, errors, move_others)

    def _other_release(self, old: Artifact, errors: Sequence[Finding], move_others: bool) -> FixPlan | None:
        """Return the plan for the first other release of a package with which the errors go."""
        # Where its requirements are not met, a release whose requirements are is more than a guess.
        is_misfit = any(
            asker is old
            for spec in old.depends
            for other in self._packages.named(spec)
            for asker, _ in self._packages.unmet(other)
        )
        was_tried = False
        for changes in self._releases(old, errors, move_others):
            if (is_misfit and changes.download_size > _CHEAP) or not self._can_read(changes):
                if is_misfit:
                    return self._describe(changes, old, errors, _TOO_LARGE)
                hint = "" if self._thorough else ", except with --fix"
                self._doubts.append(f"more releases of {old.name} are too large to read{hint}")
                return None
            is_cured = self._cures(changes, old, errors)
            if is_cured or (is_cured is None and is_misfit):
                return self._describe(changes, old, errors, "")
            if is_cured is None:
                self._doubts.append(f"only running another release of {old.name} would tell")
                return None
            was_tried = True
        if was_tried:
            self._refuted.append(f"the other releases of {old.name} that were tried fail too")
        elif not self._solver(old).offers(f"{old.name}!={old.version.partition('+')[0]}"):
            self._doubts.append(self._solver(old).not_offered(f"another release of {old.name}"))
        elif move_others:
            self._refuted.append(f"no other release of {old.name} fits what is installed")
        return None

    def _by_name(
        self, remedy: Remedy, old: Artifact, errors: Sequence[Finding], move_others: bool
    ) -> FixPlan | None:
        """Return the plan for a release that has a missing Python name, or that no longer uses it."""

        def newest(bounds: str) -> tuple[Candidate, Changes] | None:
            others = f"!={old.version}" if remedy.with_name else f">{old.version.partition('+')[0]}"
            if not (changes := self._wheels.solve([old.name + others + bounds], (), move_others)):
                return None
            return next(
                ((new, changes) for new in changes.added if old in self._packages.named(new.name)), None
            )

        if remedy.with_name:
            changes = newest_with(remedy.with_name, newest)
        else:
            changes = newest_without(remedy.without_use[0], remedy.without_use[1], newest)
        if not changes:
            self._doubts.append(f"no release of {old.name} that fits was seen to help")
            return None
        if changes.download_size > _CHEAP or not self._can_read(changes):
            return self._describe(changes, old, errors, _TOO_LARGE)
        return (
            None if self._cures(changes, old, errors) is False else self._describe(changes, old, errors, "")
        )

    def _releases(self, old: Artifact, errors: Sequence[Finding], move_others: bool) -> Iterator[Changes]:
        """Yield the changes for other releases of a package: this version's, newer ones, and older ones."""
        solver, version = self._solver(old), old.version.partition("+")[0]
        ranges = [(f"=={version}", 1), (f">{version}", _RELEASES_TRIED), (f"<{version}", _RELEASES_TRIED)]
        for owner in self._packages.artifacts:
            is_user = owner.label == errors[0].package and owner is not old
            if is_user and old.kind == "conda" and (then := self._conda.newest_before(old.name, owner)):
                ranges.insert(0, (f"=={then}", 1))
        for bound, count in ranges:
            spec = old.name + bound
            for _ in range(count):
                changes = solver.solve([spec], (), move_others)
                chosen = (
                    [new for new in changes.added if old in self._packages.named(new.name)] if changes else []
                )
                if not (changes and chosen):
                    break
                yield changes
                spec = f"{old.name}{bound},<{chosen[0].version.partition('+')[0]}"

    def _can_read(self, changes: Changes) -> bool:
        """Return whether the budget for downloads allows the new releases to be read, and charge it if so."""
        cost = sum(added.size for added in changes.added if added.spec not in self._paid_for)
        if cost > self._budget:
            return False
        self._budget -= cost
        self._paid_for.update(added.spec for added in changes.added)
        return True

    def _cures(self, changes: Changes, like: Artifact, errors: Sequence[Finding]) -> bool | None:
        replaced = [
            old for new in changes.added for old in installers.replaced_by(new.name, like, self._packages)
        ]
        key = changes, errors[0]
        if key not in self._tried:
            added = [new.read() for new in changes.added]
            self._tried[key] = self._trial.cures(errors, added, [*replaced, *changes.removed])
        return self._tried[key]

    def _describe(self, changes: Changes, like: Artifact, errors: Sequence[Finding], caveat: str) -> FixPlan:
        """Return the plan for some changes."""
        changes = replace(changes, reinstalled=(*changes.reinstalled, *self._left_damaged(changes, like)))
        rows = [PackageChange(old.name, old.version, None) for old in changes.removed]
        for new in changes.added:
            earlier = installers.replaced_by(new.name, like, self._packages)
            rows.append(PackageChange(new.name, earlier[0].version if earlier else None, new.version))
        rows += [PackageChange(old.name, old.version, old.version) for old in changes.reinstalled]
        solver = self._solver(like)
        if local := [
            f"{row.name} {row.old}" for row in rows if "+" in (row.old or "") and row.old != row.new
        ]:
            caveat = f"{caveat} Going back needs the index that {first_few(local)} came from.".strip()
        return FixPlan(
            errors[0].summary,
            tuple(rows),
            installers.forward(changes, like, solver, self._packages),
            installers.backward(changes, like, solver, self._packages),
            caveat,
        )

    def _left_damaged(self, changes: Changes, like: Artifact) -> list[Artifact]:
        """Return the packages that stay, and would lose files which they share with one that is removed."""
        lost = {name for old in changes.removed for name in old.members if not _SHARED_BY_ALL.search(name)}
        written = [old for new in changes.added for old in self._packages.named(new.name)]
        written += [*changes.removed, *changes.reinstalled]
        staying = (old for old in self._packages.artifacts if old.kind == like.kind and old not in written)
        return [old for old in staying if not lost.isdisjoint(old.members)]

    def _solver(self, like: Artifact) -> Solver:
        return self._conda if like.kind == "conda" else self._wheels

    @cached_property
    def _conda(self) -> CondaSolver:
        return CondaSolver(Path(self._trial.prefix), self._packages, self._trial.machine, self._channels)

    @cached_property
    def _wheels(self) -> WheelSolver:
        with_uv = any(map(uses_uv, self._packages.artifacts))
        return WheelSolver(
            Path(self._trial.prefix), self._packages, self._trial.machine, with_uv, self._scratch
        )


def _is_about_torch(error: Finding) -> bool:
    """Return whether the error is that a package does not suit the installed torch."""
    if error.rule == "broken-requirement":
        return error.requirement in TORCH
    # Where torch lacks a vendor's library altogether, it is torch that must change.
    if any(remedy.framework for remedy in error.remedies):
        return False
    is_cause = error.cause is not None and error.cause.key.startswith("torch-mismatch:")
    return is_cause or error.rule in ("torch-mismatch", "runtime-version")


def _in_short(plan: FixPlan) -> str:
    """Return a sentence on what a long command is for, or nothing for a short one."""
    if len(plan.changes) <= _READABLE_CHANGES:
        return ""
    main = [f"{row.name} {row.new}" for row in plan.changes if row.new and not is_of_toolkit(row.name)]
    return f"It changes {len(plan.changes)} packages{f', to get {first_few(main)}' if main else ''}."

"""Makes the edits that remedies call for, and takes back those that did not help."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuforge.build.results import Fix
from gpuforge.build.runner import Result
from gpuforge.errors import BadInput
from gpuforge.fix.remedies import find_remedies
from gpuforge.fix.remedy import Edit, Remedy
from gpuforge.plan.builds import Build, Plan, make_plan
from gpuforge.project import Project
from gpuforge.recipes.editing import CannotEdit
from gpuforge.util.atomic import write_files

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FixedBuild:
    plan: Plan  # of the last try
    results: Mapping[Build, Result]
    advice: Mapping[Build, Sequence[Fix]]  # for each build that failed in the end
    fixes: Sequence[Fix]  # the edits that were kept


def build_and_fix(plan: Plan, attempt: Callable[[Plan], Mapping[Build, Result]], fix: bool) -> FixedBuild:
    """Build once or, with `fix`, until nothing fails or no new edit is found."""
    mender = Fixer(plan.project)
    built: dict[str, Result] = {}
    while True:
        results = attempt(plan)
        failed = {build: result for build, result in results.items() if result.outcome == "failed"}
        advice = {build: find_remedies(plan, build, result) for build, result in failed.items()}
        mended = mender.mend(advice) if fix and failed else None
        if mended is None:
            break
        built |= {build.output.path: result for build, result in results.items() if result.outcome == "built"}
        plan = mended
    # What an earlier try built is fresh by now, and still this run's work.
    final = {
        build: built.get(build.output.path, result) if result.outcome == "fresh" else result
        for build, result in results.items()
    }
    remaining = {build: [_as_fix(plan, remedy) for remedy in own] for build, own in advice.items()}
    return FixedBuild(plan, final, remaining, [_as_fix(plan, mend.remedy) for mend in mender.mends])


def _as_fix(plan: Plan, remedy: Remedy) -> Fix:
    return Fix(remedy.cause, remedy.action, plan.project.relative(remedy.edit.path) if remedy.edit else None)


@dataclass(frozen=True)
class RecipeFix:
    remedy: Remedy
    edit: Edit
    made_for: str  # a package and its variants


class Fixer:
    """It remembers one run's edits, so that each is tried once."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self.mends: list[RecipeFix] = []
        self._tried: set[tuple[Path, str, str]] = set()
        # In each of these, None stands for a file that is not there.
        self._original: dict[Path, str | None] = {}
        self._written: dict[Path, str | None] = {}
        self._unsaved: dict[Path, str | None] = {}

    def mend(self, remedies: Mapping[Build, Sequence[Remedy]]) -> Plan | None:
        """Apply the remedies that are new. Return the plan to try next, or None if there is no progress."""
        for build, own in remedies.items():
            causes = {remedy.cause for remedy in own}
            for mend in [
                one for one in self.mends if _who(build) == one.made_for and one.remedy.cause in causes
            ]:
                self._take_back(mend, "it did not help")
        made = []
        for build, own in remedies.items():
            for remedy in own:
                if (
                    remedy.edit
                    and (key := (remedy.edit.path, build.output.name, remedy.action)) not in self._tried
                ):
                    self._tried.add(key)
                    made += self._apply(RecipeFix(remedy, remedy.edit, _who(build)))
        self._save()
        if not made:
            return None
        try:
            return make_plan(self._project)
        except BadInput:
            for mend in reversed(made):
                self._take_back(mend, "the builder refused the result")
            self._save()
            return None

    def _apply(self, mend: RecipeFix) -> list[RecipeFix]:
        path = mend.edit.path
        text = self._read(path)
        try:
            changed = mend.edit.change(text or "")
        except CannotEdit:
            return []
        self._original.setdefault(path, text)
        if self._written.get(path, text) != text:
            self._original.pop(path)  # the user has edited it meanwhile, so nothing in it can be taken back
        self._write(path, changed)
        self.mends.append(mend)
        _log.info(
            "fix %s: %s, because %s", self._project.relative(path), mend.remedy.action, mend.remedy.cause
        )
        return [mend]

    def _take_back(self, mend: RecipeFix, why: str) -> None:
        path = mend.edit.path
        if path not in self._original or self._read(path) != self._written[path]:
            return
        self.mends.remove(mend)
        text = self._original[path]
        for other in self.mends:
            if other.edit.path == path:
                text = other.edit.change(text or "")
        self._write(path, text)
        _log.info("undo %s: %s, because %s", self._project.relative(path), mend.remedy.action, why)

    def _read(self, path: Path) -> str | None:
        if path in self._unsaved:
            return self._unsaved[path]
        return path.read_bytes().decode() if os.path.lexists(path) else None

    def _write(self, path: Path, text: str | None) -> None:
        self._written[path] = self._unsaved[path] = text

    def _save(self) -> None:
        """Write a round's edits, all or none."""
        files = {path: None if text is None else text.encode() for path, text in self._unsaved.items()}
        self._unsaved = {}
        if files:
            write_files(self._project.root, files)


def _who(build: Build) -> str:
    """Its build string may change with the recipe."""
    return " ".join([build.output.name, *build.variant_names])

"""Chooses the release of one package, and notes why each better one was skipped."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuforge.advice.wheel_files import Wheel
from gpuforge.conda import offline
from gpuforge.errors import BadInput, GpuforgeError
from gpuforge.facts.built_for import read_built_for
from gpuforge.gpu.frameworks import is_vendor_package
from gpuforge.install.candidates import Candidate, Candidates
from gpuforge.install.catalog import Catalog, Release, is_offline
from gpuforge.install.environment import Environment
from gpuforge.install.results import SkippedFile
from gpuforge.install.torch_release import UNDECLARED, labelled_release, other_release
from gpuforge.util.digest import file_digest

_RELEASES_TRIED = 6
_FILES_SHOWN = 8


class Conflict(GpuforgeError):
    """What was asked for would change installed packages. Naming the requirements `needed` allows that."""

    def __init__(self, cause: str, needed: Sequence[str]) -> None:
        super().__init__(cause, "Nothing was changed.")
        self.needed = list(dict.fromkeys(needed))


@dataclass
class Chooser:
    """Chooses for one environment, in which only the packages in `movable` may change."""

    environment: Environment
    catalog: Catalog
    candidates: Candidates
    hashes: Mapping[str, Collection[str]]
    no_deps: bool = False
    movable: set[str] = field(default_factory=set)
    refused: dict[str, str] = field(default_factory=dict)  # by URL: why a wheel does not run here
    skipped: dict[str, SkippedFile] = field(default_factory=dict)  # by URL
    _needed: dict[str, list[str]] = field(default_factory=dict)  # by URL: what it would take to allow a file

    def choose(self, name: str, bounds: SpecifierSet, solved: Wheel | None) -> Candidate:
        """Return the newest release within the bounds that has a wheel that may run, or else sources.

        `solved` is the wheel that the solver would take if nothing could be built.
        """
        for release in self._releases(name, bounds, solved):
            is_newer = solved is not None and release.version > Version(solved.version)
            if candidate := self._from_release(release, is_newer):
                if is_newer and solved:
                    self._skip(solved, f"it is older than {release.version}, which can be built")
                return candidate
        kept = self.candidates.last_kept(f"{name}{bounds}") if is_offline() else None
        if kept and kept.wheel and kept.wheel.url not in self.refused:
            return kept
        raise self._nothing_fits(name, bounds)

    def requirements_of(self, candidate: Candidate) -> tuple[Requirement, ...]:
        """Return the requirements that count.

        With --no-deps, a wheel of our own still gets the toolkit's libraries, which it was linked to load.
        """
        if not self.no_deps:
            return candidate.requires
        wheel = candidate.wheel
        if not (wheel and wheel.is_local and read_built_for(wheel.path)):
            return ()
        return tuple(
            need
            for need in candidate.requires
            if is_vendor_package(need.name) and canonicalize_name(need.name) not in self.environment.installed
        )

    def conflict_of(self, candidate: Candidate) -> tuple[str, list[str]]:
        """Return how a candidate clashes with the packages that must stay, and what to name to allow it."""
        installed = self.environment.installed
        for requirement in filter(self.environment.applies, self.requirements_of(candidate)):
            name = canonicalize_name(requirement.name)
            if name in installed and name not in self.movable and not self.environment.meets(requirement):
                spec = f"{name}{requirement.specifier}"
                return f"it requires {spec}, and the environment has {installed[name].version}", [spec]
        askers = [
            (asker, requirement)
            for asker, requirement in self.installed_bounds()
            if canonicalize_name(requirement.name) == candidate.name
            if not requirement.specifier.contains(candidate.version, prereleases=True)
        ]
        if not askers:
            return "", []
        asker, requirement = askers[0]
        reason = f"the installed {asker} {installed[asker].version} requires {candidate.name}"
        return f"{reason}{requirement.specifier}", [asker for asker, _ in askers]

    def installed_bounds(self) -> Iterator[tuple[str, Requirement]]:
        """Yield the requirements that must still hold afterwards, each with the package that has it."""
        environment = self.environment
        for asker, package in environment.installed.items():
            for requirement in package.requires if asker not in self.movable else ():
                name = canonicalize_name(requirement.name)
                may_change = name not in environment.installed or (
                    name in self.movable and environment.meets(requirement)
                )
                if may_change and requirement.specifier and environment.applies(requirement):
                    yield asker, requirement

    def has_allowed_hash(self, file: Wheel, key: str = "") -> bool:
        """Return whether the file is among those that a requirements file lists, if it lists any."""
        allowed = self.hashes.get(key or file.name)
        return not allowed or _sha256(file) in allowed

    def refuse(self, wheel: Wheel, reason: str) -> None:
        self.refused[wheel.url] = reason
        self._skip(wheel, reason)

    def _releases(self, name: str, bounds: SpecifierSet, solved: Wheel | None) -> Iterator[Release]:
        """Yield the releases to try. If some are saved, the indexes serve only their versions and sources.

        Any other release of that name may be a stranger's project.
        """
        saved = list(_newest_few(self.catalog.saved, name, bounds, solved)) if self.catalog.saved else []
        yield from saved or _newest_few(self.catalog, name, bounds, solved)
        for release in saved:
            records = [read_built_for(wheel.path) for wheel in release.wheels if wheel.is_local]
            sources = {record.identity for record in records if record}
            for listed in self.catalog.releases(name, f"=={release.version}"):
                if not sources or (listed.sdist and _sha256(listed.sdist) in sources):
                    yield listed

    def _from_release(self, release: Release, is_newer: bool) -> Candidate | None:
        """Return the release's best wheel that is not ruled out, or else its sources."""
        wheels = [wheel for wheel in release.wheels if not self._is_ruled_out(wheel)]
        if wheels and is_newer:
            self._skip(wheels[0], "its requirements conflict with those of the other packages")
            return None
        if wheels:
            for other in wheels[1:]:
                if other.is_local and not other.file_name.endswith("-any.whl"):
                    self._skip(other, f"{wheels[0].file_name} comes first")
            self.skipped.pop(wheels[0].url, None)
            first = next(wheel for wheel in release.wheels if wheel.version == wheels[0].version)
            return replace(self.candidates.of_wheel(wheels[0]), is_outranked=first != wheels[0])
        # A wheel is tied to one torch, but its other requirements are those of the sources too.
        needed = [spec for wheel in release.wheels for spec in self._needed.get(wheel.url, ())]
        if not release.sdist or any(Requirement(spec).name != "torch" for spec in needed):
            return None
        if not self.has_allowed_hash(release.sdist):
            self._skip(release.sdist, "its hash is not in the requirements file")
            return None
        if needed and all(wheel.file_name.endswith("-any.whl") for wheel in release.wheels):
            return None
        # To learn the sources' requirements may take minutes, and the version alone may rule them out.
        if self._conflicts(release.sdist, Candidate("built", release.sdist.url, wheel=release.sdist)):
            return None
        candidate = self.candidates.of_sdist(release.sdist, self.refused)
        return None if self._conflicts(release.sdist, candidate) else candidate

    def _is_ruled_out(self, wheel: Wheel) -> bool:
        """Return whether a wheel was refused, or can be without its binaries being fetched."""
        if wheel.url in self.refused:
            return True
        torch, label = self.environment.torch, labelled_release(wheel.file_name)
        if not self.has_allowed_hash(wheel):
            self.refuse(wheel, "its hash is not in the requirements file")
        elif torch and label and (reason := other_release(label, torch)) and not _has_stable_abi(wheel):
            self.refuse(wheel, reason)
        else:
            try:
                return self._conflicts(wheel, self.candidates.of_wheel(wheel))
            except BadInput as error:
                if not (wheel.is_local or is_offline()):
                    raise
                self.refuse(wheel, error.cause)
        return True

    def _conflicts(self, file: Wheel, candidate: Candidate) -> bool:
        reason, self._needed[file.url] = self.conflict_of(candidate)
        if reason:
            self._skip(file, reason)
        return bool(reason)

    def _skip(self, file: Wheel, reason: str) -> None:
        self.skipped[file.url] = SkippedFile(file.name, file.version, file.file_name, reason)

    def _nothing_fits(self, name: str, bounds: SpecifierSet) -> GpuforgeError:
        skipped = {url: file for url, file in self.skipped.items() if file.name == name}
        if not skipped and is_offline():
            return BadInput(
                f"an index cannot be reached, and no saved or kept wheel meets {name}{bounds}",
                f"Give a folder of wheels with --find-links. {offline.NEXT_STEP}",
            )
        if not skipped:
            python = self.environment.target.python_version
            return BadInput(
                f"no index has {name}{bounds} for Python {python} on this machine, as a wheel or an sdist",
                "Check the name and the version, or give the project's repository as git+URL.",
            )
        lines = [f"  {file.file}: {file.reason}" for file in skipped.values()]
        cause = "\n".join([f"no release of {name}{bounds} fits this environment:", *lines[:_FILES_SHOWN]])
        if needed := next(filter(None, map(self._needed.get, skipped)), None):
            return Conflict(cause, needed)
        step = "To build it, give its folder, its repository as git+URL, or an index that has its sdist."
        if any(file.reason == UNDECLARED for file in skipped.values()):
            step += " A wheel that you name by its path or URL needs only to load."
        return GpuforgeError(cause, step)


def _newest_few(catalog: Catalog, name: str, bounds: SpecifierSet, solved: Wheel | None) -> Iterator[Release]:
    """Yield the newest release within the bounds, and then a few older ones."""
    releases = catalog.releases(name, str(bounds))
    if not (newest := next(releases, None)):
        return
    yield newest
    if solved and (public := Version(Version(solved.version).public)) < newest.version:
        # Each release in between would be a download, and fails as the newest does.
        releases = catalog.releases(name, str(bounds & f"<={public}"))
    yield from islice(releases, _RELEASES_TRIED)


def _sha256(file: Wheel) -> str:
    return file_digest(file.path) if file.is_local else file.sha256


def _has_stable_abi(wheel: Wheel) -> bool:
    """Return whether a saved wheel's record says that it serves later torches than its label names."""
    record = read_built_for(wheel.path) if wheel.is_local else None
    return record is not None and record.torch_abi == "stable"

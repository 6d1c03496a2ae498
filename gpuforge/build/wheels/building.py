"""`build --wheels`: brings each variant's index up to date."""

import filecmp
import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpuforge.build.caches import Caches
from gpuforge.build.gate import Gate
from gpuforge.build.results import WheelResult
from gpuforge.build.wheels.groups import (
    WheelGroup,
    WheelSource,
    find_groups,
    is_from_the_machine,
    why_needs_system_library,
)
from gpuforge.build.wheels.install_tests import InstallTest
from gpuforge.build.wheels.metadata import extras_of, linked_torch, torch_bounds, version_of
from gpuforge.build.wheels.packing import link_requirements, pack, why_not_to_copy
from gpuforge.build.wheels.rebuilding import (
    Rebuilder,
    WheelFailure,
    log_for,
    too_new_library,
    wheel_input_hash,
)
from gpuforge.build.wheels.staleness import (
    LAYOUT,
    builds_of,
    index_input_hash,
    index_name,
    owner_of,
    why_stale,
)
from gpuforge.builders.emulation import is_foreign
from gpuforge.conda.channel import Channel
from gpuforge.facts import Artifact
from gpuforge.facts.archives import read_archive
from gpuforge.plan.availability import pinned
from gpuforge.plan.builds import Build, Plan
from gpuforge.plan.torches import why_pip_lacks
from gpuforge.pypi.index import replace_wheels
from gpuforge.pypi.records import FOLDER, IndexRecord, IndexRecords
from gpuforge.util.digest import digest, file_digest
from gpuforge.util.folders import remove_folder
from gpuforge.util.versions import parse_version

_log = logging.getLogger(__name__)


class _NoTorchForPip(WheelFailure):
    """A wheel did not pass, and pip has no torch for its Python and toolkit to build it against."""


def update_index(
    plan: Plan, dist: Channel, variant: str, record: IndexRecord | None, wheels: Sequence[Path] = ()
) -> None:
    """Replace the project's wheels of a variant, or with no record remove them. Published ones stay."""
    # A release of only wheels has no package to show for it, but it cannot have gone to the project's dist/.
    is_own_dist = dist.folder == (plan.project.root / "dist").resolve()
    has_releases = bool(dist.published) or not (dist.packages or is_own_dist)
    name = index_name(plan, variant)
    for key in replace_wheels(dist.folder, name, owner_of(plan), record, wheels, has_releases):
        dist.removed.append(key)
        _log.info("removed %s, which the recipe no longer gives", key)


class IndexBuilder:
    """Builds the index of wheels for one variant, whose conda packages are up to date."""

    def __init__(
        self,
        plan: Plan,
        dist: Channel,
        variant: str,
        caches: Caches,
        cores: int,
        unavailable: Mapping[Build, str],
    ) -> None:
        self._plan, self._dist, self._cores = plan, dist, cores
        self._gate = Gate(plan)
        self._builds = [build for build in builds_of(plan, variant) if build not in unavailable]
        self._unavailable = dict(unavailable)  # with the reasons
        self._builds.sort(key=_newest_torch)
        self._variant = next(known for known in self._builds[0].variants if known.name == variant)
        self._rebuilder = Rebuilder(plan, dist, caches, cores)
        self._index = dist.folder / FOLDER / index_name(plan, variant)
        self._scratch = plan.project.scratch / "wheels" / "making"
        self._force = False

    def run(self, force: bool) -> list[WheelResult]:
        """Make the wheels if they are stale.

        Unless every wheel passes, this raises WheelFailure and leaves the index as it is.
        """
        input_hash = index_input_hash(self._plan, self._variant.name, self._dist)
        earlier = (IndexRecords.read(self._index) or IndexRecords()).of(owner_of(self._plan))
        intact = [record for record in earlier if record.is_intact_in(self._index) and not force]
        for record in intact:
            if not why_stale(self._plan, self._variant.name, self._dist, record, self._builds):
                # This writes any page that has been lost.
                update_index(self._plan, self._dist, self._variant.name, record, record.files_in(self._index))
                return list(self._results(record, record.wheels))
        for build in self._builds:
            if build.sdk and build.sdk.absence:
                raise WheelFailure(build, f"{build.sdk.absence}. Make its wheels where the SDK is")
        _log.info("making the wheels of %s", self._variant.name)
        self._force = force
        groups, wheels = self._make_available()
        record = self._index_record(input_hash, groups, wheels)
        paths = list(dict.fromkeys(Path(wheel.path) for wheel in wheels.values()))
        update_index(self._plan, self._dist, self._variant.name, record, paths)
        remove_folder(self._scratch)
        unchanged = {name for old in intact for name, _ in old.wheels.items() & record.wheels.items()}
        return list(self._results(record, unchanged))

    def _make_available(self) -> tuple[list[WheelGroup], dict[WheelSource, Artifact]]:
        """Return the groups and their tested wheels, without the builds whose torch only conda has."""
        while True:
            remove_folder(self._scratch)
            (self._scratch / "wheels").mkdir(parents=True)
            artifacts = {build: self._read_or_rebuild(build) for build in self._builds}
            groups = find_groups(self._variant, artifacts)
            wheels: dict[WheelSource, Artifact] = {}
            try:
                for group in groups:
                    wheels |= self._pack_and_test(group, wheels)
                return groups, wheels
            except _NoTorchForPip as failure:
                self._unavailable[failure.build] = failure.cause
                for build in self._builds:
                    if build.unmet_needs(self._unavailable.__contains__):
                        self._unavailable[build] = failure.cause
                self._builds = [build for build in self._builds if build not in self._unavailable]
                if not any(build.output.name == failure.build.output.name for build in self._builds):
                    raise

    def _takes_pips_torch(self, build: Build) -> bool:
        if self._variant.takes_pips_torch:
            return bool(build.torch_specs)
        return build.gives_only_a_wheel

    def _read_or_rebuild(self, build: Build) -> Artifact | None:
        """Return the package to make the wheel from, rebuilt if it needs pip's torch. None if empty."""
        if self._takes_pips_torch(build):
            return self._rebuilder.package(build, with_pips_torch=True)
        if build.unmet_needs(lambda need: need in self._unavailable or need.gives_only_a_wheel):
            has_files = build.output.sources or build.output.downloads
            return self._rebuilder.package(build, with_pips_torch=False) if has_files else None
        return read_archive(self._dist.packages[build.output.path].path)

    def _pack_and_test(
        self, group: WheelGroup, earlier: Mapping[WheelSource, Artifact]
    ) -> dict[WheelSource, Artifact]:
        """Return the group's tested wheels. One that fails with pip's torch is rebuilt against it."""
        for source in group.sources:
            source.has_pips_torch = self._takes_pips_torch(source.build)
            self._prepare(group, source)
        while True:
            wheels = self._pack(group, earlier)
            try:
                for source in wheels:
                    self._test(group, source, wheels)
                return wheels
            except WheelFailure as failure:
                if source.has_pips_torch or not source.links_torch:
                    raise
                if source.only_torch and (reason := why_pip_lacks(source.build)):
                    raise _NoTorchForPip(source.build, reason, failure.log) from None
                if "cannot be installed" in failure.cause:
                    raise
                _log.info(
                    "%s was built against conda's torch, and fails under pip's", source.build.output.label
                )
                source.artifact = self._rebuilder.package(source.build, with_pips_torch=True)
                source.has_pips_torch = True

    def _prepare(self, group: WheelGroup, source: WheelSource) -> None:
        """Mark the source as left out if it can have no wheel, or else relink it if manylinux needs that."""
        source.left_out = why_needs_system_library(source)
        if lacking := [required for required in group.requirements_of(source) if required.left_out]:
            source.left_out = f"it needs {lacking[0].artifact.name}, which is left out"
        if not source.left_out and group.to_copy(source):
            source.left_out = why_not_to_copy(group, source, self._install_libraries(source))
        if not source.left_out and not source.has_pips_torch and too_new_library(source.artifact):
            source.artifact = self._rebuilder.package(source.build, with_pips_torch=False)

    def _install_libraries(self, source: WheelSource, to_copy: bool = True) -> Path:
        """Install the source's conda requirements in a scratch prefix, and return its lib/ folder."""
        prefix = self._scratch / ("to-copy" if to_copy else "to-run") / source.build.output.label
        return link_requirements(self._plan, source, prefix, to_copy)

    def _pack(
        self, group: WheelGroup, earlier: Mapping[WheelSource, Artifact]
    ) -> dict[WheelSource, Artifact]:
        """Write and audit the group's wheels. `earlier` has those of other groups."""
        wheels: dict[WheelSource, Artifact] = {}
        for source in group.wheels:
            source.torch_release = linked_torch(self._plan, source)
        for source in group.wheels:
            folder = self._scratch / source.build.output.label
            remove_folder(folder)
            libraries = self._install_libraries(source) if group.to_copy(source) else None
            packed = pack(self._plan, group, source, folder, libraries)
            if shared := _shared_wheel(source, packed, {**earlier, **wheels}):
                wheels[source] = shared
                continue
            wheel = read_archive(packed.replace(self._scratch / "wheels" / packed.name))
            if errors := self._gate.wheel_errors(
                source.build, wheel, list(wheels.values()), group.not_to_copy(source)
            ):
                raise WheelFailure(source.build, "\n".join([f"The audit refused {wheel.path}:", *errors]))
            wheels[source] = wheel
        return wheels

    def _test(self, group: WheelGroup, source: WheelSource, wheels: Mapping[WheelSource, Artifact]) -> None:
        """Run the install test, unless the same wheel has passed it, as it may have in another variant."""
        if any(is_foreign(required.build.output.subdir) for required in group.with_required(source)):
            _log.warning("%s is not tested, as it is for another platform", Path(wheels[source].path).name)
            return
        inputs = []
        for required in group.with_required(source):
            tags = Path(wheels[required].path).stem.split("-")[2:]
            input_hash = wheel_input_hash(self._plan, required.build, self._dist)
            inputs.append((input_hash, required.has_pips_torch, tags))
        passed = self._scratch.with_name("passed") / digest([LAYOUT, inputs])
        if passed.exists() and not self._force:
            return
        needs_runtime = not source.build.sdk and any(map(is_from_the_machine, source.needed))
        runtime = self._install_libraries(source, to_copy=False) if needs_runtime else None
        folder = self._scratch / source.build.output.label
        log = log_for(self._plan, source.build)
        InstallTest(group, source, wheels, folder, runtime, self._cores, log).run()
        if source.only_torch and (lack := why_pip_lacks(source.build)):
            name = Path(wheels[source].path).name
            _log.warning("%s was tested beside a torch for another toolkit: %s", name, lack)
        passed.parent.mkdir(exist_ok=True)
        passed.touch()

    def _index_record(
        self, input_hash: str, groups: Sequence[WheelGroup], wheels: Mapping[WheelSource, Artifact]
    ) -> IndexRecord:
        """Return what the index's gpuforge.json says of these wheels."""
        requirements: dict[str, Sequence[str]] = {}
        torches: dict[str, dict[str, Sequence[str]]] = {}
        left_out = {build.output.name: "no Python package has to do with it" for build in self._builds}
        for group in groups:
            for source in group.wheels:
                pins = {source.artifact.name: (source.name, "", version_of(group, source))}
                requirements |= pins
                if source.only_torch:
                    torches.setdefault(source.only_torch, {}).update(pins)
            for main in (source for source in group.wheels if source.name == group.main.name):
                pins = _pins_of_extras(group, main)
                requirements |= pins
                if main.only_torch:
                    torches[main.only_torch] |= pins
            for bundle in group.bundles:
                left_out[bundle.output.name] = "a package that it brings is left out"
            left_out |= {source.artifact.name: source.left_out for source in group.sources if source.left_out}
        names = {source: Path(wheel.path).name for source, wheel in wheels.items()}
        owner = owner_of(self._plan)
        return IndexRecord(
            input_hash,
            rank=int(next(iter(self._variant.values("variant_rank")), 0)),
            wheels={names[source]: file_digest(Path(wheel.path)) for source, wheel in wheels.items()},
            sources={names[source]: source.build.output.label for source in reversed(list(wheels))},
            requirements=requirements,
            left_out={name: why for name, why in left_out.items() if name not in requirements},
            projects=sorted(owner.projects),
            packages=sorted(owner.packages),
            dropped_links={names[source]: source.dropped_links for source in wheels if source.dropped_links},
            torches=torches,
            unavailable={
                build.output.label: why
                for build, why in self._unavailable.items()
                if not build.unmet_needs(self._unavailable.__contains__)  # or that need tells the reason
            },
        )

    def _results(self, record: IndexRecord, unchanged: Collection[str]) -> Iterator[WheelResult]:
        """Yield a result for the user for each wheel of the record, and for each package left out."""
        blank = WheelResult(self._variant.name, "", "built")
        for path in sorted(record.files_in(self._index)):
            package = record.package_of(path.name)
            links = record.dropped_links.get(path.name, {})
            result = replace(blank, package=package, path=path, size=path.stat().st_size, dropped_links=links)
            yield replace(result, outcome="fresh") if path.name in unchanged else result
        for label, reason in sorted(record.unavailable.items()):
            yield replace(blank, package=label.rsplit("-", 2)[0], outcome="unavailable", reason=reason)
        for package, reason in sorted(record.left_out.items()):
            yield replace(blank, package=package, outcome="left out", reason=reason)


def _newest_torch(build: Build) -> tuple[int, int]:
    """Return the newest torch that the build or its needs ask for. Sorted by this, needs still come first."""
    specs = [pinned(spec, needed.output) for needed in (build, *build.needs) for spec in needed.torch_specs]
    releases = map(parse_version, re.findall(r"\d+\.\d+", " ".join(specs)))
    return max(filter(None, releases), default=(0, 0))


def _shared_wheel(
    source: WheelSource, packed: Path, earlier: Mapping[WheelSource, Artifact]
) -> Artifact | None:
    """Return an earlier wheel with the same file name, or raise WheelFailure if it cannot serve for both.

    It can if it has the same bytes, or uses the stable ABI of an older torch and allows the source's.
    """
    for twin, wheel in earlier.items():
        if Path(wheel.path).name != packed.name:
            continue
        settings = twin.build.output.variant, source.build.output.variant
        differing = {
            key for key in {*settings[0], *settings[1]} if settings[0].get(key) != settings[1].get(key)
        }
        differs_in_torch = twin.torch_release and source.torch_release not in ("", twin.torch_release)
        allows_its_torch = differs_in_torch and source.torch_release in torch_bounds(twin)
        if (allows_its_torch and all("torch" in key for key in differing)) or filecmp.cmp(
            wheel.path, packed, shallow=False
        ):
            return wheel
        cause = f"it and {twin.build.output.label} would both be {packed.name}"
        raise WheelFailure(source.build, f"{cause}. Give each a variant of its own")
    return None


def _pins_of_extras(group: WheelGroup, main: WheelSource) -> dict[str, tuple[str, str, str]]:
    """Return pip's name, extra and version for each conda package that an extra of `main` stands for."""
    pins = {
        f"{main.name}-{extra}" if extra else main.name: (main.name, extra, version_of(group, main))
        for extra in extras_of(group)
    }
    for bundle in group.bundles:
        if pin := pins.get(bundle.output.name.replace("_", "-")):
            pins[bundle.output.name] = pin
    return pins

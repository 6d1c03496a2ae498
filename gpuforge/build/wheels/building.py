"""`build --wheels`: brings each variant's index up to date."""

import filecmp
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpuforge.build.caches import Caches
from gpuforge.build.gate import Gate
from gpuforge.build.results import WheelResult
from gpuforge.build.wheels.install_tests import InstallTest
from gpuforge.build.wheels.metadata import extras_of, version_of
from gpuforge.build.wheels.packing import link_requirements, pack, why_not_to_copy
from gpuforge.build.wheels.parts import (
    WheelGroup,
    WheelSource,
    find_families,
    is_the_machines,
    leave_out_for_the_site,
)
from gpuforge.build.wheels.sources import (
    Rebuilder,
    WheelFailure,
    inputs_of,
    log_for,
    too_new_library,
)
from gpuforge.build.wheels.staleness import LAYOUT, builds_of, index_name, index_stamp, owner_of
from gpuforge.builders.emulation import is_foreign
from gpuforge.conda.channel import Channel
from gpuforge.facts import Artifact
from gpuforge.facts.archives import read_archive
from gpuforge.plan.builds import Build, Plan
from gpuforge.pypi.index import replace_wheels
from gpuforge.pypi.records import FOLDER, IndexRecord, IndexRecords
from gpuforge.util.digest import digest, file_digest
from gpuforge.util.folders import remove_folder
from gpuforge.variants.files import Variant

_log = logging.getLogger(__name__)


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
    """It is for one variant, whose conda packages are up to date."""

    def __init__(
        self,
        plan: Plan,
        dist: Channel,
        variant: str,
        caches: Caches,
        cores: int,
        unavailable: Collection[Build],
    ) -> None:
        self._plan, self._dist, self._cores = plan, dist, cores
        self._builds = [build for build in builds_of(plan, variant) if build not in unavailable]
        self._variant: Variant = next(one for one in self._builds[0].variants if one.name == variant)
        self._rebuilder = Rebuilder(plan, dist, caches, cores)
        self._index = dist.folder / FOLDER / index_name(plan, variant)
        self._scratch = plan.project.scratch / "wheels" / "making"
        self._force = False

    def run(self, force: bool) -> list[WheelResult]:
        """Raise WheelFailure, and leave the index as it is, unless every wheel passes."""
        stamp = index_stamp(self._plan, self._variant.name, self._dist)
        for record in (IndexRecords.read(self._index) or IndexRecords()).of(owner_of(self._plan)):
            if record.stamp == stamp and record.is_whole_in(self._index) and not force:
                self._list(record, record.files_in(self._index))  # in case a page has been lost
                return list(self._results(record, "fresh"))
        _log.info("making the wheels of %s", self._variant.name)
        self._force = force
        remove_folder(self._scratch)
        (self._scratch / "wheels").mkdir(parents=True)
        families = find_families(self._variant, {build: self._artifact(build) for build in self._builds})
        wheels: dict[WheelSource, Artifact] = {}
        for family in families:
            wheels |= self._make(family, wheels)
        record = self._record(stamp, families, wheels)
        self._list(record, [Path(wheel.path) for wheel in wheels.values()])
        remove_folder(self._scratch)
        return list(self._results(record, "built"))

    def _list(self, record: IndexRecord, wheels: Sequence[Path]) -> None:
        update_index(self._plan, self._dist, self._variant.name, record, wheels)

    def _artifact(self, build: Build) -> Artifact | None:
        """Return the package to start from. One with no script of its own need not be built for this."""
        if self._variant.takes_pips_torch and build.torch_specs:
            return read_archive(self._rebuilder.package(build, with_pips_torch=True))
        if any(need.gives_only_a_wheel for need in build.needs):
            has_files = build.output.sources or build.output.downloads
            return read_archive(self._rebuilder.package(build, with_pips_torch=False)) if has_files else None
        return read_archive(self._dist.packages[build.output.path].path)

    def _make(
        self, family: WheelGroup, earlier: Mapping[WheelSource, Artifact]
    ) -> dict[WheelSource, Artifact]:
        for part in family.parts:
            part.has_pips_torch = self._variant.takes_pips_torch and bool(part.build.torch_specs)
            self._prepare(family, part)
        while True:
            wheels = self._pack(family, earlier)
            try:
                for part in wheels:
                    self._try(family, part, wheels)
                return wheels
            except WheelFailure as failure:
                if part.has_pips_torch or not part.links_torch or "cannot be installed" in failure.cause:
                    raise
                _log.info(
                    "%s was built against conda's torch, and fails under pip's", part.build.output.label
                )
                part.artifact = read_archive(self._rebuilder.package(part.build, with_pips_torch=True))
                part.has_pips_torch = True

    def _prepare(self, family: WheelGroup, part: WheelSource) -> None:
        """Leave the part out, or see that its libraries can go into a wheel."""
        leave_out_for_the_site(part)
        if lacking := [one for one in family.required_by(part) if one.left_out]:
            part.left_out = f"it needs {lacking[0].artifact.name}, which is left out"
        if not part.left_out and family.to_copy(part):
            part.left_out = why_not_to_copy(family, part, self._libraries(part))
        if not part.left_out and not part.has_pips_torch and too_new_library(part.artifact):
            part.artifact = read_archive(self._rebuilder.package(part.build, with_pips_torch=False))

    def _libraries(self, part: WheelSource, to_copy: bool = True) -> Path:
        prefix = self._scratch / ("to-copy" if to_copy else "to-run") / part.build.output.label
        return link_requirements(self._plan, part, prefix, to_copy)

    def _pack(
        self, family: WheelGroup, earlier: Mapping[WheelSource, Artifact]
    ) -> dict[WheelSource, Artifact]:
        wheels: dict[WheelSource, Artifact] = {}
        for part in family.wheels:
            remove_folder(folder := self._scratch / part.build.output.label)
            libraries = self._libraries(part) if family.to_copy(part) else None
            packed = pack(self._plan, family, part, folder, libraries)
            for twin, other in {**earlier, **wheels}.items():
                if Path(other.path).name == packed.name and not filecmp.cmp(
                    other.path, packed, shallow=False
                ):
                    cause = f"it and {twin.build.output.label} would both be {packed.name}"
                    raise WheelFailure(part.build, f"{cause}. Give each a variant of its own")
            wheel = read_archive(packed.replace(self._scratch / "wheels" / packed.name))
            beside, provided = list(wheels.values()), family.not_to_copy(part)
            if faults := Gate(self._plan).wheel_errors(part.build, wheel, beside, provided):
                raise WheelFailure(part.build, "\n".join([f"The audit refused {wheel.path}:", *faults]))
            wheels[part] = wheel
        return wheels

    def _try(self, family: WheelGroup, part: WheelSource, wheels: Mapping[WheelSource, Artifact]) -> None:
        """Variants share most wheels but for their versions, and each of those is tried once."""
        if any(is_foreign(one.build.output.subdir) for one in family.with_required(part)):
            _log.warning("%s is not tested, as it is for another platform", Path(wheels[part].path).name)
            return
        inputs = [
            (inputs_of(self._plan, one.build, self._dist), one.has_pips_torch, _tags(wheels[one]))
            for one in family.with_required(part)
        ]
        passed = self._scratch.with_name("passed") / digest([LAYOUT, inputs])
        if passed.exists() and not self._force:
            return
        needs_runtime = any(map(is_the_machines, part.needed))
        runtime = self._libraries(part, to_copy=False) if needs_runtime else None
        folder, log = self._scratch / part.build.output.label, log_for(self._plan, part.build)
        InstallTest(family, part, wheels, folder, runtime, self._cores, log).run()
        passed.parent.mkdir(exist_ok=True)
        passed.touch()

    def _record(
        self, stamp: str, families: Sequence[WheelGroup], wheels: Mapping[WheelSource, Artifact]
    ) -> IndexRecord:
        requirements: dict[str, Sequence[str]] = {}
        left_out = {build.output.name: "no Python package has to do with it" for build in self._builds}
        for family in families:
            main = family.main
            for part in family.wheels:
                requirements[part.artifact.name] = (part.name, "", version_of(family, part))
            for extra in extras_of(family) if not main.left_out else ():
                name = f"{main.name}-{extra}" if extra else main.name
                requirements[name] = (main.name, extra, version_of(family, main))
            for bundle in family.bundles:
                left_out[bundle.output.name] = "a package that it brings is left out"
                if bundle.output.name.replace("_", "-") in requirements:
                    requirements[bundle.output.name] = requirements[bundle.output.name.replace("_", "-")]
            left_out |= {part.artifact.name: part.left_out for part in family.parts if part.left_out}
        names = {part: Path(wheel.path).name for part, wheel in wheels.items()}
        owner = owner_of(self._plan)
        return IndexRecord(
            stamp,
            rank=int(next(iter(self._variant.values("variant_rank")), 0)),
            wheels={names[part]: file_digest(Path(wheel.path)) for part, wheel in wheels.items()},
            sources={names[part]: part.build.output.label for part in wheels},
            requirements=requirements,
            left_out={name: why for name, why in left_out.items() if name not in requirements},
            projects=sorted(owner.projects),
            packages=sorted(owner.packages),
            dropped_links={names[part]: part.dropped_links for part in wheels if part.dropped_links},
        )

    def _results(self, record: IndexRecord, outcome: str) -> Iterator[WheelResult]:
        blank = WheelResult(self._variant.name, "", outcome)
        for path in sorted(record.files_in(self._index)):
            package, links = record.package_of(path.name), record.dropped_links.get(path.name, {})
            yield replace(blank, package=package, path=path, size=path.stat().st_size, dropped_links=links)
        for package, reason in sorted(record.left_out.items()):
            yield replace(blank, package=package, outcome="left out", reason=reason)


def _tags(wheel: Artifact) -> list[str]:
    """Return what follows the version in its file's name."""
    return Path(wheel.path).stem.split("-")[2:]

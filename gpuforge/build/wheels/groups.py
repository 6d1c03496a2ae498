"""Which of a variant's packages become wheels, what each is called, and where its libraries come from."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuforge.conda.package import is_by_product
from gpuforge.conda.specs import spec_name
from gpuforge.facts import Artifact, Binary
from gpuforge.gpu.registry import vendors, versioned_driver
from gpuforge.gpu.toolkit import LibraryWheel
from gpuforge.loader.manylinux import is_manylinux
from gpuforge.loader.survey import TORCH_LIBRARY
from gpuforge.plan.builds import Build
from gpuforge.util.graphs import reachable
from gpuforge.util.versions import parse_version
from gpuforge.variants.files import Variant

SITE_PACKAGES = re.compile(r"(?:lib/python[^/]+/)?site-packages/")
_METADATA = re.compile(rf"{SITE_PACKAGES.pattern}([^/-]+)-[^/]+\.dist-info/METADATA")
# A copy of these in a wheel would not work with the rest of the machine.
SITE_LIBRARIES = {
    r"libmpi\w*\.so.*": "must be the MPI that starts the job",
    r"lib(ibverbs|rdmacm|mlx5|efa|fabric|uc[pts])\.so.*": "must match the machine's RDMA drivers",
}


@dataclass(eq=False)
class WheelSource:
    """A conda package with files, from which a wheel is made."""

    build: Build
    artifact: Artifact  # of the package that the wheel is made from
    left_out: str = ""  # why it cannot be a wheel
    has_pips_torch: bool = False
    torch_release: str = ""  # of the torch that it links, such as 2.10; known once its group is packed
    has_other_pythons: bool = False  # whether its variant builds the package for other Pythons too
    dropped_links: dict[str, str] = field(default_factory=dict)  # why, by path; known once it is laid out

    @property
    def package(self) -> Path:
        return Path(self.artifact.path)

    @property
    def metadata(self) -> str | None:
        """The path of its METADATA, if it is a Python project."""
        return next(filter(_METADATA.fullmatch, self.artifact.members), None)

    @property
    def name(self) -> str:
        """The project's name, as pip knows it."""
        match = _METADATA.fullmatch(self.metadata or "")
        return canonicalize_name(match[1] if match else self.artifact.name)

    @property
    def is_python(self) -> bool:
        return any(map(SITE_PACKAGES.match, self.artifact.members))

    @property
    def linked(self) -> list[Binary]:
        """Its dynamically linked libraries and programs."""
        return [binary for binary in self.artifact.binaries if binary.dynamic]

    @property
    def needed(self) -> list[str]:
        """The libraries that its binaries link."""
        return sorted({name for binary in self.linked for name in binary.needed})

    @property
    def links_torch(self) -> bool:
        return any(map(TORCH_LIBRARY.fullmatch, self.needed))

    @property
    def only_torch(self) -> str:
        """The one torch release that it works with, or nothing if it uses at most torch's stable ABI."""
        is_unstable = any(binary.torch_abi == "unstable" for binary in self.linked)
        return self.torch_release if is_unstable or "libtorch_python.so" in self.needed else ""


@dataclass
class WheelGroup:
    """A Python package, with the recipe's other packages that it needs or that need it."""

    variant: Variant
    sources: list[WheelSource]  # each after those that it needs
    bundles: list[Build] = field(default_factory=list)  # packages with no files, which bring some of those

    @property
    def main(self) -> WheelSource:
        """The package that users ask for."""
        return min(self.sources, key=lambda source: (not source.metadata, not source.is_python))

    @property
    def wheels(self) -> list[WheelSource]:
        """The packages that become wheels."""
        return [source for source in self.sources if not source.left_out]

    def requirements_of(self, source: WheelSource) -> list[WheelSource]:
        """Return the group's packages that the source requires directly."""
        names = set(map(spec_name, source.artifact.depends))
        return [
            member
            for member in self.sources
            if member.build in source.build.needs and member.artifact.name in names
        ]

    def with_required(self, source: WheelSource) -> list[WheelSource]:
        """Return the source with all of the group that it requires, each after its own requirements.

        Where a requirement is built for several torches, this takes those of one release.
        """
        reached = reachable([source], self.requirements_of)
        required = [member for member in self.sources if member in reached]
        releases = ["", *(member.only_torch for member in required if member.only_torch)]
        return [member for member in required if member.only_torch in ("", releases[-1])]

    def library_wheel(self, library: str) -> LibraryWheel | None:
        """Return the GPU vendor's wheel that has the library, if there is one."""
        for vendor in vendors():
            release = _toolkit_release(self.variant, vendor.toolkit.version_keys)
            if release and (wheel := vendor.toolkit.library_wheel(library, release[0])):
                return wheel
        return None

    def not_to_copy(self, source: WheelSource) -> list[str]:
        """Return the linked libraries to keep out of the wheel, as other wheels or the machine have them."""
        others = [required for required in self.with_required(source) if required is not source]
        theirs = {Path(name).name for required in others for name in required.artifact.members}
        if sdk := source.build.sdk:
            theirs |= {name for name in sdk.libraries if not is_manylinux(name)}
        return [
            name
            for name in source.needed
            if name in theirs
            or TORCH_LIBRARY.fullmatch(name)
            or self.library_wheel(name)
            or is_from_the_machine(name)
        ]

    def to_copy(self, source: WheelSource) -> list[str]:
        """Return the libraries of other conda packages that must go into its wheel."""
        given = {*self.not_to_copy(source), *(Path(name).name for name in source.artifact.members)}
        return [name for name in source.needed if name not in given and not is_manylinux(name)]


def is_from_the_machine(library: str) -> bool:
    """Return whether the library is a GPU's driver, or a runtime of which a process can have only one."""
    patterns = [
        versioned_driver().libraries.pattern,
        *(vendor.toolkit.machine_libraries for vendor in vendors()),
    ]
    return any(re.fullmatch(pattern, library) for pattern in patterns)


def _toolkit_release(variant: Variant, keys: Sequence[str]) -> tuple[int, int] | None:
    """Return the toolkit's version that the variant sets under one of the keys."""
    versions = (parse_version(value) for key in keys for value in variant.values(key))
    return next(filter(None, versions), None)


def local_label(variant: Variant) -> str:
    """Return what follows the + in the versions of the variant's wheels, such as cu129."""
    labels = []
    for vendor in vendors():
        if release := _toolkit_release(variant, vendor.toolkit.version_keys):
            labels.append(
                (vendor.toolkit.wheel_label or vendor.backend).format(major=release[0], minor=release[1])
            )
    return ".".join(labels) or "cpu"


def find_groups(variant: Variant, artifacts: Mapping[Build, Artifact | None]) -> list[WheelGroup]:
    """Sort a variant's builds into groups: each Python package, with those it needs or that need it."""
    everything = WheelGroup(variant, [])
    for build, artifact in artifacts.items():
        if artifact and not all(map(is_by_product, artifact.members)):
            everything.sources.append(WheelSource(build, artifact))
        else:
            everything.bundles.append(build)
    for source in everything.sources:
        abis = {twin.artifact.python_abi for twin in everything.sources if twin.name == source.name}
        source.has_other_pythons = len(abis) > 1

    groups = []
    for members in _connected_sets(everything):
        builds = {source.build for source in members}
        sources = [source for source in everything.sources if source in members]
        bundles = [bundle for bundle in everything.bundles if builds.intersection(bundle.needs)]
        groups.append(WheelGroup(variant, sources, bundles))
    return groups


def _connected_sets(everything: WheelGroup) -> list[set[WheelSource]]:
    """Return each Python package with what it needs and what needs it. Sets that overlap are joined."""

    def neighbours(source: WheelSource) -> Iterator[WheelSource]:
        yield from everything.requirements_of(source)
        if any(required.is_python for required in everything.with_required(source)):
            yield from (user for user in everything.sources if source in everything.requirements_of(user))

    sets: list[set[WheelSource]] = []
    for source in everything.sources:
        if source.is_python:
            connected = set(reachable([source], neighbours))
            overlapping = [members for members in sets if members & connected]
            sets = [members for members in sets if members not in overlapping]
            sets.append(connected.union(*overlapping))
    return sets


def why_needs_system_library(source: WheelSource) -> str:
    """Return why the package can have no wheel, if it needs the site's own MPI or RDMA libraries."""
    for pattern, why in SITE_LIBRARIES.items():
        for library in source.needed:
            if re.fullmatch(pattern, library):
                return f"it needs {library}, which {why}"
    return ""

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
_OF_THE_SITE = {
    r"libmpi\w*\.so.*": "must be the MPI that starts the job",
    r"lib(ibverbs|rdmacm|mlx5|efa|fabric|uc[pts])\.so.*": "must match the machine's RDMA drivers",
}


@dataclass(eq=False)
class WheelSource:
    """A package with files, on its way to a wheel."""

    build: Build
    artifact: Artifact  # of the package that the wheel is made from
    left_out: str = ""  # why it cannot be a wheel
    has_pips_torch: bool = False
    is_one_of_several: bool = False  # whether its variant builds the package for other Pythons too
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
        """As pip knows it."""
        found = _METADATA.fullmatch(self.metadata or "")
        return canonicalize_name(found[1] if found else self.artifact.name)

    @property
    def is_python(self) -> bool:
        return any(map(SITE_PACKAGES.match, self.artifact.members))

    @property
    def linked(self) -> list[Binary]:
        return [binary for binary in self.artifact.binaries if binary.dynamic]

    @property
    def needed(self) -> list[str]:
        return sorted({name for binary in self.linked for name in binary.needed})

    @property
    def links_torch(self) -> bool:
        return any(map(TORCH_LIBRARY.fullmatch, self.needed))


@dataclass
class WheelGroup:
    """A Python package, with the recipe's other packages that it needs or that need it."""

    variant: Variant
    parts: list[WheelSource]  # each after those that it needs
    bundles: list[Build] = field(default_factory=list)  # packages with no files, which bring some of those

    @property
    def main(self) -> WheelSource:
        """The part that users ask for."""
        return min(self.parts, key=lambda part: (not part.metadata, not part.is_python))

    @property
    def wheels(self) -> list[WheelSource]:
        return [part for part in self.parts if not part.left_out]

    def required_by(self, part: WheelSource) -> list[WheelSource]:
        names = set(map(spec_name, part.artifact.depends))
        return [one for one in self.parts if one.build in part.build.needs and one.artifact.name in names]

    def with_required(self, part: WheelSource) -> list[WheelSource]:
        found = reachable([part], self.required_by)
        return [one for one in self.parts if one in found]

    def library_wheel(self, library: str) -> LibraryWheel | None:
        for vendor in vendors():
            release = toolkit_release(self.variant, vendor.toolkit.version_keys)
            if release and (wheel := vendor.toolkit.library_wheel(library, release[0])):
                return wheel
        return None

    def not_to_copy(self, part: WheelSource) -> list[str]:
        """Return the libraries that its wheel takes from other wheels, or from the machine."""
        others = [one for one in self.with_required(part) if one is not part]
        theirs = {Path(name).name for one in others for name in one.artifact.members}
        if sdk := part.build.sdk:
            theirs |= {name for name in sdk.libraries if not is_manylinux(name)}
        return [
            name
            for name in part.needed
            if name in theirs
            or TORCH_LIBRARY.fullmatch(name)
            or self.library_wheel(name)
            or is_the_machines(name)
        ]

    def to_copy(self, part: WheelSource) -> list[str]:
        """Return the libraries of other conda packages that must go into its wheel."""
        given = {*self.not_to_copy(part), *(Path(name).name for name in part.artifact.members)}
        return [name for name in part.needed if name not in given and not is_manylinux(name)]


def is_the_machines(library: str) -> bool:
    """Return whether it is a GPU's driver, or a runtime of which a process can have only one."""
    patterns = [versioned_driver().libraries.pattern, *(one.toolkit.machine_libraries for one in vendors())]
    return any(re.fullmatch(pattern, library) for pattern in patterns)


def toolkit_release(variant: Variant, keys: Sequence[str]) -> tuple[int, int] | None:
    return next(filter(None, (parse_version(value) for key in keys for value in variant.values(key))), None)


def local_label(variant: Variant) -> str:
    """Return what follows the + in the versions of the variant's wheels, such as cu129."""
    labels = []
    for vendor in vendors():
        if release := toolkit_release(variant, vendor.toolkit.version_keys):
            labels.append(
                (vendor.toolkit.wheel_label or vendor.backend).format(major=release[0], minor=release[1])
            )
    return ".".join(labels) or "cpu"


def find_families(variant: Variant, artifacts: Mapping[Build, Artifact | None]) -> list[WheelGroup]:
    """Group a variant's builds. Those that have nothing to do with Python are in no family."""
    everything = WheelGroup(
        variant, [WheelSource(build, one) for build, one in artifacts.items() if one and _has_files(one)]
    )
    for part in everything.parts:
        abis = {one.artifact.python_abi for one in everything.parts if one.name == part.name}
        part.is_one_of_several = len(abis) > 1

    def neighbours(part: WheelSource) -> Iterator[WheelSource]:
        yield from everything.required_by(part)
        if any(one.is_python for one in everything.with_required(part)):
            yield from (one for one in everything.parts if part in everything.required_by(one))

    groups: list[set[WheelSource]] = []
    for part in (part for part in everything.parts if part.is_python):
        group = set(reachable([part], neighbours))
        overlapping = [one for one in groups if one & group]
        groups = [*(one for one in groups if one not in overlapping), group.union(*overlapping)]
    families = []
    for group in groups:
        parts, builds = [part for part in everything.parts if part in group], {part.build for part in group}
        empty = [build for build, one in artifacts.items() if not one or not _has_files(one)]
        families.append(WheelGroup(variant, parts, [build for build in empty if builds & set(build.needs)]))
    return families


def leave_out_for_the_site(part: WheelSource) -> None:
    for pattern, why in _OF_THE_SITE.items():
        for library in part.needed:
            if re.fullmatch(pattern, library):
                part.left_out = f"it needs {library}, which {why}"


def _has_files(artifact: Artifact) -> bool:
    return not all(map(is_by_product, artifact.members))

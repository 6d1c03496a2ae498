"""Lists what could be installed instead of a package: its other builds, plugins and sources."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

from rattler import MatchSpec, RepoDataRecord

from gpuforge.advice.solves import SolveChecker, built_for, chosen_parts
from gpuforge.conda import solver
from gpuforge.conda.package import read_info
from gpuforge.conda.specs import build_spec, spec_name
from gpuforge.facts import Artifact
from gpuforge.gpu.registry import backends, stem, vendors
from gpuforge.util.nesting import load_json

_VERSIONS_TRIED = 3
_SOURCE_ENDINGS = ("src", "source", "sources")


@dataclass(frozen=True)
class Candidate:
    """A spec that selects some builds of a package."""

    spec: str
    backend: str | None  # that their build strings name
    gpu_packages: tuple[Artifact, ...]  # the builds, if each is local and holds GPU code


@dataclass(frozen=True)
class RelatedPackages:
    """The plugins and the GPU builds that belong with a package, over all of its recent builds."""

    plugins: Sequence[str]  # named like NAME-cuda, for every back end
    gpu_packages: Sequence[Artifact]  # the local builds with GPU code: its own, its parts' and its plugins'
    has_gpu_variants: bool  # whether the choice of its build can bear on a GPU


def holds_code(artifact: Artifact) -> bool:
    """Return whether the package has GPU code outside static libraries."""
    return any(binary.code and binary.kind != "static" for binary in artifact.binaries)


def holds_only_sources(artifact: Artifact) -> bool:
    """Return whether the package has GPU source files and no binary."""
    endings = tuple(vendor.patterns.source_ending for vendor in vendors())
    return not artifact.binaries and any(name.endswith(endings) for name in artifact.members)


def summary_of(record: RepoDataRecord) -> str:
    """Return the summary in the package's about.json, or an empty string."""
    about = read_info(solver.fetch(record), ["about.json"]).get("about.json", b"{}")
    try:
        return str(load_json(about).get("summary") or "")
    except ValueError:  # a package installs and runs without it
        return ""


class Candidates:
    """Lists the builds and related packages of one platform that could be installed instead.

    Trying a remote build means downloading it, so those are listed only with `everywhere`.
    """

    def __init__(self, checker: SolveChecker, platform: str, everywhere: bool) -> None:
        self._checker = checker
        self._platform = platform
        self._everywhere = everywhere
        # The page asks the same for thousands of machines.
        self.records, self.builds = cache(self._records), cache(self._builds)
        self.related, self.sources = cache(self._related), cache(self._sources)

    def _records(self, name: str) -> list[RepoDataRecord]:
        """Return the package's builds, the newest version and the highest number first."""
        listed = self._checker.index(self._platform).query([name])
        usable = [record for record in listed if self._everywhere or self._checker.is_local(record)]
        return sorted(usable, key=lambda record: (record.version, record.build_number), reverse=True)

    def _builds(self, spec: str) -> list[Candidate]:
        """Return a spec for each build of the newest few versions that `spec` allows."""
        name, allowed = spec_name(spec), MatchSpec(spec).version
        # A build that names no back end, such as mpi_mpich_*, is the user's choice, and is kept.
        glob = MatchSpec(spec).build or "*"
        glob = f"{chosen_parts(glob)}*" if built_for(glob.lstrip("*")) else glob
        bound = MatchSpec(f"{name} {allowed or '*'} {glob}")
        records = [record for record in self.records(name) if bound.matches(record)]
        versions = list(dict.fromkeys(str(record.version) for record in records))
        builds: dict[str, list[RepoDataRecord]] = {}
        for version in versions[:_VERSIONS_TRIED]:
            # A solver takes the newest by itself, unless the user has bounded the version.
            pin = "*" if version == versions[0] and not allowed else version
            of_version = [record for record in records if str(record.version) == version]
            whole = name if pin == "*" else f"{name}={pin}"
            builds[whole if glob == "*" else f"{name}={pin}={glob}"] = of_version
            if len(of_version) > 1:
                for record in of_version:
                    builds.setdefault(build_spec(name, record.build, pin), []).append(record)
        return [self._candidate(narrowed, matches) for narrowed, matches in builds.items()]

    def _candidate(self, spec: str, records: Sequence[RepoDataRecord]) -> Candidate:
        """Describe the builds that a spec selects. A back end or GPU code counts only if all have it."""
        made_for = {built_for(record.build) for record in records}
        gpu_packages = self._gpu_packages(records)
        backend = made_for.pop() if len(made_for) == 1 else None
        return Candidate(spec, backend, gpu_packages if len(gpu_packages) == len(records) else ())

    def _gpu_packages(self, records: Iterable[RepoDataRecord]) -> tuple[Artifact, ...]:
        """Return those of the builds that are local and hold GPU code."""
        local = filter(self._checker.is_local, records)
        return tuple(filter(holds_code, map(self._checker.artifact, local)))

    def _related(self, name: str) -> RelatedPackages:
        """Return the package's plugins, and the GPU builds among it, its dependencies and those plugins."""
        parts = self._with_dependencies(name)
        plugins = self._plugins(name, parts)
        part_builds = [record for part in parts for record in self._recent_builds(part)]
        plugin_builds = [
            record for plugin in plugins if plugin not in parts for record in self._recent_builds(plugin)
        ]
        has_gpu_variants = bool(self._gpu_packages(part_builds)) or any(
            built_for(record.build) or not self._checker.is_local(record) for record in part_builds
        )
        return RelatedPackages(plugins, self._gpu_packages([*part_builds, *plugin_builds]), has_gpu_variants)

    def _recent_builds(self, name: str) -> list[RepoDataRecord]:
        """Return the builds of the package's newest few versions."""
        versions = list(dict.fromkeys(str(record.version) for record in self.records(name)))[:_VERSIONS_TRIED]
        return [record for record in self.records(name) if str(record.version) in versions]

    def _with_dependencies(self, name: str) -> list[str]:
        """Return the name, and those of its recursive dependencies from the same channel."""
        parts, words = [name], _name_words(name)
        for part in parts:
            for record in self._recent_builds(part):
                for dependency in map(spec_name, record.depends):
                    # A remote channel may be a whole distribution, which is too much to walk.
                    is_near = self._checker.is_local(record) or not words.isdisjoint(_name_words(dependency))
                    if is_near and dependency not in parts and not dependency.startswith("__"):
                        builds = self.records(dependency)
                        if builds and builds[0].channel == record.channel:
                            parts.append(dependency)
        return parts

    def _plugins(self, name: str, parts: Sequence[str]) -> list[str]:
        """Return the packages, named like NAME-cuda, that belong to the package or to its `parts`."""
        certain = [stem(name), *(stem(part) for part in parts if stem(part) != part)]
        plugins = []
        for base in dict.fromkeys([*certain, *_prefixes(name)]):
            for plugin in (f"{base}-{backend}" for backend in backends()):
                for record in self.records(plugin)[:1]:
                    if base in certain or any(spec_name(spec) in parts for spec in record.depends):
                        plugins.append(plugin)
        return plugins

    def _sources(self, name: str) -> tuple[Artifact, str] | None:
        """Return the package, named like NAME-src, that has the GPU code's sources, and its summary."""
        for candidate in (f"{base}-{ending}" for base in _prefixes(name) for ending in _SOURCE_ENDINGS):
            for record in self.records(candidate)[:1]:
                if holds_only_sources(artifact := self._checker.artifact(record)):
                    return artifact, summary_of(record).rstrip(".")
        return None


def _prefixes(name: str) -> Sequence[str]:
    """Return the name cut at each dash, the longest first: a-b-c, a-b and a."""
    return list(accumulate(name.split("-"), "{}-{}".format))[::-1]


def _name_words(name: str) -> set[str]:
    return set(name.removeprefix("lib").split("-"))

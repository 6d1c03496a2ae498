"""What else could be asked for: a package's other builds, and the packages that belong with it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from rattler import MatchSpec, RepoDataRecord

from gpuforge.advice.solves import SolveChecker, built_for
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
    """A spec for some builds of a package."""

    spec: str
    backend: str | None  # that their build strings name
    holders: tuple[Artifact, ...]  # the builds, if each is at hand and holds GPU code


@dataclass(frozen=True)
class RelatedPackages:
    """What goes with a package, by any of its builds."""

    plugins: Sequence[str]  # named like NAME-cuda, for every back end
    holders: Sequence[Artifact]  # the builds at hand with GPU code: its own, its parts' and its plugins'
    has_flavours: bool  # whether the choice of its build can bear on a GPU


def holds_code(artifact: Artifact) -> bool:
    return any(binary.code and binary.kind != "static" for binary in artifact.binaries)


def holds_only_sources(artifact: Artifact) -> bool:
    endings = tuple(vendor.patterns.source_ending for vendor in vendors())
    return not artifact.binaries and any(name.endswith(endings) for name in artifact.members)


def summary_of(record: RepoDataRecord) -> str:
    about = read_info(solver.fetch(record), ["about.json"]).get("about.json", b"{}")
    try:
        return str(load_json(about).get("summary") or "")
    except ValueError:  # a package installs and runs without it
        return ""


class Candidates:
    """Those of one platform. Trying a remote build means downloading it, so that needs `everywhere`."""

    def __init__(self, trials: SolveChecker, platform: str, everywhere: bool) -> None:
        self._trials, self._platform, self._everywhere = trials, platform, everywhere
        self._records: dict[str, list[RepoDataRecord]] = {}
        self._builds: dict[str, list[Candidate]] = {}
        self._families: dict[str, RelatedPackages] = {}
        self._sources: dict[str, RepoDataRecord | None] = {}

    def records(self, name: str) -> list[RepoDataRecord]:
        """Return the package's builds, the newest version and the highest number first."""
        if name not in self._records:
            found = self._trials.index(self._platform).query([name])
            own = [one for one in found if self._everywhere or self._trials.is_at_hand(one)]
            self._records[name] = sorted(own, key=lambda one: (one.version, one.build_number), reverse=True)
        return self._records[name]

    def builds(self, spec: str) -> list[Candidate]:
        """Return a spec for each build of the newest few versions that `spec` allows."""
        if spec not in self._builds:
            name, allowed = spec_name(spec), MatchSpec(spec).version
            bound = MatchSpec(f"{name} {allowed or '*'}")
            records = [one for one in self.records(name) if bound.matches(one)]
            versions = list(dict.fromkeys(str(one.version) for one in records))
            builds: dict[str, list[RepoDataRecord]] = {}
            for version in versions[:_VERSIONS_TRIED]:
                # A solver takes the newest by itself, unless the user has bounded the version.
                pin = "*" if version == versions[0] and not allowed else version
                own = [one for one in records if str(one.version) == version]
                builds[name if pin == "*" else f"{name}={pin}"] = own
                for one in own if len(own) > 1 else ():
                    builds.setdefault(build_spec(name, one.build, pin), []).append(one)
            self._builds[spec] = [self._offer(*pair) for pair in builds.items()]
        return self._builds[spec]

    def _offer(self, spec: str, records: Sequence[RepoDataRecord]) -> Candidate:
        made_for, holders = {built_for(one.build) for one in records}, self._holders(records)
        backend = made_for.pop() if len(made_for) == 1 else None
        return Candidate(spec, backend, holders if len(holders) == len(records) else ())

    def _holders(self, records: Iterable[RepoDataRecord]) -> tuple[Artifact, ...]:
        at_hand = filter(self._trials.is_at_hand, records)
        return tuple(filter(holds_code, map(self._trials.artifact, at_hand)))

    def family(self, name: str) -> RelatedPackages:
        if name not in self._families:
            parts = self._parts(name)
            plugins = self._plugins(name, parts)
            own = [record for part in parts for record in self._recent(part)]
            added = [record for plugin in plugins if plugin not in parts for record in self._recent(plugin)]
            has_flavours = bool(self._holders(own)) or any(
                built_for(one.build) or not self._trials.is_at_hand(one) for one in own
            )
            self._families[name] = RelatedPackages(plugins, self._holders([*own, *added]), has_flavours)
        return self._families[name]

    def _recent(self, name: str) -> list[RepoDataRecord]:
        versions = list(dict.fromkeys(str(one.version) for one in self.records(name)))[:_VERSIONS_TRIED]
        return [one for one in self.records(name) if str(one.version) in versions]

    def _parts(self, name: str) -> list[str]:
        """Return the package, and those that it brings from its own channel."""
        parts, words = [name], _words(name)
        for part in parts:
            for record in self._recent(part):
                for other in map(spec_name, record.depends):
                    # A remote channel may be a whole distribution, which is too much to walk.
                    is_near = self._trials.is_at_hand(record) or not words.isdisjoint(_words(other))
                    if is_near and other not in parts and not other.startswith("__"):
                        parts += [other for one in self.records(other)[:1] if one.channel == record.channel]
        return parts

    def _plugins(self, name: str, parts: Sequence[str]) -> list[str]:
        """Return the siblings of the package and of its parts, and the plugins that need one of its parts."""
        certain = [stem(name), *(stem(part) for part in parts if stem(part) != part)]
        plugins = []
        for base in dict.fromkeys([*certain, *_prefixes(name)]):
            for plugin in (f"{base}-{backend}" for backend in backends()):
                for record in self.records(plugin)[:1]:
                    if base in certain or any(spec_name(spec) in parts for spec in record.depends):
                        plugins.append(plugin)
        return plugins

    def sources(self, name: str) -> RepoDataRecord | None:
        """Return the package, named like NAME-src, from which the GPU code can be compiled."""
        if name not in self._sources:
            names = [f"{base}-{ending}" for base in _prefixes(name) for ending in _SOURCE_ENDINGS]
            newest = (record for other in names for record in self.records(other)[:1])
            found = (record for record in newest if holds_only_sources(self._trials.artifact(record)))
            self._sources[name] = next(found, None)
        return self._sources[name]


def _prefixes(name: str) -> Sequence[str]:
    """Return a-b-c, a-b and a."""
    return list(accumulate(name.split("-"), "{}-{}".format))[::-1]


def _words(name: str) -> set[str]:
    return set(name.removeprefix("lib").split("-"))

"""Turns a wheel or a project's sources into something that can be installed."""

import re
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import parse_qs, unquote, urldefrag, urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from gpuforge.advice.wheel_files import Wheel
from gpuforge.conda import offline
from gpuforge.errors import BadInput
from gpuforge.facts.built_for import BuiltFor, read_built_for
from gpuforge.install import store
from gpuforge.install.catalog import Catalog, local_wheel
from gpuforge.install.results import Origin
from gpuforge.install.source import (
    Metadata,
    Progress,
    Source,
    build_editable,
    build_wheel,
    metadata_of,
    open_source,
)
from gpuforge.install.specs import Request
from gpuforge.pypi.fetch import public_url
from gpuforge.pypi.installed import valid_requirements
from gpuforge.toolchain.target import Target

_NO_NETWORK = re.compile(
    r"(?i)resolve host|name resolution|unreachable|refused|timed out|failed to connect|Max retries exceeded"
)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A release that could be installed: a wheel, or sources that are still to be built."""

    origin: Origin
    location: str  # of the prebuilt wheel or of the sources, with no credentials
    known_metadata: Metadata | None = None  # it is left out for a wheel that the solver has read
    wheel: Wheel | None = None
    source: Source | None = None
    editable: bool = False
    is_outranked: bool = False  # asked for this version, an installer would take another wheel
    direct_url: dict[str, object] = field(default_factory=dict)  # for one that did not come from an index

    @property
    def name(self) -> str:
        return canonicalize_name(self._described.name)

    @property
    def version(self) -> str:
        return self._described.version

    @cached_property
    def requires(self) -> tuple[Requirement, ...]:
        return valid_requirements(self.known_metadata.requires if self.known_metadata else ())

    @property
    def _described(self) -> Metadata | Wheel:
        described = self.known_metadata or self.wheel
        assert described
        return described


class Candidates:
    """Makes candidates, each once. Sources stay on the disk until `cleanup` is closed."""

    def __init__(self, target: Target, catalog: Catalog, cleanup: ExitStack) -> None:
        self._target, self._catalog, self._cleanup = target, catalog, cleanup
        self._made: dict[str, Candidate] = {}  # by the address of the sources

    def of_wheel(self, wheel: Wheel) -> Candidate:
        return Candidate("prebuilt", public_url(wheel.url), self._catalog.metadata(wheel), wheel)

    def of_sdist(self, sdist: Wheel, refused: Collection[str]) -> Candidate:
        """Return the kept wheel for an index's sdist, unless its URL is `refused`, or else the sources."""
        address = self._catalog.reader.with_login(sdist.url)
        address += f"#sha256={sdist.sha256}" if sdist.sha256 else ""
        return self._of_sources(address, f"{sdist.name}=={sdist.version}", refused, editable=False)

    def of_request(self, request: Request, refused: Collection[str]) -> Candidate:
        """Return the candidate for an address that the user or another package has given."""
        address, fragment = urldefrag(request.address)
        if request.is_wheel:
            name, version, *_ = parse_wheel_filename(unquote(urlsplit(address).path).rpartition("/")[2])
            wheel = Wheel(name, str(version), address, "".join(parse_qs(fragment).get("sha256", ())))
            candidate = self.of_wheel(wheel)
        else:
            candidate = self._of_sources(request.address, request.address, refused, request.editable)
        return replace(candidate, direct_url=_direct_url(request, candidate))

    def last_kept(self, spec: str) -> Candidate | None:
        """Return the wheel that was last built for the spec, for when its sources cannot be reached."""
        if not (kept := store.last_kept_wheel(spec, self._target)):
            return None
        offline.warn(
            f"{public_url(spec)} cannot be reached, so the wheel that was last built from it serves."
        )
        return self._of_kept(kept, spec)

    def build(self, candidate: Candidate, progress: Progress) -> None:
        """Build the sources. From then on, asking for them gives the wheel."""
        source = candidate.source
        assert source
        self._check_python(candidate)
        if candidate.editable:
            path = build_editable(source, self._target, progress)
        else:
            built = build_wheel(source, self._target, progress)
            path = store.keep(built, source, self._target)
        wheel = local_wheel(path)
        for address, made in self._made.items():
            if made.source is source:
                self._made[address] = replace(made, wheel=wheel, known_metadata=self._catalog.metadata(wheel))

    def _check_python(self, candidate: Candidate) -> None:
        """Raise if the sources are for another Python. uv would say so only after the build."""
        bounds = candidate.known_metadata.requires_python if candidate.known_metadata else ""
        python = self._target.python_full_version
        with suppress(InvalidSpecifier, InvalidVersion):  # pip ignores such bounds too
            if bounds and not SpecifierSet(bounds).contains(Version(python).base_version):
                raise BadInput(
                    f"{candidate.name} {candidate.version} requires Python {bounds}, and this is {python}",
                    "Use an environment with such a Python, or another release.",
                )

    def _of_sources(self, address: str, spec: str, refused: Collection[str], editable: bool) -> Candidate:
        made = self._made.get(address)
        if made and not (made.origin == "kept" and made.wheel and made.wheel.url in refused):
            return made
        try:
            source = self._cleanup.enter_context(open_source(address, self._catalog.flags))
        except BadInput as error:
            if made or not (_NO_NETWORK.search(error.cause) and (last := self.last_kept(spec))):
                raise
            self._made[address] = last
            return last
        source = replace(source, spec=public_url(spec))
        kept = None if made or editable else store.kept_wheel(source, self._target)
        if kept:
            candidate = replace(self._of_kept(kept, address), source=source)
        else:
            metadata = metadata_of(source, self._target)
            candidate = Candidate("built", _shown(address), metadata, None, source, editable)
        self._made[address] = candidate
        return candidate

    def _of_kept(self, path: Path, address: str) -> Candidate:
        return replace(self.of_wheel(local_wheel(path)), origin="kept", location=_shown(address))


def _shown(address: str) -> str:
    return public_url(address.partition("#sha256=")[0])


def _direct_url(request: Request, candidate: Candidate) -> dict[str, object]:
    """Return the content of direct_url.json (PEP 610)."""
    address, fragment = urldefrag(public_url(request.address))
    subfolders = parse_qs(fragment).get("subdirectory")
    inner = {"subdirectory": subfolders[0]} if subfolders else {}
    source = candidate.source
    if source and source.commit:
        return {"url": source.url, "vcs_info": {"vcs": "git", "commit_id": source.commit}, **inner}
    if source and not source.sha256:
        return {"url": source.url, "dir_info": {"editable": True} if request.editable else {}}
    if not source and address.startswith("git+") and candidate.wheel:  # the repository is out of reach
        commit = (read_built_for(candidate.wheel.path) or BuiltFor()).identity.partition("-")[0]
        url = re.sub(r"^git\+|@[^/]*$", "", address)
        return {"url": url, "vcs_info": {"vcs": "git", "commit_id": commit}, **inner}
    return {"url": address, "archive_info": {"hashes": {"sha256": source.sha256}} if source else {}, **inner}

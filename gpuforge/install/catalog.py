"""Asks uv what the indexes have, and how requirements resolve against the environment."""

import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from zipfile import BadZipFile

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from gpuforge.advice.wheel_files import Wheel, WheelReader
from gpuforge.advice.wheel_solves import ReleaseFiles, resolve_releases
from gpuforge.conda import offline
from gpuforge.errors import BadInput
from gpuforge.install.source.metadata import Metadata, parse_metadata
from gpuforge.pypi.installed import write_stub
from gpuforge.pypi.uv import ONLY_WHEELS
from gpuforge.toolchain.target import Target

# On a machine with no network, uv's own retries would take longer than installing from saved wheels.
_IMPATIENT = {"UV_HTTP_RETRIES": "1", "UV_HTTP_CONNECT_TIMEOUT": "3"}


@dataclass(frozen=True)
class Pin:
    """A package whose version is settled, as the solver sees it."""

    version: str
    requires: Sequence[Requirement]
    extras: Sequence[str]


@dataclass(frozen=True)
class Release:
    """One public version of a project. Its wheels may have local versions, such as 1.0+torch2.10."""

    version: Version
    wheels: tuple[Wheel, ...]  # those with tags that fit, the best first
    sdist: Wheel | None


class Catalog:
    """The indexes and folders that `flags` name, as the target's Python sees them.

    `saved` has only the folders among the flags that were `given` for this run.
    """

    def __init__(
        self, target: Target, flags: Sequence[str], scratch: Path, given: Sequence[str] = ()
    ) -> None:
        self._target, self.flags, self._scratch = target, list(flags), scratch
        self.reader = WheelReader([flag.partition("=")[2] for flag in flags if "://" in flag])
        self.metadata = cache(self._metadata)
        # What the user has saved must not lose to a newer release that would take an hour to build.
        links = [flag for flag in given if flag.startswith("--find-links=")]
        self.saved = Catalog(target, ["--no-index", *links], scratch) if links else None
        self._lookup = cache(self._newest_of)

    def newest(self, specs: Iterable[str]) -> list[ReleaseFiles]:
        """Return the newest release for each requirement, or none at all if one has none."""
        return self._lookup(tuple(specs))

    def releases(self, name: str, bounds: str) -> Iterator[Release]:
        """Yield the releases within the bounds, such as >=1.2, the newest first."""
        seen: list[ReleaseFiles] = []
        group: list[ReleaseFiles] = []
        while True:
            excluded = [f"!={files.version}" for files in seen]
            found = self.newest([name + ",".join(filter(None, (bounds, *excluded)))])
            if group and not (found and _public(found[0]) == _public(group[0])):
                yield self._release(group)
                group = []
            if not found or found[0] in seen:  # uv's settings may override the bounds
                return
            seen += found
            group += found
            if "+" not in found[0].version:  # the last of its public version, as local ones sort higher
                yield self._release(group)
                group = []

    def fitting(self, wheels: Iterable[Wheel]) -> list[Wheel]:
        """Return the wheels whose tags fit the target, in an installer's order of preference."""
        ranks = {}
        for wheel in wheels:
            _, version, build, tags = parse_wheel_filename(wheel.file_name)
            if places := [self._target.tags[tag] for tag in tags if tag in self._target.tags]:
                ranks[wheel] = (version, -min(places), build)
        return sorted(ranks, key=ranks.__getitem__, reverse=True)

    def solve(
        self,
        specs: Sequence[str],
        pins: Mapping[str, Pin],
        constraints: Sequence[str],
        left_out: Collection[str],
    ) -> list[ReleaseFiles] | str:
        """Return the releases with wheels that the specs need beside the pins, or else why there are none.

        Requirements on the names in `left_out` are ignored.
        """
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        lines = list(specs)
        for name, pin in pins.items():
            stub = write_stub(folder, name, pin.version, pin.requires, pin.extras)
            lines.append(f"{name} @ {stub.as_uri()}")
        (folder / "constraints").write_text("\n".join(constraints), "utf-8")
        (folder / "overrides").write_text("".join(f"{name}; os_name == ''\n" for name in left_out), "utf-8")
        options = [f"--{name}={(folder / name).as_uri()}" for name in ("constraints", "overrides")]
        releases = self._resolve(lines, [ONLY_WHEELS, *options])
        return releases if isinstance(releases, str) else [new for new in releases if new.name not in pins]

    def _release(self, group: Sequence[ReleaseFiles]) -> Release:
        wheels = self.fitting(wheel for files in group for wheel in files.wheels)
        sdist = next((files.sdist for files in group if files.sdist), None)
        return Release(_public(group[0]), tuple(wheels), sdist)

    def _newest_of(self, specs: tuple[str, ...]) -> list[ReleaseFiles]:
        # With --no-deps uv needs no metadata, so it runs no setup.py.
        releases = self._resolve(specs, ["--no-deps"])
        return [] if isinstance(releases, str) else releases

    def _resolve(self, specs: Sequence[str], options: Sequence[str]) -> list[ReleaseFiles] | str:
        options = [*options, f"--python={self._target.python}", *self.flags]
        try:
            releases = resolve_releases(specs, options, {}, _IMPATIENT)
        except BadInput as error:
            if not is_offline():
                raise
            return error.cause  # a kept wheel may yet serve
        if not isinstance(releases, str):
            return releases
        return [] if releases.startswith("its marker") else without_preamble(releases)

    def _metadata(self, wheel: Wheel) -> Metadata:
        try:
            with self.reader.open(wheel) as archive:
                names = [name for name in archive.namelist() if name.endswith(".dist-info/METADATA")]
                return parse_metadata(archive.read(min(names, key=len)).decode(errors="replace"))
        except (OSError, ValueError, BadZipFile) as error:
            raise BadInput(f"{wheel.file_name} is damaged: {error}", "Download or build it again.") from None


def without_preamble(message: str) -> str:
    """Return only the reasoning in uv's message that it has found no solution."""
    return re.sub(r"^.*?No solution found when resolving dependencies:?( cause:)? *", "", message)


def is_offline() -> bool:
    """Return whether an index has been found to be out of reach."""
    session = offline.session()
    return bool(session and session.index_outage)


def local_wheel(path: Path) -> Wheel:
    name, version, *_ = parse_wheel_filename(path.name)
    return Wheel(name, str(version), path.absolute().as_uri())


def _public(files: ReleaseFiles) -> Version:
    return Version(Version(files.version).public)

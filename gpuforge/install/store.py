"""Keeps built wheels by their inputs, so that another environment gets them without a build.

The start of an entry's name is a hash of the target. Its entry.json has the source, and the inputs that only
the build has shown: which variables the project reads, and which installed packages the wheel depends on.
"""

import json
import os
import re
import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from gpuforge.conda.channel import make_public
from gpuforge.facts.built_for import BuiltFor, read_built_for
from gpuforge.install.inputs import installed_release, settings_digest, target_digest, variables_read
from gpuforge.install.source import Source
from gpuforge.pypi.fetch import absolute_spec, public_url
from gpuforge.toolchain.target import Target
from gpuforge.util.cache import CACHE_LOCK, KEPT_WHEELS, cache_folder
from gpuforge.util.checksums import cached_sha256
from gpuforge.util.digest import digest, file_digest
from gpuforge.util.folders import remove_folder
from gpuforge.util.locks import lock

_ENTRY = "entry.json"


@dataclass(frozen=True)
class _Entry:
    """What one kept wheel was built from."""

    file_name: str
    sha256: str
    identity: str
    variables: list[str]  # the names of those that the project's build may read
    settings: str  # a digest of their values

    def fits(self, wheel: Path, target: Target) -> bool:
        """Return whether the wheel is whole, and is what a build for the target would give now."""
        built = read_built_for(wheel) or BuiltFor()
        return (
            self.settings == settings_digest(self.variables)
            and all(installed_release(name, target) == release for name, release in built.packages.items())
            and all((target.prefix / "lib" / name).exists() for name in built.environment_libraries)
            and cached_sha256(wheel) == self.sha256
        )


def kept_wheel(source: Source, target: Target) -> Path | None:
    """Return the wheel that was built from these sources for such a target, if there is one."""
    if wheel := wheel_with_identity(source.identity, target):
        _note_request(wheel, source)
    return wheel


def last_kept_wheel(spec: str, target: Target) -> Path | None:
    """Return the kept wheel for a requirement or a URL whose index or remote cannot be reached.

    That is the highest version that a requirement allows, or what a URL led to last. It may be out of date,
    so ask only after `open_source` has failed for lack of a network.
    """
    requirement = _as_requirement(spec)
    notes = {}
    for entry, wheel in _entries(target):
        version = parse_wheel_filename(wheel.name)[1]
        note = wheel.with_name(_note_name(spec))
        is_allowed = not requirement or requirement.specifier.contains(version, prereleases=True)
        if note.exists() and is_allowed and entry.fits(wheel, target):
            rank = (not version.is_prerelease, version) if requirement else ()
            notes[wheel] = (rank, note.stat().st_mtime_ns)
    return max(notes, key=notes.__getitem__, default=None)


def wheel_with_identity(identity: str, target: Target) -> Path | None:
    """Return the latest wheel that was built from the sources with this identity, for such a target."""
    for entry, wheel in _entries(target):
        if entry.identity == identity and entry.fits(wheel, target):
            return wheel
    return None


def keep(wheel: Path, source: Source, target: Target) -> Path:
    """Copy a portable wheel into the store, and return its path there."""
    store = cache_folder() / KEPT_WHEELS
    name = parse_wheel_filename(wheel.name)[0]
    # A project in a subfolder may run the CMakeLists.txt above it.
    variables = sorted(
        {item for top in {source.folder, source.top_folder} for item in variables_read(top, name)}
    )
    entry = _Entry(wheel.name, file_digest(wheel), source.identity, variables, settings_digest(variables))
    folder = store / f"{target_digest(target)}{digest(asdict(entry))}"
    kept = folder / wheel.name
    make_public(store)
    with lock(cache_folder() / CACHE_LOCK, shared=True), lock(store / ".lock"):
        if not (kept.is_file() and (folder / _ENTRY).is_file() and file_digest(kept) == entry.sha256):
            for unusable in (folder, *store.glob(".new-*")):  # a damaged entry, or what a kill has left
                remove_folder(unusable)
            new = Path(tempfile.mkdtemp(prefix=".new-", dir=store))
            shutil.copyfile(wheel, new / wheel.name)
            (new / _ENTRY).write_text(json.dumps(asdict(entry)))
            shutil.copymode(store, new)
            new.rename(folder)
    _note_request(kept, source)
    return kept


def _entries(target: Target) -> list[tuple[_Entry, Path]]:
    """Return the entries for such a target, each with its wheel, the latest first."""
    found = []
    for file in (cache_folder() / KEPT_WHEELS).glob(f"{target_digest(target)}*/{_ENTRY}"):
        with suppress(OSError, ValueError, TypeError):  # a damaged entry counts as absent
            entry = _Entry(**json.loads(file.read_bytes()))
            wheel = file.with_name(entry.file_name)
            found.append((wheel.stat().st_mtime_ns, wheel, entry))
    return [(entry, wheel) for _, wheel, entry in sorted(found, reverse=True)]


def _note_request(wheel: Path, source: Source) -> None:
    """Note that the spec has just led to this wheel. That also tells `clean` that the wheel is in use."""
    specs = [source.spec]
    if source.commit:
        subfolder = re.search(r"subdirectory=[^&]*", source.spec)
        specs.append(f"git+{source.url}@{source.commit}" + (f"#{subfolder[0]}" if subfolder else ""))
    for spec in specs:
        with suppress(OSError):  # the cache may be someone else's
            (note := wheel.with_name(_note_name(spec))).touch()
            os.utime(note, ns=(time.time_ns(),) * 2)  # the kernel's own clock for files is too coarse


def _note_name(spec: str) -> str:
    """Return the name of the file that says that a wheel came from an index's project, or from a URL."""
    if requirement := _as_requirement(spec):
        return f"from-index-{canonicalize_name(requirement.name)}"
    return f"from-{digest(public_url(absolute_spec(spec)).removeprefix('git+'))}"


def _as_requirement(spec: str) -> Requirement | None:
    """Return the spec as a requirement, unless it is a URL or a path."""
    try:
        return Requirement(spec) if absolute_spec(spec) == spec.strip() else None
    except InvalidRequirement:
        return None

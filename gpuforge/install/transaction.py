"""Changes an environment with uv, in such a way that every change can be taken back without a network."""

import csv
import io
import json
import logging
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.metadata import Distribution, distributions
from itertools import takewhile
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuforge.advice.wheel_files import Wheel
from gpuforge.conda import offline
from gpuforge.errors import GpuforgeError
from gpuforge.install.candidates import Candidate
from gpuforge.install.catalog import Catalog, is_offline
from gpuforge.install.environment import Environment, may_break_system
from gpuforge.install.planning import Plan
from gpuforge.pypi.uv import ONLY_WHEELS, run_uv
from gpuforge.toolchain.target import Target
from gpuforge.util.atomic import write_file
from gpuforge.util.digest import as_in_record, file_digest
from gpuforge.util.text import first_few

_log = logging.getLogger(__name__)
_AT_ONCE = 8  # wheels whose lists of files are fetched
_BACKUP = ".gpuforge-undo-"
_JOURNAL = "journal.json"


class Transaction:
    """Takes back its changes if its block ends with an exception.

    Each file that may be overwritten or deleted is first linked into a folder in the environment. A journal
    there lets `take_back_killed` do the same for a process that could not.
    """

    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments = list(arguments)
        self._planned: set[Path] = set()  # the wheels' files and folders that were not there before
        self._versions: dict[str, list[str]] = {}  # by name: the old and the new one
        self._backup: Path | None = None
        self._sites: list[Path] = []
        self._records: list[str] = []  # the .dist-info folders that were there before
        self._saved: dict[Path, Path] = {}
        self._watched: list[Path] = []
        self._before: set[Path] = set()  # all that was in the watched folders
        self._new: set[Path] = set()  # what may appear outside them

    def __enter__(self) -> "Transaction":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if not self._backup:
            return
        with _uninterrupted():
            if kind:
                others = _installed_since(self._sites, self._records, self._versions)[1]
                _undo({*_walk(self._watched), *self._new} - self._before, self._saved, others)
                _log.info("The environment is as it was before.")
            (self._backup / _JOURNAL).unlink(missing_ok=True)
            shutil.rmtree(self._backup)

    def apply(self, plan: Plan, environment: Environment, catalog: Catalog) -> None:
        """Carry out a plan whose sources have all been built."""
        if not plan.added:
            return
        wheels = [candidate.wheel for candidate in plan.added if candidate.wheel]
        self._prepare(environment, catalog, wheels, [*plan.removed, *(wheel.name for wheel in wheels)])
        _log.info("installing %s", first_few([f"{new.name} {new.version}" for new in plan.added]))
        if plan.removed:
            _run_uv(environment, "uninstall", *plan.removed)
        with tempfile.TemporaryDirectory() as scratch:
            _install(plan.added, environment, catalog, Path(scratch))
        for candidate in plan.added:
            if candidate.direct_url:
                record_origin(candidate.name, candidate.direct_url, environment.target)

    def _prepare(
        self, environment: Environment, catalog: Catalog, wheels: Sequence[Wheel], replaced: Sequence[str]
    ) -> None:
        """Note what the environment has, and save the files that are about to change."""
        prefix, site = environment.prefix, environment.sites[0]
        if not self._backup:
            self._sites = environment.sites
            self._records = [record.name for record in _records_in(self._sites)]
            self._watched = [*environment.sites, prefix / "bin", *prefix.glob("local/bin")]
            self._before = {*_walk(self._watched), *prefix.iterdir()}
            self._new.add(prefix / ".lock")  # uv's
            self._backup = Path(tempfile.mkdtemp(prefix=_BACKUP, dir=site.parent))
        files = {*(prefix / "bin").glob("*")}  # a new wheel's scripts may take any of these names
        for name in replaced:
            for old in environment.records.named(name) if name in environment.installed else ():
                files |= {Path(os.path.normpath(prefix / member)) for member in old.members}
            for record in site.glob("*.egg-info"):
                if canonicalize_name(record.name.partition("-")[0]) == name:
                    files |= _files_of_egg(record)

        def members(wheel: Wheel) -> list[str]:
            if is_offline() and not wheel.is_local:  # only uv's cache has it
                return []
            with catalog.reader.open(wheel) as archive:
                return archive.namelist()

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            for names in pool.map(members, wheels):
                files |= {_destination(name, prefix, site) for name in names}
        files |= {
            cached for folder in {file.parent for file in files} for cached in folder.glob("__pycache__/*")
        }
        files = {file for file in files if file.is_relative_to(prefix)}
        self._save(files)
        folders = {
            folder for parent in {file.parent for file in files} for folder in (parent, *parent.parents)
        }
        self._planned |= {path for path in files | folders if not os.path.lexists(path)}
        for name in replaced:
            before = environment.installed.get(name)
            new = [wheel.version for wheel in wheels if wheel.name == name]
            self._versions.setdefault(name, []).extend([before.version, *new] if before else new)
        journal = {
            "arguments": self._arguments,
            "prefix": str(prefix),
            "versions": self._versions,
            "records": self._records,
            "planned": list(map(str, self._planned)),
            "saved": {str(file): copy.name for file, copy in self._saved.items()},
        }
        write_file(self._backup / _JOURNAL, json.dumps(journal).encode())

    def _save(self, files: Iterable[Path]) -> None:
        assert self._backup
        for file in files:
            is_watched = any(map(file.is_relative_to, self._watched))
            if file in self._saved or file in self._new or (is_watched and file not in self._before):
                continue
            if not os.path.lexists(file):
                self._new |= {file, *takewhile(lambda folder: not folder.exists(), file.parents)}
            elif file.is_symlink() or not file.is_dir():
                copy = self._backup / str(len(self._saved))
                try:
                    os.link(file, copy, follow_symlinks=False)
                except OSError:  # some file systems have no hard links
                    shutil.copy2(file, copy, follow_symlinks=False)
                self._saved[file] = copy


def take_back_killed(environment: Environment, arguments: Sequence[str]) -> None:
    """Undo what a killed install of the same arguments has left, so that it is done and checked again.

    The packages of another install may have been in use since, so they stay.
    """
    for backup in (found for site in environment.sites[:1] for found in site.parent.glob(f"{_BACKUP}*")):
        journal = json.loads((backup / _JOURNAL).read_bytes()) if (backup / _JOURNAL).exists() else None
        # A copy of the environment, or a version that someone has installed since, is not ours to change.
        is_untouched = (
            journal
            and journal["prefix"] == str(environment.prefix)
            and all(
                environment.installed[name].version in versions
                for name, versions in journal["versions"].items()
                if name in environment.installed
            )
        )
        if journal and is_untouched:
            if journal["arguments"] != list(arguments):
                names = first_few(sorted(journal["versions"]))
                offline.warn(f"An install was killed while it changed {names}. Run it again to finish it.")
                continue
            _log.info("taking back the changes of an install that was killed")
            planned = set(map(Path, journal["planned"]))
            saved = {Path(file): backup / copy for file, copy in journal["saved"].items()}
            folders = {path.parent / "__pycache__" for path in (*planned, *saved)}
            folders |= {path for path in planned if path.suffix == ".dist-info"}
            ours, others = _installed_since(environment.sites, journal["records"], journal["versions"])
            with _uninterrupted():
                _undo({*planned, *ours, *folders, *_walk(folders)} - set(saved), saved, others)
        (backup / _JOURNAL).unlink(missing_ok=True)
        shutil.rmtree(backup)


def _records_in(sites: Iterable[Path]) -> list[Path]:
    return [record for site in sites for record in site.glob("*.dist-info")]


def _installed_since(
    sites: Iterable[Path], earlier: Collection[str], names: Collection[str]
) -> tuple[set[Path], set[Path]]:
    """Return the files of the packages whose records are new: those with these names, and the others.

    The user may run pip during a long build, or after a kill.
    """
    ours: set[Path] = set()
    others: set[Path] = set()
    for record in _records_in(sites):
        if record.name not in earlier:
            files = ours if canonicalize_name(record.name.partition("-")[0]) in names else others
            with suppress(OSError, ValueError, TypeError):  # a kill may have left half a record
                listed = Distribution.at(record).files or ()
                files.update(Path(os.path.normpath(record.parent / file)) for file in listed)
    return ours, others


def _undo(added: set[Path], saved: Mapping[Path, Path], spared: set[Path]) -> None:
    """Delete the added files and the folders that this empties, and move the saved copies back."""
    for path in sorted(added - spared, reverse=True):
        with suppress(OSError):  # whatever is left, the saved files must go back
            if path.is_dir() and not path.is_symlink():
                path.rmdir()
            else:
                path.unlink()
    for file, copy in saved.items():
        if file not in spared and os.path.lexists(copy):  # an undo that was killed has moved some already
            file.parent.mkdir(parents=True, exist_ok=True)
            if file.is_symlink():  # to a folder, it would take the copy in
                file.unlink()
            shutil.move(copy, file)


def _walk(folders: Iterable[Path]) -> Iterator[Path]:
    for top in folders:
        for folder, folders_within, files in os.walk(top):
            yield from (Path(folder, name) for name in (*folders_within, *files))


def _destination(member: str, prefix: Path, site: Path) -> Path:
    """Return where an installer puts a wheel's member."""
    top, *rest = member.split("/")
    if not top.endswith(".data") or len(rest) < 2:
        return Path(os.path.normpath(site / member))
    headers = prefix / "include" / ("site" if (prefix / "pyvenv.cfg").exists() else "") / site.parent.name
    folders = {"data": prefix, "scripts": prefix / "bin", "headers": headers / top.partition("-")[0]}
    return Path(os.path.normpath(folders.get(rest[0], site).joinpath(*rest[1:])))


def _files_of_egg(record: Path) -> set[Path]:
    """Return the files of a package that `setup.py install` has left."""
    names = record / "top_level.txt"
    tops = names.read_text("utf-8").split() if names.is_file() else []
    return {
        record,
        *_walk([record, *(record.parent / top for top in tops)]),
        *(record.parent / f"{top}.py" for top in tops),
    }


def _install(added: Sequence[Candidate], environment: Environment, catalog: Catalog, scratch: Path) -> None:
    """Have uv install just these wheels. It is given names, so that it records no address of ours."""
    local, remote = [], []
    for candidate in added:
        wheel = candidate.wheel
        assert wheel
        line = f"{wheel.name}==={wheel.version}"
        if wheel.is_local:
            (scratch / wheel.file_name).symlink_to(wheel.path)
            local.append(line)
            continue
        if candidate.direct_url or candidate.is_outranked:
            line = f"{wheel.name} @ {catalog.reader.with_login(wheel.url)}"
        remote.append(f"{line} --hash=sha256:{wheel.sha256}" if wheel.sha256 else line)
    again = [f"--reinstall-package={new.name}" for new in added if new.name in environment.installed]
    # uv's cache knows a local wheel by its name and time, which two builds may share.
    only_ours = [
        "--no-config",
        "--no-cache",
        "--link-mode=copy",
        "--no-index",
        f"--find-links={scratch.as_uri()}",
    ]
    for lines, options in ((remote, catalog.flags), (local, only_ours)):
        if lines:
            (listing := scratch / "requirements.txt").write_text("\n".join(lines), "utf-8")
            _run_uv(environment, "install", "--no-deps", ONLY_WHEELS, "-r", str(listing), *again, *options)


def _run_uv(environment: Environment, verb: str, *arguments: str) -> None:
    allowance = ["--break-system-packages"] if may_break_system() else []
    done = run_uv("pip", verb, f"--python={environment.target.python}", *allowance, *arguments)
    if done.returncode:
        raise GpuforgeError(f"uv could not {verb}: {done.stderr.strip()}", "Fix that, and try again.")


def record_origin(name: str, content: dict[str, object], target: Target) -> None:
    """Write a package's direct_url.json, so that `pip freeze` and `doctor` know where it came from."""
    installed = next(iter(distributions(name=name, path=list(map(str, target.import_path)))))
    record = next(file for file in installed.files or () if file.name == "RECORD" and len(file.parts) == 2)
    info = Path(str(record.locate())).parent
    origin = info / "direct_url.json"
    write_file(origin, json.dumps(content).encode())
    entry = f"{info.name}/{origin.name}"
    rows = [row for row in csv.reader(record.read_text().splitlines()) if row[:1] != [entry]]
    rows.append([entry, as_in_record(file_digest(origin)), str(origin.stat().st_size)])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    (info / "RECORD").unlink()  # it may be a link into uv's cache
    write_file(info / "RECORD", text.getvalue().encode())


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ignore Ctrl-C, which an impatient user presses twice."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    endings = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in endings}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)

"""The user's cache of compiled plugins: a folder for each, which appears whole or not at all."""

import ctypes
import fcntl
import hashlib
import json
import os
import platform
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from _moeferry_toolkits import ToolkitError, archs
from _moeferry_toolkits.gpus import Runtime
from moeferry import _native

_RECORD = "entry.json"
GET_SOURCES = (
    "`pip install 'moeferry[src]'` with the index that moeferry came from"
    if "/moeferry.prefix/lib/" in _native.library_path()
    else "`conda install moeferry-src`"
)


def read_sources() -> dict[str, bytes]:
    """Those of moeferry-src or of the wheel; none if neither is installed."""
    folder = Path(_native.__file__).with_name("_sources")
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _glibc() -> list[int]:
    return [int(part) for part in (os.confstr("CS_GNU_LIBC_VERSION") or "0").split()[-1].split(".")[:2]]


class Entry(NamedTuple):
    plugin: Path
    architectures: list[str]
    runtime: tuple[int, ...]  # the version of CUDA or HIP that it is linked with

    def fits(self, backend: str, runtime: Runtime | None, gpus: list[str]) -> bool:
        if not runtime:
            return backend == "cuda"  # which loads with no driver, and says so
        if self.runtime[0] > runtime.version[0] or (
            backend == "rocm" and self.runtime[0] < runtime.version[0]
        ):
            return False
        # A driver runs the machine code of its whole major version, but no PTX that is newer than itself.
        usable = [
            code for code in self.architectures if code[0] != "c" or self.runtime[:2] <= runtime.version
        ]
        return not gpus or any(archs.runs_on(code, gpu) for code in usable for gpu in gpus)


class Cache:
    """The entries for one back end, made from these sources. Reading it needs no compiler and no lock."""

    def __init__(self, backend: str, sources: Mapping[str, bytes]) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
        self.folder = Path(os.environ.get("MOEFERRY_CACHE") or Path(home, "moeferry")).resolve()
        self._backend, self._file = backend, f"libmoeferry_{backend}.so"
        made_of = [
            _native.version(),
            platform.machine(),
            {name: _digest(data) for name, data in sources.items()},
        ]
        self._stem = f"{backend}-{_digest(json.dumps(made_of).encode())[:12]}-"

    def find(self, runtime: Runtime | None, gpus: list[str]) -> Entry | None:
        """The newest that fits, and loads."""
        entries = filter(None, map(self._read, self._folders()))
        return next((one for one in entries if one.fits(self._backend, runtime, gpus) and _loads(one)), None)

    def describe(self, runtime: Runtime | None) -> str:
        def one(entry: Entry | None) -> str:
            if not entry:
                return "an entry that is damaged or needs a newer glibc"
            text = "{} (for {} {}.{})".format(" ".join(entry.architectures), self._backend, *entry.runtime)
            if runtime and not entry.fits(self._backend, runtime, []):
                return "{}, and this machine needs a toolkit for {}.{}".format(text, *runtime.version)
            return text if _loads(entry) else f"{text}, which does not load (see `ldd {entry.plugin}`)"

        has = ", ".join(one(self._read(folder)) for folder in self._folders()[:3])
        return f"the cache {self.folder} has {'only ' + has if has else 'none'}"

    def obtain(
        self, key: object, codes: list[str], runtime: tuple[int, ...], make: Callable[[Path], Path]
    ) -> Entry:
        """`make` compiles in the folder that it is given, and returns the file. One process runs it; others
        wait."""
        folder = self.folder / (
            self._stem + _digest(json.dumps([key, codes, runtime, _glibc()]).encode())[:12]
        )
        if entry := self._read(folder):
            with suppress(OSError):
                os.utime(folder)  # the one that was last asked for comes first
            return entry
        try:
            self.folder.mkdir(0o755, parents=True, exist_ok=True)
            _check_private(self.folder)
            with os.fdopen(os.open(self.folder / ".lock", os.O_WRONLY | os.O_CREAT, 0o600), "wb") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not self._read(folder):
                    self._add(folder, {"architectures": codes, "runtime": runtime, "glibc": _glibc()}, make)
        except OSError as error:
            raise ToolkitError(
                f"cannot write to the cache {self.folder} ({error.strerror}); "
                "set MOEFERRY_CACHE to a folder that you can write to"
            ) from None
        return Entry(folder / self._file, codes, runtime)

    def _add(self, folder: Path, record: dict[str, object], make: Callable[[Path], Path]) -> None:
        # A damaged entry goes, and so does what a killed compile left.
        for old in (folder, *self.folder.glob(".work-*")):
            shutil.rmtree(old, ignore_errors=True)
        with tempfile.TemporaryDirectory(
            prefix=".work-", dir=self.folder, ignore_cleanup_errors=True
        ) as work:
            plugin, staged = make(Path(work)), Path(work, "entry")
            staged.mkdir()
            (staged / _RECORD).write_text(json.dumps(record | {"sha256": _digest(plugin.read_bytes())}))
            for path in (staged / _RECORD, plugin.rename(staged / self._file), staged):
                path.chmod(0o644 if path.suffix == ".json" else 0o755)  # an image's builder is not its user
            staged.rename(folder)

    def _folders(self) -> list[Path]:
        try:
            _check_private(self.folder)
            return sorted(self.folder.glob(f"{self._stem}*"), key=lambda path: -path.stat().st_mtime)
        except OSError:
            return []

    def _read(self, folder: Path) -> Entry | None:
        try:
            for path in (self.folder, folder, folder / _RECORD, folder / self._file):
                _check_private(path)
            record = json.loads((folder / _RECORD).read_bytes())
            if (
                record["sha256"] == _digest((folder / self._file).read_bytes())
                and record["glibc"] <= _glibc()
            ):
                major, minor, *_ = map(int, record["runtime"])
                return Entry(folder / self._file, list(map(str, record["architectures"])), (major, minor))
        except (OSError, ValueError, KeyError, TypeError):
            pass
        return None


def _loads(entry: Entry) -> bool:
    """It may need a library that was there only where it was compiled."""
    try:
        return bool(ctypes.CDLL(str(entry.plugin)))
    except OSError:
        return False


def _check_private(path: Path) -> None:
    """Whoever can write to the cache can run code in this process."""
    status = path.stat()
    if status.st_uid not in (0, os.geteuid()):
        raise ToolkitError(
            f"{path} belongs to another user, so no plugin is loaded from it; "
            "set MOEFERRY_CACHE to a folder of your own"
        )
    if status.st_mode & 0o022:
        raise ToolkitError(
            f"other users can write to {path}, so no plugin is loaded from it; "
            "run `chmod go-w` on it, or set MOEFERRY_CACHE to a folder of your own"
        )

"""Where a build's ccache finds objects: this machine's cache, the shards' folder, and remote storage."""

import logging
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from gpuforge.build.memory import Peaks
from gpuforge.build.shards.store import Store
from gpuforge.builders.environment import compiler_cache
from gpuforge.errors import BadInput
from gpuforge.gpu.toolkit import PREPROCESSOR
from gpuforge.util.relay import relay
from gpuforge.util.secrets import remember_address

_VARIABLE = "CCACHE_REMOTE_STORAGE"
_SETTINGS = "ccache.conf"
_FOLDER = "ccache"  # the CCACHE_DIR in a build's own folder
_LOCAL_PARTS = (*"0123456789abcdef", "lock")  # what ccache keeps in its folder
_REDIS_PORT = 6379
_SCHEME = re.compile(r"[a-z+]+:")
_PROBE = re.compile(r"CMake(Scratch|Tmp)/|CMake\w*Compiler(Id|ABI)|share/cmake-[\d.]+/")
_COMPILED = (
    "cache_miss",
    "could_not_use_precompiled_header",
    "could_not_use_modules",
    "unsupported_compiler_option",
)


@dataclass(frozen=True)
class Compiles:
    """How many units a build has taken from the shards or another cache, and how many it has compiled."""

    hits: int
    misses: int


@dataclass(frozen=True)
class Caches:
    """The places, beside this machine's compiler cache, where the builds of one run find objects."""

    store: Store | None = None
    remote: str = ""  # ccache's setting, as it holds where the scripts run
    shown: tuple[Path, ...] = ()  # the folders and sockets that it names

    @property
    def writable(self) -> list[Path]:
        """The paths that ccache must be able to write in the sandbox."""
        return [self.store.objects if self.store else compiler_cache(), *self.shown]

    def peaks(self, job: str) -> Peaks:
        """Return the job's memory peaks. They are stored with the objects, so that CI carries both along."""
        return Peaks(self.store.folder / "times" if self.store else compiler_cache() / "units", job)

    def make_ccache_dir(self, workspace: Path) -> Path | None:
        """Make a CCACHE_DIR with these settings in a build's folder. Return None if the usual one will do.

        The address of remote storage may hold a password, which is safer in a file than in a variable.
        """
        if not self.store and not self.remote:
            return None
        cache = workspace / _FOLDER
        cache.mkdir()
        if self.store:
            (cache / "objects").symlink_to(self.store.objects)  # ccache cannot take every path in a setting
            lines = ["remote_only = true", f"remote_storage = file:{cache / 'objects'} {self.remote}"]
            lines.append("sloppiness = include_file_ctime")
        else:
            for name in _LOCAL_PARTS:
                (compiler_cache() / name).mkdir(parents=True, exist_ok=True)
                (cache / name).symlink_to(compiler_cache() / name)
            lines = [_user_settings(), f"remote_storage = {self.remote}"]
        (cache / _SETTINGS).touch(0o600)  # an address may hold a password
        (cache / _SETTINGS).write_text("\n".join([*lines, f"stats_log = {cache / 'log'}", ""]))
        return cache


def ccache_variables(workspace: Path) -> dict[str, str]:
    """Return the variables that keep ccache from serving outdated objects.

    Its direct mode knows only the headers that a unit has used. So it misses one that newly hides another,
    or that `__has_include` now finds.
    """
    script = Path(shutil.copyfile(PREPROCESSOR, workspace / PREPROCESSOR.name))
    script.chmod(0o700)
    return {"CCACHE_NODIRECT": "1", "CCACHE_NODEPEND": "1", "CCACHE_PREFIX_CPP": str(script)}


@contextmanager
def open_caches(store: Store | None, in_sandbox: bool) -> Iterator[Caches]:
    """Give the caches, with the remote storage of ccache's own variable or settings."""
    words = _remote_storage_setting().split()
    if words and not _SCHEME.match(words[0]):
        raise _bad_storage("is not an address")
    for word in words:
        remember_address(re.sub(r"^redis(\+unix)?:", "https:", word.partition("|")[0]))
    with ExitStack() as relays:
        shown: list[Path] = []
        if in_sandbox:
            words = [_within_sandbox(word, relays, shown) for word in words]
        yield Caches(store, " ".join(words), tuple(shown))


def _remote_storage_setting() -> str:
    """Return the user's remote storage as ccache.conf spells it. The variable wins over that file."""
    if variable := os.environ.get(_VARIABLE, "").strip():
        return variable.replace("$", "$$")
    values = re.findall(r"(?m)^\s*remote_storage\s*=(.*(?:\n[ \t]+\S.*)*)", _user_settings())
    return values[-1] if values else ""


def _within_sandbox(word: str, relays: ExitStack, shown: list[Path]) -> str:
    """Rewrite a storage address to work in the sandbox, and add its folder or socket to `shown`."""
    address, bar, attributes = word.partition("|")
    if not _SCHEME.match(address):
        return word  # an attribute of the address before it
    try:
        url = urlsplit(address)
        port = url.port
    except ValueError:
        raise _bad_storage("is not an address") from None
    if url.scheme in ("file", "redis+unix"):
        if not url.path.startswith("/"):
            raise _bad_storage("has no whole path")
        if url.scheme == "file":
            Path(unquote(url.path)).mkdir(parents=True, exist_ok=True)
        shown.append(Path(unquote(url.path)))
        return word
    if url.scheme != "redis":
        raise _bad_storage(f"uses {url.scheme}, which the sandbox cannot reach")
    shown.append(relays.enter_context(relay(url.hostname or "localhost", port or _REDIS_PORT)))
    login = url.netloc.rpartition("@")[0]
    place = f"//{login}@localhost{shown[-1]}" if login else str(shown[-1])
    return f"redis+unix:{place}?db={url.path.strip('/') or 0}{bar}{attributes}"


def _bad_storage(cause: str) -> BadInput:
    return BadInput(
        f"ccache's remote storage ({_VARIABLE}) {cause}",
        "Write it like redis://HOST:6379 or file:/FOLDER. For any other kind, set sandbox = false.",
    )


def _user_settings() -> str:
    path = compiler_cache() / _SETTINGS
    return path.read_text("utf-8") if path.exists() else ""


def count_compiles(workspace: Path, label: str) -> Compiles | None:
    """Count a build's cache hits and misses, less CMake's probes, and warn if remote storage has failed."""
    log = workspace / _FOLDER / "log"
    if not log.parent.exists():
        return None
    calls = _read_calls(log)
    if _count(calls, "remote_storage_error", "remote_storage_timeout"):
        advice = f"Check the server, and the address in {_VARIABLE}"
        logging.getLogger(__name__).warning("%s could not use ccache's remote storage. %s", label, advice)
    units = [lines for lines in calls if not _PROBE.search(lines[0])]
    return Compiles(_count(units, "preprocessed_cache_hit"), _count(units, *_COMPILED))


def compiled_units(log: Path) -> int:
    """Count the units in ccache's statistics log, from the cache or not, less CMake's probes."""
    units = [lines for lines in _read_calls(log) if not _PROBE.search(lines[0])]
    return _count(units, "direct_cache_hit", "preprocessed_cache_hit", *_COMPILED)


def _read_calls(log: Path) -> list[list[str]]:
    text = log.read_text("utf-8", "replace") if log.exists() else ""
    # Each call of ccache logs its source file, and then the names of its results.
    return [call.splitlines() for call in f"\n{text}".split("\n# ")[1:]]


def _count(calls: Sequence[Sequence[str]], *results: str) -> int:
    """Count the calls that had any of these results."""
    return sum(any(result in lines for result in results) for lines in calls)

"""Reads wheels where they lie, in a folder or on a server. The facts of remote ones are cached."""

import logging
import pickle
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname
from zipfile import ZipFile

from gpuforge import __version__
from gpuforge.errors import BadInput
from gpuforge.facts import Artifact
from gpuforge.facts.archives import read_archive
from gpuforge.pypi.remote import open_remote, remote_size
from gpuforge.util.atomic import write_file
from gpuforge.util.cache import cache_folder
from gpuforge.util.digest import digest

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Wheel:
    """A wheel that an installer would take."""

    name: str
    version: str
    url: str
    sha256: str = ""  # if its index gives one
    size: int = 0  # likewise

    @cached_property
    def file_name(self) -> str:
        return unquote(urlsplit(self.url).path.rpartition("/")[2])

    @property
    def tags(self) -> str:
        """What follows the version in the file's name."""
        return "-".join(self.file_name.removesuffix(".whl").split("-")[2:])

    @property
    def path(self) -> Path:
        """Where a local wheel lies."""
        return Path(url2pathname(urlsplit(self.url).path))

    @property
    def is_local(self) -> bool:
        return self.url.startswith("file:")


class WheelReader:
    """Reads each wheel once. `indexes` are the URLs whose logins it may use.

    With `one_python`, the first remote wheel of a release stands for those for other Pythons, which hold
    the same GPU code.
    """

    def __init__(self, indexes: Sequence[str] = (), one_python: bool = False) -> None:
        self._indexes, self._one_python = indexes, one_python
        self._artifacts: dict[str, Artifact] = {}

    def read(self, wheel: Wheel) -> Artifact:
        """Return the wheel's facts, or raise BadInput if it cannot be read."""
        key = wheel.url if wheel.is_local else self._identity(wheel)
        if key not in self._artifacts:
            if wheel.is_local:
                artifact = read_archive(wheel.path)
            else:
                artifact = self._read_remote(
                    wheel, cache_folder() / "wheel-facts" / digest([key, _readers()])
                )
            if artifact.errors:
                raise BadInput(
                    f"cannot read {wheel.url}: {artifact.errors[0]}", "Check the network, and try again."
                )
            self._artifacts[key] = artifact
        return self._artifacts[key]

    def open(self, wheel: Wheel) -> AbstractContextManager[ZipFile]:
        """Open the wheel. Of a remote one, only the files that are read get downloaded."""
        if wheel.is_local:
            return ZipFile(wheel.path)
        return open_remote(self.with_login(wheel.url))

    def download_size(self, wheel: Wheel) -> int:
        """Return the most bytes that reading the wheel can download."""
        return 0 if wheel.is_local else wheel.size or remote_size(self.with_login(wheel.url))

    def _identity(self, wheel: Wheel) -> str:
        """Return a key that two remote wheels share if the facts of one hold for the other."""
        if self._one_python:
            return f"{urlsplit(wheel.url).netloc} {wheel.name} {wheel.version} {wheel.tags.split('-')[-1]}"
        return f"{wheel.url} {wheel.sha256}"

    def _read_remote(self, wheel: Wheel, cached: Path) -> Artifact:
        """Return the facts from the cache, or else fetch the wheel's binaries and cache their facts."""
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            artifact: Artifact = pickle.loads(cached.read_bytes())
            return artifact
        _log.info("reading the binaries of %s", wheel.file_name)
        with open_remote(self.with_login(wheel.url)) as archive:
            artifact = read_archive(Path(wheel.file_name), archive)
        # Its Python files are not fetched, and any of them may open a library by its path.
        artifact.loads_by_hand = any(name.endswith(".py") for name in artifact.members)
        if wheel.sha256 and not artifact.errors:  # without a checksum, the file may change unnoticed
            with suppress(OSError):  # it costs only time
                cached.parent.mkdir(parents=True, exist_ok=True)
                write_file(cached, pickle.dumps(artifact))
        return artifact

    def with_login(self, url: str) -> str:
        """Return the URL with its index's password, which uv leaves out of the addresses that it writes."""
        parts = urlsplit(url)
        for index in map(urlsplit, self._indexes):
            if (index.scheme, index.netloc.rpartition("@")[2]) == (parts.scheme, parts.netloc):
                return parts._replace(netloc=index.netloc).geturl()
        return url


@cache
def _readers() -> str:
    """Return a hash of the code that reads binaries, since cached facts are only as good as that."""
    source = Path(__file__).parent.parent
    patterns = ("facts/*.py", "gpu/code.py", "gpu/*/archs.py")
    files = sorted(path for pattern in patterns for path in source.glob(pattern))
    return digest([__version__, *(digest(path.read_bytes()) for path in files)])

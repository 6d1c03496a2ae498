"""Opens a wheel on a server, and fetches only the parts that are read if the server allows that.

conda_package_streaming's lazy_wheel starts with a range that counts from the end, which PyPI refuses.
"""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import requests

from gpuforge.conda.http import open_session
from gpuforge.errors import BadInput

_BLOCK = 4 << 20


class _Ranges(io.RawIOBase):
    """A file on a server, in which each read is a range request."""

    def __init__(self, session: requests.Session, url: str, size: int) -> None:
        self._session, self._url, self._size, self._position = session, url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        if end <= self._position:
            return 0
        response = _get(self._session, self._url, f"{self._position}-{end - 1}")
        if len(response.content) != end - self._position:
            raise requests.RequestException("the server gave another range than was asked for")
        buffer[: len(response.content)] = response.content
        self._position = end
        return len(response.content)


def _get(session: requests.Session, url: str, span: str) -> requests.Response:
    headers = {"Range": f"bytes={span}", "Accept-Encoding": "identity"}
    response = session.get(url, headers=headers, stream=True)
    response.raise_for_status()
    return response


@contextmanager
def open_remote(url: str) -> Iterator[IO[bytes]]:
    """Give a seekable stream. From a server with no ranges, the whole file is downloaded first."""
    try:
        with open_session() as session, tempfile.TemporaryFile() as whole:
            first = _get(session, url, "0-0")
            size = first.headers.get("Content-Range", "").rpartition("/")[2]
            if first.status_code == requests.codes.partial_content and size.isdecimal():
                yield io.BufferedReader(_Ranges(session, url, int(size)), _BLOCK)
            else:
                whole.writelines(first.iter_content(_BLOCK))
                yield whole
    except requests.RequestException as error:
        raise BadInput(
            f"cannot read {url}: {error}", "Check the network, and the login in ~/.netrc."
        ) from None

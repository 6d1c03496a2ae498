"""Fetches the sources that a spec names: a PyPI requirement, an archive's URL or a git URL."""

import logging
import os
import re
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import requests

from gpuforge.conda import gateway
from gpuforge.conda.http import open_session
from gpuforge.errors import BadInput
from gpuforge.pypi.sdist import find_sdist
from gpuforge.util import git
from gpuforge.util.digest import file_digest
from gpuforge.util.folders import remove_folder
from gpuforge.util.process import capture
from gpuforge.util.secrets import MASK, redact, remember_address

_ARCHIVE = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz|tbz2|txz|zip)$")
_VERSION = re.compile(r"(?:^|[-_/])v?(\d+(?:\.\d+)*(?:\.?(?:a|b|rc|post|dev)\d+)*)$")
_ADDRESS = re.compile(r"[\w+]+://|[\w.-]+@[\w.-]+:|\.{0,2}/")
# What comes between a repository's address and a tag, as pip and npm write it or as a browser shows it.
_BEFORE_TAG = re.compile(r"@|#|(?:/-)?/(?:tree|releases/tag)/")
_FORMS = "Give a PyPI requirement like NAME==1.2, an archive's URL, or a git URL like git+URL@v1.2."


@dataclass(frozen=True)
class Release:
    """Sources that have been fetched: an archive with a checksum, or else a git commit."""

    top_folder: Path  # the temporary copy
    folder: Path  # that of the top build file, at or below `top_folder`
    url: str
    version: str  # by the index, the file's name or the tag; empty if they give none
    sha256: str = ""
    tag: str = ""
    commit: str = ""


def public_url(url: str) -> str:
    """Return a source's address with no login or token. Those are kept out of messages from now on, too."""
    remember_address(url.removeprefix("git+"), is_source=True)
    return re.sub(rf"\?[^#]*{re.escape(MASK)}[^#]*", "", redact(url))


def short_name(spec: str) -> str:
    """Return what a message calls a source: an archive's file name, or else the spec with no login."""
    path = re.split("[?#]", spec := public_url(spec))[0]
    return unquote(path.rpartition("/")[2]) if "://" in path and _ARCHIVE.search(path) else spec


def absolute_spec(spec: str) -> str:
    """Return the spec with a path made a URL, so that it means the same from any folder."""
    spec = re.sub(r"^[\w.-]+\s+@\s+|^[\w.-]+@(?=[\w+]+://)", "", spec.strip())  # as in NAME @ URL
    if re.match(r"\.{0,2}/", spec) or (_ARCHIVE.search(spec) and not _ADDRESS.match(spec)):
        return f"file://{os.path.abspath(spec)}"  # noqa: PTH100 (its end may be a tag)
    return spec


@contextmanager
def fetched(spec: str) -> Iterator[Release]:
    """Give the release, in a temporary folder."""
    logging.getLogger(__name__).info("Fetching %s...", short_name(spec))
    spec = re.sub(r"(?<=[#&])egg=[^&]*&|[#&]egg=[^&]*$", "", spec)  # pip's old way to give the name
    address, subfolder = [*re.split("[#&]subdirectory=", spec, maxsplit=1), ""][:2]
    with tempfile.TemporaryDirectory(prefix="gpuforge-from-") as name:
        scratch = Path(name).resolve()
        if not _ADDRESS.match(address.removeprefix("git+")):
            sdist = find_sdist(address, _FORMS)
            release = replace(_from_archive(sdist.url, sdist.sha256, scratch), version=sdist.version)
        elif _ARCHIVE.search(re.split("[?#]", address)[0]):
            url, _, checksum = address.partition("#sha256=")
            release = _from_archive(url, checksum.lower(), scratch)
        else:
            release = _from_git(address.removeprefix("git+"), scratch)
        folder = (release.top_folder / subfolder).resolve()
        if not (folder.is_dir() and folder.is_relative_to(release.top_folder)):
            raise BadInput(f"the release has no folder {subfolder}", "Correct #subdirectory=.")
        yield replace(release, folder=folder)


def _from_archive(url: str, expected_sha256: str, scratch: Path) -> Release:
    archive = scratch / "download"
    _download(url, archive)
    sha256 = file_digest(archive)
    if expected_sha256 not in ("", sha256):
        raise BadInput(
            f"the SHA-256 of {url} is {sha256}, not {expected_sha256}",
            "Try again. If it stays so, the file has been replaced: ask its publisher.",
        )
    unpacked = scratch / "unpacked"
    try:
        _unpack(archive, unpacked)
        entries = list(unpacked.iterdir())
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, OSError) as error:
        raise BadInput(f"cannot unpack {url}: {error}", "Check that it is a source archive.") from None
    # The builder, too, steps into a folder that holds everything.
    top = entries[0] if len(entries) == 1 and entries[0].is_dir() else unpacked
    stem = _ARCHIVE.sub("", unquote(urlsplit(url).path).rpartition("/")[2])
    version = _version_in(stem) or _version_in(top.name)
    # A project that declares no name gets its folder's.
    name = _VERSION.sub("", stem if top == unpacked else top.name).strip(".")
    top = top.rename(_new_place(scratch, name))
    return Release(top, top, public_url(url), version, sha256)


def _download(url: str, path: Path) -> None:
    try:
        if url.startswith("file:"):
            shutil.copyfile(url2pathname(urlsplit(url).path), path)
            return
        with open_session() as session, path.open("wb") as stream:
            response = session.get(url, stream=True, headers={"Accept-Encoding": "identity"})
            response.raise_for_status()
            stream.writelines(response.iter_content(1 << 20))
    except (requests.RequestException, OSError) as error:
        raise BadInput(
            f"cannot read {url}: {error}", "Check the address, the network and the login in ~/.netrc."
        ) from None


def _unpack(archive: Path, folder: Path) -> None:
    """Unpack the archive. No member is written, and no link leads, outside the folder."""
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            tar.extractall(folder, filter="data")
        return
    with zipfile.ZipFile(archive) as zipped:
        for member in zipped.infolist():
            path = Path(zipped.extract(member, folder))
            if member.external_attr >> 16 & 0o100:  # zipfile drops the mode
                path.chmod(0o755)


def _from_git(address: str, scratch: Path) -> Release:
    # The server's part may have an @ of its own.
    _, server, path = re.split(r"^(\w+://[^/]*|[^:]*:|)", address, maxsplit=1)
    path, reference = [*_BEFORE_TAG.split(path, maxsplit=1), ""][:2]
    url, reference = server + path.rstrip("/"), reference.strip("/").removeprefix("refs/tags/")
    top = _new_place(scratch, re.split("[/:]", url)[-1].removesuffix(".git").strip("."))

    if not shutil.which("git"):
        raise BadInput(f"git is needed to fetch {url}, and it is not on PATH", "Install git.")

    def run_git(*arguments: str, step: str) -> None:
        env = os.environ | gateway.variables() | {"GIT_TERMINAL_PROMPT": "0"}
        done = capture(["git", *arguments], env, scratch)
        if done.returncode:
            raise BadInput(f"git cannot fetch {address}: {done.stderr.strip()}", step)

    run_git("clone", "--quiet", "--filter=blob:none", "--", url, str(top), step=_FORMS)
    commits = {
        prefix: git.ask(top, "rev-parse", "--verify", "--end-of-options", f"{prefix}{reference or 'HEAD'}^0")
        for prefix in ("refs/tags/", "origin/", "")
    }
    commit = next(filter(None, commits.values()), "")
    if not commit:
        tags = git.ask(top, "tag", "--sort=-version:refname").split()[:5]
        raise BadInput(
            f"{url} has no tag, branch or commit '{reference or 'HEAD'}'",
            f"Its latest tags are {', '.join(tags)}." if tags else "It has no tags, so give a commit.",
        )
    run_git("-C", str(top), "checkout", "--quiet", "--detach", commit, step="Try again.")
    submodules = ("submodule", "update", "--quiet", "--init", "--recursive")
    step = "Check that you can clone each of its submodules."
    try:
        run_git("-C", str(top), *submodules, "--depth=1", "--jobs=4", step=step)
    except BadInput:  # not every server gives a commit without its history
        git.ask(top, "submodule", "deinit", "--all", "--force")
        remove_folder(top / ".git/modules")
        run_git("-C", str(top), *submodules, step=step)
    tag = reference if commits["refs/tags/"] else ""
    return Release(top, top, public_url(url), _version_in(tag), tag=tag, commit=commit)


def _new_place(scratch: Path, name: str) -> Path:
    """Return the path for the sources, in a folder that holds nothing else."""
    (scratch / "sources").mkdir()
    return scratch / "sources" / (name or "source")


def _version_in(name: str) -> str:
    match = _VERSION.search(name)
    return match[1] if match else ""

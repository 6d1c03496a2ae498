"""Turns a requirement, a URL or a folder into sources on this machine, and copies them for a build."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from gpuforge.errors import BadInput
from gpuforge.plan.history import lend_history
from gpuforge.plan.source_files import list_source
from gpuforge.pypi.fetch import absolute_spec, fetched, public_url
from gpuforge.util import git, globs
from gpuforge.util.cache import cache_folder
from gpuforge.util.digest import digest, file_digest

# A build may read such a file though git ignores it, like a generated _version.py.
_BUILD_INPUTS = (".py", ".cfg", ".toml", ".cmake", ".h", ".hpp", ".cuh")


@dataclass(frozen=True)
class Source:
    """A Python project's sources. They are only read: a build works in a copy."""

    spec: str  # as it was asked for, less any credentials
    top_folder: Path  # of the archive or the checkout
    folder: Path  # the one with pyproject.toml or setup.py, at or below `top_folder`
    files: tuple[Path, ...]  # relative to `top_folder`
    checkouts: tuple[Path, ...]  # the folders with a .git, relative to `top_folder`
    identity: str  # the archive's hash, the commit, or a digest of a folder's files
    url: str  # of the archive, the repository or the folder
    version: str = ""  # by the index, the file's name or the tag; `metadata_of` has the project's own word
    sha256: str = ""  # of an archive
    commit: str = ""  # of a git URL
    index_flags: tuple[str, ...] = ()  # where its build requirements are looked for, too

    @property
    def label(self) -> str:
        """What messages and the build's folder call the project before its name is known."""
        return self.top_folder.name if self.sha256 or self.commit else self.folder.name

    def copy_to(self, top: Path) -> Path:
        """Make a new copy at `top`, and return the project's folder in it."""
        for file in self.files:
            original, copy = self.top_folder / file, top / file
            copy.parent.mkdir(parents=True, exist_ok=True)
            if original.is_symlink():
                target = original.resolve()
                is_inside = target.is_relative_to(self.top_folder)
                copy.symlink_to(top / target.relative_to(self.top_folder) if is_inside else target)
            elif original.is_dir():
                copy.mkdir(exist_ok=True)
            else:
                shutil.copy2(original, copy)
                copy.chmod(copy.stat().st_mode | 0o200)
        for number, checkout in enumerate(self.checkouts):
            lend_history(self.top_folder / checkout, top / checkout, top.with_name(f"git-config-{number}"))
        return top / self.folder.relative_to(self.top_folder)

    def outside_paths(self) -> list[Path]:
        """Return what a copy still reads from elsewhere: git's objects, and where links lead."""
        objects = [git.data_folders(self.top_folder / checkout)[1] / "objects" for checkout in self.checkouts]
        links = [path.resolve() for file in self.files if (path := self.top_folder / file).is_symlink()]
        # Only the user's own folder is trusted to say what of this machine the sandbox shows.
        is_fetched = bool(self.sha256 or self.commit)
        return objects + [path for path in links if not (is_fetched or path.is_relative_to(self.top_folder))]


@contextmanager
def open_source(spec: str, index_flags: Sequence[str] = ()) -> Iterator[Source]:
    """Give the sources of a requirement, an archive, a git URL or a folder.

    `index_flags` are uv's, and name all the places where its build requirements are looked for.
    """
    if folder := _local_folder(spec):
        yield replace(_from_folder(spec, folder), index_flags=tuple(index_flags))
        return
    with fetched(absolute_spec(spec)) as release:
        _check_project(public_url(spec), release.folder)
        top = release.top_folder
        listing = list_source(globs.Source(top, use_gitignore=False), ())
        identity = release.sha256 or release.commit
        if release.folder != top:
            identity += f"-{digest(str(release.folder.relative_to(top)))}"
        yield Source(
            public_url(spec),
            top,
            release.folder,
            tuple(path.relative_to(top) for path in listing.files),
            tuple(path.relative_to(top) for path in listing.checkouts if release.commit),
            identity,
            release.url,
            release.version,
            release.sha256,
            release.commit,
            tuple(index_flags),
        )


def _local_folder(spec: str) -> Path | None:
    """Return the folder that the spec names. As for pip, a bare word is a package's name."""
    address = re.sub(r"^[\w.-]+\s*@\s*(?=file:)", "", spec)
    if address.startswith("file:"):
        parts = urlsplit(address)
        path = Path(url2pathname(parts.path), parts.fragment.partition("subdirectory=")[2])
    elif "/" in spec or spec.startswith("."):
        path = Path(os.path.expanduser(spec))  # noqa: PTH111 (it leaves an unknown user's ~ as it is)
    else:
        return None
    return path.resolve() if os.path.isdir(path) else None  # noqa: PTH112 (a URL may be too long for a path)


def _from_folder(spec: str, folder: Path) -> Source:
    _check_project(spec, folder)
    # A project in a repository's subfolder may reach above it, for its sources or its version.
    is_tracked = git.ask(folder, "ls-files", "--", "pyproject.toml", "setup.py")
    top = (git.enclosing_checkout(folder) if is_tracked else None) or folder
    products = [folder / "build", folder / "dist", *folder.glob("*.egg-info"), *folder.glob("*/*.egg-info")]
    skipped = {path for path in products if not git.ask(folder, "ls-files", "--", str(path))}
    for marker in ("*/pyvenv.cfg", "*/conda-meta"):
        skipped |= {path.parent for place in (top, folder) for path in place.glob(marker)}
    source = globs.Source(top, use_gitignore=bool(is_tracked), keeps_tracked=True)
    listing = list_source(source, {*skipped, cache_folder()})
    ignored = [path for path in git.ignored_paths(top) if path.suffix in _BUILD_INPUTS and path.is_file()]
    files = sorted({path.relative_to(top) for path in (*listing.files, *ignored)})
    contents = {str(file): _content(top / file) for file in files}
    history = [git.position(checkout) for checkout in listing.checkouts]
    identity = digest([str(folder.relative_to(top)), contents, history])
    checkouts = tuple(path.relative_to(top) for path in listing.checkouts)
    return Source(spec, top, folder, tuple(files), checkouts, identity, folder.as_uri())


def _content(path: Path) -> object:
    """Return a value that changes with the file, or with what a link leads to."""
    if path.is_file():
        return file_digest(path)
    if path.is_symlink() and path.is_dir():
        below = sorted(Path(folder, name) for folder, _, names in os.walk(path) for name in names)
        return [(str(file.relative_to(path)), file_digest(file)) for file in below if file.is_file()]
    return None


def _check_project(spec: str, folder: Path) -> None:
    def is_project(place: Path) -> bool:
        return (place / "pyproject.toml").is_file() or (place / "setup.py").is_file()

    if is_project(folder):
        return
    below = [str(path.relative_to(folder)) for path in sorted(folder.glob("*/")) if is_project(path)]
    fix = "Give the folder of a Python project. To package one that has none, use `gpuforge init`."
    if below:
        fix = f"Give one of these folders, after a URL as #subdirectory={below[0]}: {', '.join(below)}."
    raise BadInput(f"{spec} has no pyproject.toml and no setup.py", fix)

"""Gives a build's copy of the project its git history, and notices whether the build has used it.

Most builds never ask git anything, and a commit should not make those stale. Every git command reads the
repository's config, so in the copy that is a link to a file whose access time shows whether it was read.
"""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from gpuforge.util import git
from gpuforge.util.digest import digest

_SHARED_BY_WORKTREES = ("refs", "packed-refs", "reftable", "shallow", "info/exclude")
_PER_WORKTREE = ("HEAD", "index")


@dataclass(frozen=True)
class History:
    """The git history of one checkout, as a build's copy has it."""

    checkout: Path
    state: str
    config: Path
    is_watched: bool  # False on a file system that keeps no access times

    @property
    def was_used(self) -> bool:
        return not self.is_watched or _was_read(self.config)

    @property
    def objects(self) -> Path:
        """The folder that the copy takes its commits from."""
        return git.data_folders(self.checkout)[1] / "objects"


def state_of(checkout: Path) -> str:
    """Return a digest of the checkout's commit, branch and tags."""
    return digest(git.position(checkout))


def lend_history(checkout: Path, copy: Path, config: Path) -> History:
    """Make `copy` a repository with the checkout's commits and tags. It cannot change the original."""
    state = state_of(checkout)
    private, shared = git.data_folders(checkout)
    target = copy / ".git"
    for name in ("objects/info", "refs/heads", "info"):
        (target / name).mkdir(parents=True, exist_ok=True)
    (target / "objects/info/alternates").write_bytes(os.fsencode(shared / "objects") + b"\n")
    for folder, names in ((shared, _SHARED_BY_WORKTREES), (private, _PER_WORKTREE)):
        for name in names:
            if (folder / name).is_dir():
                shutil.copytree(folder / name, target / name, dirs_exist_ok=True)
            elif (folder / name).is_file():
                shutil.copyfile(folder / name, target / name)
    (target / "refs/heads/.keep").touch()  # a builder that filters its sources drops empty folders

    config.write_bytes(_portable_config(shared / "config"))
    (target / "config").symlink_to(config)
    git.overlook_missing_files(copy, checkout)
    _mark_unread(config)
    config.read_bytes()
    is_watched = _was_read(config)
    _mark_unread(config)
    return History(checkout, state, config, is_watched)


def _portable_config(path: Path) -> bytes:
    """Return the settings without those that name the original's folder or hold CI's token or a login."""
    lines = path.read_bytes().splitlines(keepends=True) if path.is_file() else []
    text = b"".join(line for line in lines if not line.strip().startswith((b"worktree", b"extraheader")))
    return re.sub(rb"(https?://)[^/\s]*@", rb"\1", text)


def _mark_unread(path: Path) -> None:
    os.utime(path, (1, 1))


def _was_read(path: Path) -> bool:
    return path.stat().st_atime > 1

"""The globs and ignore files that select a folder's files."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pathspec import GitIgnoreSpec
from wcmatch import fnmatch

# These change whenever a tool runs in the project, and no build should read them.
CACHES = frozenset(
    {
        ".git",
        ".pixi",
        "__pycache__",
        ".mypy_cache",
        ".ruff_cache",
        ".pytest_cache",
        ".hypothesis",
        ".DS_Store",
    }
)
Ignores = tuple[tuple[Path, GitIgnoreSpec], ...]


@dataclass(frozen=True)
class Source:
    path: Path
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    use_gitignore: bool = True
    keeps_tracked: bool = False  # whether a file in git is taken even where it is ignored

    def selects(self, path: Path) -> bool:
        """Whether the path is in its folder, and passes its filters."""
        if self.path not in path.parents:
            return False
        name = path.relative_to(self.path).as_posix()
        return (not self.include or matches(name, self.include)) and not matches(name, self.exclude)


def matches(name: str, globs: Sequence[str]) -> bool:
    """As rattler-build has it: globs start at the top, `*` crosses folders, and a folder brings its files."""
    return bool(globs) and _compiled(tuple(globs)).match(name)


@lru_cache(maxsize=1024)
def _compiled(globs: tuple[str, ...]) -> fnmatch.WcMatcher[str]:
    stems = [glob.removeprefix("./").rstrip("/").replace("**/", "{,*/}") for glob in globs]
    patterns = [*stems, *(f"{stem}/*" for stem in stems)]
    return fnmatch.compile(patterns, flags=fnmatch.BRACE | fnmatch.DOTMATCH)


def list_files(source: Source, root: Path, skip: Collection[Path]) -> list[Path]:
    """Return the source's files that a person would call the project's own.

    That leaves out caches, channels, the folders in `skip`, and what any .gitignore from `root` down ignores.
    """
    if not source.path.is_dir():
        return [source.path]
    ignores: Ignores | None = None
    if source.use_gitignore:
        ignores = ()
        for folder in reversed(source.path.parents):
            if folder.is_relative_to(root):
                ignores += ignore_rules(folder, ".gitignore")
        # A source that is itself ignored, such as a fetched dependency, was still asked for by name.
        if is_ignored(source.path, True, ignores):
            ignores = ()
    return list(filter(source.selects, _walk(source.path, ignores, skip)))


def ignore_rules(folder: Path, name: str) -> Ignores:
    """Return the rules in a file such as .gitignore, which apply from `folder` down."""
    path = folder / name
    if not path.is_file():
        return ()
    return ((folder, GitIgnoreSpec.from_lines(path.read_text("utf-8-sig", "replace").splitlines())),)


def is_ignored(path: Path, is_folder: bool, ignores: Ignores) -> bool:
    for folder, spec in reversed(ignores):
        name = path.relative_to(folder).as_posix()
        verdict = spec.check_file(f"{name}/" if is_folder else name).include
        if verdict is not None:
            return verdict
    return False


def is_channel(folder: Path) -> bool:
    return (folder / "noarch/repodata.json").exists()


def _walk(folder: Path, ignores: Ignores | None, skip: Collection[Path]) -> Iterator[Path]:
    if ignores is not None:
        ignores += ignore_rules(folder, ".gitignore")
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
        if entry.name in CACHES or path in skip or is_ignored(path, is_folder, ignores or ()):
            continue
        if is_folder and is_channel(path):
            continue
        if is_folder:
            yield from _walk(path, ignores, skip)
        elif entry.is_file() or entry.is_symlink():
            yield path

"""Where a project's files, channel and scratch space are."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpuforge.errors import BadInput

RECIPE = Path("recipe/recipe.yaml")
_RECIPE_FOLDERS = ("recipe", "conda.recipe", "conda-recipe", "conda", ".")


def cache_folder() -> Path:
    chosen = os.environ.get("GPUFORGE_CACHE")
    return Path(
        chosen or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gpuforge")
    ).resolve()


@dataclass(frozen=True)
class Project:
    root: Path
    dist: Path
    channels: tuple[str, ...] = ("conda-forge",)
    target_platform: str | None = None

    @cached_property
    def recipe(self) -> Path:
        return find_recipe(self.root) or self.root / RECIPE

    @property
    def recipe_configs(self) -> list[Path]:
        """The variant configs that builders read from beside a recipe, weakest first."""
        return [self.recipe.with_name(name) for name in ("conda_build_config.yaml", "variants.yaml")]

    @property
    def scratch(self) -> Path:
        """Outside the checkout, whose path may hold spaces, and the same on each run, so that ccache hits."""
        return cache_folder() / "work" / hashlib.sha256(os.fsencode(self.dist)).hexdigest()[:8]

    def relative(self, path: Path) -> str:
        return os.path.relpath(path, self.root)


def find_recipe(root: Path) -> Path | None:
    paths = (root / folder / name for folder in _RECIPE_FOLDERS for name in ("recipe.yaml", "meta.yaml"))
    return next((path for path in paths if path.is_file()), None)


def find_root(start: Path) -> Path:
    """The nearest folder, at or above `start`, that has a recipe."""
    start = start.resolve()
    if not start.is_dir():
        raise BadInput(f"{start} is not a folder", "Give --project the project's folder.")
    for folder in (start, *start.parents):
        if recipe := find_recipe(folder):
            # Seen from inside, recipe/ looks like a project with its recipe at the top.
            return folder.parent if find_recipe(folder.parent) == recipe else folder
    raise BadInput(
        f"no {RECIPE} or meta.yaml in {start} or above it",
        "Run this in a project, name one with --project, or write a recipe with `gpuforge init`.",
    )

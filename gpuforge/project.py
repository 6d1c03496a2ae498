"""Where a project's files, channel and scratch space are."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from gpuforge.conda.channel_names import channel_names, with_conda_forge
from gpuforge.errors import BadInput
from gpuforge.gpu.registry import vendors
from gpuforge.util.atomic import finish_writes
from gpuforge.util.cache import CACHE_LOCK, OWNER, cache_folder
from gpuforge.util.locks import lock
from gpuforge.util.platforms import check_platform
from gpuforge.util.settings import read_settings

RECIPE = Path("recipe/recipe.yaml")
SETTINGS = "gpuforge.toml"
SYSTEM_HEADERS = "/usr/include"
_RECIPE_FOLDERS = ("recipe", "conda.recipe", "conda-recipe", "conda", ".")
# Folders that hold a recipe, or one in each of their subfolders.
_RECIPE_COLLECTIONS = (
    *("conda/recipes", "conda/recipe", "conda", "conda-recipes", "conda_recipes", "conda_recipe", ".conda"),
    *("conda.recipe", "conda-recipe", "recipes", "recipe", "packaging/conda", "packaging", "ci/conda"),
)


@dataclass(frozen=True)
class Project:
    """A project's folder, with the channel and the options that a verb was given for it."""

    root: Path
    dist: Path
    channels: tuple[str, ...] = ("conda-forge",)
    target_platform: str | None = None
    chosen_recipes: tuple[Path, ...] = ()  # in place of those that would be found
    variant_configs: tuple[Path, ...] = ()  # more pins
    focus: Path | None = None  # which of several recipes `recipe` is

    @cached_property
    def recipes(self) -> tuple[Path, ...]:
        return self.chosen_recipes or tuple(find_recipes(self.root)) or (self.root / RECIPE,)

    @cached_property
    def recipe(self) -> Path:
        return self.focus or self.recipes[0]

    def for_recipe(self, recipe: Path) -> "Project":
        """Return the same project, with `recipe` set to another of its recipes."""
        return self if recipe == self.recipe else replace(self, focus=recipe)

    @property
    def recipe_configs(self) -> list[Path]:
        """The variant configs that builders read from beside a recipe, weakest first."""
        return [self.recipe.with_name(name) for name in ("conda_build_config.yaml", "variants.yaml")]

    @property
    def settings(self) -> Path:
        return self.root / SETTINGS

    @cached_property
    def sandbox(self) -> bool:
        """Whether build scripts run in the sandbox."""
        return bool(self.setting("sandbox", False))

    @property
    def wheels(self) -> bool:
        """Whether the workflow builds wheels."""
        return bool(self.setting("wheels", False))

    @cached_property
    def show_host_at(self) -> tuple[str, ...]:
        """The folders in whose place the sandbox shows a build's host environment."""
        folders = self.setting("show_host_at", [])
        possible = [SYSTEM_HEADERS, *filter(None, (vendor.toolkit.system_folder for vendor in vendors()))]
        if not all(folder in possible for folder in folders):
            raise BadInput(
                f"{SETTINGS}: show_host_at is {folders!r}",
                f"Write a list with any of these folders: show_host_at = {json.dumps(possible)}",
            )
        return tuple(folder for folder in possible if folder in folders)

    def setting(self, name: str, default: object) -> Any:
        return read_settings(self.settings).get(name, default)

    @property
    def scratch(self) -> Path:
        """The folder in the cache for the project's logs, and for what it keeps from run to run."""
        return cache_folder() / "work" / hashlib.sha256(os.fsencode(self.dist)).hexdigest()[:16]

    @contextmanager
    def using_scratch(self) -> Iterator[None]:
        """Keep other builds out of the scratch folder, and keep `clean` from freeing what a build needs."""
        notice = f"Waiting for another build in {self.scratch} to end..."
        with (
            lock(cache_folder() / CACHE_LOCK, shared=True),
            lock(self.scratch / ".lock", notice),
        ):
            (self.scratch / OWNER).write_bytes(os.fsencode(self.dist))
            yield

    def relative(self, path: Path) -> str:
        return os.path.relpath(path, self.root)


def init_record(folder: str) -> str:
    """Return the path, in a project, of what `init` has recorded of the recipe in that folder."""
    return f"variants/.init-{folder}.json"


def recipe_in(folder: Path) -> Path | None:
    """Return the folder's recipe.yaml, or else its meta.yaml."""
    paths = (folder / name for name in ("recipe.yaml", "meta.yaml"))
    return next((path for path in paths if os.path.isfile(path)), None)  # noqa: PTH113 (it may be unreadable)


def find_recipe(root: Path) -> Path | None:
    """Return the recipe of a project that has it in one of the usual folders."""
    return next(filter(None, (recipe_in(root / folder) for folder in _RECIPE_FOLDERS)), None)


def find_recipes(root: Path) -> list[Path]:
    """Return the project's one recipe, or else all those in its first folder of recipes."""
    if recipe := find_recipe(root):
        return [recipe]
    for collection in _RECIPE_COLLECTIONS:
        folders = [root / collection, *sorted((root / collection).glob("*/"))]
        if recipes := [path for path in map(recipe_in, folders) if path and _is_conda_recipe(path)]:
            return recipes
    return []


def _is_conda_recipe(path: Path) -> bool:
    """Return whether the file is a conda recipe. Other tools have a recipe.yaml too."""
    return bool(re.search(rb"(?m)^(package|outputs):", path.read_bytes()))


def named_recipes(path: Path) -> list[Path]:
    """Return the recipes that `--recipe` names: a file, its folder, or a folder of such folders."""
    path = path.resolve()
    if path.is_file():
        return [path]
    if recipe := recipe_in(path):
        return [recipe]
    if recipes := list(filter(None, map(recipe_in, sorted(path.glob("*/"))))):
        return recipes
    raise BadInput(
        f"--recipe: there is no recipe at {path}", "Name a recipe.yaml, a meta.yaml or its folder."
    )


def find_root(start: Path) -> Path:
    """Return the nearest folder, at or above `start`, that has a recipe."""
    start = start.resolve()
    if not start.is_dir():
        raise BadInput(f"{start} is not a folder", "Give --project the project's folder.")
    for folder in (start, *start.parents):
        # A folder of recipes somewhere above, as in a home folder, is not this project's.
        may_be_root = folder == start or (folder / ".git").exists() or find_recipe(folder)
        if may_be_root and (recipes := find_recipes(folder)):
            # Seen from inside, recipe/ looks like a project with its recipe at the top.
            # But one with variants is a project, even if it is named like a folder of recipes.
            is_inside = find_recipes(folder.parent) == recipes and not (folder / "variants").is_dir()
            return folder.parent if is_inside else folder
    raise BadInput(
        f"no {RECIPE} or meta.yaml in {start} or above it",
        "Run this in a project, name one with --project or --recipe, or write a recipe with `gpuforge init`.",
    )


def nearest_settings(start: Path) -> Path:
    """Return the gpuforge.toml of the folder, or else that of the project around it. It need not exist."""
    if not (start / SETTINGS).exists():
        with suppress(BadInput):
            return find_root(start) / SETTINGS
    return start / SETTINGS


def listed_channels(settings: Path) -> tuple[str, ...]:
    """Return the channels that a gpuforge.toml lists, or else conda-forge. Folders start from the file's."""
    listed = read_settings(settings).get("channels", [])
    if not all(isinstance(name, str) and name.strip() for name in listed):
        raise BadInput(
            f"{settings}: channels is {listed!r}", 'Write it like ["../libfoo/dist", "conda-forge"].'
        )
    beside = {name: settings.parent / name for name in listed}
    names = [
        str(path) if name.startswith(".") or (path / "noarch").is_dir() else name
        for name, path in beside.items()
    ]
    try:
        return channel_names(with_conda_forge(names))
    except BadInput as error:
        raise BadInput(
            f"{settings}: {error.cause}", "Build that channel first, or correct `channels`."
        ) from None


def open_project(
    folder: Path,
    dist: Path | None,
    channels: Sequence[str] | None,
    platform: str | None,
    recipes: Sequence[Path] | None = None,
    variant_configs: Sequence[Path] | None = None,
) -> Project:
    """Return the project that the folder is in, after checking what the user says of it."""
    # With --recipe there is no recipe to find the project by, so it is the folder itself.
    root = folder.resolve() if recipes and folder.is_dir() else find_root(folder)
    finish_writes(root)
    dist = (dist or root / "dist").resolve()
    if dist.exists() and not dist.is_dir():
        raise BadInput(f"{dist} is a file, not a channel", "Move it, or choose a folder with --output.")
    check_platform(platform, "--target-platform")
    names = channel_names(channels) if channels else listed_channels(root / SETTINGS)
    return with_recipes(Project(root, dist, names, platform), recipes, variant_configs)


def with_recipes(
    project: Project, recipes: Sequence[Path] | None, variant_configs: Sequence[Path] | None
) -> Project:
    """Return the project with the recipes and variant configs that the command line names."""
    chosen = tuple(dict.fromkeys(recipe for path in recipes or () for recipe in named_recipes(path)))
    configs = tuple(path.resolve() for path in variant_configs or ())
    for path in configs:
        if not path.is_file():
            raise BadInput(f"--variant-config: {path} is not a file", "Check the path.")
    return replace(project, chosen_recipes=chosen, variant_configs=configs)

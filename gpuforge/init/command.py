"""The `init` verb."""

import getpass
import os
import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from gpuforge.conda.channel_names import channel_names
from gpuforge.conda.offline import fall_back_to_cache
from gpuforge.errors import BadInput
from gpuforge.init.files import Packaging, draft_packaging
from gpuforge.init.next_step import next_step
from gpuforge.init.options import InitOptions
from gpuforge.init.record import InitRecord, channels_laid_over, laid_over, read_record, recorded_folders
from gpuforge.init.results import Initialised
from gpuforge.init.secrets import remember_given, remember_written
from gpuforge.init.update import first_changes, merged_changes, unrecorded_changes
from gpuforge.init.upstream import Upstream
from gpuforge.project import RECIPE, Project, find_recipes, listed_channels, with_recipes
from gpuforge.pypi.fetch import absolute_spec, fetched, public_url
from gpuforge.util import git
from gpuforge.util.atomic import finish_writes, write_files
from gpuforge.util.secrets import redact

_USUAL_FOLDER = RECIPE.parent.name


def run_init(
    folder: Path,
    options: InitOptions,
    recipes: Sequence[Path],
    variant_configs: Sequence[Path],
    source: str | None = None,
    new: bool = False,
    update: bool = False,
    channels: Sequence[str] = (),
) -> Initialised:
    """Draft the files that package a project. Write those that are not there yet, or else update them."""
    root = folder.resolve()
    if not root.is_dir():
        raise BadInput(f"{root} is not a folder", "Give --project the project's folder.")
    if new and update:
        raise BadInput("--new and --update do not go together", "Give one of them.")
    if source is not None and not source.strip():
        raise BadInput("--from is empty", "Give a PyPI requirement, an archive's URL or a git URL.")
    secrets = remember_given(options)
    project = _with_channels(Project(root, root / "dist"), channels_laid_over((), channels, root))
    project = with_recipes(project, recipes, variant_configs)
    finish_writes(root)
    if not (new or update) and (project.chosen_recipes or find_recipes(root)):
        result = _add_to_recipes(project, options, source)
        return _with_next_step(result, project, channels_laid_over((), channels, root))

    if update:
        earlier = read_record(root, _folder_to_update(project))
        record = replace(earlier, options=laid_over(earlier.options, options))
        # The user may have corrected them there.
        record = replace(record, channels=tuple(map(str, project.setting("channels", record.channels))))
        remember_written(root / record.folder / "build.sh")
    else:
        earlier = read_record(root, _free_folder(root) if new else _USUAL_FOLDER)
        record = InitRecord(earlier.folder, options)
    record = replace(record, channels=channels_laid_over(record.channels, channels, root))
    project = _with_channels(project, record.channels)
    if source:
        record = replace(record, source=absolute_spec(source), maintainer=record.maintainer or _user(root))
    if project.variant_configs:
        record = replace(record, variant_configs=tuple(map(project.relative, project.variant_configs)))
    configs = tuple(root / name for name in record.variant_configs)
    chosen = () if record.folder == _USUAL_FOLDER else (root / record.folder / RECIPE.name,)
    project = replace(project, chosen_recipes=chosen, variant_configs=configs)
    packaging = _draft(project, record)
    if not update:
        changes = first_changes(root, packaging.files, earlier)
    elif earlier.files:
        changes = merged_changes(root, packaging.files, earlier)
    else:
        changes = unrecorded_changes(root, packaging, record.folder)
    if new and find_recipes(root):
        changes.notes.append("The files in variants/ now apply to the project's other recipes too.")
    if secrets:
        changes.notes.append(
            f"{record.folder}/build.sh, which gets committed, holds the value of {', '.join(secrets)}. "
            "Take it out, list the variable under the script's `secrets` in recipe.yaml, "
            "and set it in the environment of each build."
        )
    changes.put(record.path, replace(record, files=changes.bases).dumps())
    removed = tuple(name for name, text in changes.texts.items() if text is None)
    files = dict.fromkeys([*packaging.files, *changes.texts])
    kept = [name for name in files if name not in changes.texts and os.path.lexists(root / name)]
    result = Initialised(
        packaging.found,
        (),
        tuple(name for name in files if name in kept or changes.texts.get(name) is not None),
        tuple(kept),
        tuple(map(redact, (*packaging.notes, *changes.notes))),
        removed,
        tuple(changes.conflicts),
        redact(changes.diff(skipped=record.path)) if update else "",
    )
    _write(root, changes.texts)
    # A copy of the project has not cached the recipes and settings from before they were written.
    return _with_next_step(result, replace(project), record.channels)


def _with_next_step(result: Initialised, project: Project, channels: Sequence[str]) -> Initialised:
    command, notes = next_step(project, channels)
    return replace(result, build_command=command, notes=(*result.notes, *map(redact, notes)))


def _with_channels(project: Project, channels: Sequence[str]) -> Project:
    """Return the project with these channels, whose folders are given from its root.

    With none, it has those that its settings list.
    """
    if not channels:
        return replace(project, channels=listed_channels(project.settings))
    names = [str(project.root / name) if name.startswith(".") else name for name in channels]
    return replace(project, channels=channel_names(names))


def _write(root: Path, texts: dict[str, str | None]) -> None:
    # The recipe comes last, so that no other program finds it without the files that it needs.
    contents = {
        root / name: None if text is None else text.encode() for name, text in reversed(texts.items())
    }
    write_files(root, contents)


def _add_to_recipes(project: Project, options: InitOptions, source: str | None) -> Initialised:
    """Write what a project with recipes still lacks."""
    root = project.root
    is_drafted = any(_is_draft(recipe.parent) for recipe in project.recipes)
    hint = "To draft a recipe beside the project's own, run gpuforge init --new."
    if is_drafted:
        hint = "To bring the draft up to date and keep your edits, run gpuforge init --update."
    if source:
        raise BadInput(f"--from: {project.relative(project.recipe)} is there already", hint)
    packaging = draft_packaging(project, options)
    changes = first_changes(root, packaging.files, InitRecord(""))
    _write(root, changes.texts)
    kept = tuple(name for name in packaging.files if name not in changes.texts)
    return Initialised(None, packaging.recipes, tuple(packaging.files), kept, (*packaging.notes, hint))


def _draft(project: Project, record: InitRecord) -> Packaging:
    """Return the draft of the project's own files, or of the release that the record names."""
    with (
        fall_back_to_cache() as cache_warnings,
        fetched(record.source) if record.source else nullcontext() as release,
    ):
        upstream = (
            Upstream(**vars(release), maintainer=record.maintainer).with_fetched(project.root)
            if release
            else None
        )
        packaging = draft_packaging(project, record.options, record.folder, upstream)
    packaging.notes.extend(cache_warnings)
    if not upstream:
        return packaging
    # The version is the release's, wherever the draft would have taken it from.
    notes = [note for note in packaging.notes if not (upstream.version and "git tag" in note)]
    notes.append(f"The recipe's maintainer is {record.maintainer}. For conda-forge, put your GitHub name.")
    if public_url(record.source) != record.source:
        notes.append("The source's login or token is left out of the recipe. Builds may need it.")
    return replace(packaging, notes=notes)


def _is_draft(folder: Path) -> bool:
    """Return whether `init` wrote the recipe in the folder."""
    has_helpers = all((folder / name).is_file() for name in (RECIPE.name, "toolchain.sh", "compiler.sh"))
    return has_helpers or folder.name in recorded_folders(folder.parent)


def _folder_to_update(project: Project) -> str:
    """Return the name of the folder whose recipe --update means."""
    root = project.root
    named = [recipe.parent for recipe in project.chosen_recipes]
    candidates = named or [root / name for name in recorded_folders(root) or [_USUAL_FOLDER]]
    folders = [folder.name for folder in candidates if folder.parent == root and _is_draft(folder)]
    if not folders:
        command = "gpuforge init --new" if named or find_recipes(root) else "gpuforge init"
        raise BadInput(f"--update: {root} has no recipe that init wrote", f"Draft one with {command}.")
    if len(folders) > 1:
        raise BadInput(f"--update: there are drafts in {', '.join(folders)}", "Name one with --recipe.")
    return folders[0]


def _free_folder(root: Path) -> str:
    """Return a name for a new recipe's folder that nothing in the project has."""
    names = chain([_USUAL_FOLDER, "gpuforge-recipe"], (f"gpuforge-recipe-{number}" for number in count(2)))
    return next(name for name in names if not os.path.lexists(root / name))


def _user(root: Path) -> str:
    """Return the best guess at the user's name on GitHub."""
    name = git.ask(root, "config", "github.user") or git.ask(root, "config", "user.name") or getpass.getuser()
    return re.sub(r"\s+", "-", name)

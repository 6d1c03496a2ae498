"""The files that package a project."""

from dataclasses import dataclass, replace
from pathlib import Path

from gpuforge.ci.workflow import WORKFLOW, workflow
from gpuforge.conda import tools
from gpuforge.errors import BadInput
from gpuforge.init.drafting import draft_recipe
from gpuforge.init.layout import native_system
from gpuforge.init.options import InitOptions
from gpuforge.init.origin import find_origin
from gpuforge.init.pyproject import PyProject, read_pyproject
from gpuforge.init.record import channels_laid_over
from gpuforge.init.render import render
from gpuforge.init.results import ProjectFacts
from gpuforge.init.upstream import Upstream
from gpuforge.project import Project, find_recipes
from gpuforge.util import git
from gpuforge.util.platforms import native_platform
from gpuforge.util.text import read_text, without_secrets


@dataclass(frozen=True)
class Packaging:
    files: dict[str, str]  # the text of each, by its path
    found: ProjectFacts | None
    recipes: tuple[str, ...]  # those that the project has already
    notes: list[str]


def draft_packaging(
    project: Project, options: InitOptions, folder: str = "", upstream: Upstream | None = None
) -> Packaging:
    """Return the text of each file that packages the project, or else the release `upstream`.

    A project that has a recipe gets no new one, unless `folder` says where that is to go.
    """
    root = project.root
    notes: list[str] = []
    pyproject = read_pyproject(root)
    recipes = () if folder else tuple(map(project.relative, project.chosen_recipes or find_recipes(root)))
    files, found = {}, None
    if not recipes:
        source = upstream.folder if upstream else root
        source_pyproject = read_pyproject(source)
        _check_buildable(source, source_pyproject)
        draft = draft_recipe(source, source_pyproject, options, project.channels, notes, root)
        if upstream:
            sources = replace(draft.sources, top_folder=upstream.top_folder)
            draft = replace(draft, identity=upstream.completed(draft.identity), sources=sources)
        if project.channels != ("conda-forge",):
            listed = channels_laid_over((), project.channels, root)
            draft = replace(draft, channels=list(map(without_secrets, listed)))
        files = draft.files(folder or "recipe", upstream)
        identity = draft.identity
        found = ProjectFacts(
            identity.name,
            identity.version,
            identity.licence,
            tuple(draft.backends),
            tuple(sorted(draft.names)),
        )
    elif options != InitOptions():
        notes.append(f"{', '.join(recipes)} is there already, so the options for a new recipe do nothing.")
    if (top := git.top_folder(root)) and top != root:
        notes.append(
            "GitHub runs only the workflows at a repository's top. Move this one, and set its folders."
        )
    files |= _pixi_manifest(root, found.name if found else root.name, pyproject, notes)
    files[WORKFLOW] = workflow(project)
    return Packaging(files, found, recipes, list(dict.fromkeys(notes)))


def _check_buildable(root: Path, pyproject: PyProject) -> None:
    if pyproject.is_package or native_system(root):
        return
    fix = "Run this in the project's top folder, or name it with -C."
    if below := [
        path.name for path in sorted(root.glob("*/")) if native_system(path) or (path / "setup.py").exists()
    ]:
        fix += f" These folders have one: {', '.join(below)}."
    raise BadInput(
        f"{root} has no recipe, and no build file for pip, CMake, Meson, Autotools, make or cargo", fix
    )


def _pixi_manifest(root: Path, name: str, pyproject: PyProject, notes: list[str]) -> dict[str, str]:
    """Return pixi.toml, unless the project keeps pixi's settings in its pyproject.toml."""
    origin = find_origin()
    manifest = root / "pixi.toml"
    if not manifest.exists() and pyproject.uses_pixi:
        manifest = root / "pyproject.toml"
    if manifest.exists():
        if "gpuforge" not in read_text(manifest, manifest.name):
            notes.append(
                f"The workflow calls `pixi run gpuforge`. Add gpuforge and rattler-build to {manifest.name}."
            )
    elif origin.local:
        notes.append(
            "pixi.toml takes gpuforge from a path on this machine. For CI, give its git URL or its channel."
        )
    if manifest.name != "pixi.toml":
        return {}
    text = render("pixi.toml", name=name, origin=origin, platform=native_platform(), pins=tools.PINS)
    return {"pixi.toml": text}

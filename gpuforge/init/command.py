"""The `init` verb."""

import os
from collections.abc import Sequence
from pathlib import Path

from gpuforge.errors import BadInput
from gpuforge.init.files import draft_packaging
from gpuforge.init.options import InitOptions
from gpuforge.init.results import Initialised
from gpuforge.project import Project, with_recipes
from gpuforge.util.atomic import finish_writes, write_files


def run_init(
    folder: Path, options: InitOptions, recipes: Sequence[Path], variant_configs: Sequence[Path]
) -> Initialised:
    """Draft the files that package a project, and write those that are not there yet."""
    root = folder.resolve()
    if not root.is_dir():
        raise BadInput(f"{root} is not a folder", "Give --project the project's folder.")
    project = with_recipes(Project(root, root / "dist"), recipes, variant_configs)
    finish_writes(root)
    packaging = draft_packaging(project, options)
    existing = tuple(name for name in packaging.files if os.path.lexists(root / name))
    result = Initialised(
        packaging.found, packaging.recipes, tuple(packaging.files), existing, tuple(packaging.notes)
    )
    # The recipe comes last, so that no other program finds it without the files that it needs.
    write_files(root, {root / name: packaging.files[name].encode() for name in reversed(result.written)})
    return result

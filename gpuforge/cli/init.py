"""gpuforge init"""

import os
from pathlib import Path
from typing import Annotated

import typer

from gpuforge.adopt.files import adopt
from gpuforge.cli import options
from gpuforge.cli.output import out, print_json, printable
from gpuforge.errors import BadInput

Folder = Annotated[Path, typer.Option("--project", "-C", help="The folder of the top CMakeLists.txt.")]
Backends = Annotated[
    str | None, typer.Option(help="Any of cpu, cuda and rocm, with commas.", show_default="those that it has")
]
Name = Annotated[str | None, typer.Option(help="The package's name.", show_default="the project's")]


def init(
    backends: Backends = None, name: Name = None, project: Folder = Path(), as_json: options.Json = False
) -> None:
    """Write a recipe, variants, pixi.toml and a workflow for a CMake project. Nothing is overwritten."""
    root = project.resolve()
    if not root.is_dir():
        raise BadInput(f"{root} is not a folder", "Give --project the project's folder.")
    adoption = adopt(root, backends, name)
    kept = [path for path in adoption.files if os.path.lexists(root / path)]
    written = [path for path in adoption.files if path not in kept]
    # The recipe comes last: until it is there, another run writes whatever is still missing.
    for path in reversed(written):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        with (root / path).open("x", encoding="utf-8") as stream:
            stream.write(adoption.files[path])
    if as_json:
        print_json({**adoption.found, "written": written, "kept": kept, "notes": adoption.notes})
        return
    for key, value in adoption.found.items():
        if value:
            out.print(f"{key}: {printable(value if isinstance(value, str) else ', '.join(value))}")
    out.print()
    for path in adoption.files:
        out.print(f"kept  {path}, which was there" if path in kept else f"wrote {path}")
    if adoption.notes:
        out.print("\nTo check:", style="yellow")
    for note in adoption.notes:
        out.print(f"- {printable(note)}")
    out.print("\nNext: add dist/ and .pixi/ to .gitignore, and run gpuforge build.")

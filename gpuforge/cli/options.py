"""The options that several verbs share."""

from pathlib import Path
from typing import Annotated

import typer

Selectors = Annotated[
    list[str] | None,
    typer.Argument(metavar="[SELECTOR]...", help="Globs over variant and package names.", show_default=False),
]
ProjectFolder = Annotated[
    Path, typer.Option("--project", "-C", metavar="DIR", help="The project, or any folder in it.")
]
Recipes = Annotated[
    list[Path] | None,
    typer.Option(
        "--recipe",
        "-r",
        metavar="PATH",
        envvar="GPUFORGE_RECIPE",
        help="A recipe, its folder, or a folder of such folders. Repeatable.",
        show_default="those in the usual places",
    ),
]
VariantConfigs = Annotated[
    list[Path] | None,
    typer.Option(
        "--variant-config",
        "-m",
        metavar="FILE",
        envvar="GPUFORGE_VARIANT_CONFIG",
        help="A file of pins, laid over the project's own. Repeatable.",
        show_default=False,
    ),
]
Dist = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="DIR", help="The folder of the project's own channel.", show_default="dist/"
    ),
]
Channels = Annotated[
    list[str] | None,
    typer.Option(
        "--channel",
        "-c",
        metavar="NAME",
        help="A channel that packages come from. Repeatable.",
        show_default="those in gpuforge.toml, or conda-forge",
    ),
]
TargetPlatform = Annotated[
    str | None, typer.Option(metavar="PLATFORM", help="Such as linux-aarch64.", show_default="this machine's")
]
Update = Annotated[bool, typer.Option("--update", help="Also solve again, to find newer build dependencies.")]
Prefix = Annotated[
    Path | None,
    typer.Option("--prefix", "-p", metavar="DIR", help="An environment.", show_default="the active one"),
]
Gpu = Annotated[
    str | None, typer.Option(metavar="NAME", help="sm_90, gfx942, a card such as h100 or mi300x, or none.")
]
Driver = Annotated[
    str | None,
    typer.Option(metavar="VERSION", help="NVIDIA's: a CUDA version (12.4) or a driver's (550.54)."),
]
Glibc = Annotated[
    str | None,
    typer.Option(
        metavar="VERSION",
        help="The machine's glibc.",
        show_default="2.28, or this machine's for an installed environment",
    ),
]
Deep = Annotated[bool, typer.Option("--deep", help="Also download and read every dependency.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]

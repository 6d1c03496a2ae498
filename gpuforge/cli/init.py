"""gpuforge init"""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from gpuforge import api
from gpuforge.cli import options
from gpuforge.cli.output import out, print_json
from gpuforge.errors import BadInput
from gpuforge.util.process import OUTPUT
from gpuforge.util.text import printable

Folder = Annotated[
    Path, typer.Option("--project", "-C", metavar="DIR", help="The folder of the top build file.")
]
Backends = Annotated[
    str | None,
    typer.Option(
        metavar="LIST", help="Any of cpu, cuda, rocm and xpu, with commas.", show_default="those that it has"
    ),
]
Name = Annotated[
    str | None,
    typer.Option("--name", metavar="NAME", help="The package's name.", show_default="the project's"),
]
Defines = Annotated[
    list[str] | None,
    typer.Option(
        "-D", metavar="[BACKEND:]NAME=VALUE", help="For the build system. Repeatable.", show_default=False
    ),
]
Environment = Annotated[
    list[str] | None,
    typer.Option(
        "--env",
        metavar="[BACKEND:]NAME=VALUE",
        help="A variable for the build. Repeatable.",
        show_default=False,
    ),
]
Host = Annotated[
    list[str] | None,
    typer.Option(
        "--host", metavar="PACKAGE", help="A package to build against. Repeatable.", show_default=False
    ),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--override",
        metavar="SPEC",
        help="Other bounds for a requirement of the project's, or NAME=none to leave it out. Repeatable.",
        show_default=False,
    ),
]
Pythons = Annotated[
    str | None, typer.Option("--python", metavar="LIST", help="Versions, with commas.", show_default="3.13")
]
Gpus = Annotated[
    list[str] | None,
    typer.Option(
        "--gpu", metavar="LIST", help="Build only for these cards or architectures.", show_default=False
    ),
]
Cudas = Annotated[
    list[str] | None,
    typer.Option("--cuda", metavar="LIST", help="CUDA releases, with commas.", show_default="12.9,13.0"),
]
Torches = Annotated[
    list[str] | None,
    typer.Option("--torch", metavar="LIST", help="PyTorch releases, with commas.", show_default="2.10"),
]
Target = Annotated[
    str, typer.Option("--target", metavar="NAME", help="What make builds.", show_default="its default")
]
Sdk = Annotated[
    str | None,
    typer.Option(
        "--sdk",
        metavar="DIR",
        help="Build with this machine's ROCm, such as /opt/rocm. With --update, none goes back.",
        show_default="the channel's",
    ),
]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show the output of each dry build.")]
Source = Annotated[
    str | None,
    typer.Option(
        "--from",
        metavar="SPEC",
        help="Package a release: a PyPI requirement, an archive's URL, or git+URL@TAG.",
        show_default="the project's own files",
    ),
]
New = Annotated[bool, typer.Option("--new", help="Draft a recipe beside those that the project has.")]
Update = Annotated[
    bool, typer.Option("--update", help="Draft again, with the earlier flags too, and keep your edits.")
]


def _assignments(flag: str, texts: list[str] | None) -> dict[str, str]:
    """Return the values of a flag that takes NAME=VALUE, by name."""
    values = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not equals:
            raise BadInput(f"{flag}: '{text}' is not NAME=VALUE", f"Write it like {flag} USE_CUDA=1.")
        values[name] = value
    return values


def init(
    backends: Backends = None,
    name: Name = None,
    project: Folder = Path(),
    as_json: options.Json = False,
    define: Defines = None,
    env: Environment = None,
    host: Host = None,
    override: Overrides = None,
    python: Pythons = None,
    gpu: Gpus = None,
    cuda: Cudas = None,
    torch: Torches = None,
    target: Target = "",
    sdk: Sdk = None,
    channel: options.Channels = None,
    source: Source = None,
    new: New = False,
    update: Update = False,
    verbose: Verbose = False,
    recipe: options.Recipes = None,
    variant_config: options.VariantConfigs = None,
) -> None:
    """Write a recipe, variants, pixi.toml and a workflow for a project. Only --update changes a file.

    It takes pip, CMake, Meson, Autotools, make and cargo projects. It runs their build files on a copy,
    in the sandbox and with compilers that only record, and so it needs the channel.
    """
    if verbose:
        OUTPUT.setLevel(logging.DEBUG)
    result = api.init(
        project,
        backends=backends,
        name=name,
        defines=_assignments("-D", define),
        environment=_assignments("--env", env),
        host=host or (),
        overrides=override or (),
        pythons=() if python is None else python,
        gpus=gpu or (),
        cudas=cuda or (),
        torches=torch or (),
        target=target,
        sdk=sdk,
        channels=channel or (),
        recipes=recipe or (),
        variant_configs=variant_config or (),
        source=source,
        new=new,
        update=update,
    )
    facts = asdict(result.found) if result.found else {"recipe": ", ".join(result.recipes)}
    if as_json:
        keys = ("written", "kept", "removed", "conflicts", "diff", "notes", "build_command")
        print_json(facts | {key: getattr(result, key) for key in keys})
        raise typer.Exit(0 if result.ok else 1)
    for key, value in facts.items():
        if value:
            out.print(f"{key}: {printable(value if isinstance(value, str) else ', '.join(value))}")
    out.print()
    for line in result.diff.splitlines():
        out.print(
            printable(line.expandtabs()), style={"+": "green", "-": "red"}.get(line[:1]), soft_wrap=True
        )
    for path in result.written if update else result.files:
        out.print(f"kept  {path}, which was there" if path in result.kept else f"wrote {path}")
    for path in result.removed:
        out.print(f"removed {path}")
    if result.notes:
        out.print("\nTo check:", style="yellow")
    for note in result.notes:
        out.print("- " + "\n    ".join(map(printable, note.splitlines())))
    if result.conflicts:
        out.print(f"\nYour edits conflict with the new draft in {', '.join(result.conflicts)}.", style="red")
        out.print(
            "Settle each part between <<<<<<< and >>>>>>>, and any key that is there twice. Then build."
        )
        raise typer.Exit(1)
    if not update:
        out.print(
            f"\nNext: add dist/ and .pixi/ to .gitignore, and run {result.build_command}.", soft_wrap=True
        )
    elif result.diff:
        out.print(f"\nNext: run {result.build_command}.")
    else:
        out.print("The draft is up to date.")

"""gpuforge split"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from gpuforge import api
from gpuforge.cli import options
from gpuforge.cli.output import out, print_json
from gpuforge.util.text import printable

Package = Annotated[
    str | None,
    typer.Argument(metavar="[PACKAGE]", help="Needed if the recipe compiles several.", show_default=False),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan, and write nothing.")]
Switches = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PART=OPTION", help="The option that turns off a part which the core needs. Repeatable."
    ),
]
_MOST_FILES = 5  # more of one folder, with one reason, share a line
_MOST_LEVELS = 3  # the files of deeper folders count as this one's


def split(
    package: Package = None,
    dry_run: DryRun = False,
    switch: Switches = None,
    project: options.ProjectFolder = Path(),
    output: options.Dist = None,
    channel: options.Channels = None,
    target_platform: options.TargetPlatform = None,
    as_json: options.Json = False,
    recipe: options.Recipes = None,
    variant_config: options.VariantConfigs = None,
) -> None:
    """Rewrite a recipe into NAME-core, -torch, -jax, -rpc, -rdma and -mpi, by what each built file needs."""
    result = api.split(
        project,
        package,
        dry_run=dry_run,
        switches=switch or (),
        output=output,
        channels=channel or (),
        target_platform=target_platform,
        recipes=recipe or (),
        variant_configs=variant_config or (),
    )
    if as_json:
        print_json(asdict(result))
        return
    for planned in result.outputs:
        _print_output(planned)
    for line in _closing_lines(result):
        out.print(printable(line))


def _print_output(output: api.SplitOutput) -> None:
    out.print(output.name, style="bold")
    out.print(f"  requires {', '.join(output.requires) or 'nothing'}")
    rows = list(_rows(output.files))
    width = max((len(place) for place, _ in rows), default=0)
    for place, reason in rows:
        out.print(f"  {place:{width}}  {printable(reason)}")
    if output.note:
        out.print(f"  It has no files: {printable(output.note)}.")
    out.print()


def _rows(files: Sequence[api.SplitFile]) -> Iterator[tuple[str, str]]:
    """Yield each file with the reason for its place. Many files of one folder and reason share a row."""

    def kind(file: api.SplitFile) -> tuple[str, str]:
        return "/".join(file.path.split("/")[:-1][:_MOST_LEVELS]), file.reason

    for (folder, reason), group in groupby(sorted(files, key=kind), kind):
        paths = [file.path for file in group]
        for place in [f"{folder}/ ({len(paths)} files)"] if len(paths) > _MOST_FILES else paths:
            yield printable(place), reason


def _closing_lines(result: api.Split) -> Iterator[str]:
    for link in result.core_links:
        yield f"The core itself needs {link.part}: {link.file} {link.reason}."
        if link.variants:
            yield f"  Its switch {link.switch} becomes the builds {', '.join(link.variants)}."
        elif not link.switch:
            yield "  No switch for it was found. To make it optional, give that code its own library."
    yield from result.notes
    if not result.outputs:
        yield f"{result.package} has no optional part that can be split off, so nothing is changed."
    elif result.saved:
        yield f"Changed {', '.join(result.changed)}. The earlier files are in {result.saved}."
        # A build with a switch off has not been made before.
        has_variants = any(link.variants for link in result.core_links)
        yield "Next: gpuforge build" + (" --fix" if has_variants else "")
    else:
        yield f"Without --dry-run, this changes {', '.join(result.changed)}."

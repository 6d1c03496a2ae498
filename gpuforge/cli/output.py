"""Printing. Text from recipes, logs and packages is never read as markup."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpuforge.errors import GpuforgeError
from gpuforge.plan import Build

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

COLOURS = {"fresh": "green", "built": "green", "stale": "yellow", "skipped": "yellow", "failed": "red"}


def report(error: GpuforgeError) -> None:
    err.print(Text.assemble(("error: ", "bold red"), error.cause, "\n", error.fix))


def print_json(content: Mapping[str, object]) -> None:
    print(json.dumps({"schema": 1, **content}, indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Only the last column wraps, and in a pipe or a log none does."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        table.add_column(header, no_wrap=header != headers[-1], overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell, COLOURS.get(cell, "")) for cell in row))
    options = out.options if out.is_terminal else out.options.update_width(1000)
    for line in out.render_lines(table, options, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        out.print(text)


def describe(build: Build) -> dict[str, object]:
    output = build.output
    keys = {"name": output.name, "version": output.version, "build": output.build, "subdir": output.subdir}
    return {**keys, "variants": build.variant_names}


def short_path(path: Path) -> str:
    """Relative, with a leading ./ so that conda takes it for a folder, where it lies below this one."""
    return os.path.join(".", path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else str(path)  # noqa: PTH118

"""Printing. Text from recipes, logs and packages is never read as markup."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from gpuforge.errors import GpuforgeError

if TYPE_CHECKING:
    from gpuforge.plan import Build

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

COLOURS = {
    **dict.fromkeys(("fresh", "built", "native"), "green"),
    **dict.fromkeys(("stale", "skipped", "warning", "ptx"), "yellow"),
    **dict.fromkeys(("failed", "error", "fails", "unsolvable"), "red"),
}


def printable(text: str) -> str:
    """Spells out whatever a terminal would act on, such as an escape or a line break in a file's name."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def report(error: GpuforgeError) -> None:
    err.print(Text.assemble(("error: ", "bold red"), error.cause, "\n", error.fix))


def print_json(content: Mapping[str, object]) -> None:
    print(json.dumps({"schema": 1, **content}, indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Nothing is cut. A last cell that is too long for the terminal goes on a line of its own."""
    table = [headers, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(cell_len(row[column]) for row in table) for column in range(len(headers) - 1)]
    for row in table:
        line = Text(style="bold" if row is headers else "")
        for cell, width in zip(row, widths, strict=False):
            line.append(set_cell_size(cell, width + 2), COLOURS.get(cell))
        wraps = out.is_terminal and row is not headers and line.cell_len + cell_len(row[-1]) > out.width
        line.append("\n    " * wraps + row[-1], COLOURS.get(row[-1]))
        line.rstrip()
        out.print(line)


def describe(build: "Build") -> dict[str, object]:
    output = build.output
    keys = {"name": output.name, "version": output.version, "build": output.build, "subdir": output.subdir}
    return {**keys, "variants": build.variant_names}


def short_path(path: Path) -> str:
    """Relative, with a leading ./ so that conda takes it for a folder, where it lies below this one."""
    return os.path.join(".", path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else str(path)  # noqa: PTH118

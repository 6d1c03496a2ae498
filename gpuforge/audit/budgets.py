"""The sizes that a project's packages may reach, from its gpuforge.toml."""

import re
from collections.abc import Mapping
from pathlib import Path

from gpuforge.errors import BadInput
from gpuforge.util.settings import BUDGET_EXAMPLE, read_settings
from gpuforge.util.toml import place_of

KEY = "size_budget"
_SIZE = re.compile(r"(?i)\s*(\d+(?:\.\d+)?)\s*(?:([kmg])(i?))?b\s*")


def load_budgets(path: Path) -> Mapping[str, int]:
    """Return the most bytes for each glob of packages' names."""
    budgets = {}
    for glob, size in read_settings(path).get(KEY, {}).items():
        if not (match := _SIZE.fullmatch(size)):
            raise BadInput(
                f"{place_of(path, [KEY, glob])}: the size budget of {glob} is {size!r}", BUDGET_EXAMPLE
            )
        number, prefix, is_binary = match.groups(default="")
        power = {"": 0, "k": 1, "m": 2, "g": 3}[prefix.lower()]
        budgets[glob] = round(float(number) * (1024 if is_binary else 1000) ** power)
    return budgets

"""How many CI jobs share the compile of each variant, from the project's gpuforge.toml."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path

from gpuforge.errors import BadInput, suggest
from gpuforge.util.settings import SHARDS_EXAMPLE, read_settings

_KEY = "variants"
_MOST_JOBS = 256  # in one matrix of GitHub Actions


def shard_counts(path: Path, variants: Collection[str]) -> dict[str, int]:
    """Return the count for each variant that has more than one. The last table that matches it counts."""
    counts: dict[str, int] = {}
    for glob, table in read_settings(path).get(_KEY, {}).items():
        where = f"{path.name}: [{_KEY}.{glob}]"
        if not table:
            raise BadInput(f"{where} is empty", SHARDS_EXAMPLE)
        if type(table["shards"]) is not int or table["shards"] < 1:
            raise BadInput(
                f"{where}: shards is {table['shards']!r}", "Write a whole number from 1, with no quotes."
            )
        if not (names := [name for name in variants if fnmatchcase(name, glob)]):
            raise BadInput(f"{where} matches no variant", suggest(glob, sorted(variants)))
        counts |= dict.fromkeys(names, table["shards"])
    counts = {name: count for name, count in counts.items() if count > 1}
    if (total := sum(counts.values())) > _MOST_JOBS:
        raise BadInput(
            f"{path.name} asks for {total} shards, and a workflow can have {_MOST_JOBS}", "Ask for fewer."
        )
    return counts

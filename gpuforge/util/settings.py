"""Reads gpuforge.toml, and checks its keys in the same way for every verb."""

from pathlib import Path
from typing import Any

from gpuforge.util.toml import ANY_KEY, TEXT, Schema, read_toml

BUDGET_EXAMPLE = 'Under [size_budget], write lines like "mylib*" = "200 MB", with the name in quotes.'
SHARDS_EXAMPLE = "Under a line like [variants.cuda129], write shards = 4."
_SWITCH = Schema((bool,), "Write true or false, with no quotes.")
_LIST = Schema((list,), 'Write a list of strings, like ["first", "second"].')
_SHARDS = Schema((int,), "Write a whole number from 1, with no quotes.")


def _any_value_schema(levels: int) -> Schema:
    """Return a schema that accepts any keys and values, to that depth.

    The hardware tables check their own entries, since each vendor has other ones.
    """
    return Schema((object,), "", {ANY_KEY: _any_value_schema(levels - 1)} if levels else {})


SCHEMA = Schema(
    (dict,),
    "",
    {
        "allow": Schema(
            (list,),
            "Start each entry with [[allow]].",
            dict.fromkeys(("rule", "reason", "package", "file"), TEXT),
        ),
        "channels": _LIST,
        "hardware": _any_value_schema(3),
        "platforms": _LIST,
        "sandbox": _SWITCH,
        "show_host_at": _LIST,
        "size_budget": Schema((dict,), BUDGET_EXAMPLE, {ANY_KEY: Schema((str,), BUDGET_EXAMPLE)}),
        "variants": Schema(
            (dict,), SHARDS_EXAMPLE, {ANY_KEY: Schema((dict,), SHARDS_EXAMPLE, {"shards": _SHARDS})}
        ),
        "wheels": _SWITCH,
    },
)


def read_settings(path: Path) -> dict[str, Any]:
    """Return the settings, or none if the file is not there."""
    return read_toml(path, str(path), SCHEMA) if path.exists() else {}

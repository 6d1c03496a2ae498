"""What is installed, and whether it works on this machine."""

from typing import NamedTuple

from moeferry import _native


class Plugin(NamedTuple):
    """A back end, store or transport. From `path` on, fields are empty unless it loaded from a file."""

    name: str
    usable: bool
    reason: str
    """What it runs on here, or why it cannot and what to do."""
    package: str
    """The conda package that holds it."""
    path: str
    version: str
    built_with: str
    architectures: tuple[str, ...]


def plugins() -> dict[str, Plugin]:
    """Every known plugin by name, installed or not. This loads them, and starts their drivers.

    With MOEFERRY_JIT=1 it also compiles for a GPU that no plugin covers.
    """
    found = (Plugin(**_native.plugin_query(index)) for index in range(_native.plugin_count()))
    return {plugin.name: plugin for plugin in found}

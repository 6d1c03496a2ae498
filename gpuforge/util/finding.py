"""What an audit or an examination of a machine has found wrong."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Finding:
    """Something that is wrong, and what to do about it.

    `message` and `fix` are for people, and their wording may change. Programs read the other fields.
    """

    rule: str
    severity: Severity
    file: str
    message: str
    fix: str
    library: str | None = None  # the shared library that the file needs, by the name that it asks for
    symbol: str | None = None  # the symbol, or the first of several, that the file cannot import
    requirement: str | None = None  # the name of the package that the channels lack
    archs: tuple[str, ...] = ()  # the GPU architectures that have no code

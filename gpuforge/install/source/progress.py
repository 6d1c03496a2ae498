"""Tells how many of a build's units are done."""

import logging
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class UnitsDone:
    """How far a build is. A unit is one source file that is compiled."""

    name: str
    done: int
    total: int | None  # None until the build system tells
    seconds: float


Progress = Callable[[UnitsDone], None]


def log_progress(units: UnitsDone) -> None:
    """Log one line. A build reports seldom enough for a batch job's log."""
    left = "" if units.total is None else f", {units.total - units.done} left"
    logging.getLogger(__name__).info(
        "%s: %d units done%s (%.0f s)", units.name, units.done, left, units.seconds
    )

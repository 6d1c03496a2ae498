"""Tells how many of a build's units are done."""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gpuforge.build.caches import compiled_units

_ANNOUNCED = re.compile(rb"(?m)^gpuforge: (\d+) units to compile")  # by run_hook.py
_NINJA = re.compile(rb"(?m)^\[(\d+)/(\d+)\] ")
_SECONDS_BETWEEN_LOOKS = 1
_LONGEST_SILENCE = 60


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
    done = "1 unit" if units.done == 1 else f"{units.done} units"
    left = "" if units.total is None else f", {units.total - units.done} left"
    logging.getLogger(__name__).info("%s: %s done%s (%.0f s)", units.name, done, left, units.seconds)


def count_units(log: bytes, compiled: int) -> tuple[int, int | None]:
    """Return the units done and in all, from the build's output and the number that ccache has seen."""
    if total := sum(map(int, _ANNOUNCED.findall(log)[-1:])):
        return min(compiled, total), total
    if steps := _NINJA.findall(log):
        return int(steps[-1][0]), int(steps[-1][1])
    return compiled, None


@contextmanager
def reporting(name: str, log: Path, statistics: Path, progress: Progress) -> Iterator[None]:
    """Report while a build runs: each change at first, and less often as the build grows long."""
    start, ended = time.monotonic(), threading.Event()

    def watch() -> None:
        last: tuple[int, int | None] = (0, None)
        last_seconds, is_over = 0.0, False
        while not is_over:
            is_over = ended.wait(_SECONDS_BETWEEN_LOOKS)
            seconds = time.monotonic() - start
            if is_over or seconds - last_seconds >= min(seconds / 10, _LONGEST_SILENCE):
                counts = count_units(log.read_bytes(), compiled_units(statistics))
                if counts != last:
                    last, last_seconds = counts, seconds
                    progress(UnitsDone(name, *counts, seconds))

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()

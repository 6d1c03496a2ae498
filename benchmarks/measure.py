"""Times a command."""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent


def measure(command: Sequence[object], env: Mapping[str, str] | None = None) -> tuple[float, int]:
    """Return a command's wall seconds and its own peak resident bytes. Exit if it fails."""
    settings = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **(env or {})}
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(list(map(str, command)), cwd=ROOT, env=settings, stdout=log, stderr=log)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            # Looking more often would take processor time from a command that uses every core.
            time.sleep(0.005 + (time.perf_counter() - start) / 500)
        seconds = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read()[-3000:]}")
    return seconds, peak

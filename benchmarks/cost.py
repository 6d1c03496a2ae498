"""Measures the wall time of a long command, and the CPU time of all that it starts."""

import ctypes
import os
import resource
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Cost:
    wall: float = 0
    cpu: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.wall + other.wall, self.cpu + other.cpu)

    def __str__(self) -> str:
        return f"{self.wall:.0f} s wall, {self.cpu:.0f} s CPU"

    def share_of(self, whole: "Cost") -> str:
        return f"{self.wall / whole.wall:.0%} of the wall time and {self.cpu / whole.cpu:.0%} of the CPU time"


def cost_of(command: Sequence[object], variables: Mapping[str, str]) -> Cost:
    """Run the command with these variables added, and return what it cost."""
    # bubblewrap does not wait for the sandbox's first process, so the compilers' CPU time would be lost.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    start, cpu = time.monotonic(), _children_cpu()
    subprocess.run(list(map(str, command)), env={**os.environ, **variables}, stdout=sys.stderr, check=True)
    return Cost(time.monotonic() - start, _children_cpu() - cpu)


def _children_cpu() -> float:
    """Wait for all descendants, and return the CPU seconds that they have taken."""
    with suppress(ChildProcessError):
        while True:
            os.wait()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime

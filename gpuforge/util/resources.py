"""How many compilers this machine can run at once."""

import math
import os
import re
from pathlib import Path

import psutil

MEMORY_PER_JOB = 2 << 30  # what one nvcc or heavy C++ compile may take
_CGROUP = Path("/sys/fs/cgroup")


def default_jobs(cgroup: Path = _CGROUP, memory_per_job: int = MEMORY_PER_JOB) -> int:
    """Return how many compilers the cores and the free memory allow, within a container's quotas."""
    cores = len(os.sched_getaffinity(0))
    if len(quota := _read_integers(cgroup / "cpu.max")) == 2:
        cores = min(cores, math.ceil(quota[0] / quota[1]))
    return max(1, min(cores, free_memory(cgroup) // memory_per_job))


def free_memory(cgroup: Path = _CGROUP) -> int:
    """Return the bytes that are available, within the quota of a container or of a cluster's job."""
    membership = Path("/proc/self/cgroup")
    text = membership.read_text() if membership.exists() else ""
    quotas = []
    # Many clusters still have the first version of cgroups, with a tree for each controller.
    for controller, file in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        own = re.search(rf"(?m)^\d+:{controller}:/(.*)", text)
        own_group = Path(own[1] if own else "")
        for group in (own_group, *own_group.parents):
            quotas += _read_integers(cgroup / controller / group / file)
    return min([psutil.virtual_memory().available, *quotas])


def _read_integers(path: Path) -> list[int]:
    try:
        return [int(word) for word in path.read_text().split()]
    except (OSError, ValueError):  # no such controller, or "max"
        return []

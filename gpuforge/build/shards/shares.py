"""Divides a build's units among the shards. Every shard must come to the same result."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from gpuforge.build.units import HOST_ENDINGS
from gpuforge.errors import BadInput
from gpuforge.gpu.registry import vendors
from gpuforge.plan.builds import Build

_GPU_COST = 10  # a GPU source is compiled once for each architecture


@dataclass(frozen=True)
class Shard:
    index: int  # from 1
    count: int

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


def parse_shard(text: str) -> Shard:
    match = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise BadInput(f"'{text}' is not a shard", "Write it like 1/4, counting from 1.")
    return Shard(int(match[1]), int(match[2]))


def divide(costs: Mapping[str, float], count: int) -> dict[str, int]:
    """Return the shard of each unit. The costliest goes first, each time to the shard that has least."""
    loads, owners = [0.0] * count, {}
    for unit in sorted(costs, key=lambda unit: (-costs[unit], unit)):
        lightest = loads.index(min(loads))
        loads[lightest] += costs[unit]
        owners[unit] = lightest + 1
    return owners


def guessed_costs(build: Build) -> dict[str, float]:
    """Return a cost for each source that may be a unit, by its path in the builder's work folder."""
    weights = dict.fromkeys(HOST_ENDINGS, 1) | {
        vendor.patterns.source_ending: _GPU_COST for vendor in vendors()
    }
    costs: dict[str, float] = {}
    for path in build.inputs.sources:
        if path.suffix in weights and path.is_file():
            cost = weights[path.suffix] * path.stat().st_size ** 0.5
            for source in build.output.sources:
                if source.selects(path):
                    costs[path.relative_to(source.path).as_posix()] = cost
    return costs

"""What a build deletes from its channel."""

import logging
from collections.abc import Sequence

from gpuforge.conda.channel import Channel
from gpuforge.plan.builds import Plan
from gpuforge.plan.superseded import replaced_packages, superseded_packages, unneeded


def prune(plan: Plan, dist: Channel, after_full_build: bool = False) -> None:
    """Remove the packages that newer builds have replaced.

    After a full build, also remove those of dropped variants, which would go on winning solves with old code.
    A package that is published, or that another still needs, always stays.
    """
    _remove(dist, replaced_packages(plan, dist), "which a newer build replaces")
    if after_full_build:
        _remove(dist, unneeded(dist, superseded_packages(plan, dist)), "which no variant gives any more")


def _remove(dist: Channel, keys: Sequence[str], why: str) -> None:
    dist.remove(keys)
    for key in keys:
        logging.getLogger(__name__).info("removed %s, %s", key, why)

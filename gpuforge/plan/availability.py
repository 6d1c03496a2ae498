"""Whether the channels have what an optional variant compiles and runs with."""

import re
from collections.abc import Sequence

from gpuforge.builders.shims import replaceable
from gpuforge.conda import offline
from gpuforge.conda.specs import spec_name
from gpuforge.errors import BadInput
from gpuforge.plan.builds import Build
from gpuforge.project import Project
from gpuforge.util.digest import digest
from gpuforge.util.platforms import PLATFORMS
from gpuforge.util.text import without_secrets


def why_unavailable(project: Project, build: Build, ask_again: bool) -> str | None:
    """A refusal is remembered, so that a build with nothing to do needs no network."""
    own = {need.output.name for need in build.needs}
    requirements = build.output.recipe.get("requirements") or {}
    run = [spec for spec in requirements.get("run") or () if isinstance(spec, str)]
    environments = [
        [
            _pinned(spec, build)
            for spec in specs
            if spec_name(spec) not in own and spec not in replaceable(specs)
        ]
        for specs in (build.output.build_specs, build.output.host_specs, run)
    ]
    memo = project.scratch / "unavailable" / digest([environments, build.channels, build.output.subdir])
    if not ask_again and memo.exists() and (reason := memo.read_text("utf-8")):
        return reason
    memo.unlink(missing_ok=True)
    for specs, subdir in zip(environments, ("noarch", build.output.subdir, build.output.subdir), strict=True):
        if refusal := _refusal(specs, build.channels, subdir):
            if not offline.outages(build.channels):  # the channel may have it by now
                memo.parent.mkdir(parents=True, exist_ok=True)
                memo.write_text(refusal, "utf-8")
            return refusal
    return None


def _pinned(spec: str, build: Build) -> str:
    """A builder gives a bare name the version that the variant has for it."""
    variant = build.output.variant
    if not (pin := str(variant.get(spec) or variant.get(spec.replace("-", "_")) or "")):
        return spec
    return f"{spec} {pin}.*" if re.fullmatch(r"[\w.]*\w", pin) else f"{spec} {pin}"


def _refusal(specs: Sequence[str], channels: Sequence[str], subdir: str) -> str | None:
    """Solves for `subdir`, or for this machine where that is noarch."""
    from gpuforge.conda import solver  # slow to load, and a run with nothing to do never gets this far

    try:
        solver.Index(channels, subdir).solve(specs)
    except solver.Unsolvable as error:
        text = " ".join(error.cause.split())
        missing = re.findall(r"No candidates were found for (.+?)\.(?= |$)", text)
        if not missing:
            return text
        where = "" if subdir in ("noarch", PLATFORMS[0]) else f" for {subdir}"
        return f"{' and '.join(map(without_secrets, channels))} has no {', '.join(missing)}{where}"
    except BadInput:
        pass  # An unreachable channel is not a missing compiler: the build goes ahead, and fails aloud.
    return None

"""Audits whatever some paths hold: packages, binaries, channels or environments."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from gpuforge.audit import Context
from gpuforge.audit.allowances import Allowance
from gpuforge.audit.loading import Loadings
from gpuforge.audit.providers import provider
from gpuforge.audit.report import audit
from gpuforge.audit.results import Audit, audited
from gpuforge.facts import Artifact
from gpuforge.facts.folders import read_path
from gpuforge.gpu.arch import Arch
from gpuforge.gpu.registry import unknown_warnings


def audit_paths(
    paths: Sequence[Path],
    expected: Sequence[Arch],
    allowances: Sequence[Allowance],
    channels: Sequence[str],
    offline: bool,
    deep: bool = False,
    budgets: Mapping[str, int] | None = None,
) -> Audit:
    """Audit every package and binary that the paths hold, each with all the others as its neighbours."""
    artifacts_by_path = {path: list(read_path(path)) for path in paths}
    everything = [artifact for artifacts in artifacts_by_path.values() for artifact in artifacts]
    loadings = Loadings(everything, deep)
    reports = []
    for path, artifacts in artifacts_by_path.items():
        for artifact in artifacts:
            sources = [*_enclosing_channel(artifact), *channels]
            context = Context(
                provider(sources, offline, everything),
                expected,
                must_have_code=not path.is_dir(),
                neighbours=everything,
                loading=partial(loadings.of, channels=sources),
                budgets=budgets or {},
            )
            reports.append(audit(artifact, context, allowances))
        if path.is_dir() and (absent := _wholly_absent(expected, artifacts)):
            context = Context(provider((), offline=True), absent)
            reports.append(audit(Artifact(str(path), "file"), context, allowances))
    return Audit(tuple(map(audited, reports)), tuple(unknown_warnings(expected)))


def _wholly_absent(expected: Sequence[Arch], artifacts: Sequence[Artifact]) -> list[Arch]:
    """Return the architectures of each vendor for which no package has any code.

    A folder rightly holds packages with no GPU code, as long as some have each vendor's.
    """
    codes = [binary.code for artifact in artifacts for binary in artifact.binaries]
    if any(artifact.errors for artifact in artifacts) or any(code.unknown for code in codes):
        return []
    return [arch for arch in expected if not any(code.is_for(arch) for code in codes)]


def _enclosing_channel(artifact: Artifact) -> list[str]:
    """Return the channel that the package lies in, if it does."""
    channel = Path(artifact.path).resolve().parent.parent
    return [channel.as_uri()] if (channel / "noarch/repodata.json").exists() else []

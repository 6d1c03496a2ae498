"""The `audit` verb."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from gpuforge.audit import Context
from gpuforge.audit.allowances import load_allowances
from gpuforge.audit.budgets import load_budgets
from gpuforge.audit.loading import Loadings
from gpuforge.audit.providers import provider
from gpuforge.audit.report import RULES, audit
from gpuforge.audit.results import Audit, audited
from gpuforge.conda.channel_names import channel_names, is_channel
from gpuforge.errors import BadInput
from gpuforge.facts import Artifact
from gpuforge.facts.folders import read_path
from gpuforge.gpu.arch import Arch
from gpuforge.gpu.registry import parse_mixed, project_hardware, unknown_warnings
from gpuforge.project import listed_channels, nearest_settings


def run_audit(
    paths: Sequence[Path],
    *,
    expect_archs: Sequence[str],
    allow: Path | None,
    offline: bool,
    channels: Sequence[str],
    deep: bool,
) -> Audit:
    """Audit all that the paths hold, with the settings in `allow` or in the nearest gpuforge.toml."""
    if deep and offline:
        raise BadInput("--deep fetches requirements, and --offline forbids that", "Leave one of them out.")
    if not paths:
        raise BadInput("there is nothing to audit", "Name a package, a binary or a folder.")
    settings = allow or nearest_settings(Path())
    allowances = load_allowances(settings, RULES) if allow or settings.exists() else []
    with project_hardware(settings):
        expected = parse_mixed(" ".join(expect_archs)) if expect_archs else []
        channels = channel_names(channels) if channels else listed_channels(settings)
        budgets = load_budgets(settings)
        artifacts_by_path = {path: list(read_path(path)) for path in paths}
        everything = [artifact for artifacts in artifacts_by_path.values() for artifact in artifacts]
        loadings = Loadings(everything, deep)
        reports = []
        for path, artifacts in artifacts_by_path.items():
            for artifact in artifacts:
                folder = Path(artifact.path).resolve().parent.parent
                sources = [folder.as_uri(), *channels] if is_channel(folder) else channels
                context = Context(
                    provider(sources, offline, everything),
                    expected,
                    must_have_code=not path.is_dir(),
                    neighbours=everything,
                    loading=partial(loadings.of, channels=sources),
                    budgets=budgets,
                )
                reports.append(audit(artifact, context, allowances))
            if path.is_dir() and (absent := _archs_of_absent_vendors(expected, artifacts)):
                context = Context(provider((), offline=True), absent)
                reports.append(audit(Artifact(str(path), "file"), context, allowances))
        return Audit(tuple(map(audited, reports)), tuple(unknown_warnings(expected)))


def _archs_of_absent_vendors(expected: Sequence[Arch], artifacts: Sequence[Artifact]) -> list[Arch]:
    """Return the architectures of each vendor for which no package has any code.

    A folder rightly holds packages with no GPU code, as long as some have each vendor's.
    """
    codes = [binary.code for artifact in artifacts for binary in artifact.binaries]
    if any(artifact.errors for artifact in artifacts) or any(code.unknown for code in codes):
        return []
    return [arch for arch in expected if not any(code.is_for(arch) for code in codes)]

"""The `audit` verb."""

from collections.abc import Sequence
from pathlib import Path

from gpuforge.audit.allowances import load_allowances
from gpuforge.audit.budgets import load_budgets
from gpuforge.audit.paths import audit_paths
from gpuforge.audit.report import RULES
from gpuforge.audit.results import Audit
from gpuforge.conda.channel_names import channel_names
from gpuforge.errors import BadInput
from gpuforge.gpu.registry import parse_mixed, project_hardware
from gpuforge.project import nearest_settings


def run_audit(
    paths: Sequence[Path],
    *,
    expect_archs: Sequence[str],
    allow: Path | None,
    offline: bool,
    channels: Sequence[str],
    deep: bool,
) -> Audit:
    """Audit the paths, with the allowances and size budgets of `allow` or of the nearest gpuforge.toml."""
    if deep and offline:
        raise BadInput("--deep fetches requirements, and --offline forbids that", "Leave one of them out.")
    if not paths:
        raise BadInput("there is nothing to audit", "Name a package, a binary or a folder.")
    settings = allow or nearest_settings(Path())
    allowances = load_allowances(settings, RULES) if allow or settings.exists() else []
    with project_hardware(settings):
        expected = parse_mixed(" ".join(expect_archs)) if expect_archs else []
        sources = channel_names(channels)
        return audit_paths(paths, expected, allowances, sources, offline, deep, load_budgets(settings))

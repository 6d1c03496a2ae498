"""Applies every rule to a package."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

from gpuforge.audit import (
    Context,
    Fault,
    NotChecked,
    Rule,
    gpu_rules,
    link_rules,
    load_rules,
    package_rules,
    part_rules,
    source_rules,
)
from gpuforge.audit.allowances import Allowance
from gpuforge.facts import Artifact
from gpuforge.util.finding import Finding
from gpuforge.util.text import first_few

_MODULES = (gpu_rules, link_rules, package_rules, part_rules, source_rules)
_DECORATED = [value for module in _MODULES for value in vars(module).values()]
RULES = {rule.id: rule for rule in (*_DECORATED, *load_rules.RULES) if isinstance(rule, Rule)}
# These are about how a package was made. Once it is installed, the loader's rules say whether that matters.
_WARNINGS_ONCE_INSTALLED = (
    "glibc-floor",
    "libstdcxx-floor",
    "host-path",
    "undeclared-library",
    "torch-abi",
    "python-abi",
)
_READ_NO_BINARY = ("clobber", "file-mode", "missing-header", "size-budget", "uninstallable")


@dataclass
class Report:
    """What the rules found in one package."""

    artifact: Artifact
    findings: list[Finding] = field(default_factory=list)
    allowed: dict[Finding, str] = field(default_factory=dict)  # with the reason given
    not_checked: dict[str, str] = field(default_factory=dict)  # rule: why

    @property
    def faults(self) -> list[str]:
        """What could not be read, and the rules that found an error."""
        rules = dict.fromkeys(finding.rule for finding in self.findings if finding.severity == "error")
        return [*self.artifact.errors, *rules]

    @property
    def failed(self) -> bool:
        return bool(self.faults)


def audit(artifact: Artifact, context: Context, allowances: Sequence[Allowance] = ()) -> Report:
    """Apply every rule to a package. A rule that lacks what it needs is reported as not checked."""
    report = Report(artifact)
    for rule in RULES.values():
        # Without its metadata and its whole file list, most rules would report faults that are not there.
        if not artifact.complete:
            report.not_checked[rule.id] = "the package could not be read whole"
            continue
        if rule.id not in _READ_NO_BINARY and artifact.is_for_another_system:
            report.not_checked[rule.id] = (
                f"only Linux binaries are read, and it has {first_few(artifact.foreign)}"
            )
            continue
        try:
            for finding in rule.check(artifact, context):
                if isinstance(finding, Fault):
                    fault = replace(finding, severity=finding.severity or rule.severity)
                    finding = Finding(rule.id, **asdict(fault))
                if artifact.environment and rule.id in _WARNINGS_ONCE_INSTALLED:
                    finding = replace(finding, severity="warning")
                covering = (entry for entry in allowances if entry.covers(artifact.name, finding))
                if allowance := next(covering, None):
                    report.allowed[finding] = allowance.reason
                else:
                    report.findings.append(finding)
        except NotChecked as why:
            report.not_checked[rule.id] = str(why)
    return report

"""Applies every rule to a package."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gpuforge.audit import Context, NotChecked, Rule, gpu_rules, link_rules, load_rules, package_rules
from gpuforge.audit.allowances import Allowance
from gpuforge.facts import Artifact
from gpuforge.util.finding import Finding
from gpuforge.util.text import first_few

RULES = {
    one.id: one
    for module in (gpu_rules, link_rules, package_rules)
    for one in vars(module).values()
    if isinstance(one, Rule)
} | {one.id: one for one in load_rules.RULES}
# These are about how a package was made. Once it is installed, the loader's rules say whether that matters.
_OF_PACKAGING = (
    "glibc-floor",
    "libstdcxx-floor",
    "host-path",
    "undeclared-library",
    "torch-abi",
    "python-abi",
)
_OF_PATHS = ("clobber", "file-mode", "size-budget", "uninstallable")  # the rules that read no binary


@dataclass
class Report:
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
    report = Report(artifact)
    for rule in RULES.values():
        # Without its metadata and its whole file list, most rules would report faults that are not there.
        if not artifact.complete:
            report.not_checked[rule.id] = "the package could not be read whole"
            continue
        if rule.id not in _OF_PATHS and artifact.is_for_another_system:
            report.not_checked[rule.id] = (
                f"only Linux binaries are read, and it has {first_few(artifact.foreign)}"
            )
            continue
        try:
            for fault in rule.check(artifact, context):
                severity = fault.severity or rule.severity
                if artifact.environment and rule.id in _OF_PACKAGING:
                    severity = "warning"
                finding = Finding(rule.id, severity, fault.file, fault.message, fault.fix)
                if allowance := next(
                    (one for one in allowances if one.covers(rule.id, artifact.name, fault.file)), None
                ):
                    report.allowed[finding] = allowance.reason
                else:
                    report.findings.append(finding)
        except NotChecked as why:
            report.not_checked[rule.id] = str(why)
    return report

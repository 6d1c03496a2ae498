"""Prints an audit's findings."""

from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from gpuforge.audit.report import Finding, Report
from gpuforge.cli.output import COLOURS, printable

_SHOWN = 3  # for each rule; --json has them all


def print_findings(findings: Iterable[Finding], console: Console) -> None:
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in sorted(findings, key=lambda finding: finding.severity):
        groups.setdefault((finding.severity, finding.rule), []).append(finding)
    for (severity, rule), alike in groups.items():
        console.print(Text(f"{severity} {rule}", COLOURS[severity]))
        for finding in alike[:_SHOWN]:
            console.print(printable(f"  {finding.file}: {finding.message}"))
        if len(alike) > _SHOWN:
            console.print(f"  and {len(alike) - _SHOWN} more, which --json lists")
        for fix in dict.fromkeys(finding.fix for finding in alike[:_SHOWN]):
            console.print(printable(f"  fix: {fix}"))


def print_report(report: Report, console: Console) -> None:
    print_findings(report.findings, console)
    for finding, reason in report.allowed.items():
        console.print(printable(f"allowed {finding.rule}: {finding.file}: {reason}"))
    for why in dict.fromkeys(report.not_checked.values()):
        rules = [rule for rule, reason in report.not_checked.items() if reason == why]
        console.print(printable(f"not checked: {', '.join(rules)}: {why}"))

"""gpuforge audit"""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from gpuforge import archs
from gpuforge.audit import Context, allowances
from gpuforge.audit.providers import provider
from gpuforge.audit.report import RULES, Report
from gpuforge.audit.report import audit as apply_rules
from gpuforge.cli import options
from gpuforge.cli.findings import print_report
from gpuforge.cli.output import out, print_json, print_table, printable, report
from gpuforge.errors import BadInput
from gpuforge.facts import Artifact, Binary, dotted
from gpuforge.facts.folders import read_path

Paths = Annotated[
    list[Path],
    typer.Argument(metavar="PATH...", help="Packages, wheels, binaries, channels or environments."),
]
Expected = Annotated[
    list[str] | None, typer.Option("--expect-arch", metavar="LIST", help="Such as '8.0;9.0a+PTX' or gfx942.")
]
Allow = Annotated[
    Path | None,
    typer.Option(help="A file of allowed findings.", show_default=f"./{allowances.FILE}, if there is one"),
]
Offline = Annotated[bool, typer.Option("--offline", help="Leave out the rules that need the network.")]


def audit(
    paths: Paths,
    expect_arch: Expected = None,
    allow: Allow = None,
    offline: Offline = False,
    channel: options.Channels = None,
    as_json: options.Json = False,
) -> None:
    """Say what GPU code is in packages and binaries, and what will break."""
    expected = archs.parse_mixed(" ".join(expect_arch)) if expect_arch else []
    accepted = allow or Path(allowances.FILE)
    allowed = allowances.load_allowances(accepted, RULES) if allow or accepted.exists() else []
    channels = options.channel_names(channel)
    found = {path: list(read_path(path)) for path in paths}
    everything = [artifact for artifacts in found.values() for artifact in artifacts]
    reports = []
    for path, artifacts in found.items():
        for artifact in artifacts:
            provided = provider([*_own_channel(artifact), *channels], offline, everything)
            reports.append(
                apply_rules(artifact, Context(provided, expected, not path.is_dir(), everything), allowed)
            )
        # A folder rightly holds packages with no GPU code, as long as some have each vendor's.
        codes = [binary.code for artifact in artifacts for binary in artifact.binaries]
        absent = [arch for arch in expected if not any(code.is_for(arch) or code.unknown for code in codes)]
        if path.is_dir() and absent and not any(artifact.errors for artifact in artifacts):
            reports.append(
                apply_rules(Artifact(str(path), "file"), Context(provider((), True), absent), allowed)
            )

    if as_json:
        print_json({"artifacts": [_as_json(one) for one in reports]})
    else:
        _print(reports)
    unreadable = [f"{artifact.path}: {error}" for artifact in everything for error in artifact.errors]
    for cause in unreadable:
        report(BadInput(printable(cause), "Check the path, or fetch or build the file again."))
    raise typer.Exit(2 if unreadable else int(any(one.failed for one in reports)))


def _own_channel(artifact: Artifact) -> list[str]:
    channel = Path(artifact.path).resolve().parent.parent
    return [channel.as_uri()] if (channel / "noarch/repodata.json").exists() else []


def _file(binary: Binary) -> dict[str, object]:
    code = binary.code
    return {
        "path": binary.path,
        "kind": binary.kind,
        **{
            key: [str(arch) for arch in sorted(getattr(code, key))]
            for key in ("sass", "ptx", "gfx", "unknown")
        },
        "ptx_isa": {str(arch): dotted(isa) for arch, isa in sorted(code.ptx.items())},
        "needed": binary.needed,
        "runpath": binary.runpath,
        **{name.lower(): dotted(binary.versions.get(name)) for name in ("GLIBC", "GLIBCXX", "CXXABI")},
        **{key: getattr(binary, key) for key in ("python_abi", "torch_abi", "string_abi")},
    }


def _as_json(one: Report) -> dict[str, object]:
    return {
        **{key: getattr(one.artifact, key) for key in ("path", "kind", "name", "version", "build", "errors")},
        "files": [_file(binary) for binary in one.artifact.binaries],
        "findings": [asdict(finding) for finding in one.findings],
        "allowed": [asdict(finding) | {"reason": reason} for finding, reason in one.allowed.items()],
        "not_checked": [{"rule": rule, "reason": reason} for rule, reason in one.not_checked.items()],
    }


def _by_age(arch: archs.GfxArch) -> tuple[int, archs.GfxArch]:
    return len(arch.target), arch


def _code(binary: Binary) -> str:
    code = binary.code
    parts = [
        "sm_" + ",".join(str(arch).removeprefix("sm_") for arch in sorted(code.sass)) if code.sass else "",
        *(f"{arch} (ISA {dotted(isa)})" for arch, isa in sorted(code.ptx.items())[-1:]),
        f"and {len(code.ptx) - 1} older PTX" if len(code.ptx) > 1 else "",
        "gfx" + ",".join(str(arch).removeprefix("gfx") for arch in sorted(code.gfx, key=_by_age))
        if code.gfx
        else "",
        *(f"unknown: {what}" for what in sorted(code.unknown)),
    ]
    return " ".join(filter(None, parts)) or "-"


def _rows(artifact: Artifact) -> list[list[str]]:
    """One for each library with GPU code. Past a few, bare kernels and binaries with none share a row."""
    groups: dict[object, list[Binary]] = {}
    crowded = sum(not binary.code for binary in artifact.binaries) > 3
    for binary in sorted(artifact.binaries, key=lambda binary: (not binary.code, binary.path)):
        shares = binary.kind == "kernel" or (crowded and not binary.code)
        groups.setdefault(_code(binary) if shares else id(binary), []).append(binary)
    rows = []
    for first, *others in groups.values():
        floors = (
            max(one.versions.get(name, ()) for one in (first, *others)) for name in ("GLIBC", "GLIBCXX")
        )
        abis = {
            abi
            for one in (first, *others)
            for abi in (one.python_abi, one.torch_abi and f"torch-{one.torch_abi}")
            if abi
        }
        name = first.path.rpartition("/")[2] + (f" and {len(others)} more" if others else "")
        rows.append(
            [name, *(dotted(floor) or "-" for floor in floors), ",".join(sorted(abis)) or "-", _code(first)]
        )
    return rows


def _print(reports: list[Report]) -> None:
    for one in reports:
        artifact = one.artifact
        # In an environment most packages have nothing to say.
        if artifact.environment and not one.findings and not any(binary.code for binary in artifact.binaries):
            continue
        out.print(Text(printable(artifact.label), "bold underline"))
        if artifact.binaries:
            print_table(("file", "glibc", "libstdc++", "ABI", "GPU code"), _rows(artifact))
        elif not artifact.errors:
            out.print("no binaries")
        print_report(one, out)
        out.print()
    counts = Counter(finding.severity for one in reports for finding in one.findings)
    unchecked = sum(len(one.not_checked) for one in reports)
    summary = f"read: {len(reports)}, errors: {counts['error']}, warnings: {counts['warning']}"
    out.print(summary + (f", not checked: {unchecked}" if unchecked else ""))

"""All that the page shows. It is worked out when the page is written, so the page itself decides nothing."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rattler import Version

from gpuforge.advice.candidates import holds_code, summary_of
from gpuforge.advice.solves import SolveChecker
from gpuforge.audit import Context, NotChecked, Provided
from gpuforge.audit.allowances import Allowance, load_allowances
from gpuforge.audit.report import RULES, audit
from gpuforge.conda.channel import Channel
from gpuforge.conda.channel_names import show_channels
from gpuforge.conda.package import Package
from gpuforge.conda.solve_cache import CachingIndex
from gpuforge.conda.specs import override_variable
from gpuforge.conda.standalone_channel import alone, outside_specs
from gpuforge.errors import BadInput, GpuforgeError
from gpuforge.facts import Artifact
from gpuforge.facts.archives import read_archive
from gpuforge.gpu.registry import cards, driver_vendor, parse_mixed, vendors, versioned_driver
from gpuforge.gpu.vendor import Vendor
from gpuforge.machines import Machine, describe, only_platform
from gpuforge.machines.gpu_names import name_patterns
from gpuforge.page.answers import Answers
from gpuforge.page.features import make_menu
from gpuforge.page.table import Table
from gpuforge.page.wheels import WheelAnswers
from gpuforge.util.text import without_secrets
from gpuforge.util.versions import show

_ANY_GLIBC = "2.99"  # the page states the floor instead of asking


def gather(dist: Channel, upstream: Sequence[str], allowances: Path | None) -> dict[str, Any]:
    """Return the data that the page embeds: the hardware tables, the packages and each machine's answers."""
    allowed = load_allowances(allowances, RULES) if allowances else []
    packages = {_read_package(package): package for package in dist.packages.values()}
    table = Table()
    wheels = WheelAnswers(dist.folder, table)
    subdirs = {package.path.parent.name for package in packages.values()}.union(wheels.catalog.platforms)
    by_platform = {
        platform: [
            artifact
            for artifact, package in packages.items()
            if package.path.parent.name in (platform, "noarch")
        ]
        for platform in sorted(subdirs - {"noarch"}) or ["linux-64"]
    }
    platforms, unreached = _solve_platforms(dist, upstream, by_platform, table)
    for platform, artifacts in by_platform.items():
        if wheels.catalog.builds:
            menu = platforms[platform]
            names = [package["name"] for package in (*menu["features"], *menu["others"])]
            menu["wheels"] = wheels.for_platform(platform, _machines_by_gpu(platform), names, menu["choices"])
        platforms[platform]["packages"] = [
            _package_row(artifact, packages[artifact], artifacts, allowed) for artifact in artifacts
        ]
    archs = parse_mixed(" ".join(arch for vendor in vendors() for arch in _arch_names(vendor)))
    owner, driver = driver_vendor(), versioned_driver()
    return {
        "upstream": [without_secrets(channel) for channel in upstream],
        "unreached": unreached,
        "cards": {key: card.arch for key, card in cards().items()},
        "card_names": {key: card.name for key, card in cards().items()},
        "name_patterns": name_patterns(),
        "only_platform": {key: card.platform for key, card in cards().items() if card.platform}
        | {str(arch): only for arch in archs if (only := only_platform(arch))},
        "vendors": {vendor.name: _arch_names(vendor) for vendor in vendors()},
        "commands": {vendor.name: vendor.list_command for vendor in vendors()},
        "driver": {
            "vendor": owner.name,
            "toolkit": owner.toolkit.name,
            "pixi": driver.virtual_package[2:],
            "override": override_variable(driver.virtual_package),
            "command": driver.status_command,
            "pattern": driver.version_pattern,
            "noise": driver.noise_pattern,
            "archs": {
                show(driver.arch_version(arch)): str(arch) for arch in archs if arch.backend == owner.backend
            },
        },
        "drivers": _driver_branches(),
        "platforms": platforms,
        "wheels_unreached": wheels.adviser.is_unreached,
        "wheel_examples": wheels.examples,
        "table": table.rows,
    }


def _solve_platforms(
    dist: Channel, upstream: Sequence[str], by_platform: Mapping[str, list[Artifact]], table: Table
) -> tuple[dict[str, dict[str, Any]], str]:
    """Work out the install advice for each platform, with the upstream channels if they can be read.

    Also returns why they could not be used, or "". Without them, outside dependencies are not checked.
    """

    def solve(channels: Sequence[str]) -> dict[str, dict[str, Any]]:
        return {
            name: _platform_data(channels, name, artifacts, table) for name, artifacts in by_platform.items()
        }

    unreached, needs_others = "", bool(outside_specs(dist))
    names = show_channels(upstream)
    try:
        if upstream or not needs_others:
            return solve([dist.folder.resolve().as_uri(), *(upstream if needs_others else ())]), ""
        unreached = "no other channel was named"
    except GpuforgeError as error:
        # The cause may name folders of this machine, so it goes to the log and not into the page.
        unreached = f"{names} could not be read"
        logging.getLogger(__name__).info("the page's commands are not checked in full: %s", error.cause)
    with alone(dist) as address:
        try:
            return solve([address]), unreached
        except BadInput as error:  # a malformed package, which must not keep a build from ending
            logging.getLogger(__name__).info("the page has no commands: %s", error.cause)
    empty: dict[str, Any] = {"features": [], "others": [], "choices": [], "gpu_packages": []}
    empty |= {"builds": {}, "machines": {}}
    return {name: dict(empty) for name in by_platform}, ""


def _platform_data(
    channels: Sequence[str], platform: str, packages: list[Artifact], table: Table
) -> dict[str, Any]:
    """Return one platform's menu, its packages with GPU code, and the answers for each machine."""
    index = CachingIndex(channels, platform, sorted({artifact.name for artifact in packages}))
    listed = {record.file_name: record for record in index.own_records}
    # A package that the channel's owner has withdrawn is on disk, and not in the index.
    artifacts = {artifact.path: artifact for artifact in packages if artifact.path in listed}
    newest: dict[str, Version] = {}
    summaries = {}
    for record in sorted((listed[file_name] for file_name in artifacts), key=lambda record: record.version):
        newest[record.name.source] = record.version
        summaries[record.name.source] = summary_of(record)
    current = [
        artifact for artifact in artifacts.values() if listed[artifact.path].version == newest[artifact.name]
    ]
    menu = make_menu(current)
    gpu_packages = list(filter(holds_code, current))
    answers = Answers(SolveChecker(channels, open_index=lambda _: index, artifacts=artifacts), platform, menu)
    machines = _store_machines(platform, answers, gpu_packages, table)
    index.save()
    return {
        "features": [{"name": name, "summary": summaries[name]} for name in menu.features],
        "others": [{"name": name, "summary": summaries[name]} for name in menu.others],
        "builds": menu.builds,
        "choices": [",".join(choice) for choice in menu.choices],
        "gpu_packages": [_gpu_package_row(artifact) for artifact in gpu_packages],
        "machines": machines,
    }


def _arch_names(vendor: Vendor[Any]) -> list[str]:
    """Return the vendor's GPU architectures, such as sm_90, without families such as gfx11-generic."""
    names = dict.fromkeys([*vendor.known_archs(), *(card.arch for card in vendor.cards.values())])
    return [name for name in names if "-" not in name]


def _driver_branches() -> dict[str, int]:
    """Return the driver series that came with each toolkit release, newest first: {"12.4": 550, ...}."""
    branches = sorted(versioned_driver().branches.items(), reverse=True)
    return {show(release): branch for branch, release in branches}


def _read_package(package: Package) -> Artifact:
    artifact = read_archive(package.path)
    artifact.describe_conda(package.index)  # also for one whose payload is damaged
    artifact.path = package.path.name  # the page is published, and the builder's folders are not
    return artifact


def _gpu_package_row(artifact: Artifact) -> dict[str, object]:
    """Return a package's name, version and build, and whether it has code for each vendor."""
    codes = [binary.code for binary in artifact.binaries]
    return {
        "name": artifact.name,
        "version": artifact.version,
        "build": artifact.build,
        **{
            vendor.name: any(code.of(vendor.backend) or code.unknown for code in codes)
            for vendor in vendors()
        },
    }


def _store_machines(
    platform: str, answers: Answers, gpu_packages: list[Artifact], table: Table
) -> dict[str, int]:
    """Store the page's entry for each machine in the table, and return its position by the machine's key.

    An entry points to the install advice for each menu choice, and to a verdict for each package with GPU
    code. That of an impossible machine is a string that says why. Keys are like `sm_90 12.4` and `none`.
    """
    positions: dict[str, int] = {}
    for machines, refusals in _machines_by_gpu(platform):
        positions |= {key: table.add(refusal) for key, refusal in refusals.items()}
        rows = answers.for_drivers(list(machines.values())) if machines else []
        previous, advice = None, 0
        for (key, machine), row in zip(machines.items(), rows, strict=True):
            if row is not previous:  # neighbouring drivers with the same answers share one row
                previous, advice = row, table.add([table.add_answer(answer) for answer in row])
            verdicts = [table.add(verdict) for verdict in answers.for_gpu_packages(gpu_packages, machine)]
            positions[key] = table.add({"choices": advice, "gpu_packages": verdicts})
    return positions


def _machines_by_gpu(platform: str) -> Iterator[tuple[dict[str, Machine], dict[str, str]]]:
    """For each GPU, yield a machine for each driver that supports it, and an error text for each other.

    Both are keyed by GPU and driver, as in `sm_90 12.4`.
    """
    with_driver = _arch_names(driver_vendor())
    for arch in ("none", *(arch for vendor in vendors() for arch in _arch_names(vendor))):
        machines, refusals = {}, {}
        for driver in _driver_branches() if arch in with_driver else [None]:
            key = f"{arch} {driver}" if driver else arch
            try:
                machine = describe(arch, driver, _ANY_GLIBC)
            except BadInput as error:
                refusals[key] = f"{error.cause[0].upper()}{error.cause[1:]}. {error.fix}"
                continue
            if machine.platform in (platform, Machine.platform):  # some GPUs come with one processor only
                machines[key] = replace(machine, platform=platform)
        yield machines, refusals


def _refuse_to_fetch(artifact: Artifact) -> Provided:
    """Stand in for the audit's look-up of dependencies' files, so that it reports "not checked"."""
    raise NotChecked("it needs other channels' files, which are not fetched for the page")


def _package_row(
    artifact: Artifact, package: Package, same_platform: Sequence[Artifact], allowances: Sequence[Allowance]
) -> dict[str, object]:
    """Return a package's row for the page, with the findings of an offline audit."""
    neighbours = [neighbour for neighbour in same_platform if neighbour is not artifact]
    report = audit(artifact, Context(_refuse_to_fetch, neighbours=neighbours), allowances)
    report.not_checked.setdefault("arch-missing", "only a build knows what its variant declares")
    findings = [
        *report.findings,
        *(replace(finding, fix=f"Accepted by the project: {why}") for finding, why in report.allowed.items()),
    ]
    return {
        "name": artifact.name,
        "version": artifact.version,
        "build": artifact.build,
        "size": package.path.stat().st_size,
        "errors": artifact.errors,
        "findings": [asdict(finding) for finding in findings],
        "not_checked": report.not_checked,
    }

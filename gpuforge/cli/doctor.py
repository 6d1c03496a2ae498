"""gpuforge doctor"""

import os
import platform
import shlex
import sys
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from gpuforge.cli import options
from gpuforge.cli.findings import print_findings
from gpuforge.cli.output import out, print_json, print_table, printable
from gpuforge.errors import BadInput, GpuforgeError
from gpuforge.facts import Artifact
from gpuforge.facts.folders import is_environment, read_environment
from gpuforge.hardware import show
from gpuforge.machines import Machine, describe
from gpuforge.machines.detect import Detected, detect
from gpuforge.machines.table import Case, to_toml
from gpuforge.machines.verdicts import Verdict, judge

Name = Annotated[
    str | None, typer.Argument(help="Print the command that installs this package's best build.")
]
Prefix = Annotated[
    Path | None, typer.Option("--prefix", "-p", help="An environment.", show_default="the active one")
]
Save = Annotated[Path | None, typer.Option(help="Add this machine to a file, for verify --machines.")]


def doctor(
    name: Name = None,
    prefix: Prefix = None,
    channel: options.Channels = None,
    gpu: options.Gpu = None,
    driver: options.Driver = None,
    glibc: options.Glibc = None,
    deep: options.Deep = False,
    save: Save = None,
    as_json: options.Json = False,
) -> None:
    """Say what this machine has, and which installed packages cannot run on it."""
    if prefix and not is_environment(prefix):
        raise BadInput(
            f"{prefix} is not a conda or virtual environment", "Give the folder that holds its bin/."
        )
    if (driver or glibc) and not gpu:
        raise BadInput(
            "--driver and --glibc describe another machine, and need --gpu", "Add it; it may be none."
        )
    found = Detected(describe(gpu, driver, glibc)) if gpu else detect()
    machine = found.machine
    if save:
        with save.open("a", encoding="utf-8") as stream:
            stream.write(
                "\n" * bool(stream.tell()) + to_toml(str(machine) if gpu else platform.node(), machine)
            )
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or sys.prefix
    prefix = prefix or (None if name else Path(active))
    packages = _examine(prefix, found) if prefix else {}
    command = _install_command(name, channel, machine, deep) if name else None

    if as_json:
        rows = [
            {
                "name": one.name,
                "version": one.version,
                "kind": one.kind,
                "verdict": its.kind,
                "reason": its.reason,
            }
            for one, its in packages.items()
        ]
        print_json(
            {
                "machine": _as_json(found),
                "packages": rows,
                "findings": [asdict(one) for one in found.findings],
                "install": command,
            }
        )
    else:
        out.print(f"machine: {machine}")
        if not gpu:
            memlock = "unlimited" if found.memlock is None else f"{found.memlock >> 10} KiB"
            out.print(f"RDMA devices: {', '.join(found.rdma) or 'none'}; memlock: {memlock}")
        if prefix:
            out.print(f"environment: {prefix}" + ("\n" if packages else ", which has no GPU code"))
        if packages:
            print_table(
                ("package", "verdict", "reason"),
                [
                    (one.label, its.kind, its.reason.removeprefix(f"{one.label}: "))
                    for one, its in packages.items()
                ],
            )
        print_findings(found.findings, out)
        if command:
            out.print(command)
    raise typer.Exit(int(any(verdict.kind == "fails" for verdict in packages.values())))


def _examine(prefix: Path, found: Detected) -> dict[Artifact, Verdict]:
    """The packages that hold GPU code, or cannot load."""
    artifacts = list(read_environment(prefix, lambda name: ".so" in name or name.startswith("bin/")))
    for artifact in artifacts:
        for error in artifact.errors:
            found.warn("unreadable", artifact.label, error, "Install it again.")
    verdicts = {artifact: judge([artifact], found.machine, every_gpu=False) for artifact in artifacts}
    torch = next((artifact for artifact in artifacts if artifact.name in ("torch", "pytorch")), None)
    libraries = (name for artifact in artifacts for name in artifact.members)
    if (
        torch
        and found.machine.gpus
        and not any(name.endswith(("libtorch_cuda.so", "libtorch_hip.so")) for name in libraries)
    ):
        fix = "Install a GPU build: 'pytorch=*=cuda*' from conda-forge, or pip's for CUDA or ROCm."
        found.warn("cpu-torch", torch.label, f"it is CPU-only, beside {found.machine.gpus[0]}", fix)
    ranked = sorted(verdicts.items(), key=lambda pair: -pair[1].rank)
    return {artifact: verdict for artifact, verdict in ranked if verdict.kind != "cpu"}


def _install_command(name: str, channel: list[str] | None, machine: Machine, deep: bool) -> str:
    from gpuforge.machines.verify import Verifier  # slow to load, and only this needs it

    channels = options.with_conda_forge(channel)
    verifier, specs, notes = Verifier(options.channel_names(channels), deep=deep), list[str](), list[str]()
    vendors = [tuple(gpus) for _, gpus in groupby(sorted(machine.gpus, key=str), type)]
    for gpus in vendors or [()]:
        case = Case(name, replace(machine, gpus=gpus), machine.driver, (name,))
        outcome = verifier.verify(case)
        if gpus and not outcome.verdict.runs:
            outcome = verifier.find_working(case, everywhere=True) or outcome
        specs += [] if outcome.unmet else outcome.case.specs
        if outcome.unmet or (gpus and not outcome.verdict.runs):
            notes.append(f"no build runs on {gpus[0] if gpus else 'it'}: {outcome.verdict.reason}")
        elif outcome.unread:
            notes.append(f"not read, without --deep: {', '.join(outcome.unread)}")
    if not specs:
        raise GpuforgeError(
            f"{name} on {machine}: {notes[0]}", "Check its name and -c, or build it for this GPU."
        )
    flags = [word for one in channels for word in ("-c", one)]
    command = shlex.join(["conda", "install", *flags, *dict.fromkeys(specs)])
    return command + "".join(f"  # {printable(note)}" for note in notes)


def _as_json(found: Detected) -> dict[str, object]:
    machine = found.machine
    return {
        "gpus": [str(gpu) for gpu in machine.gpus],
        "driver": machine.driver and show(machine.driver),
        "glibc": show(machine.glibc),
        "platform": machine.platform,
        **{key: getattr(found, key) for key in ("rdma", "memlock", "others")},
    }

"""gpuforge doctor"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from gpuforge import api
from gpuforge.cli import options
from gpuforge.cli.diagnosis import print_diagnosis
from gpuforge.cli.output import print_json, warn
from gpuforge.cli.repairs import confirm_plan, print_repairs
from gpuforge.errors import BadInput

Name = Annotated[
    str | None,
    typer.Argument(metavar="[PACKAGE]", help="Print the command that installs this package's best build."),
]
Save = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Add this machine to a file, for verify --machines.")
]
Run = Annotated[
    bool, typer.Option("--run", help="Also import the GPU packages, and use the GPU through each framework.")
]
Channels = Annotated[
    list[str] | None,
    typer.Option("--channel", "-c", metavar="NAME", help="A conda channel to look in. Repeatable."),
]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", help="The time that --run gives each package.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show every verdict, error and warning.")]
Report = Annotated[
    bool, typer.Option("--report", help="Print Markdown for a bug report, with nothing that names you.")
]
Fix = Annotated[bool, typer.Option("--fix", help="Show a plan, ask, run the installer, and check again.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="With --fix, do not ask.")]


def doctor(
    name: Name = None,
    prefix: options.Prefix = None,
    channel: Channels = None,
    gpu: options.Gpu = None,
    driver: options.Driver = None,
    glibc: options.Glibc = None,
    deep: options.Deep = False,
    save: Save = None,
    run: Run = False,
    timeout: Timeout = 120,
    fix: Fix = False,
    yes: Yes = False,
    verbose: Verbose = False,
    report: Report = False,
    as_json: options.Json = False,
) -> None:
    """Say what this machine has, and which installed packages cannot run on it."""
    if report and as_json:
        raise BadInput("--report and --json ask for different formats", "Give one of them.")
    if yes and not fix:
        raise BadInput("--yes answers the question that --fix asks", "Add --fix, or leave out --yes.")
    result = api.doctor(
        name,
        prefix=prefix,
        gpu=gpu or (),
        driver=driver,
        glibc=glibc,
        channels=channel or (),
        deep=deep,
        save=save,
        run=run,
        timeout=timeout,
        fix=fix and partial(confirm_plan, yes=yes),
    )
    warn(result.warnings)
    if as_json:
        keys = ("ok", "answer", "faults", "machine", "packages", "findings", "runs", "install", "warnings")
        print_json({key: getattr(result, key) for key in (*keys, "repairs", "undo")})
    elif report:
        print(api.bug_report(result))
    else:
        if fix:
            print_repairs(result)
        print_diagnosis(result, verbose)
    raise typer.Exit(0 if result.ok else 1)

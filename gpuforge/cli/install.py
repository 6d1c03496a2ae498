"""gpuforge install"""

import signal
from dataclasses import fields
from pathlib import Path
from typing import Annotated

import typer

from gpuforge import api
from gpuforge.cli import options
from gpuforge.cli.output import out, print_json, warn
from gpuforge.util.text import first_few, printable

Specs = Annotated[
    list[str] | None,
    typer.Argument(metavar="[SPEC]...", help="NAME, NAME==VERSION, git+URL, a folder, a wheel or an sdist."),
]
Gpus = Annotated[
    list[str] | None,
    typer.Option(
        "--gpu", metavar="LIST", help="The GPUs to run on, such as a100,h100.", show_default="this machine's"
    ),
]
Editable = Annotated[
    list[str] | None,
    typer.Option("--editable", "-e", metavar="DIR", help="A project to run from its folder. Repeatable."),
]
Requirements = Annotated[
    list[Path] | None,
    typer.Option("--requirement", "-r", metavar="FILE", help="A requirements file of pip's. Repeatable."),
]
Indexes = Annotated[
    list[str] | None,
    typer.Option(
        "--index",
        "--extra-index-url",
        metavar="URL",
        help="An index to search before the usual ones. Repeatable.",
    ),
]
IndexUrl = Annotated[
    str | None, typer.Option("--index-url", "-i", metavar="URL", help="An index to search in place of PyPI.")
]
NoIndex = Annotated[bool, typer.Option("--no-index", help="Search only the --find-links.")]
Upgrade = Annotated[
    bool, typer.Option("--upgrade", "-U", help="Replace a named package if there is a newer release.")
]
NoDeps = Annotated[bool, typer.Option("--no-deps", help="Install only the named packages.")]
# Projects' READMEs give these to pip, against faults that this verb does not have.
Needless = Annotated[bool, typer.Option("--no-build-isolation", "--no-cache-dir", hidden=True)]
FindLinks = Annotated[
    list[str] | None,
    typer.Option(
        "--find-links", "-f", metavar="DIR", help="A folder or page of wheels or sdists. Repeatable."
    ),
]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="DIR", help="Also save the wheels there, as an index."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan, and build and change nothing.")]

_ORIGINS = {
    "prebuilt": "a prebuilt wheel",
    "kept": "a wheel built earlier",
    "built": "built from its sources",
}
_OTHERS = {"add": "+ as required:", "replace": "~ to go with it:", "remove": "- no longer used:"}


def install(
    specs: Specs = None,
    prefix: options.Prefix = None,
    gpu: Gpus = None,
    driver: options.Driver = None,
    editable: Editable = None,
    requirement: Requirements = None,
    index: Indexes = None,
    find_links: FindLinks = None,
    index_url: IndexUrl = None,
    no_index: NoIndex = False,
    upgrade: Upgrade = False,
    no_deps: NoDeps = False,
    channel: options.Channels = None,
    needless: Needless = False,
    output: Output = None,
    dry_run: DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Put a GPU package that runs into an environment, prebuilt or built from its sources."""
    # A batch job's time limit and a closed terminal then undo the changes, as Ctrl-C does.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    result = api.install(
        specs or (),
        prefix=prefix,
        gpus=gpu or (),
        driver=driver,
        editable=editable or (),
        requirements=requirement or (),
        indexes=index or (),
        find_links=find_links or (),
        index_url=index_url,
        no_index=no_index,
        upgrade=upgrade,
        no_deps=no_deps,
        channels=channel or (),
        output=output,
        dry_run=dry_run,
    )
    warn(result.warnings)
    if as_json:
        print_json({field.name: getattr(result, field.name) for field in fields(result)})
    else:
        for line in _lines(result):
            out.print(printable(line))


def _lines(result: api.Installation) -> list[str]:
    torch = f", torch {result.torch}" if result.torch else ""
    lines = [f"{result.environment}: Python {result.python}{torch}, {result.machine}"]
    lines += [f"  skipped {file.file}: {file.reason}" for file in result.skipped]
    main = [step for step in result.packages if step.is_named or step.origin in ("built", "kept")]
    lines += [f"  {_describe(step, result.dry_run)}" for step in main]
    for action, lead in _OTHERS.items():
        others = [step for step in result.packages if step not in main and step.action == action]
        if others:
            lines.append(f"  {lead} {first_few([f'{step.name} {step.version}' for step in others])}")
    if result.toolkit:
        lines.append(f"  compiler: {result.toolkit}")
    if result.deferred:
        lines.append(f"  then, against that framework: {', '.join(result.deferred)}")
    if result.saved:
        lines.append(f"Saved {first_few([path.name for path in result.saved])}.")
    if result.dry_run:
        lines.append("Nothing was changed (--dry-run).")
    elif all(step.action == "leave" for step in result.packages):
        lines.append("Nothing needed to change.")
    else:
        lines.append(
            f"Installed, and imported {first_few(result.imported)}." if result.imported else "Installed."
        )
    return lines


def _describe(step: api.InstallStep, dry_run: bool) -> str:
    if step.action == "leave":
        return f"= {step.name} {step.version} is installed already"
    origin = f"to be {_ORIGINS['built']}" if dry_run and step.origin == "built" else _ORIGINS[step.origin]
    code = f" ({step.verdict})" if step.verdict in ("native", "ptx", "partial") else ""
    if step.action == "add":
        return f"+ {step.name} {step.version}, {origin}{code}"
    reason = f" ({step.reason})" if step.reason else ""
    return f"~ {step.name} {step.version}, {origin}{code}, in place of {step.old_version}{reason}"

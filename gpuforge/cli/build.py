"""gpuforge build"""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from gpuforge.channel import Channel, locked
from gpuforge.cli import options
from gpuforge.cli.output import describe, err, out, print_json, print_table, short_path
from gpuforge.cli.progress import Progress
from gpuforge.errors import GpuforgeError
from gpuforge.plan import Build, make_plan
from gpuforge.project import Project
from gpuforge.resources import default_jobs
from gpuforge.runner import Result, Runner
from gpuforge.staleness import Status, assess, leftovers

Jobs = Annotated[
    int | None,
    typer.Option(
        "--jobs",
        "-j",
        min=1,
        envvar="MAX_JOBS",
        help="Cores to use in all.",
        show_default="by cores and free memory",
    ),
]
KeepGoing = Annotated[bool, typer.Option("--keep-going", "-k", help="After a failure, build the rest.")]


def build(
    selectors: options.Selectors = None,
    jobs: Jobs = None,
    keep_going: KeepGoing = False,
    update: options.Update = False,
    project: options.ProjectFolder = Path(),
    output: options.Dist = None,
    channel: options.Channels = None,
    target_platform: options.TargetPlatform = None,
    as_json: options.Json = False,
) -> None:
    """Build and test what is stale, into the channel dist/."""
    opened, selectors = options.open_project(project, output, channel, target_platform), selectors or []
    try:
        with locked(
            opened.dist, lambda: err.print(f"Waiting for another build into {opened.dist} to end...")
        ):
            dist = Channel(opened.dist)
            dist.sync()
            results = _build(opened, dist, selectors, update, jobs or default_jobs(), keep_going)
            sizes = {key: package.path.stat().st_size for key, package in dist.packages.items()}
    except KeyboardInterrupt:
        err.print("Interrupted. Finished packages are kept; run the command again to go on.")
        raise typer.Exit(130) from None

    sized = {
        one: sizes[one.output.path] for one, result in results.items() if result.outcome in ("built", "fresh")
    }
    refresh = _refresh_line(opened, results)
    if as_json:
        rows = [describe(one) | _fields(result) | {"size": sized.get(one)} for one, result in results.items()]
        print_json({"channel": str(opened.dist), "builds": rows, "refresh": refresh})
    else:
        _print_results(opened, results, sized, refresh)
    if failed := [one.output.label for one, result in results.items() if result.outcome == "failed"]:
        raise GpuforgeError(f"{', '.join(failed)} failed", "Mend the error shown above, and build again.")


def _build(
    project: Project, dist: Channel, selectors: Sequence[str], update: bool, jobs: int, keep_going: bool
) -> dict[Build, Result]:
    plan = make_plan(project)
    statuses = assess(plan, plan.select(selectors), dist, update, insist=selectors)
    _refuse_unavailable(statuses, selectors)
    progress = Progress(sum(status.state == "stale" for status in statuses.values()))
    with progress.shown():
        results = Runner(plan, statuses, dist, progress).run(jobs, keep_going)
    # A dropped variant's packages would go on winning solves, with old code.
    if not selectors and not any(result.outcome == "failed" for result in results.values()):
        for key in leftovers(plan, dist):
            dist.remove([key])
            err.print(f"removed {key}, which no variant gives any more")
    return results


def _refuse_unavailable(statuses: Mapping[Build, Status], selectors: Sequence[str]) -> None:
    """An optional variant may be passed over, but not when it was asked for by name."""
    for name in selectors:
        packages = [status for one, status in statuses.items() if one.output.name == name]
        refused = [status for one, status in statuses.items() if name in one.variant_names]
        refused += packages if all(status.state == "unavailable" for status in packages) else []
        for status in refused:
            if status.state == "unavailable":
                raise GpuforgeError(
                    f"{name} cannot be built: {status.reason}", "Add a channel that has it with -c."
                )


def _fields(result: Result) -> dict[str, object]:
    log = result.log and str(result.log)
    return {"result": result.outcome, "reason": result.reason, "seconds": result.seconds, "log": log}


def _channel_flags(project: Project) -> list[str]:
    return [word for channel in (short_path(project.dist), *project.channels) for word in ("-c", channel)]


def _refresh_line(project: Project, results: Mapping[Build, Result]) -> str | None:
    """A rebuilt package keeps its name, so `conda update` sees nothing to do."""
    names = dict.fromkeys(one.output.name for one, result in results.items() if result.replaced)
    return (
        shlex.join(["conda", "install", "--force-reinstall", *_channel_flags(project), *names])
        if names
        else None
    )


def _print_results(
    project: Project, results: Mapping[Build, Result], sizes: Mapping[Build, int], refresh: str | None
) -> None:
    rows = [
        (
            one.output.name,
            one.output.build,
            result.outcome,
            "" if result.seconds is None else f"{result.seconds:.0f} s",
            decimal(sizes[one]) if one in sizes else "",
            result.reason if result.outcome in ("skipped", "unavailable") else "",
        )
        for one, result in results.items()
    ]
    print_table(("package", "build", "result", "time", "size", "note"), rows)
    if any(result.log for result in results.values()):
        out.print(f"\nLogs: {project.scratch / 'logs'}")
    if sizes:
        out.print(f"Install: {shlex.join(['conda', 'install', *_channel_flags(project)])} PACKAGE")
    if sizes and " " in str(project.dist):
        out.print("conda reads this channel, but mamba refuses a path with a space; for it, use --output.")
    if refresh:
        out.print(f"Refresh an environment (name only the packages that it has):\n  {refresh}")

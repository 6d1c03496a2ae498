"""gpuforge verify"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from gpuforge import api
from gpuforge.cli import options
from gpuforge.cli.output import out, print_json, print_table, warn
from gpuforge.errors import GpuforgeError

Specs = Annotated[
    list[str] | None, typer.Argument(metavar="[SPEC]...", help="What to install.", show_default=False)
]
Machines = Annotated[
    Path | None, typer.Option(help="A file of machines.", show_default="variants/machines.toml")
]
Platform = Annotated[
    str | None, typer.Option(help="Such as linux-aarch64.", show_default="linux-64, or that of an Arm card")
]
Archspec = Annotated[
    str | None,
    typer.Option(help="The machine's processor, such as x86_64_v3.", show_default="the platform's baseline"),
]
Solver = Annotated[
    Literal["rattler", "conda", "micromamba", "uv"],
    typer.Option(help="They can disagree. With uv, SPEC is for pip, and --channel is an index of wheels."),
]
Python = Annotated[str | None, typer.Option(help="For uv: such as 3.12.", show_default="gpuforge's own")]


def verify(
    specs: Specs = None,
    channel: options.Channels = None,
    gpu: options.Gpu = None,
    driver: options.Driver = None,
    glibc: options.Glibc = None,
    machines: Machines = None,
    solver: Solver = "rattler",
    deep: options.Deep = False,
    project: options.ProjectFolder = Path(),
    target_platform: Platform = None,
    as_json: options.Json = False,
    recipe: options.Recipes = None,
    variant_config: options.VariantConfigs = None,
    archspec: Archspec = None,
    python: Python = None,
) -> None:
    """Solve for a described machine, and say whether the result runs on its GPU.

    With no machine, check the project's variants/machines.toml against its dist/.
    """
    verification = api.verify(
        specs or (),
        gpu=gpu or (),
        driver=driver,
        glibc=glibc,
        archspec=archspec,
        target_platform=target_platform,
        machines=machines,
        channels=channel or (),
        solver=solver,
        deep=deep,
        python=python,
        project=project,
        recipes=recipe or (),
        variant_configs=variant_config or (),
    )
    warn(verification.warnings)
    results = verification.results
    if as_json:
        print_json(asdict(verification))
    else:
        rows = [(one.machine, one.verdict, _shortened(one, len(results))) for one in results]
        print_table(("machine", "verdict", "reason"), rows)
    if unmet := [f"{one.machine}: {'; '.join(one.unmet)}" for one in results if one.unmet]:
        raise GpuforgeError("\n".join(unmet), "Ask for another build, or mend the recipe or the variant.")
    if not as_json and not specs:
        who = f"All {len(results)} machines get what they" if len(results) > 1 else "The machine gets what it"
        out.print(f"\n{who} must.")


def _shortened(result: api.MachineResult, rows: int) -> str:
    """A solver's explanation is long, and has its cause at the end."""
    if result.verdict == "unsolvable" and rows > 1 and len(result.reason) >= 240:
        return f"...{result.reason[-160:]} (--json has it all)"
    return result.reason

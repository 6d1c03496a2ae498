"""gpuforge run"""

from typing import Annotated

import typer

from gpuforge import api
from gpuforge.cli import options

Command = Annotated[
    list[str] | None,
    typer.Argument(metavar="-- COMMAND...", help="The program and its arguments.", show_default=False),
]
Libraries = Annotated[
    list[str] | None,
    typer.Option(
        "--with",
        metavar="SPEC",
        help="A conda package to compile against, such as libcurand-dev. Repeatable.",
        show_default=False,
    ),
]


def run(
    command: Command = None,
    environment: options.Prefix = None,
    gpu: options.Gpu = None,
    driver: options.Driver = None,
    libraries: Libraries = None,
    channel: options.Channels = None,
) -> None:
    """Run a command with the compilers that suit an environment and its GPUs."""
    api.run(
        command or (),
        environment=environment,
        gpu=gpu,
        driver=driver,
        libraries=libraries or (),
        channels=channel or (),
        replace_process=True,
    )

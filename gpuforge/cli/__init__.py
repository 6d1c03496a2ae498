"""The command line: the only layer that prints."""

import errno
import sys

import typer

from gpuforge.cli import build, matrix
from gpuforge.cli.output import report
from gpuforge.errors import GpuforgeError

app = typer.Typer(
    name="gpuforge",
    help="Declared CUDA and ROCm variants in, a tested conda channel out.",
    epilog="Example: gpuforge build 'rocm*'",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(epilog="Example: gpuforge matrix 'cuda*' --json")(matrix.matrix)
app.command(epilog="Example: gpuforge build 'rocm*' --keep-going")(build.build)


def main() -> None:
    try:
        app(prog_name="gpuforge")
    except GpuforgeError as error:
        report(error)
        sys.exit(error.exit_status)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        fix = "Free some space" if full else "Check that path and its permissions"
        place = error.filename2 or error.filename
        cause = f"{place}: {error.strerror}" if place else error.strerror or str(error)
        report(GpuforgeError(cause, f"{fix}, and run the command again. What was finished is kept."))
        sys.exit(1)

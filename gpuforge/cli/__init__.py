"""The command line: the only layer that prints."""

import errno
import io
import logging
import sys
from importlib import import_module

import typer

from gpuforge.cli.output import report
from gpuforge.errors import GpuforgeError

_EXAMPLES = {
    "matrix": "'cuda*' --json",
    "build": "'rocm*' --keep-going",
    "audit": "dist --expect-arch '8.0;9.0'",
    "verify": "llama.cpp -c conda-forge --gpu h100 --driver 12.4",
    "doctor": "-c ./dist mylib",
    "init": "--backends cpu,cuda",
    "ci": "--check",
    "publish": "/srv/channel",
}


def _app() -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    summary = "Declared CUDA and ROCm variants in, a tested conda channel out."
    app.callback(help=summary, epilog="Example: gpuforge build 'rocm*'")(lambda: None)
    # Only the verb that was asked for is imported, which halves the time to start.
    for verb in [verb for verb in sys.argv[1:2] if verb in _EXAMPLES] or _EXAMPLES:
        command = getattr(import_module(f"gpuforge.cli.{verb}"), verb)
        app.command(epilog=f"Example: gpuforge {verb} {_EXAMPLES[verb]}")(command)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a locale that cannot spell a name
    progress = logging.getLogger("gpuforge")
    progress.addHandler(logging.StreamHandler())
    progress.setLevel(logging.INFO)
    try:
        _app()(prog_name="gpuforge")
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

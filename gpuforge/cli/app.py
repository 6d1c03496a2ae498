"""Puts the verbs together, and turns errors into messages and exit statuses."""

import errno
import io
import logging
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup

from gpuforge import __version__
from gpuforge.cli.output import NoticeHandler, report
from gpuforge.errors import GpuforgeError

# The verbs under the headings of --help, each with the arguments of its example.
_VERBS = {
    "For maintainers of a library": {
        "init": "--backends cpu,cuda",
        "matrix": "'cuda*' --json",
        "build": "'rocm*' --keep-going",
        "shell": "cuda129 -- bash conda_build.sh",
        "split": "--dry-run",
        "diff": "/srv/channel dist",
        "ci": "--check",
        "publish": "/srv/channel",
    },
    "For users of GPU packages": {
        "install": "mylib --gpu a100,h100 --driver 535",
        "doctor": "-c ./dist mylib",
        "run": "-- python train.py",
        "slim": ".venv --gpu h100",
    },
    "For both": {
        "audit": "dist --expect-arch '8.0;9.0'",
        "verify": "llama.cpp -c conda-forge --gpu h100 --driver 12.4",
        "clean": "--dry-run",
    },
}


class _GroupedVerbs(TyperGroup):
    """Lists the verbs by who uses them, each with the whole first line of its help."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for heading, verbs in _VERBS.items():
            rows = [(verb, (self.commands[verb].help or "").partition("\n")[0]) for verb in verbs]
            with formatter.section(heading):
                formatter.write_dl(rows)


class _Verb(TyperCommand):
    """Shows each argument as a person types it. Typer would add its Python type and more brackets."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(name for name, _ in self._arguments())]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        options = [param for param in self.get_params(ctx) if not isinstance(param, TyperArgument)]
        option_rows = [row for option in options if (row := option.get_help_record(ctx))]
        for heading, rows in (("Arguments", self._arguments()), ("Options", option_rows)):
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)

    def _arguments(self) -> list[tuple[str, str]]:
        arguments = [param for param in self.params if isinstance(param, TyperArgument)]
        return [(argument.metavar or "", argument.help or "") for argument in arguments]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"gpuforge {__version__}")
        raise typer.Exit


_Version = Annotated[
    bool, typer.Option("--version", help="Print the version.", callback=_show_version, is_eager=True)
]


def _top(version: _Version = False) -> None:
    """Turn a GPU project into a tested conda channel and wheel index, and say what runs on which GPU."""


def make_app(only: str = "") -> typer.Typer:
    """Return the command line, in which each verb is the function of its name in the module of its name.

    If `only` is a verb, the others are left out, which saves importing them.
    """
    examples = {verb: example for verbs in _VERBS.values() for verb, example in verbs.items()}
    app = typer.Typer(
        cls=_GroupedVerbs,
        rich_markup_mode=None,  # rich's boxes cut long words, and show each argument's Python type
        subcommand_metavar="VERB [ARGS]...",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(epilog="Example: gpuforge build 'rocm*'")(_top)
    for verb in [only] if only in examples else examples:
        command = getattr(import_module(f"gpuforge.cli.{verb}"), verb)
        # Whatever follows the program that `run` is given belongs to that program.
        settings = {"allow_interspersed_args": verb != "run"}
        epilog = f"Example: gpuforge {verb} {examples[verb]}"
        app.command(cls=_Verb, epilog=epilog, context_settings=settings)(command)
    return app


def run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a locale that cannot spell a name
    notices = logging.getLogger("gpuforge")
    notices.addHandler(NoticeHandler())
    notices.setLevel(logging.INFO)
    try:
        make_app("".join(sys.argv[1:2]))(prog_name="gpuforge")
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

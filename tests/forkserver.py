"""Runs gpuforge in a process that is forked from one which has already imported it.

Importing takes longer than most commands do on a toy project. Each command still gets a process of its own,
with its own environment, folder and module state.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
# Python and the C library read these once, as a process starts.
STARTUP_VARIABLES = ("PYTHON", "LANG", "LC_", "LD_", "TZ")

CONTEXT = multiprocessing.get_context("forkserver")
# Not gpuforge.cli, whose consoles read the environment when they are imported.
VERBS = ("audit", "build", "diff", "doctor", "init", "publish", "slim", "split", "verify")
MODULES = [f"gpuforge.{verb}.command" for verb in VERBS] + ["gpuforge.api", "gpuforge.page.data"]
CONTEXT.set_forkserver_preload([__name__, *MODULES, "typer", "rich.console", "rich.table"])


def startup_state(env):
    """Return what a forked process would get from the server and not from its caller."""
    variables = {name: value for name, value in env.items() if name.startswith(STARTUP_VARIABLES)}
    if variables.get("PYTHONPATH") == str(ROOT):
        del variables["PYTHONPATH"]
    os.umask(umask := os.umask(0o022))
    return variables, umask


SERVER_STATE = startup_state(os.environ)


def can_fork(env, cwd):
    """Tell whether a fork would behave as a new `python -m gpuforge` would."""
    is_other_checkout = cwd != ROOT and (cwd / "gpuforge").exists()
    return not is_other_checkout and startup_state(env) == startup_state(os.environ) == SERVER_STATE


def run_forked(arguments, env, cwd, timeout):
    """Run gpuforge, and return its status and output as `subprocess.run` does."""
    with tempfile.NamedTemporaryFile("r") as stdout, tempfile.NamedTemporaryFile("r") as stderr:
        process = CONTEXT.Process(target=_main, args=(arguments, env, cwd, stdout.name, stderr.name))
        process.start()
        process.join(timeout)
        if process.is_alive():
            process.kill()
            raise subprocess.TimeoutExpired(arguments, timeout, stdout.read(), stderr.read())
        return subprocess.CompletedProcess(arguments, process.exitcode, stdout.read(), stderr.read())


def _main(arguments, env, cwd, stdout, stderr):
    for descriptor, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    tempfile.tempdir = None
    sys.dont_write_bytecode = False  # see conftest.py
    sys.argv = ["gpuforge", *arguments]

    from gpuforge.cli import main

    main()

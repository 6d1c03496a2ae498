"""Runs code in a process of an environment's own Python, and returns what happened."""

import json
import os
import re
import shlex
import signal
import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuforge.conda.solver import activation
from gpuforge.util.process import Children
from gpuforge.util.secrets import redact
from gpuforge.util.text import plain_line

_GRACE_SECONDS = 5  # for Python to start, and to write its stack when its own time limit ends
_KEPT_BYTES = 1 << 18
_CHILD = str(Path(__file__).with_name("child.py").resolve())
_SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH")

Frame = tuple[str, int]  # a file and a line, which is 0 in compiled code


@dataclass(frozen=True)
class Raised:
    """A Python exception."""

    kind: str
    text: str
    frames: Sequence[Frame]  # the innermost first
    module: str = ""  # the module that lacks `name`, which is none for a missing top-level module
    name: str = ""
    file: str = ""  # that module's file, or the compiled module that could not be loaded


@dataclass
class ProcessReport:
    """What one process did."""

    started: bool = False  # whether Python got as far as the job
    imported: bool = False
    finished: bool = False  # whether it neither crashed, hung nor exited
    errors: list[Raised] = field(default_factory=list)  # the exception, and then those that led to it
    ending: str = ""  # how it ended, if it did not finish
    timed_out: bool = False
    stack: list[Frame] = field(default_factory=list)  # where it then was, the innermost first
    loading: str = ""  # the compiled module that it was then loading
    mapped: list[str] = field(default_factory=list)  # the files that it had loaded in the end
    bound: list[str] = field(default_factory=list)  # "PATH SYMBOL" for each of the symbols that was found
    device: str = ""
    result: object = None
    cpu_build: bool = False
    output: str = ""


@dataclass(frozen=True)
class Interpreter:
    """An environment's Python, and what each of its processes is given."""

    prefix: Path
    seconds: float
    variables: Mapping[str, str]
    symbols: Sequence[tuple[str, str]]  # files, each with a symbol to look up if the file gets loaded
    program: Path | None = None  # if it is not bin/python
    running: set[Children] = field(default_factory=set)

    def observe(self, modules: Sequence[str], code: str = "") -> ProcessReport:
        """Import the modules and run the code, in an empty folder. All processes that it starts are ended."""
        with tempfile.TemporaryDirectory(prefix="gpuforge-run-", ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch)
            (folder / "empty").mkdir()
            job = {"modules": modules, "code": code, "seconds": self.seconds, "symbols": self.symbols}
            (folder / "job.json").write_text(json.dumps(job))
            return _read(folder, self._run(folder), self.seconds)

    def stop(self) -> None:
        """End the processes that other threads are waiting for."""
        for children in list(self.running):
            children.stop()

    def _run(self, folder: Path) -> int | None:
        """Return the process's status, or None if it had to be killed."""
        python = [str(self.program or self.prefix / "bin/python"), "-u", _CHILD, str(folder)]
        # The output goes to a file, because a child that is left behind would keep a pipe open.
        script = f"exec >../output 2>&1\n{self._activation()}\nexec {shlex.join(python)}"
        statuses: list[int] = []
        with Children() as children:

            def run() -> None:
                command = ["bash", "-c", script]
                statuses.append(children.run(command, self._environment(), folder / "log", folder / "empty"))

            self.running.add(children)
            # A process that is stuck in a driver cannot die, so nothing may wait for it without a limit.
            waiter = threading.Thread(target=run, daemon=True)
            waiter.start()
            waiter.join(self.seconds + _GRACE_SECONDS)
            self.running.remove(children)
            return statuses[0] if statuses else None

    def _activation(self) -> str:
        """Return the lines for bash that activate the environment."""
        if not (self.prefix / "conda-meta").is_dir():
            return f'export VIRTUAL_ENV={shlex.quote(str(self.prefix))}; PATH="$VIRTUAL_ENV/bin:$PATH"'
        active = os.environ.get("CONDA_PREFIX")
        # A second activation would undo what the user has set since the first.
        return "" if active and Path(active).resolve() == self.prefix else activation(self.prefix)

    def _environment(self) -> dict[str, str]:
        """Return this process's variables, with search paths that mean the same in another folder."""
        variables = {**os.environ, **self.variables}
        for name in _SEARCH_PATHS:
            if name in variables:
                # An empty entry stands for the current folder, and is nearly always an accident.
                folders = filter(None, variables[name].split(":"))
                variables[name] = ":".join(str(Path(folder).absolute()) for folder in folders)
        return variables


def _read(folder: Path, status: int | None, seconds: float) -> ProcessReport:
    """Return what the files of a process that has ended say."""
    facts: dict[str, Any] = {}
    for line in _text(folder / "facts.jsonl", whole=True).split("\n")[:-1]:
        facts |= json.loads(line)
    errors = []
    for fields in facts.pop("errors", ()):
        frames = [(path, line) for path, line in fields["frames"] if path != _CHILD]
        errors.append(Raised(**fields | {"text": redact(fields["text"]), "frames": frames}))
    output = "\n".join(map(plain_line, redact(_text(folder / "output")).splitlines()))
    seen = ProcessReport(**facts, errors=errors, output=output)
    if seen.finished:
        return seen
    dump = _text(folder / "python-stack")
    if crash := re.search(r"Fatal Python error: (.+)", dump):
        seen.ending = f"crashes ({crash[1]})"
    elif status is None or dump.startswith("Timeout"):
        seen.ending, seen.timed_out = f"does not finish in {seconds:g} s", True
    elif status < 0:
        seen.ending = f"crashes ({signal.strsignal(-status)})"
    else:
        seen.ending = f"ends the process with status {status}"
    main_thread = dump.strip().rpartition("\n\n")[2] if seen.timed_out else dump
    native = re.findall(r"(?m)^(/.*)\(.*\) ?\[0x\w+\]$", _text(folder / "native-stack"))
    seen.stack = [(os.path.normpath(path), 0) for path in native]
    for path, number in re.findall(r'File "(.+)", line (\d+)', main_thread):
        if (file := path.encode().decode("unicode_escape")) != _CHILD:  # it is dumped as ASCII
            seen.stack.append((file, int(number)))
    return seen


def _text(path: Path, whole: bool = False) -> str:
    """Return a file's text, or only the end of a long one. It is empty if the file was never written."""
    if not path.exists():
        return ""
    with path.open("rb") as stream:
        stream.seek(0 if whole else max(0, path.stat().st_size - _KEPT_BYTES))
        return stream.read().decode(errors="replace")

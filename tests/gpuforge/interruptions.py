"""Runs a function in a child process that is killed, or whose disk fills up."""

import itertools
import os
import resource
import signal
import sys
from collections.abc import Callable
from pathlib import Path

_CHANGES = {"os.rename", "os.remove", "os.link", "os.chmod"}


def killed_at(step: int, action: Callable[[], object], under: Path) -> bool:
    """Send SIGKILL just before that change to a file under the folder. Return whether it got so far."""

    def prepare():
        steps = itertools.count()

        def watch(event, arguments):
            if event in _CHANGES and str(arguments[0]).startswith(str(under)) and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(watch)

    status = _in_child(prepare, action)
    assert status in (0, -signal.SIGKILL)
    return status != 0


def fails_on_a_full_disk(room: int, action: Callable[[], object]) -> bool:
    """Return whether the action raises when no file may be larger than `room` bytes."""
    return _in_child(lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)), action) == 1


def contents(folder: Path) -> dict[str, bytes | None]:
    """Return everything in the folder, with hidden files, and with None for a folder."""
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }


def _in_child(prepare, action) -> int:
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        signal.alarm(120)  # it has none of its parent's threads, so a wait for the solver would never end
        prepare()
        action()
        os._exit(0)
    finally:
        os._exit(1)

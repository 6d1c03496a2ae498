"""Keeps the result of examining an environment for as long as no file that it rests on changes."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuforge.util.cache import cache_folder, cache_json
from gpuforge.util.digest import digest


class Memo:
    """One result for each `subject`. It holds only while the `question` stays the same."""

    def __init__(self, subject: str, question: object) -> None:
        self._file = cache_folder() / "environments" / f"{digest(os.fsencode(subject))}.json"
        self._question = digest(ascii(question).encode())

    def recall(self) -> Any:
        """Return the result that was kept, or None."""
        with suppress(OSError, ValueError, LookupError, TypeError):  # there is none, or it is damaged
            kept = json.loads(self._file.read_bytes())
            if kept["question"] == self._question and kept["state"] == _summary(_states(kept["paths"])):
                return kept["result"]
        return None

    def keep(self, result: object, paths: Iterable[str], started_ns: int) -> None:
        """Keep the result, unless one of the `paths` has changed since the work on it started."""
        code = Path(__file__).parent.parent
        paths = [*paths, *(str(path) for path in code.rglob("*") if path.suffix in (".py", ".toml"))]
        states = _states(paths)
        if any(state and state[0] >= started_ns for state in states):
            return
        kept = {"question": self._question, "paths": paths, "state": _summary(states), "result": result}
        cache_json(self._file, kept)


def _states(paths: Iterable[str]) -> list[tuple[int, int, int] | None]:
    states: list[tuple[int, int, int] | None] = []
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116, as a Path takes longer to make than this call
            states.append((status.st_ctime_ns, status.st_ino, status.st_size))
        except OSError:
            states.append(None)
    return states


def _summary(states: object) -> str:
    return digest(repr(states).encode())

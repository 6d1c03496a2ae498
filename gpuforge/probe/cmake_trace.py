"""Reads the commands that CMake has run from its trace."""

import json
import os
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path


@dataclass(frozen=True)
class Command:
    """One command of the project's that CMake has run."""

    name: str  # in lower case
    args: tuple[str, ...]  # with variables filled in, and lists split
    file: str  # from the project's folder
    line: int

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}"

    def after(self, keyword: str) -> str:
        """Return the argument that follows a keyword, or an empty string."""
        return next((value for key, value in pairwise(self.args) if key == keyword), "")


def read_trace(records: Path, sources: Path, root: Path) -> list[Command]:
    """Return the commands in the files below `sources`. `root` is the project's folder among them.

    An install() counts wherever it stands, since a package's module may call it for the project.
    """
    commands: dict[Command, None] = {}
    own_file = f'"file":{json.dumps(str(sources))[:-1]}/'
    for trace in sorted(records.glob("*.trace")):
        with trace.open(encoding="utf-8", errors="replace") as lines:
            for line in lines:
                # Most lines are from CMake's own modules, and a killed CMake leaves the last one cut off.
                if not (own_file in line or '"cmd":"install"' in line) or not line.endswith("}\n"):
                    continue
                entry = json.loads(line)
                if "/CMakeFiles/" in entry["file"]:
                    continue
                name, args = entry["cmd"].lower(), entry["args"]
                if name not in ("option", "project"):  # their descriptions may hold a semicolon
                    args = [word for argument in args for word in argument.split(";")]
                commands[Command(name, tuple(args), os.path.relpath(entry["file"], root), entry["line"])] = (
                    None
                )
    return list(commands)

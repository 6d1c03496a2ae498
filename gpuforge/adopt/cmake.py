"""Reads CMake files as text. Nothing in them is run, so no compiler is needed."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from gpuforge.errors import BadInput
from gpuforge.text import read_text

_TOKEN = re.compile(
    r"""\#\[(?P<a>=*)\[.*?\](?P=a)\] | \#[^\n]* | \[(?P<b>=*)\[(?P<bracket>.*?)\](?P=b)\]
    | "(?P<quoted>(?:\\.|[^"\\])*)" | (?P<paren>[()]) | (?P<word>(?:\\.|[^\s()\#"\\])+)""",
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class Command:
    name: str  # in lower case
    args: tuple[str, ...]
    where: str
    conditions: tuple[tuple[str, ...], ...]  # of each if() around it; () for an else()

    def after(self, keyword: str) -> str:
        return next((value for key, value in pairwise(self.args) if key == keyword), "")

    @property
    def needs(self) -> set[str]:
        """The words that must be true for it to run."""
        plain = (("", *words) for words in self.conditions if "OR" not in words)
        return {word for words in plain for before, word in pairwise(words) if before != "NOT"}


def read_commands(root: Path) -> list[Command]:
    """The top CMakeLists.txt and the project's files that it takes in, with plain variables filled in."""
    commands: list[Command] = []
    seen: set[Path] = set()
    values = dict.fromkeys(("CMAKE_SOURCE_DIR", "PROJECT_SOURCE_DIR"), str(root))

    def read(path: Path, folder: Path, outer: tuple[tuple[str, ...], ...]) -> None:
        path = path.resolve()
        if path in seen or not path.is_relative_to(root) or not path.is_file():
            return
        seen.add(path)
        inner: list[tuple[str, ...]] = []
        for name, raw, where in _parse(path, str(path.relative_to(root))):
            values.update(CMAKE_CURRENT_SOURCE_DIR=str(folder), CMAKE_CURRENT_LIST_DIR=str(path.parent))
            if name in ("elseif", "else", "endif"):
                del inner[-1:]
            if name in ("if", "elseif", "else"):
                inner.append(() if name == "else" else tuple(one.strip('"${}') for one in raw))
            args = tuple(part for word in raw for part in _expand(word, values))
            command = Command(name, args, where, (*outer, *inner))
            commands.append(command)
            if not args:
                continue
            if name == "set" and not command.conditions:
                values[args[0]] = ";".join(args[1 : args.index("CACHE") if "CACHE" in args else None])
            elif name == "project":
                values["PROJECT_NAME"] = args[0]
            elif name == "add_subdirectory":
                read(folder / args[0] / "CMakeLists.txt", folder / args[0], command.conditions)
            elif name == "include":
                for file in (folder / args[0], root / "cmake" / f"{args[0]}.cmake"):
                    read(file, folder, command.conditions)

    read(root / "CMakeLists.txt", root, ())
    return commands


def _parse(path: Path, label: str) -> Iterator[tuple[str, list[str], str]]:
    """Each command's name, arguments and place. An argument that was quoted starts with a quote."""
    text = read_text(path, label, errors="replace")
    name, where, depth, args = "", label, 0, list[str]()
    for token in _TOKEN.finditer(text):
        if token["paren"]:
            depth += 1 if token["paren"] == "(" else -1
            if depth == 0:
                yield name, args, where
                args = []
        elif depth and token[0][0] != "#":
            args.append(
                token["word"] or '"' + (token["bracket"] or re.sub(r"\\(.)", r"\1", token["quoted"] or ""))
            )
        elif token["word"]:
            line = text.count("\n", 0, token.start()) + 1
            name, where = token["word"].lower(), f"{label}:{line}"
    if depth:
        raise BadInput(
            f"{where}: the brackets of {name}() do not match", "Correct the file, so that CMake reads it."
        )


def _expand(word: str, values: Mapping[str, str]) -> list[str]:
    text = re.sub(r"\$\{(\w+)\}", lambda found: values.get(found[1], found[0]), word)
    return [text[1:]] if word.startswith('"') else [part for part in text.split(";") if part]

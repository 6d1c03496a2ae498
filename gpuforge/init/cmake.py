"""Reads CMake files as text. Nothing in them is run, so no compiler is needed."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from gpuforge.errors import BadInput
from gpuforge.gpu.registry import vendors
from gpuforge.util.text import read_text

_TOKEN = re.compile(
    r"""\#\[(?P<a>=*)\[.*?\](?P=a)\] | \#[^\n]* | \[(?P<b>=*)\[(?P<bracket>.*?)\](?P=b)\]
    | "(?P<quoted>(?:\\.|[^"\\])*)" | (?P<paren>[()]) | (?P<word>(?:\\.|[^\s()\#"\\])+)""",
    re.VERBOSE | re.DOTALL,
)
_MODULE_FOLDERS = ("cmake", "cmake/modules", "cmake/Modules", "CMake")
_Branch = tuple[str, ...]  # an if's conditions up to this one, which is "" for an else


@dataclass(frozen=True)
class Command:
    """One command of a CMake file, with the conditions around it."""

    name: str  # in lower case
    args: tuple[str, ...]
    where: str
    branches: tuple[_Branch, ...]  # of each if() around it
    raw: tuple[str, ...] = ()  # its arguments as written; one that was quoted starts with a quote
    depth: int = 0  # how many include() and add_subdirectory() calls lead to its file

    def after(self, keyword: str) -> str:
        """Return the argument that follows a keyword, or an empty string."""
        return next((value for key, value in pairwise(self.args) if key == keyword), "")

    @property
    def conditional(self) -> bool:
        return bool(self.branches)

    @property
    def languages(self) -> tuple[str, ...]:
        """The languages that it enables, if it is project() or enable_language()."""
        return {"project": self.args[1:], "enable_language": self.args}.get(self.name, ())

    @property
    def guard_variables(self) -> Iterator[str]:
        """The variables that must each be true, false or a given word for it to run."""
        for *skipped, taken in self.branches:
            yield from _decided_variables(taken, holds=True)
            for earlier in skipped:
                yield from _decided_variables(earlier, holds=False)


def _decided_variables(expression: str, holds: bool) -> Iterator[str]:
    """Yield the variables that an if()'s result decides: each term of a true AND, or of a false OR."""
    joiner, opposite = (" AND ", " OR ") if holds else (" OR ", " AND ")
    if opposite in expression or "NOT (" in expression:
        return
    for term in expression.split(joiner):
        if match := re.fullmatch(r"(?:NOT )?([A-Za-z_]\w*)(?: STREQUAL \w+)?", term.strip("() ")):
            yield match[1]


def read_commands(root: Path, top: Path | None = None, start: Path | None = None) -> list[Command]:
    """Return the commands of the top CMakeLists.txt and the files it takes in, with variables filled in.

    Files are followed as far out as the folder `top`, which is `root` unless it is given. `start` is the
    folder of the top CMakeLists.txt, if that is not `root`.
    """
    commands: list[Command] = []
    seen: set[Path] = set()
    start = start or root
    values = dict.fromkeys(("CMAKE_SOURCE_DIR", "PROJECT_SOURCE_DIR"), str(start))

    def read(path: Path, folder: Path, outer: tuple[_Branch, ...], depth: int) -> None:
        path = path.resolve()
        if path in seen or not path.is_relative_to(top or root) or not path.is_file():
            return
        seen.add(path)
        inner: list[_Branch] = []
        for name, raw, where in _parse(path, os.path.relpath(path, root)):
            values.update(CMAKE_CURRENT_SOURCE_DIR=str(folder), CMAKE_CURRENT_LIST_DIR=str(path.parent))
            earlier = inner.pop() if name in ("elseif", "else", "endif") and inner else ()
            if name in ("if", "elseif", "else"):
                inner.append(
                    (*earlier, "" if name == "else" else " ".join(word.strip('"${}') for word in raw))
                )
            args = tuple(part for word in raw for part in _expand(word, values))
            command = Command(name, args, where, (*outer, *inner), tuple(raw), depth)
            commands.append(command)
            if not args:
                continue
            if name == "set" and not command.conditional:
                values[args[0]] = ";".join(args[1 : args.index("CACHE") if "CACHE" in args else None])
            elif name == "project":
                values["PROJECT_NAME"] = args[0]
            elif name == "add_subdirectory":
                read(folder / args[0] / "CMakeLists.txt", folder / args[0], command.branches, depth + 1)
            elif name == "include":
                modules = (start / place / f"{args[0]}.cmake" for place in _MODULE_FOLDERS)
                for file in (folder / args[0], *modules):
                    read(file, folder, command.branches, depth + 1)

    read(start / "CMakeLists.txt", start, (), 0)
    return [part for command in commands for part in _with_languages_spelt_out(command, commands)]


def _with_languages_spelt_out(command: Command, everything: Sequence[Command]) -> list[Command]:
    """Rewrite `enable_language(${NAME})` as an if() for each GPU language that the variable may hold."""
    variables = re.findall(r"\$\{(\w+)\}", " ".join(command.raw)) if command.languages else []
    choices = [
        (variable, language)
        for variable in variables
        for language in (vendor.patterns.language for vendor in vendors())
        if any(_may_assign(other, variable, language) for other in everything)
    ]
    if not choices:
        return [command]
    replaced = {word for variable, language in choices for word in (language, f"${{{variable}}}")}
    parts = [replace(command, args=tuple(word for word in command.args if word not in replaced))]
    for variable, language in choices:
        branches = (*command.branches, (f"{language} IN_LIST {variable}",))
        parts += [
            replace(
                command, name="if", args=(), raw=(f'"{language}', "IN_LIST", variable), branches=branches
            ),
            replace(command, name="enable_language", args=(language,), raw=(language,), branches=branches),
            replace(command, name="endif", args=(), raw=()),
        ]
    return parts


def _may_assign(command: Command, variable: str, word: str) -> bool:
    values = ";".join(command.args).split(";")
    return command.name in ("set", "list", "set_property") and variable in values and word in values


def _parse(path: Path, label: str) -> Iterator[tuple[str, list[str], str]]:
    """Yield each command's name, arguments and place. An argument that was quoted starts with a quote."""
    text = read_text(path, label, errors="replace")
    name = ""
    where = label
    depth = 0
    args: list[str] = []
    for token in _TOKEN.finditer(text):
        if token["paren"]:
            depth += 1 if token["paren"] == "(" else -1
            if depth == 0:
                yield name, args, where
                args = []
            elif depth > 1 or token["paren"] == ")":
                args.append(token["paren"])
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
    """Return the arguments that a word gives, once its variables are filled in and its list is split."""
    text = re.sub(r"\$\{(\w+)\}", lambda match: values.get(match[1], match[0]), word)
    return [text[1:]] if word.startswith('"') else [part for part in text.split(";") if part]

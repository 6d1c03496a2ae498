"""Works out which of a project's CMake commands run, for given values of its options.

It follows if(), set(), list(APPEND), option() and return(). What only a real run could tell is unknown,
written None, and a command behind an unknown condition counts as one that may run.
"""

import os
import re
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpuforge.init.cmake import Command

Truth = bool | None
# CMake sets these itself.
CMAKES_OWN = re.compile(
    r"(CMAKE|PROJECT|SKBUILD)(_.*)?|.*_(FOUND|VERSION\w*|IS_TOP_LEVEL|SOURCE_DIR)|ARG[CNV]\d*"
)
# Commands that set a variable which they are given by name, to a value that cannot be known here.
COMPUTING = re.compile(
    r"(find|check|try|get)_(?!package|language)\w+|string|list|math|file|foreach|execute_process"
    r"|cmake_(path|host_system_information)"
)
_PLATFORM = {"UNIX": "ON", "LINUX": "ON", "CMAKE_SYSTEM_NAME": "Linux"}
_FALSE = ("", "0", "OFF", "NO", "FALSE", "N", "IGNORE")
_UNARY = (
    "DEFINED",
    "EXISTS",
    "TARGET",
    "COMMAND",
    "POLICY",
    "TEST",
    "IS_DIRECTORY",
    "IS_ABSOLUTE",
    "IS_SYMLINK",
)
_BINARY = re.compile(r"(STR|VERSION_|PATH_)?(EQUAL|(LESS|GREATER)(_EQUAL)?)|MATCHES|IN_LIST|IS_NEWER_THAN")
_IN_SOURCES = re.compile(r'"?\$\{((CMAKE|CMAKE_CURRENT|PROJECT)_SOURCE|CMAKE_CURRENT_LIST)_DIR\}/')
# Some projects take their settings from a file that the user puts there. A new build folder has none.
_IN_BUILD_FOLDER = r"\$\{(CMAKE|CMAKE_CURRENT|PROJECT)_BINARY_DIR\}/config\.cmake"
_REFERENCE = re.compile(r"\$(ENV)?\{(\w+)\}")


@dataclass
class Flow:
    running: list[Command] = field(default_factory=list)  # those that may run
    certain: set[Command] = field(default_factory=set)  # those among them that do
    blocked: dict[Command, str] = field(
        default_factory=dict
    )  # the others, each with a variable that stops it


def follow(commands: Sequence[Command], given: Mapping[str, str], absent: Sequence[str] = ()) -> Flow:
    """Go through the commands as CMake would with `given` on its command line.

    `absent` are patterns for what does not exist: the starts of paths, and variables such as ENV{NAME}.
    """
    run = _Run(given, absent)
    for command in commands:
        run.step(command)
    return run.flow


def variables_in(command: Command) -> list[str]:
    """Return the variables that a command reads, including those that a condition names bare."""
    names = [match[2] for word in command.raw for match in _REFERENCE.finditer(word) if not match[1]]
    if command.name in ("if", "elseif"):
        for before, word in zip(("", *command.raw), command.raw, strict=False):
            is_keyword = word in ("AND", "OR", "NOT", *_UNARY) or _BINARY.fullmatch(word)
            is_operand = before in _UNARY[1:] or (_BINARY.fullmatch(before) and before != "IN_LIST")
            if re.fullmatch(r"[A-Za-z_]\w*", word) and not is_keyword and not is_operand:
                names.append(word)
    return names


def is_true(value: str) -> bool:
    return value.upper() not in _FALSE and not value.upper().endswith("NOTFOUND")


def _negate(truth: Truth) -> Truth:
    return None if truth is None else not truth


def _both(first: Truth, second: Truth) -> Truth:
    if first is False or second is False:
        return False
    return True if first and second else None


def _either(first: Truth, second: Truth) -> Truth:
    return _negate(_both(_negate(first), _negate(second)))


@dataclass
class _Block:
    """A file, a function's body or a branch of an if()."""

    kind: str
    depth: int
    runs: Truth
    blocker: str = ""
    taken: Truth = False  # whether an earlier branch of the if() ran


class _Run:
    def __init__(self, given: Mapping[str, str], absent: Sequence[str]) -> None:
        self.flow = Flow()
        self._absent = [*absent, _IN_BUILD_FOLDER]
        # The words of the present condition that name a file of the project.
        self._own_files: set[str] = set()
        self._values: dict[str, str | None] = {**_PLATFORM, **given}
        self._blocks = [_Block("file", 0, True)]

    def step(self, command: Command) -> None:
        blocks = self._blocks
        while blocks[-1].depth > command.depth:
            blocks.pop()
        if command.depth > blocks[-1].depth:
            blocks.append(_Block("file", command.depth, True))
        if command.name == "if":
            blocks.append(_Block("if", command.depth, False))
        if command.name in ("if", "elseif", "else"):
            self._enter_branch(command)
        elif command.name in ("function", "macro"):
            blocks.append(_Block("function", command.depth, None))
            self._values |= dict.fromkeys(command.raw[1:])
        elif command.name in ("endif", "endfunction", "endmacro"):
            if blocks[-1].kind != "file":
                blocks.pop()
        elif stopped := next((block for block in blocks if block.runs is False), None):
            self.flow.blocked[command] = stopped.blocker
        else:
            self.flow.running.append(command)
            if certain := all(block.runs for block in blocks):
                self.flow.certain.add(command)
            self._apply(command, certain)

    def _enter_branch(self, command: Command) -> None:
        block = self._blocks[-1]
        if block.kind != "if":
            return
        pairs = zip(command.raw, command.args, strict=False)
        self._own_files = {word for word, path in pairs if _IN_SOURCES.match(word) and os.path.isfile(path)}  # noqa: PTH113 (it may be too long)
        holds = True if command.name == "else" else self._any_of(deque(command.raw))
        block.runs = _both(_negate(block.taken), holds)
        if not block.taken:
            block.blocker = next(iter(variables_in(command)), block.blocker or command.name)
        block.taken = _either(block.taken, holds)

    def _apply(self, command: Command, certain: bool) -> None:
        name, *rest = command.raw or ("",)
        values = self._values
        if command.name == "return":
            self._return()
        elif command.name in ("option", "cmake_dependent_option"):
            values.setdefault(name, self._text(rest[1]) if rest[1:] else "OFF")
        elif command.name == "set" and "CACHE" in rest and not {"FORCE", "INTERNAL"} & set(rest):
            values.setdefault(name, self._joined(rest[: rest.index("CACHE")]))
        elif command.name in ("set", "unset"):
            words = rest[: rest.index("CACHE")] if "CACHE" in rest else rest
            value = self._joined([word for word in words if word != "PARENT_SCOPE"])
            values[name] = value if certain or value == self._value(name) else None
        elif command.name == "list" and name == "APPEND" and rest:
            values[rest[0]] = self._joined([f"${{{rest[0]}}}", *rest[1:]]) if certain else None
        elif command.name == "string" and name in ("TOLOWER", "TOUPPER") and len(rest) == 2:
            text = self._text(rest[0])
            values[rest[1]] = text and (text.lower() if name == "TOLOWER" else text.upper())
        elif COMPUTING.fullmatch(command.name):
            values |= dict.fromkeys(word for word in command.raw if word.isidentifier())

    def _return(self) -> None:
        start = max(index for index, block in enumerate(self._blocks) if block.kind != "if")
        scope, branches = self._blocks[start], self._blocks[start + 1 :]
        if all(branch.runs for branch in branches):
            scope.runs, scope.blocker = False, branches[-1].blocker if branches else "return()"

    def _value(self, name: str) -> str | None:
        return self._values.get(name, None if CMAKES_OWN.fullmatch(name) else "")

    def _text(self, word: str) -> str | None:
        """Return the word with its variables filled in. The environment is never known."""
        text = word.removeprefix('"')
        for match in _REFERENCE.finditer(text):
            value = None if match[1] else self._value(match[2])
            if value is None:
                return None
            text = text.replace(match[0], value)
        return None if "${" in text else text

    def _joined(self, words: Sequence[str]) -> str | None:
        texts = [self._text(word) for word in words]
        return None if None in texts else ";".join(filter(None, texts))

    def _operand(self, word: str) -> str | None:
        """In a comparison, an unquoted word stands for the variable of that name if there is one."""
        text = self._text(word)
        if text and not word.startswith('"') and (text in self._values or CMAKES_OWN.fullmatch(text)):
            return self._value(text)
        return text

    def _any_of(self, words: deque[str]) -> Truth:
        truth = self._term(words)
        while words and words[0] in ("AND", "OR"):  # CMake gives the two the same precedence
            combine = _both if words.popleft() == "AND" else _either
            truth = combine(truth, self._term(words))
        return truth

    def _term(self, words: deque[str]) -> Truth:
        word = words.popleft() if words else ""
        if word == "NOT":
            return _negate(self._term(words))
        if word == "(":
            truth = self._any_of(words)
            if words:
                words.popleft()
            return truth
        if word in _UNARY and words:
            name = words.popleft()
            if word in ("EXISTS", "DEFINED") and any(
                re.match(pattern, name.lstrip('"')) for pattern in self._absent
            ):
                return False
            if word == "EXISTS" and name in self._own_files:
                return True
            if word != "DEFINED" or "{" in name or self._value(name) is None:
                return None
            return name in self._values
        if len(words) >= 2 and _BINARY.fullmatch(words[0]):
            return self._compare(self._operand(word), words.popleft(), self._operand(words.popleft()))
        text = self._text(word)
        if (
            text
            and not word.startswith('"')
            and text.isidentifier()
            and text.upper() not in ("ON", "YES", "TRUE", "Y")
        ):
            text = self._value(text)
        return None if text is None else is_true(text)

    def _compare(self, left: str | None, operator: str, right: str | None) -> Truth:
        if left is None or right is None:
            return None
        if operator == "STREQUAL":
            return left == right
        if operator == "IN_LIST":
            return left in right.split(";")
        if (
            operator == "MATCHES"
            and re.fullmatch(r"\^?(\(?[\w|]+\)?)\$?", right)
            and right.count("(") == right.count(")")
        ):
            return bool(re.search(right, left))
        return None

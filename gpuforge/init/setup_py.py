"""Reads a setup.py without running it."""

import ast
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from gpuforge.init.setup_flow import Trace, follow
from gpuforge.init.setup_modules import named_folders, parse
from gpuforge.init.setup_values import Value, plain
from gpuforge.util.text import read_text

_Node = TypeVar("_Node", bound=ast.AST)
_YES = re.compile(r"(?i)1|true|on|yes")


class SetupPy:
    """What a setup.py declares, imports and reads from the environment.

    A missing file, or one that this Python cannot parse, reads as an empty one.

    `given` are the environment variables that it is taken to run with.
    """

    def __init__(self, path: Path, given: Mapping[str, str] | None = None) -> None:
        self.path, self._given = path, given or {}
        self.text = read_text(path, path.name, errors="replace") if path.exists() else ""
        self._tree = parse(path)

    @cached_property
    def trace(self) -> Trace:
        try:
            return follow(self.path, self._tree, self._given)
        except RecursionError:
            return Trace()

    def argument(self, name: str) -> object:
        """Return the value of an argument of setup(), or None unless its text shows it."""
        node = self.expression(name)
        return None if node is None else plain(self.trace.results.get(node, Value()).data)

    def expression(self, name: str) -> ast.expr | None:
        for call in self._nodes(ast.Call):
            if ast.unparse(call.func).rpartition(".")[2] == "setup":
                for keyword in call.keywords:
                    if keyword.arg == name:
                        return keyword.value
                    if keyword.arg is None and (found := self._in_dictionary(keyword.value, name)):
                        return found
        return None

    def calls(self, *functions: str) -> bool:
        """Whether it uses a function or class of one of these names."""
        names = {node.id for node in self._nodes(ast.Name)} | {
            node.attr for node in self._nodes(ast.Attribute)
        }
        return not names.isdisjoint(functions)

    def runs(self, program: str) -> bool:
        """Whether it has a command that starts with this program's name."""
        sequences = [node for node in ast.walk(self._tree) if isinstance(node, ast.List | ast.Tuple)]
        commands = [node.elts[0] for node in sequences if node.elts]
        commands += [call.args[0] for call in self._nodes(ast.Call) if call.args]
        return any(
            re.match(rf"""f?["']{re.escape(program)}["' ]""", ast.unparse(command)) for command in commands
        )

    @property
    def imports(self) -> list[str]:
        """Return all that it imports, and what the project's modules that it imports cannot do without."""
        names = [alias.name for node in self._nodes(ast.Import) for alias in node.names]
        names += [node.module or "" for node in self._nodes(ast.ImportFrom) if not node.level]
        return list(dict.fromkeys(name.partition(".")[0] for name in (*names, *self.trace.imports)))

    @property
    def limited_api(self) -> bool:
        values = [node.value for node in self._nodes(ast.keyword) if node.arg == "py_limited_api"]
        return any(not isinstance(value, ast.Constant) or value.value for value in values)

    @property
    def environment(self) -> dict[str, str]:
        """Return the environment variables that it reads, each with the value that it takes for "yes"."""
        yes_values = {}
        for name, variable in self.trace.variables.items():
            words = variable.words
            if (variable.default or "").upper() in ("ON", "OFF"):  # it may go to CMake as it is
                words = [*sorted(words, key=lambda word: word.upper() != "ON"), "ON"]
            yes_values[name] = next(filter(_YES.fullmatch, words), "1")
        return yes_values

    @property
    def texts(self) -> list[str]:
        """Return the strings in the code that may run."""
        return list(dict.fromkeys(text.data for text, runs in self.trace.texts if runs is not False))

    @property
    def cmake_folder(self) -> Path | None:
        """Return the first folder that it names and that has a CMakeLists.txt."""
        folders = named_folders(self.path.parent, self._tree)
        return next((folder for folder in folders if (folder / "CMakeLists.txt").is_file()), None)

    def _nodes(self, kind: type[_Node]) -> Iterator[_Node]:
        return (node for node in ast.walk(self._tree) if isinstance(node, kind))

    def _in_dictionary(self, node: ast.expr, name: str) -> ast.expr | None:
        """Return the value under a key of the dictionary that is passed as setup(**node)."""
        dictionary = self._first_assigned(node.id) if isinstance(node, ast.Name) else node
        if isinstance(dictionary, ast.Dict):
            pairs = zip(dictionary.keys, dictionary.values, strict=True)
            return next(
                (value for key, value in pairs if isinstance(key, ast.Constant) and key.value == name), None
            )
        if isinstance(dictionary, ast.Call):
            return next((keyword.value for keyword in dictionary.keywords if keyword.arg == name), None)
        return None

    def _first_assigned(self, name: str) -> ast.expr | None:
        assignments = self._nodes(ast.Assign)
        return next(
            (assignment.value for assignment in assignments if name in map(ast.unparse, assignment.targets)),
            None,
        )

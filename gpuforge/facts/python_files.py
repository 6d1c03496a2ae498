"""Reads what a Python file imports and opens, without running it."""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

_LIBRARY = re.compile(r"(.*/)?(?P<name>[\w+.-]+\.so(\.\d+)*)")
_PROBE = re.compile(r"\b(exists|isfile|is_file|find_library|getenv|get|glob)$")


@dataclass
class PythonImports:
    modules: set[str] = field(default_factory=set)
    libraries: set[str] = field(default_factory=set)  # by file name


def read_python(source: bytes, package: str) -> tuple[PythonImports, PythonImports]:
    """Return what importing the file needs, and all that it may ever load.

    `package` is the one that its relative imports start from. A file that does not parse loads nothing.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return PythonImports(), PythonImports()
    return _loaded_by(list(_unconditional(tree.body)), package), _loaded_by(tree.body, package)


def _unconditional(statements: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield the statements that always run at import, and whose failure stops it."""
    for statement in statements:
        if isinstance(statement, ast.Try):
            if all(_gives_up(handler.body[-1]) for handler in statement.handlers):
                yield from _unconditional(statement.body)
        elif isinstance(statement, ast.With):
            if not any("suppress" in ast.unparse(item) for item in statement.items):
                yield from _unconditional(statement.body)
        elif isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Lambda):
            continue
        elif isinstance(statement, ast.Import | ast.ImportFrom | ast.Assign | ast.AnnAssign | ast.Expr):
            yield statement


def _gives_up(statement: ast.stmt) -> bool:
    """Return whether a statement raises or exits."""
    return bool(re.match(r"raise\b|(sys\.)?exit\(", ast.unparse(statement)))


def _loaded_by(statements: Sequence[ast.stmt], package: str) -> PythonImports:
    """Return the modules that some statements import, and the libraries that they open."""
    loaded = PythonImports()
    for node in (node for statement in statements for node in ast.walk(statement)):
        match node:
            case ast.Import():
                loaded.modules.update(alias.name for alias in node.names)
            case ast.ImportFrom():
                parents = package.split(".")
                start = parents[: max(len(parents) - node.level + 1, 0)] if node.level else []
                module = ".".join(filter(None, [*start, node.module]))
                loaded.modules.update([module, *(f"{module}.{alias.name}" for alias in node.names)])
    for statement in statements:
        loaded.libraries.update(_libraries_in_calls(statement, is_in_call=False))
    return loaded


def _libraries_in_calls(node: ast.AST, is_in_call: bool) -> Iterator[str]:
    """Yield the libraries that are named in a call. A table of names, or a look at the disk, opens none."""
    if isinstance(node, ast.Call) and _PROBE.search(ast.unparse(node.func)):
        return
    if is_in_call and isinstance(node, ast.Constant) and (match := _LIBRARY.fullmatch(str(node.value))):
        yield match["name"]
    for child in ast.iter_child_nodes(node):
        yield from _libraries_in_calls(child, is_in_call or isinstance(node, ast.Call))

"""Finds the project's own Python files that a setup.py imports."""

import ast
import re
import warnings
from pathlib import Path

from gpuforge.util.text import read_text

_FOLDER = re.compile(r"[\w.-]+(/[\w.-]+)*", re.ASCII)


def parse(path: Path) -> ast.Module:
    """A missing file, or one that this Python cannot parse, reads as an empty one."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(read_text(path, path.name, errors="replace") if path.exists() else "")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.parse("")


def named_folders(root: Path, node: ast.AST) -> list[Path]:
    """Return the project's folders that the strings below the node name."""
    texts = [child.value for child in ast.walk(node) if isinstance(child, ast.Constant)]
    names = [text.strip("/") for text in texts if isinstance(text, str) and len(text) < 200]
    return [
        root / name
        for name in dict.fromkeys(names)
        if _FOLDER.fullmatch(name) and ".." not in name and (root / name).is_dir()
    ]


class LocalModules:
    def __init__(self, root: Path, setup: ast.Module) -> None:
        self._root = root
        self._search_path = [root]
        for node in ast.walk(setup):
            if isinstance(node, ast.Call) and ast.unparse(node.func) in (
                "sys.path.insert",
                "sys.path.append",
            ):
                self._search_path += named_folders(root, node)

    def imported_by(self, statement: ast.Import | ast.ImportFrom, importer: Path) -> list[Path]:
        names = [alias.name for alias in statement.names]
        folders = self._search_path
        if isinstance(statement, ast.ImportFrom):
            module = statement.module or ""
            names = [module, *(f"{module}.{name}".lstrip(".") for name in names)]
            if statement.level:
                folders = list(importer.parents)[statement.level - 1 : statement.level]
        found = []
        for name in filter(None, names):
            stem = name.replace(".", "/")
            paths = [folder / file for folder in folders for file in (f"{stem}.py", f"{stem}/__init__.py")]
            found += [path for path in paths if path.is_relative_to(self._root) and path.is_file()][:1]
        return found

"""What a project declares in pyproject.toml, setup.py and setup.cfg."""

import configparser
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from gpuforge.errors import BadInput
from gpuforge.init.setup_py import SetupPy
from gpuforge.util.text import read_text
from gpuforge.util.toml import read_toml

_TABLE, _LIST, _STRING = (dict, "table"), (list, "list"), (str, "string")
_SHAPES: dict[str, dict[str, tuple[type, str]]] = {
    "project": {
        "urls": _TABLE,
        "optional-dependencies": _TABLE,
        "dependencies": _LIST,
        "requires-python": _STRING,
    },
    "build-system": {"requires": _LIST},
    "tool": {"poetry": _TABLE, "scikit-build": _TABLE},
}
# The keys of [project] that setup() also has, each with its name and its type there.
_SETUP_ARGUMENTS = {
    "name": ("name", str),
    "version": ("version", str),
    "description": ("description", str),
    "homepage": ("url", str),
    "requires-python": ("python_requires", str),
    "dependencies": ("install_requires", list),
    "optional-dependencies": ("extras_require", dict),
}


@dataclass(frozen=True)
class PythonMetadata:
    name: str | None = None
    version: str = ""
    description: str = ""
    homepage: str = ""
    licence: str = ""  # an SPDX expression
    requires_python: str = ""
    dependencies: Sequence[str] | None = None  # None where they could not be read
    extras: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Mapping[str, Any]) -> Self:
        """Return the metadata of a table with the keys of [project]."""
        licence, extras = table.get("license"), table.get("optional-dependencies", {})
        return cls(
            name=str(table["name"]) if "name" in table else None,
            version=str(table.get("version", "")),
            description=str(table.get("description", "")),
            homepage=str(table.get("homepage", "")),
            licence=licence if isinstance(licence, str) else "",
            requires_python=str(table.get("requires-python", "")),
            dependencies=list(map(str, table["dependencies"])) if "dependencies" in table else None,
            extras={
                str(name): list(map(str, lines)) for name, lines in extras.items() if isinstance(lines, list)
            },
        )


@dataclass(frozen=True)
class PyProject:
    is_package: bool  # False also where a pyproject.toml is there only for the project's tools
    metadata: PythonMetadata
    build_requires: Sequence[str]
    build_backend: str
    limited_api: bool  # scikit-build-core is told to build for the stable ABI
    uses_poetry: bool
    uses_pixi: bool

    @classmethod
    def of(cls, root: Path, document: Mapping[str, Any], given: Mapping[str, str] | None = None) -> Self:
        """Return what the project declares, given its pyproject.toml, which may be empty.

        `given` are the environment variables that its setup.py gets.
        """
        system, tools = document.get("build-system", {}), document.get("tool", {})
        is_package = _is_package(root, document)
        python_api = tools.get("scikit-build", {}).get("wheel", {}).get("py-api", "")
        return cls(
            is_package=is_package,
            metadata=_metadata(root, document, given) if is_package else PythonMetadata(),
            build_requires=list(map(str, system.get("requires", ["setuptools"]))),
            build_backend=str(system.get("build-backend", "")),
            limited_api=str(python_api).startswith("cp3"),
            uses_poetry="poetry" in tools,
            uses_pixi="pixi" in tools,
        )


def read_pyproject(root: Path) -> Mapping[str, Any]:
    """Return pyproject.toml, after checking the shape of the parts that `init` reads."""
    path = root / "pyproject.toml"
    document = read_toml(path, path.name) if path.exists() else {}
    for table, keys in _SHAPES.items():
        content = document.get(table, {})
        if not isinstance(content, dict):
            raise BadInput(f"pyproject.toml: {table} is not a table", f"Write it as [{table}].")
        for key, (kind, word) in keys.items():
            if key in content and not isinstance(content[key], kind):
                raise BadInput(
                    f"pyproject.toml: {table}.{key} is not a {word}", "Correct it, so that pip reads it."
                )
    return document


def _is_package(root: Path, document: Mapping[str, Any]) -> bool:
    if (root / "setup.py").exists() or "build-system" in document:
        return True
    packages = [*root.glob("*/__init__.py"), *root.glob("src/*/__init__.py")]
    return "project" in document and any(not path.parent.name.startswith("test") for path in packages)


def _metadata(root: Path, document: Mapping[str, Any], given: Mapping[str, str] | None) -> PythonMetadata:
    """Return the [project] table, with its gaps filled from setup.py, setup.cfg and requirements.txt."""
    setup = SetupPy(root / "setup.py", given)
    config = _setup_cfg(root)
    table: dict[str, object] = {}
    for key, (argument, kind) in _SETUP_ARGUMENTS.items():
        written = config.get(argument, "")
        if isinstance(value := setup.argument(argument), kind):
            table[key] = value
        elif written and not written.startswith(("attr:", "file:")) and kind is not dict:
            table[key] = written if kind is str else _requirement_lines(written)
    poetry = document.get("tool", {}).get("poetry", {})
    table |= {key: poetry[key] for key in ("name", "version", "description") if key in poetry}
    project = document.get("project", {})
    is_computed = setup.expression("install_requires") or "dependencies" in project.get("dynamic", ())
    if is_computed and "dependencies" not in table and (path := root / "requirements.txt").is_file():
        table["dependencies"] = _requirement_lines(read_text(path, path.name))
    for title, url in project.get("urls", {}).items():
        if title.lower() == "homepage":
            table["homepage"] = url
    return PythonMetadata.of(table | project)


def _setup_cfg(root: Path) -> dict[str, str]:
    path = root / "setup.cfg"
    config = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        config.read_string(read_text(path, path.name) if path.is_file() else "", path.name)
    except configparser.Error as error:
        raise BadInput(
            " ".join(str(error).split()), "Correct setup.cfg, so that setuptools reads it."
        ) from None
    sections = (name for name in ("metadata", "options") if config.has_section(name))
    return {key: value for name in sections for key, value in config.items(name)}


def _requirement_lines(text: str) -> list[str]:
    """Return the requirements in a requirements.txt, without its comments and options."""
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines())
    return [line for line in lines if line and not line.startswith("-")]

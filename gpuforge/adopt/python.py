"""A project's Python packaging."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpuforge.text import read_toml

PYTHON = "3.13"
_CONDA_NAMES = {"torch": "pytorch", "build": "python-build", "opencv-python": "py-opencv"}


@dataclass(frozen=True)
class PythonPackage:
    host: list[str]
    run: list[str]
    runs_cmake: bool  # pip builds the native code too
    module: str  # to import as a test, if it is plain which


def read_pyproject(root: Path) -> Mapping[str, Any]:
    path = root / "pyproject.toml"
    return read_toml(path, path.name) if path.exists() else {}


def find_python(
    root: Path, pyproject: Mapping[str, Any], name: str, notes: list[str]
) -> PythonPackage | None:
    setup = root / "setup.py"
    if not setup.exists() and not pyproject.keys() & {"project", "build-system"}:
        if nested := next(iter(sorted(root.glob("*/pyproject.toml"))), None):
            notes.append(f"{nested.relative_to(root)} is not packaged. Add an output for it to the recipe.")
        return None
    system, project = pyproject.get("build-system", {}), pyproject.get("project", {})
    script = setup.read_text("utf-8", "replace").lower() if setup.exists() else ""
    if script:
        notes.append(
            "setup.py is not read. Add what it imports to host in the recipe, and what it requires to run."
        )
    notes.append(
        f"It is built for Python {PYTHON}; list others in pins.yaml. "
        "Its Python requirements keep their PyPI names."
    )
    module = name.replace("-", "_")
    return PythonPackage(
        ["python", "pip", *_specs(system.get("requires", ["setuptools"]), notes)],
        ["python", *_specs(project.get("dependencies", []), notes)],
        any(
            word in f"{system.get('build-backend', '')} {script}"
            for word in ("scikit_build", "skbuild", "cmake")
        ),
        module
        if any((root / folder / module / "__init__.py").exists() for folder in ("", "src", "python"))
        else "",
    )


def _specs(lines: Iterable[object], notes: list[str]) -> list[str]:
    specs = []
    for line in lines:
        try:
            wanted = Requirement(str(line))
        except InvalidRequirement:
            notes.append(f"pyproject.toml: the requirement '{line}' is not valid, and is left out.")
            continue
        name = canonicalize_name(wanted.name)
        if wanted.url or wanted.extras:
            notes.append(f"pyproject.toml: conda has no URLs or extras, so '{line}' becomes {name}.")
        applies = not wanted.marker or wanted.marker.evaluate(
            {"python_version": PYTHON, "python_full_version": f"{PYTHON}.0"}
        )
        if applies and name not in ("cmake", "ninja"):  # those are in the build environment
            specs.append(f"{_CONDA_NAMES.get(name, name)} {wanted.specifier}".strip())
    return specs

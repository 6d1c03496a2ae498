"""A project's Python packaging."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from gpuforge.errors import BadInput
from gpuforge.gpu.registry import vendors
from gpuforge.init.pypi import conda_specs, parse_requirements
from gpuforge.init.pyproject import PyProject, PythonMetadata
from gpuforge.init.setup_py import SetupPy
from gpuforge.recipes.known_packages import known_provider

PYTHON = "3.13"
PYTORCH = "2.10"
_OTHER_PYTHONS = ("3.12", "3.14", "3.11", "3.10")
_OLDEST_ABI3 = "3.11"
_DEVELOPMENT_EXTRA = re.compile(r".*(dev|test|doc|lint|bench|typ|format|example|quality|build|all|full).*")


@dataclass(frozen=True)
class PythonPackage:
    host: list[str]
    run: list[str]
    runs_cmake: bool  # pip builds the native code too
    module: str  # the top-level package, if it is plain which
    pythons: Sequence[str] = (PYTHON,)  # a build for each
    abi3: bool = False
    has_extensions: bool = False  # setup.py compiles them itself
    constraints: Sequence[str] = ()
    backend_run: Mapping[str, Sequence[str]] = field(default_factory=dict)  # from the extra of that name
    runs_make: bool = False  # setup.py calls make itself


def python_package(
    root: Path,
    pyproject: PyProject,
    name: str,
    notes: list[str],
    asked: Sequence[str],
    setup: SetupPy,
) -> PythonPackage | None:
    """Return how pip builds the project, or None if it does not.

    `asked` are the Python versions to build for.
    """
    if not pyproject.is_package:
        nested = sorted([*root.glob("*/pyproject.toml"), *root.glob("*/setup.py")])
        if nested:
            folder = nested[0].parent.name
            notes.append(
                f"{folder}/{nested[0].name} is not packaged. For that, run gpuforge init in {folder}."
            )
        return None
    metadata = pyproject.metadata
    if metadata.dependencies is None and (setup.expression("install_requires") or pyproject.uses_poetry):
        notes.append("Its requirements could not be read. --fix adds those that importing the package needs.")

    building = parse_requirements(pyproject.build_requires, notes)
    if isinstance(setup_requires := setup.argument("setup_requires"), list):
        building += parse_requirements(setup_requires, notes)
    imported = [known.name for module in setup.imports if (known := known_provider("module", module))]
    uses_torch = "pytorch" in imported or any(wanted.name == "torch" for wanted in building)
    abi3 = setup.limited_api or pyproject.limited_api
    # conda-forge's CUDA pytorch is not built for old Pythons.
    pythons = _pythons(asked, metadata.requires_python, prefer_oldest=abi3 and not uses_torch)
    if abi3:
        pythons = pythons[:1]
    if not asked:
        notes.append(f"It is built for Python {pythons[0]}{' and later' if abi3 else ''}. --python chooses.")

    needed = parse_requirements(metadata.dependencies or (), notes)
    for wanted in (*building, *needed):
        if uses_torch and wanted.name == "torch" and f"{PYTORCH}.0" not in wanted.specifier:
            notes.append(f"It asks for {wanted}, and pins.yaml has {PYTORCH}. Change pytorch_version there.")
    host = conda_specs(building, pythons, notes)
    host += [package for package in imported if package not in (spec.split()[0] for spec in host)]
    run = conda_specs(needed, pythons, notes)
    constraints, backend_run = _read_extras(metadata, pythons, notes)
    builder = f"{pyproject.build_backend} {setup.text.lower()}"
    module = name.replace("-", "_")
    has_module = any((root / top / module / "__init__.py").exists() for top in ("", "src", "python"))
    return PythonPackage(
        host=["python", "pip", *dict.fromkeys(_pinned_as_at_run_time(host, run))],
        run=["python", *run],
        runs_cmake=any(word in builder for word in ("scikit_build", "skbuild", "cmake")),
        module=module if has_module else "",
        pythons=pythons,
        abi3=abi3,
        has_extensions=setup.expression("ext_modules") is not None,
        constraints=constraints,
        backend_run=backend_run,
        runs_make=setup.runs("make"),
    )


def _pinned_as_at_run_time(host: Sequence[str], run: Sequence[str]) -> list[str]:
    """Return the host specs, where one with no bounds takes the release that `run` pins.

    The build would otherwise link the newest release, whose library the pinned one does not have.
    """
    pinned = {spec.split()[0]: spec for spec in run if re.fullmatch(r"\S+ [=~]=\S+", spec)}
    return [pinned.get(spec, spec) for spec in host]


def _pythons(asked: Sequence[str], requires: str, prefer_oldest: bool) -> list[str]:
    """Return the versions to build for, oldest first."""
    try:
        allowed = SpecifierSet(requires)
    except InvalidSpecifier:
        allowed = SpecifierSet()
    for version in asked:
        if not re.fullmatch(r"3\.\d+", version):
            raise BadInput(f"--python: '{version}' is not a version", "Write it like --python 3.12,3.13.")
        if f"{version}.99" not in allowed:
            raise BadInput(
                f"--python: the project needs Python {requires}, not {version}", "Leave that one out."
            )
    if asked:
        return sorted(set(asked), key=lambda version: int(version[2:]))
    choices = [_OLDEST_ABI3, "3.12", PYTHON] if prefer_oldest else [PYTHON]
    return [next((version for version in (*choices, *_OTHER_PYTHONS) if f"{version}.99" in allowed), PYTHON)]


def _read_extras(
    metadata: PythonMetadata, pythons: Sequence[str], notes: list[str]
) -> tuple[list[str], dict[str, list[str]]]:
    """Return constraints from the extras for users, and requirements from those named after a back end."""
    extras = {
        canonicalize_name(name): parse_requirements(lines, notes) for name, lines in metadata.extras.items()
    }
    own_name = canonicalize_name(metadata.name or "")

    def of_other_projects(requirements: Iterable[Requirement]) -> list[str]:
        return conda_specs(
            (requirement for requirement in requirements if canonicalize_name(requirement.name) != own_name),
            pythons,
            [],
        )

    bounded: dict[str, set[str]] = {}
    backend_run: dict[str, list[str]] = {}
    for extra, requirements in extras.items():
        specs = of_other_projects(requirements)
        backend = next((vendor.backend for vendor in vendors() if extra in vendor.patterns.extra_names), "")
        if backend:
            backend_run.setdefault(backend, []).extend(specs)
        elif specs and not _DEVELOPMENT_EXTRA.fullmatch(extra):
            notes.append(f"conda has no extras. Users of [{extra}] also install: {', '.join(specs)}.")
            for spec in specs:
                if not spec.startswith("$"):
                    bounded.setdefault(spec.split()[0], set()).add(spec)
    # Extras that disagree on a package are alternatives, and bind nobody.
    agreed = [next(iter(specs)) for specs in bounded.values() if len(specs) == 1]
    return [spec for spec in agreed if " " in spec], backend_run

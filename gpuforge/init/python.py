"""The Python versions and the requirements of a project that pip builds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from gpuforge.errors import BadInput
from gpuforge.gpu.registry import vendor_of, vendors
from gpuforge.init.options import InitOptions
from gpuforge.init.pypi import build_specs, conda_specs, parse_requirements
from gpuforge.init.pyproject import PyProject
from gpuforge.probe.metadata import PythonBuild
from gpuforge.recipes.sources import INCIDENTAL

PYTHON = "3.13"
PYTORCH = "2.10"
_OTHER_PYTHONS = ("3.12", "3.14", "3.11", "3.10")
_OLDEST_ABI3 = "3.11"
_DEVELOPMENT_EXTRA = re.compile(r".*(dev|test|doc|lint|bench|typ|format|example|quality|build|all|full).*")


@dataclass(frozen=True)
class PythonPackage:
    pythons: Sequence[str] = (PYTHON,)  # a build for each
    abi3: bool = False
    run: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by back end, and what all share under ""
    constraints: Sequence[str] = ()


def host_specs(pyproject: PyProject, pythons: Sequence[str], notes: list[str]) -> list[str]:
    """Return what pyproject.toml says that the build needs."""
    return ["python", "pip", *build_specs(pyproject.build_requires, pythons, notes)]


def describe_package(
    builds: Mapping[str, PythonBuild],
    pyproject: PyProject,
    options: InitOptions,
    uses_torch: bool,
    notes: list[str],
) -> PythonPackage:
    """Return the package that each back end's build reports."""
    asked = options.pythons
    first = next(iter(builds.values()))
    abi3 = all(build.is_abi3 for build in builds.values())
    # conda-forge's CUDA pytorch is not built for old Pythons.
    pythons = choose_pythons(asked, first.requires_python, prefer_oldest=abi3 and not uses_torch)
    if abi3:
        pythons = pythons[:1]
    if not asked:
        notes.append(f"It is built for Python {pythons[0]}{' and later' if abi3 else ''}. --python chooses.")
    for wanted in parse_requirements([*pyproject.build_requires, *first.requires], []):
        if (
            uses_torch
            and not options.torches
            and wanted.name == "torch"
            and f"{PYTORCH}.0" not in wanted.specifier
        ):
            notes.append(f"It asks for {wanted}, and the default is {PYTORCH}. --torch chooses.")

    specs = {
        backend: conda_specs(parse_requirements(build.requires, notes), pythons, notes)
        for backend, build in builds.items()
    }
    shared = [spec for spec in next(iter(specs.values())) if all(spec in listed for listed in specs.values())]
    constraints, of_extras = _read_extras(first, pythons, notes)
    run = {"": ["python", *shared]}
    for backend, listed in specs.items():
        run[backend] = [
            spec for spec in dict.fromkeys([*listed, *of_extras.get(backend, ())]) if spec not in shared
        ]
    return PythonPackage(pythons, abi3, run, constraints)


def calls_compiler(build: PythonBuild, backend: str) -> str:
    """Return a module of the package that runs the back end's compiler, itself or through torch."""
    pattern = rf"""["'/]{vendor_of(backend).patterns.compiler}["']""".encode()
    if any(name.endswith(vendor_of(backend).patterns.source_ending) for name in build.files):
        pattern += rb"|cpp_extension(\.| import [\w, (\n]*?)(load|load_inline|_jit_compile)\b"
    names = (name for name, code in build.modules.items() if re.search(pattern, code))
    return next((name for name in names if not INCIDENTAL.search(name) and "setup" not in name), "")


def pinned_as_at_run_time(spec: str, run: Sequence[str]) -> str:
    """Return a host spec or, if it has no bounds, the release of it that `run` pins.

    The build would otherwise link the newest release, whose library the pinned one does not have.
    """
    return next((pin for pin in run if re.fullmatch(rf"{re.escape(spec)} [=~]=\S+", pin)), spec)


def choose_pythons(asked: Sequence[str], requires: str, prefer_oldest: bool = False) -> list[str]:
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


def _of_extra(build: PythonBuild, extra: str, pythons: Sequence[str]) -> list[str]:
    """Return the specs that an extra adds, less those on the project itself."""
    added = []
    for wanted in parse_requirements(build.requires, []):
        marker, is_own = (
            wanted.marker,
            canonicalize_name(wanted.name) == canonicalize_name(build.metadata.name),
        )
        machine = {"python_version": pythons[0], "python_full_version": f"{pythons[0]}.0"}
        if marker and not is_own and "extra" in str(marker) and marker.evaluate(machine | {"extra": extra}):
            added.append(Requirement(str(wanted).partition(";")[0]))
    return conda_specs(added, pythons, [])


def _read_extras(
    build: PythonBuild, pythons: Sequence[str], notes: list[str]
) -> tuple[list[str], dict[str, list[str]]]:
    """Return constraints from the extras for users, and requirements from those named after a back end."""
    bounded: dict[str, set[str]] = {}
    backend_run: dict[str, list[str]] = {}
    for extra in build.extras:
        specs = _of_extra(build, extra, pythons)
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

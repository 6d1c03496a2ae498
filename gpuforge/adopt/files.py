"""The files that package a project, as text."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuforge import tools
from gpuforge.adopt import WORKFLOW, workflow
from gpuforge.adopt.backends import choose_backends, choose_variants
from gpuforge.adopt.cmake import read_commands
from gpuforge.adopt.identity import identify
from gpuforge.adopt.origin import find_origin
from gpuforge.adopt.python import PYTHON, find_python, read_pyproject
from gpuforge.adopt.render import render
from gpuforge.adopt.requirements import find_requirements
from gpuforge.adopt.switches import find_switches
from gpuforge.adopt.targets import fixes_architectures, installed
from gpuforge.errors import BadInput
from gpuforge.project import find_recipe
from gpuforge.selectors import native_platform
from gpuforge.text import read_text


@dataclass(frozen=True)
class Adoption:
    files: dict[str, str]
    found: dict[str, Any]
    notes: list[str]  # what could not be worked out


def adopt(root: Path, backends: str | None, name: str | None) -> Adoption:
    notes: list[str] = []
    pyproject = read_pyproject(root)
    if recipe := find_recipe(root):
        files: dict[str, str] = {}
        found: dict[str, Any] = {"recipe": str(recipe.relative_to(root))}
        if backends or name:
            notes.append(f"{found['recipe']} is there already, so --backends and --name do nothing.")
    elif (root / "CMakeLists.txt").is_file():
        files, found = _recipe(root, pyproject, backends, name, notes)
    else:
        raise BadInput(
            f"{root} has no CMakeLists.txt and no recipe",
            "Run this in the project's top folder, or name it with -C.",
        )

    origin, pixi = find_origin(), root / "pixi.toml"
    own = pixi if pixi.exists() else root / "pyproject.toml" if "pixi" in pyproject.get("tool", {}) else None
    if own is None or own == pixi:
        files["pixi.toml"] = render(
            "pixi.toml",
            name=found.get("name", root.name),
            origin=origin,
            platform=native_platform(),
            pins=tools.PINS,
        )
    if own and "gpuforge" not in read_text(own, own.name):
        notes.append(f"The workflow calls `pixi run gpuforge`. Add gpuforge and rattler-build to {own.name}.")
    if not own and origin.local:
        notes.append(
            "pixi.toml takes gpuforge from a path on this machine. For CI, give its git URL or its channel."
        )
    return Adoption(files | {WORKFLOW: workflow()}, found, list(dict.fromkeys(notes)))


def _recipe(
    root: Path, pyproject: Any, asked: str | None, name: str | None, notes: list[str]
) -> tuple[dict[str, str], dict[str, Any]]:
    commands = read_commands(root)
    identity = identify(root, commands, pyproject.get("project", {}), name, notes)
    switches = find_switches(commands)
    backends = choose_backends(asked, switches, notes)
    host = find_requirements(commands, switches, backends, notes)
    python = find_python(root, pyproject, identity.name, notes)
    host[""] = list(dict.fromkeys([*host[""], *(python.host if python else ())]))
    names = {spec.split(" ")[0] if spec[0] != "$" else "mpi" for specs in host.values() for spec in specs}
    torch = (
        "pytorch"
        if "pytorch" in names or (python and "libtorch" in names)
        else "libtorch"
        if "libtorch" in names
        else ""
    )
    host = {
        key: [spec for spec in specs if spec.split(" ")[0] not in ("pytorch", "libtorch")]
        for key, specs in host.items()
    }
    variants = choose_variants(root, backends, bool(torch), notes)
    live = [one for one in commands if not all(switches.blocker(one, backend) for backend in backends)]
    if not python and not any(one.name == "install" for one in live):
        notes.append(
            "Nothing is installed, so the package would be empty. Add install(TARGETS ...) to CMakeLists.txt."
        )
    facts = {
        "identity": identity,
        "backends": backends,
        "variants": variants,
        "switches": switches,
        "host": host,
        "names": names,
        "python": python,
        "python_version": PYTHON,
        "torch": torch,
        "fortran": any("Fortran" in one.languages for one in live),
        "pkg_config": any(one.name.startswith("pkg_") for one in live),
        "own_archs": fixes_architectures(live, notes),
        "installed": [] if python else installed(live),
    }
    templates = [
        "recipe/recipe.yaml",
        "recipe/build.sh",
        *["recipe/architectures.cmake"] * bool(facts["own_archs"]),
    ]
    files = {
        path: render(Path(path).name, **facts)
        for path in (*templates, "variants/pins.yaml", "variants/machines.toml")
    }
    files |= {f"variants/{name}.yaml": render("variant.yaml", settings=own) for name, own in variants.items()}
    found = {
        "name": identity.name,
        "version": identity.version,
        "license": identity.licence,
        "backends": backends,
        "requirements": sorted(names),
    }
    return files, found

"""The files that package a project, as text."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from gpuforge import tools
from gpuforge.adopt import WORKFLOW, workflow
from gpuforge.adopt.backends import choose_backends, choose_variants, find_switches
from gpuforge.adopt.cmake import Command, read_commands
from gpuforge.adopt.identity import identify
from gpuforge.adopt.origin import find_origin
from gpuforge.adopt.python import PYTHON, find_python, read_pyproject
from gpuforge.adopt.requirements import find_requirements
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
        files["pixi.toml"] = _render(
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
    host = find_requirements(commands, switches, notes)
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
    live = [one for one in commands if not switches.turned_off(one)]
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
        "fortran": any(one.name in ("project", "enable_language") and "Fortran" in one.args for one in live),
        "pkg_config": any(one.name.startswith("pkg_") for one in live),
        "own_archs": _fixes_architectures(live, notes),
        "installed": [] if python else _installed(live),
    }
    templates = [
        "recipe/recipe.yaml",
        "recipe/build.sh",
        *["recipe/architectures.cmake"] * bool(facts["own_archs"]),
    ]
    files = {
        path: _render(Path(path).name, **facts)
        for path in (*templates, "variants/pins.yaml", "variants/machines.toml")
    }
    files |= {
        f"variants/{name}.yaml": _render("variant.yaml", settings=own) for name, own in variants.items()
    }
    found = {
        "name": identity.name,
        "version": identity.version,
        "backends": backends,
        "requirements": sorted(names),
    }
    return files, found


def _fixes_architectures(commands: Sequence[Command], notes: list[str]) -> bool:
    """Whether the project sets a list that would win over the one on CMake's command line."""
    fixed = False
    for command in commands:
        sets = command.name in ("set", "set_property", "set_target_properties")
        key = next(
            (word for word in command.args if re.fullmatch(r"(CMAKE_)?(CUDA|HIP)_ARCHITECTURES", word)), ""
        )
        default = any(key in words for words in command.conditions) or (
            "CACHE" in command.args and "FORCE" not in command.args
        )
        if sets and key and not default:
            notes.append(
                f"{command.where} sets {key}. recipe/architectures.cmake gives every target the variant's "
                "list instead."
            )
            fixed = True
        elif any(
            re.search(r"-gencode|--generate-code|-arch[= ](sm|compute|native)|--offload-arch", word)
            for word in command.args
        ):
            notes.append(
                f"{command.where} gives the compiler architectures itself. "
                "Remove them, or they add to the variant's."
            )
    return fixed


def _installed(commands: Sequence[Command]) -> list[str]:
    """Globs for the libraries and programs that every variant installs, where their names are plain."""
    if any(
        re.search(r"OUTPUT_NAME|^(PREFIX|SUFFIX)$|_POSTFIX", word) for one in commands for word in one.args
    ):
        return []
    always = [one for one in commands if not one.conditions and one.args]
    wanted = {
        word for one in always if one.name == "install" and one.args[0] == "TARGETS" for word in one.args
    }
    return [
        f"**/{one.args[0]}" if one.name == "add_executable" else f"**/lib{one.args[0]}.*"
        for one in always
        if one.name in ("add_library", "add_executable")
        and one.args[0] in wanted
        and re.fullmatch(r"[\w-]+", one.args[0])
        and not {"INTERFACE", "OBJECT", "ALIAS", "IMPORTED"} & set(one.args)
    ]


def _quoted(text: str) -> str:
    """A string that YAML and TOML read back as it is."""
    return json.dumps("".join(letter if letter.isprintable() else " " for letter in text), ensure_ascii=False)


def _recipe_text(text: str) -> str:
    """Likewise for a recipe, whose builder would run a template in it."""
    if "{" in text:
        return _quoted("${{ " + _quoted(text).replace("{", r"\u007b").replace("}", r"\u007d") + " }}")
    return (
        text
        if re.fullmatch(r"[a-z][\w-]*( [<>=!~][\w.,<>=!~*]+)?", text)
        and text not in ("true", "false", "null")
        else _quoted(text)
    )


def _render(template: str, **facts: object) -> str:
    # Other delimiters than Jinja's own, which recipes and shell scripts are full of.
    environment = Environment(
        "<%",
        "%>",
        "<<",
        ">>",
        "<#",
        "#>",
        trim_blocks=True,
        keep_trailing_newline=True,
        loader=PackageLoader("gpuforge.adopt"),
        undefined=StrictUndefined,
    )
    environment.filters |= {"quoted": _quoted, "text": _recipe_text}
    return environment.get_template(f"{template}.j2").render(facts)

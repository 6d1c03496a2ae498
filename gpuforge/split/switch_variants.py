"""Turns a project's switch into a build variant, like conda-forge's nompi, mpi_mpich and mpi_openmpi."""

import re
from collections.abc import Sequence

from gpuforge.recipes.recipe_edits import with_specs_changed
from gpuforge.recipes.yaml_text import (
    Piece,
    entries,
    entry,
    item,
    joined,
    listed,
    pieces,
    value_of,
    with_added,
    with_entry,
)
from gpuforge.split.switches import Switch


def script_with(script: str, switch: Switch, is_file: bool = True) -> str | None:
    """Return the build script, changed to take the switch's value (say USE_MPI) from the environment.

    Returns None if it is a CMake switch, and the script has no place for a -D option.
    """
    if switch.is_cmake:
        return _with_cmake_option(script, switch)
    name = re.escape(switch.name)
    script = re.sub(rf"""(?<![\w-]){name}=(["']?)\w+\1""", f"{switch.name}=${{{switch.name}:-}}", script)
    if (switch.on and switch.off) or not is_file:
        return script
    # An empty value must be unset: after the script's last export of it, or else after the opening comments.
    start = re.match(rf"(?s:.*)\bexport .*\b{name}=.*\n|(#.*\n)*", script)
    assert start
    return f'{start[0]}[ -n "${{{switch.name}:-}}" ] || unset {switch.name}\n{script[start.end() :]}'


def _with_cmake_option(script: str, switch: Switch) -> str | None:
    """Return a script with the -D option in the place of its own, in `options`, or after $CMAKE_ARGS."""
    name = re.escape(switch.name)
    option = f"-D{switch.name}=${switch.name}"
    for pattern, replacement, count in (
        (rf"""-D ?{name}(:BOOL)?=(["']?)[\w${{}}]+\2""", option, 0),
        (r"(?m)^options=\(.*\)$", rf"\g<0>\noptions+=({option})", 1),
        (r"\$CMAKE_ARGS\b|\$\{CMAKE_ARGS\}", rf"\g<0> {option}", 0),
    ):
        changed, replacements = re.subn(pattern, replacement, script, count=count)
        if replacements:
            return changed
    return None


def recipe_with(recipe: str, switches: Sequence[Switch]) -> str:
    """Return the split recipe with a build for each choice of each switch."""
    top = entries(recipe)
    prefixes = "".join(f"{switch.part.name}_prefix: ${{{{ {_prefix(switch)} }}}}\n" for switch in switches)
    if "context" in top:
        recipe = with_added(recipe, ["context"], prefixes)
    else:
        first = top.get("recipe") or top["outputs"]
        recipe = recipe.replace(
            first.text, f"{first.above}{entry('context', prefixes)}\n{first.text.removeprefix(first.above)}"
        )

    build = value_of(top, "build")
    costs = " + ".join(f"(0 if {_off_test(switch)} else 1)" for switch in switches)
    preference = "# Unless they are asked for another, solvers take the build with the fewest options.\n"
    preference += f"down_prioritize_variant: ${{{{ {costs} }}}}\n"
    build = with_added(build, ["variant"], preference)
    recipe = with_entry(recipe, "build", build, before="outputs")
    outputs = "".join(_output_with(piece, switches, entries(build)) for piece in pieces(top["outputs"].value))
    return with_entry(recipe, "outputs", outputs)


def pins_with(pins: str, switch: Switch) -> str:
    """Return the pins file with a key that lists the switch's choices, and a pin for each implementation."""
    pinned = entries(pins)
    key = switch.part.name
    choices = f"# Each gives a build, by the project's switch {switch.name}.\n" + entry(
        key, _quoted_list(switch.choices)
    )
    if key in pinned:
        pins = pins.replace(pinned[key].text, f"\n{choices}")
    else:
        pins = f"{pins.rstrip()}\n\n{choices}".lstrip()
    for name, version in switch.part.choices.items():
        if name not in pinned:
            pins = f"{pins.rstrip()}\n{entry(name, _quoted_list([version]))}"
    return pins


def variant_with(variant: str, switch: Switch, choices: Sequence[str]) -> str:
    """Return a variant's file with only those choices, because the others do not install with it."""
    refused = " and ".join(choice for choice in switch.choices if choice not in choices)
    narrowed = f"# The channel has no {refused} that installs beside this variant's requirements.\n"
    return f"{variant.rstrip()}\n{narrowed}{entry(switch.part.name, _quoted_list(choices))}"


def _quoted_list(values: Sequence[str]) -> str:
    return listed(f'"{value}"' for value in values)


def _off_test(switch: Switch) -> str:
    """Return the recipe's expression for "this build is without the part"."""
    return f'{switch.part.name} == "{switch.without}"'


def _prefix(switch: Switch) -> str:
    """Return the recipe's expression for the start of the build string, such as nompi or mpi_mpich."""
    key = switch.part.name
    return f'{key} if {_off_test(switch)} else "{key}_" ~ {key}' if switch.part.choices else key


def _output_with(piece: Piece, switches: Sequence[Switch], shared: dict[str, Piece]) -> str:
    """Return an output's text, adapted to the switches: its script's variables or its build string.

    A switched part's requirements go under an `if`.
    """
    text = piece.value
    build = value_of(entries(text), "build")
    if "staging" in entries(text):
        script = value_of(entries(build), "script")
        names = {switch.name for switch in switches}
        variables = joined(
            variable for variable in pieces(value_of(entries(script), "env")) if variable.key not in names
        )
        for switch in switches:
            variables += (
                f'{switch.name}: ${{{{ "{switch.off}" if {_off_test(switch)} else "{switch.on}" }}}}\n'
            )
        build = with_entry(build, "script", with_entry(script, "env", variables))
    elif "inherit" in entries(text) or "pin_subpackage" in text:
        build = _with_prefixed_string(build, switches, shared)
    else:
        return piece.text
    text = with_entry(text, "build", build)

    requirements = value_of(entries(text), "requirements")
    for section in ("host", "run"):
        for switch in switches:
            specs = _only_when_on(value_of(entries(requirements), section), switch)
            requirements = with_entry(requirements, section, specs)
    for switch in switches if "staging" in entries(text) else ():
        if switch.unused_when_off:
            unused = item(f"if: {_off_test(switch)}\n{entry('then', listed(switch.unused_when_off))}")
            requirements = with_added(requirements, ["ignore_run_exports", "by_name"], unused)
    return piece.with_value(with_entry(text, "requirements", requirements))


def _with_prefixed_string(build: str, switches: Sequence[Switch], shared: dict[str, Piece]) -> str:
    """Return a `build` section whose build string starts with each switch's choice."""
    settings = entries(build)
    number = settings.get("number") or shared.get("number")
    old = settings.get("string") or shared.get("string")
    string = old.scalar if old else f"h${{{{ hash }}}}_{number.scalar if number else 0}"
    prefix = "".join(f"${{{{ {switch.part.name}_prefix }}}}_" for switch in switches)
    return f"string: {prefix}{string}\n" + joined(piece for key, piece in settings.items() if key != "string")


def _only_when_on(specs: str, switch: Switch) -> str:
    """Return a list of requirements in which the part's packages stand under an `if`."""
    key = switch.part.name

    def change(name: str, piece: Piece) -> str:
        if name not in switch.part.own_packages:
            return piece.text
        spec = f"${{{{ {key} }}}}\n" if name in switch.part.choices else piece.value
        return piece.above + item(f'if: {key} != "{switch.without}"\nthen: {spec}')

    return with_specs_changed(specs, change)

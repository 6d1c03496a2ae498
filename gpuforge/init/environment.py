"""The environment variables that steer a setup.py, and what a recipe does about each."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpuforge.init.cmake import Command
from gpuforge.init.setup_flow import Variable
from gpuforge.init.setup_py import SetupPy
from gpuforge.init.switches import BACKENDS, PATTERNS, SWITCH_NAMES, WORDS

# The builder, the compilers' activation scripts or toolchain.sh set these.
_ALREADY_SET = re.compile(
    r"HOME|PATH|PWD|TMPDIR|(BUILD_)?PREFIX|CONDA_\w+|PYTHON(PATH)?|CC|CXX|(C|CXX|CPP|LD)FLAGS|BACKEND|CCACHE_DIR"
    r"|CPU_COUNT|MAX_JOBS|CMAKE_(ARGS|GENERATOR|BUILD_PARALLEL_LEVEL|PREFIX_PATH)|"
    + "|".join(patterns.set_variables for patterns in PATTERNS.values() if patterns.set_variables)
)
_ARCHITECTURE = re.compile(r"(?P<owner>\w+?)_(ARCH|(?P<list>ARCHS|ARCH_LIST|ARCHITECTURES|TARGETS))")
_DEFINE = re.compile(r"-D(\w+)(?::[A-Z]+)?=(.*)")


@dataclass(frozen=True)
class Environment:
    """The variables that build.sh exports, and those that it only lists."""

    # Both by back end, and `values` has what all share under "".
    values: Mapping[str, Mapping[str, str]]
    architectures: Mapping[str, Mapping[str, str]]  # each is a word for bash
    # The variables that are left alone, by the file that reads them.
    others: Mapping[str, Sequence[Variable]] = field(default_factory=dict)


def plan_environment(
    setup: SetupPy, commands: Sequence[Command], backends: Sequence[str], given: Mapping[str, str]
) -> Environment:
    """Return the variables that make setup.py build each back end, for the variant's architectures.

    The maintainer's `given` values are never changed.
    """
    values: dict[str, dict[str, str]] = {backend: {} for backend in ("", *backends)}
    architectures = {backend: _read_by_cmake(commands, backend, given) for backend in backends}
    others: dict[str, list[Variable]] = {}
    for name, yes in setup.environment.items():
        variable = setup.trace.variables[name]
        if name in given:
            continue
        if settings := _backend_values(variable, yes, backends):
            for backend, value in settings.items():
                values[backend][name] = value
        elif _ALREADY_SET.fullmatch(name) or any(name in names for names in architectures.values()):
            continue
        elif name.endswith("FORCE_BUILD"):  # or it would download a wheel that was built elsewhere
            values[""][name] = yes
        elif users := [backend for backend in backends if _lists_architectures(variable, backend)]:
            for backend in users:
                architectures[backend][name] = _architecture_list(variable, backend)
        else:
            others.setdefault(os.path.relpath(variable.file, setup.path.parent), []).append(variable)
    values[""] |= given
    return Environment(values, architectures, others)


def unset_variables(setup: SetupPy, given: Mapping[str, str]) -> list[str]:
    """Return the variables that setup.py reads, and that no variant sets."""
    others = plan_environment(setup, (), BACKENDS, given).others
    names = [variable.name for variables in others.values() for variable in variables]
    return [name for name in names if not _ARCHITECTURE.fullmatch(name)]


def selected_backends(setup: SetupPy) -> list[str]:
    """Return the back ends that some variable chooses among by name, as in TARGET == "cpu"."""
    variables = setup.trace.variables.values()
    return list(dict.fromkeys(backend for variable in variables for backend in _named_backends(variable)))


def switched_backends(setup: SetupPy) -> list[str]:
    """Return the back ends that have a variable of their own to turn them on."""
    users = (_turned_on_by(name) for name in setup.environment)
    return [backends[0] for backends in users if len(backends) == 1]


def cmake_defines(setup: SetupPy) -> dict[str, str]:
    """Return the CMake options that setup.py is sure to pass, apart from those that choose a back end."""
    passed, seen = {}, dict[str, set[str]]()
    for text, runs in setup.trace.texts:
        if match := _DEFINE.fullmatch(text.data):
            name, value = match.groups()
            is_open = text.is_switched and any(WORDS[backend].search(name) for backend in PATTERNS)
            if runs and value and not text.is_guess and not is_open:
                passed[name] = value
            if runs is not False or any(WORDS[backend].search(name) for backend in PATTERNS):
                seen.setdefault(name, set()).add(value)
    return {name: value for name, value in passed.items() if len(seen[name]) == 1}


def _turned_on_by(name: str) -> list[str]:
    return [backend for backend, pattern in SWITCH_NAMES.items() if pattern.fullmatch(name)]


def _named_backends(variable: Variable) -> dict[str, str]:
    """Return the word for each back end that the variable is compared with, if a GPU's is among them."""
    named: dict[str, str] = {}
    for word in (*variable.words, variable.default or ""):
        for backend, patterns in PATTERNS.items():
            if word.lower() in patterns.extra_names and word.lower() != "gpu":
                named.setdefault(backend, word)
    if named and (word := next((compared for compared in variable.words if compared.lower() == "cpu"), "")):
        named["cpu"] = word
    return named if variable.words else {}


def _backend_values(variable: Variable, yes: str, backends: Sequence[str]) -> dict[str, str]:
    """Return the value that a variable needs for each back end, if it chooses among them."""
    if named := _named_backends(variable):
        return {backend: word for backend, word in named.items() if backend in backends}
    users = _turned_on_by(variable.name)
    values = {backend: yes for backend in backends if backend in users}
    # Where it only matters whether the variable is set, 0 would turn the back end on.
    if users and (variable.words or variable.is_number or variable.default):
        values = dict.fromkeys(backends, "OFF" if yes == "ON" else "0") | values
    return values


def _lists_architectures(variable: Variable, backend: str) -> bool:
    """Return whether the variable holds a list of the back end's architectures."""
    match = _ARCHITECTURE.fullmatch(variable.name)
    if not match or backend not in PATTERNS or not (match["list"] or variable.separator):
        return False
    return bool(WORDS[backend].search(match["owner"].rpartition("_")[2]))


def _architecture_list(variable: Variable, backend: str) -> str:
    """Return the variant's list, spelt as the variable's name, its default or its use suggests."""
    patterns = PATTERNS[backend]
    default = variable.default or ""
    is_torchs = variable.name.endswith("ARCH_LIST") or "." in default
    word = patterns.torch_archs if is_torchs and patterns.torch_archs else patterns.plain_archs
    separator = variable.separator or next((mark for mark in ";, " if mark in default), ";")
    return f'''"$(tr ';' '{separator}' <<<"{word}")"''' if separator in (",", " ") else f'"{word}"'


def _read_by_cmake(commands: Sequence[Command], backend: str, given: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that CMake takes the back end's architectures from."""
    if backend not in PATTERNS:
        return {}
    patterns = PATTERNS[backend]
    variables = {}
    for command in commands:
        if command.name == "set" and command.raw[:1] == (f"CMAKE_{patterns.language}_ARCHITECTURES",):
            for name in re.findall(r"\$ENV\{([A-Za-z_]\w*)\}", " ".join(command.raw), re.ASCII):
                if name not in given and not _ALREADY_SET.fullmatch(name):
                    variables[name] = f'"{patterns.plain_archs}"'
    return variables

"""Reads a Makefile as text."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuforge.init.switches import PATTERNS, SWITCH_NAMES, WORDS
from gpuforge.util.text import read_text

_ASSIGNMENT = re.compile(
    r"(?m)^ *(?:export |override )*(\w+)[ \t]*(?::|::|\?)?=[ \t]*([^\s#]*)[ \t]*(?:#.*)?$"
)
_COMPARISON = re.compile(r"""(?m)^\s*(?:else )?ifeq\s*\(\s*"?\$[({](\w+)[)}]"?\s*,\s*"?(\w+)"?\s*\)""")
_USUAL_FOLDERS = "|".join(patterns.usual_folder for patterns in PATTERNS.values())
_FIXED_COMPILER = re.compile(rf"(?m)^\t.*({_USUAL_FOLDERS})/bin/")
_RULE = re.compile(r"(?m)^(?![.#\s])([^\s:=%]+) *:(?![:=])([^;#\n]*)")
_NAMELESS = ("all", "app", "build", "default", "main", "prog", "program", "run", "test")


@dataclass(frozen=True)
class Makefile:
    backends: Sequence[str]
    variables: Mapping[str, Mapping[str, str]]  # for make's command line: each back end's, and all under ""
    libraries: Sequence[str]  # as after -l
    uses_pkg_config: bool
    fixed_compilers: Sequence[str]  # the files in which a rule names a GPU compiler by its usual path
    installs_elsewhere: bool  # a rule copies files to a fixed place of the machine

    usual_folders = _USUAL_FOLDERS  # a pattern that sed reads too


def _top_makefile(root: Path) -> Path | None:
    paths = (root / name for name in ("GNUmakefile", "makefile", "Makefile"))
    return next(filter(Path.is_file, paths), None)


def sole_product(root: Path) -> str:
    """Return the name of the one program or library that plain `make` builds, or nothing."""
    path = _top_makefile(root)
    text = read_text(path, path.name, errors="replace") if path else ""
    values = dict(_ASSIGNMENT.findall(text))
    text = re.sub(r"\$[({](\w+)[)}]", lambda match: values.get(match[1], match[0]), text)
    if not (rule := _RULE.search(text)):
        return ""
    goal, prerequisites = rule[1], rule[2].split()
    if goal in ("all", "default") and len(prerequisites) == 1:
        goal = prerequisites[0]
    is_linked = re.search(rf"(?m)^{re.escape(goal)} *:.*(\n\t.*)*(\s-o\s|\b(ar|AR)\b)", text)
    product = re.fullmatch(r"lib([\w-]+)\.(?:so[.\d]*|a)|([\w-]+)", goal.rpartition("/")[2])
    name = (product[1] or product[2]) if product and is_linked else ""
    return "" if name in _NAMELESS else name


def read_makefile(root: Path) -> Makefile | None:
    path = _top_makefile(root)
    if path is None:
        return None
    texts = {
        os.path.relpath(file, root): re.sub(r"(?m)^\s*#.*", "", read_text(file, file.name, errors="replace"))
        for file in _reached_from(path)
    }
    text = "\n".join(texts.values())

    gpus = [
        backend for backend, patterns in PATTERNS.items() if re.search(rf"(?i)\b{patterns.compiler}\b", text)
    ]
    switches = {backend: _switches(text, backend) for backend in gpus}
    variables = {backend: _toolkit_paths(text, backend) | switches[backend] for backend in gpus}
    # Where a switch turns the GPU code on, there is a build without it.
    has_cpu = all(switches.values())
    defaults = dict(reversed(_ASSIGNMENT.findall(text)))
    for backend in ("cpu", *gpus):
        others = {name: value for switch in switches.values() for name, value in switch.items()}
        off = {name: "" for name, value in others.items() if defaults.get(name) == value}
        variables[backend] = off | variables.get(backend, {})
    # What a condition guards may not be used. The build will tell.
    unconditional = re.sub(r"(?ms)^\s*ifn?(eq|def)\b.*?^\s*endif\b", "", text)
    return Makefile(
        backends=["cpu", *gpus] if has_cpu else gpus,
        variables={"": _install_folders(text), **variables},
        libraries=list(dict.fromkeys(re.findall(r"(?<![\w-])-l([\w+-]+)", unconditional))),
        uses_pkg_config="pkg-config" in text,
        fixed_compilers=[name for name, content in texts.items() if _FIXED_COMPILER.search(content)],
        installs_elsewhere=bool(re.search(r"(?m)^\t.*\b(install|cp) .* /(usr|opt|etc)/", text)),
    )


def _reached_from(top: Path) -> list[Path]:
    """Return the Makefile, the files that it includes, and the Makefiles of the folders that it names."""
    files = [top]
    for file in files:  # the list grows as it is read
        text = read_text(file, file.name, errors="replace")
        names = re.findall(r"(?m)^-?include\s+([\w./-]+)\s*$", text)
        if re.search(r"\bmake\b|MAKE", text):
            names += [f"{word}/Makefile" for word in dict.fromkeys(re.findall(r"\w[\w./-]*", text))]
        for name in names:
            path = Path(os.path.normpath(file.parent / name))
            if path not in files and os.path.isfile(path):  # noqa: PTH113 (a word may be too long for a name)
                files.append(path)
    return files


def _switches(text: str, backend: str) -> dict[str, str]:
    """Return the variables that turn the back end on, as in `ifeq ($(USE_CUDA),1)` or `ifeq ($(GPU),amd)`."""
    found: dict[str, str] = {}
    tested = [
        *_COMPARISON.findall(text),
        *((name, "1") for name in re.findall(r"(?m)^\s*ifdef\s+(\w+)", text)),
    ]
    for name, value in tested:
        is_yes = re.fullmatch(r"(?i)1|on|yes|true", value)
        if (is_yes and SWITCH_NAMES[backend].fullmatch(name)) or WORDS[backend].fullmatch(value):
            found.setdefault(name, value)
    return found


def _toolkit_paths(text: str, backend: str) -> dict[str, str]:
    """Return the variables that hold the toolkit's usual place, pointed at conda's instead."""
    patterns = PATTERNS[backend]
    found = {}
    for name, value in _ASSIGNMENT.findall(text):
        if place := re.match(patterns.usual_folder, value.strip('"')):
            found[name] = patterns.conda_folder + value.strip('"')[place.end() :]
        elif value == f"/usr/bin/{patterns.compiler}":
            found[name] = patterns.compiler
    return found


def _install_folders(text: str) -> dict[str, str]:
    found = {}
    for name, value in _ASSIGNMENT.findall(text):
        place = re.fullmatch(r"/usr(?:/local)?(/(?:bin|lib|include|share)\b.*)?/?", value)
        if (
            place
            and name.lower() != "prefix"
            and re.search(r"(?i)install_?\w|prefix|dest|^(bin|lib|include)_?dir", name)
        ):
            found[name] = "$PREFIX" + (place[1] or "")
    return found

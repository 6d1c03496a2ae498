"""What a project says of its targets."""

import re
from collections.abc import Sequence

from gpuforge.gpu.registry import vendors
from gpuforge.init.cmake import Command

_PROPERTIES = [f"{vendor.patterns.language}_ARCHITECTURES" for vendor in vendors()]
_RENAMES_OUTPUT = re.compile(r"OUTPUT_NAME|^(PREFIX|SUFFIX)$|_POSTFIX")
_NO_FILE = {"INTERFACE", "OBJECT", "ALIAS", "IMPORTED"}  # the kinds of target that link no file


def note_hard_coded_architectures(commands: Sequence[Command], notes: list[str]) -> None:
    """Add a note for each command that sets architectures which would win over CMake's command line."""
    for command in commands:
        sets = command.name in ("set", "set_property", "set_target_properties")
        key = next((word for word in command.args if word.removeprefix("CMAKE_") in _PROPERTIES), "")
        default = key in str(command.branches) or ("CACHE" in command.args and "FORCE" not in command.args)
        if sets and key and not default:
            notes.append(
                f"{command.where} sets {key}. recipe/compiler.sh gives it the variant's list instead."
            )
        elif any(vendor.patterns.arch_flags.search(word) for word in command.args for vendor in vendors()):
            notes.append(
                f"{command.where} gives the compiler architectures itself. "
                "recipe/compiler.sh gives it the variant's instead."
            )


def installed(commands: Sequence[Command]) -> list[str]:
    """Return globs for the libraries and programs that every variant installs, if their names are plain."""
    if any(_RENAMES_OUTPUT.search(word) for command in commands for word in command.args):
        return []
    always = [command for command in commands if not command.conditional and command.args]
    targets: set[str] = set()
    for command in always:
        if command.name == "install" and command.args[0] == "TARGETS":
            targets.update(command.args)
    globs = []
    for command in always:
        name = command.args[0]
        if name not in targets or not re.fullmatch(r"[\w-]+", name) or _NO_FILE & set(command.args):
            continue
        if command.name == "add_executable":
            globs.append(f"**/{name}")
        elif command.name == "add_library":
            globs.append(f"**/lib{name}.*")
    return globs

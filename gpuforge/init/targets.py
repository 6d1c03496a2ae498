"""What a project says of its targets."""

import re
from collections.abc import Sequence

from gpuforge.gpu.registry import vendors
from gpuforge.init.cmake import Command

_PROPERTIES = [f"{vendor.patterns.language}_ARCHITECTURES" for vendor in vendors()]


def fixes_architectures(commands: Sequence[Command], notes: list[str]) -> bool:
    """Whether the project sets a list that would win over the one on CMake's command line."""
    fixed = False
    for command in commands:
        sets = command.name in ("set", "set_property", "set_target_properties")
        key = next((word for word in command.args if word.removeprefix("CMAKE_") in _PROPERTIES), "")
        default = key in str(command.branches) or ("CACHE" in command.args and "FORCE" not in command.args)
        if sets and key and not default:
            notes.append(
                f"{command.where} sets {key}. recipe/compiler.sh gives it the variant's list instead."
            )
            fixed = True
        elif any(vendor.patterns.arch_flags.search(word) for word in command.args for vendor in vendors()):
            notes.append(
                f"{command.where} gives the compiler architectures itself. "
                "recipe/compiler.sh gives it the variant's instead."
            )
    return fixed


def installed(commands: Sequence[Command]) -> list[str]:
    """Return globs for the libraries and programs that every variant installs, if their names are plain."""
    if any(
        re.search(r"OUTPUT_NAME|^(PREFIX|SUFFIX)$|_POSTFIX", word)
        for command in commands
        for word in command.args
    ):
        return []
    always = [command for command in commands if not command.conditional and command.args]
    wanted = {
        word
        for command in always
        if command.name == "install" and command.args[0] == "TARGETS"
        for word in command.args
    }
    return [
        f"**/{command.args[0]}" if command.name == "add_executable" else f"**/lib{command.args[0]}.*"
        for command in always
        if command.name in ("add_library", "add_executable")
        and command.args[0] in wanted
        and re.fullmatch(r"[\w-]+", command.args[0])
        and not {"INTERFACE", "OBJECT", "ALIAS", "IMPORTED"} & set(command.args)
    ]

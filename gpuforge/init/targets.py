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
    """Globs for the libraries and programs that every variant installs, where their names are plain."""
    if any(
        re.search(r"OUTPUT_NAME|^(PREFIX|SUFFIX)$|_POSTFIX", word) for one in commands for word in one.args
    ):
        return []
    always = [one for one in commands if not one.conditional and one.args]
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

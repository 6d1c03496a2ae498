"""The remedy for code that uses a feature which a variant's GPUs lack: turn off the project's option."""

import re
from contextlib import suppress

from gpuforge.errors import GpuforgeError
from gpuforge.fix.causes import Cause
from gpuforge.fix.failed_build import FailedBuild
from gpuforge.fix.remedy import Edit, Remedy
from gpuforge.probe.dry_build import observe_build
from gpuforge.probe.options import Option
from gpuforge.recipes.yaml_text import CannotEdit


def for_absent_feature(failed: FailedBuild, cause: Cause) -> Remedy:
    """Return the remedy that turns the feature off, only for builds with this list of architectures."""
    feature = cause.name.upper()
    key = failed.toolkit.archs_key if failed.toolkit else ""
    archs = str(failed.build.output.variant.get(key, ""))
    problem = f"the code uses {feature}, which {archs or 'this GPU'} lacks"
    option = _option_named_after(failed, feature) if archs else None
    if not option:
        return Remedy(problem, f"turn {feature} off in the build script, or build for other GPUs")
    flag = f"-D{option.name}={option.no}"
    line = f'[[ ${key.upper()} != "{archs}" ]] || options+=({flag})\n'

    def change(script: str) -> str:
        start = re.search(r"(?m)^options=\(.*CMAKE.*\)\n", script)
        if not start or line in script:
            raise CannotEdit
        return script[: start.end()] + line + script[start.end() :]

    return Remedy(
        problem, f"give CMake {flag} for {archs}", Edit(failed.build.recipe.with_name("build.sh"), change)
    )


def _option_named_after(failed: FailedBuild, feature: str) -> Option | None:
    """Return the CMake option that is on and has the word in its name, if a dry build shows just one."""
    with suppress(GpuforgeError):
        observation = observe_build(failed.build)
        options = [
            option
            for option in (observation.options if observation else ())
            if option.kind == "cmake" and option.is_on and feature in option.name.upper().split("_")
        ]
        if len(options) == 1:
            return options[0]
    return None

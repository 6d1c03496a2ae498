"""Advice for a build whose error shows a submodule that is not checked out."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from gpuforge.build.logs import excerpt
from gpuforge.facts.known_packages import known_provider
from gpuforge.fix.causes import Cause
from gpuforge.fix.remedy import Remedy
from gpuforge.recipes.vendored import Submodule, checkout_command, missing_submodules
from gpuforge.util import git

KINDS = ("imported", "included")
# A folder in a compiler's flags, a status line or a warning is not what the error is about.
_INCIDENTAL = re.compile(r"(?m)(?<!\S)(-[ILD]|-isystem[ =]?)\S+|^\s*-- .*|^.*(?i:\bwarning\b).*")


def for_submodules(root: Path, causes: Sequence[Cause], log: Path) -> list[Remedy]:
    """Return the advice to check out the submodules whose path or files the log's error shows."""
    top, error = git.top_folder(root) or root, _INCIDENTAL.sub("", excerpt(log))
    wanted = [
        submodule
        for submodule in missing_submodules(root)
        if _shows_path(error, os.path.relpath(submodule.folder, top))
        or any(_would_have(submodule, cause) for cause in causes)
    ]
    if not wanted:
        return []
    names = " and ".join(submodule.folder.name for submodule in wanted)
    problem = f"the project needs the sources of {names}, and git has not checked them out"
    return [Remedy(problem, f"run {checkout_command(root, wanted)}")]


def _shows_path(error: str, path: str) -> bool:
    """Return whether the error names the folder. A bare word counts only within a path or in quotes."""
    whole, name = re.escape(path), re.escape(Path(path).name)
    forms = [rf"/{whole}(?![\w-])", rf"(?<![\w-]){whole}/", rf"""["']{name}["'/]"""]
    if "/" in path:
        forms.append(rf"(?<![\w-]){whole}(?![\w-])")
    return bool(re.search("|".join(forms), error))


def _would_have(submodule: Submodule, cause: Cause) -> bool:
    """Return whether the missing file or CMake target is the submodule's, by its name or its package."""
    if cause.kind not in ("header", *KINDS):
        return False
    if submodule.package and submodule.package == known_provider("header", cause.name):
        return True
    file = Path(cause.name.lower())
    return submodule.folder.name.lower() in (*file.parent.parts, file.stem)

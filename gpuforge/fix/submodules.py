"""Advice for a build that failed while submodules were not checked out."""

from collections.abc import Sequence
from pathlib import Path

from gpuforge.fix.causes import Cause
from gpuforge.fix.remedy import Remedy
from gpuforge.init.vendored import checkout_command, missing_submodules

KINDS = ("imported", "included")
# Kinds of cause that explain a failure, and that no submodule would fix.
_UNRELATED = ("spec", "conflict", "crate", "rust", "old-protobuf", "undeclared", "undefined")


def for_submodules(root: Path, causes: Sequence[Cause], log: Path) -> list[Remedy]:
    """Return the advice to check out the submodules that no package can replace."""
    # The project changes a target that it expects to build, or takes in one of the submodule's own files.
    changed = [cause.name.lower() for cause in causes if cause.kind == "imported"]
    files = [cause.name for cause in causes if cause.kind == "included"]
    missing = missing_submodules(root)
    wanted = []
    for submodule in missing:
        is_included = any(f"{submodule.folder.name}/" in file for file in files)
        if submodule.package and (is_included or submodule.folder.name.lower() in changed):
            wanted.append(submodule)
    if wanted:
        names = " and ".join(submodule.folder.name for submodule in wanted)
        problem = f"the project needs the sources of {names}, so a package cannot stand in"
        return [Remedy(problem, f"run {checkout_command(root, wanted)}")]
    unpackaged = [submodule for submodule in missing if not submodule.package]
    if not unpackaged or any(cause.kind in _UNRELATED for cause in causes):
        return []
    text = log.read_text("utf-8", "replace")
    named = [submodule for submodule in unpackaged if submodule.folder.name in text] or unpackaged
    return [Remedy("submodules are not checked out", f"run {checkout_command(root, named)}")]

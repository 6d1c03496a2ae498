"""Advice for a build that failed while submodules were not checked out."""

from collections.abc import Sequence
from pathlib import Path

from gpuforge.fix.causes import Cause
from gpuforge.fix.remedy import Remedy
from gpuforge.init.vendored import checkout_command, missing_submodules

# Kinds of cause that explain a failure, and that no submodule would mend.
_UNRELATED = ("spec", "conflict", "crate", "rust", "old-protobuf", "undeclared", "undefined")


def for_submodules(root: Path, causes: Sequence[Cause], log: Path) -> list[Remedy]:
    """Return the advice to check out those that no package stands in for, or where that does not do."""
    # The project changes a target that it expects to build, or takes in one of the submodule's own files.
    changed = [cause.name.lower() for cause in causes if cause.kind == "imported"]
    files = [cause.name for cause in causes if cause.kind == "included"]
    missing = missing_submodules(root)
    wanted = []
    for one in missing:
        is_included = any(f"{one.folder.name}/" in file for file in files)
        if one.package and (is_included or one.folder.name.lower() in changed):
            wanted.append(one)
    if wanted:
        names = " and ".join(one.folder.name for one in wanted)
        problem = f"the project needs the sources of {names}, so a package cannot stand in"
        return [Remedy(problem, f"run {checkout_command(root, wanted)}")]
    lacking = [one for one in missing if not one.package]
    if not lacking or any(cause.kind in _UNRELATED for cause in causes):
        return []
    text = log.read_text("utf-8", "replace")
    named = [one for one in lacking if one.folder.name in text] or lacking
    return [Remedy("submodules are not checked out", f"run {checkout_command(root, named)}")]

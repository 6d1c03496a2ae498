"""Tells whether an extension was built for the installed release of torch.

Matching symbols do not show that: the layout of torch's C++ classes changes between releases.
"""

import re
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuforge.conda.version_ranges import release_of
from gpuforge.facts import Artifact
from gpuforge.facts.built_for import read_built_for
from gpuforge.loader.packages import TORCH
from gpuforge.pypi.installed import valid_requirements

_LABEL = re.compile(r"(?<![a-oq-z])(?:torch|pt)_?([12])\.?(\d\d?)")  # as in +cu12torch2.4 and +pt24cu121
UNDECLARED = "it uses torch's C++ ABI, and does not say for which release"


def labelled_release(text: str) -> str:
    """Return the release of torch that a version or a file's name gives, such as 2.10, or nothing."""
    match = _LABEL.search(re.split("[-+]", text, maxsplit=1)[-1])
    return f"{match[1]}.{match[2]}" if match else ""


def why_not_for_torch(artifact: Artifact, torch: str, needs_proof: bool) -> str:
    """Return why a package on torch's C++ ABI is not for that version of torch, or nothing.

    With `needs_proof`, it is not enough that nothing speaks against it.
    """
    if artifact.name in TORCH or not any(binary.torch_abi == "unstable" for binary in artifact.binaries):
        return ""
    if not torch:
        return "it uses torch, which is not installed"
    if not (built_for := _declared_release(artifact)):
        return UNDECLARED if needs_proof else ""
    return other_release(built_for, torch)


def other_release(built_for: str, torch: str) -> str:
    """Return a sentence if that release is not this torch's, or else nothing."""
    installed = ".".join(map(str, release_of(torch)[:2]))
    if built_for == installed:
        return ""
    return f"it was built for torch {built_for}, and the environment has {installed}"


def _declared_release(artifact: Artifact) -> str:
    """Return the release that gpuforge's record, the package's label or its requirement on torch gives."""
    record = read_built_for(Path(artifact.path)) if artifact.kind == "wheel" else None
    if record and record.torch:
        return record.torch
    if label := labelled_release(f"+{artifact.version}") or labelled_release(Path(artifact.path).name):
        return label
    for requirement in valid_requirements(artifact.depends):
        if canonicalize_name(requirement.name) != "torch":
            continue
        for clause in requirement.specifier:
            release = release_of(clause.version)[:2]
            if len(release) < 2 or clause.operator not in ("==", "===", "~=", ">="):
                continue
            if f"{release[0]}.{release[1] + 1}" not in requirement.specifier:
                return f"{release[0]}.{release[1]}"
    return ""

"""A project's name, version, summary and licence."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuforge.errors import BadInput
from gpuforge.init.cmake import Command
from gpuforge.init.makefile import sole_product
from gpuforge.init.pyproject import PythonMetadata
from gpuforge.init.sources import find_licence
from gpuforge.init.version import find_version
from gpuforge.util import git
from gpuforge.util.text import read_text

_COPYRIGHT = r"(Copyright.{0,200}?)?"
_BSD = rf"(BSD .-Clause License )?{_COPYRIGHT}Redistribution and use in source and binary forms"
_LICENCES = {  # how the text starts
    rf"{_COPYRIGHT}Apache License,? Version 2.0": "Apache-2.0",
    rf"((The )?MIT License.{{0,8}})?{_COPYRIGHT}Permission is hereby granted, free of charge": "MIT",
    rf"{_BSD}.{{0,700}}Neither the name": "BSD-3-Clause",
    rf"{_BSD}.{{0,700}}distribution. THIS SOFTWARE": "BSD-2-Clause",
}


@dataclass(frozen=True)
class Identity:
    name: str
    version: str
    summary: str
    homepage: str
    licence: str
    licence_file: str
    version_file: str


def find_identity(
    root: Path, commands: Sequence[Command], python: PythonMetadata, name: str | None, notes: list[str]
) -> Identity:
    """Return the project's identity. Its Python metadata comes before what CMake says."""
    project = next((command for command in commands if command.name == "project" and command.args), None)
    if commands and project is None:
        raise BadInput(
            "CMakeLists.txt has no project() call", "Run this in the folder of the top CMakeLists.txt."
        )
    written = name or python.name or (project.args[0] if project else _undeclared_name(root))
    name = re.sub(r"[^a-z0-9_.]+", "-", written.lower()).strip("-.")
    if not name or "${" in written:
        raise BadInput(f"cannot make a package's name of '{written}'", "Give one with --name.")
    version, source = find_version(root, project, python.version, notes)

    file = find_licence(root)
    text = " ".join(read_text(file, file.name, "replace").split()) if file else ""
    licence = next((spdx for start, spdx in _LICENCES.items() if re.match(start, text)), "")
    if re.fullmatch(r"[\w.+() -]+", python.licence):
        licence = python.licence
    if not licence:
        notes.append("The licence is unknown. Add its SPDX name to the recipe, as about.license.")
    summary = (project and project.after("DESCRIPTION")) or python.description
    homepage = (project and project.after("HOMEPAGE_URL")) or python.homepage
    homepage = homepage if re.fullmatch(r"https?://[\w.-]+(/\S*)?", homepage) else ""
    return Identity(
        name, version, summary, homepage, licence, os.path.relpath(file, root) if file else "", source
    )


def _undeclared_name(root: Path) -> str:
    """Return a name for a project that declares none.

    A clone's folder has the project's name. Any other may be called src, so what is built says more.
    """
    is_clone = (root / ".git").exists() and git.ask(root, "remote")
    return root.name if is_clone else sole_product(root) or root.name

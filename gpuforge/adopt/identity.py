"""A project's name, version, summary and licence."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuforge.adopt.cmake import Command
from gpuforge.errors import BadInput

_VERSION = re.compile(r"\d+(\.\d+)*((a|b|rc|\.post|\.dev)\d+)*")
_LICENCES = {  # the first phrase that the text has decides
    "Apache License Version 2.0": "Apache-2.0",
    "MIT License": "MIT",
    "Permission is hereby granted, free of charge, to any person obtaining a copy of this": "MIT",
    "Neither the name of": "BSD-3-Clause",
    "Redistributions in binary form": "BSD-2-Clause",
}


@dataclass(frozen=True)
class Identity:
    name: str
    version: str
    summary: str
    homepage: str
    licence: str
    licence_file: str


def identify(
    root: Path, commands: Sequence[Command], python: Mapping[str, Any], name: str | None, notes: list[str]
) -> Identity:
    """`python` is the [project] table of pyproject.toml, which counts where project() is silent."""
    project = next((one for one in commands if one.name == "project" and one.args), None)
    if project is None:
        raise BadInput(
            "CMakeLists.txt has no project() call", "Run this in the folder of the top CMakeLists.txt."
        )
    written = name or str(python.get("name", project.args[0]))
    name = re.sub(r"[^a-z0-9_.]+", "-", written.lower()).strip("-.")
    if not name or "${" in written:
        raise BadInput(f"cannot make a package's name of '{written}'", "Give one with --name.")

    files = [
        path.read_text("utf-8-sig", "replace")
        for path in sorted(root.glob("[Vv][Ee][Rr][Ss][Ii][Oo][Nn]*"))
        if path.is_file()
    ]
    candidates = (
        project.after("VERSION"),
        str(python.get("version", "")),
        *(text.strip().lstrip("v") for text in files),
    )
    version = next(filter(_VERSION.fullmatch, candidates), "")
    if not version:
        notes.append(
            "The version is not written out in project(), pyproject.toml or VERSION. "
            "Replace 0.0.0 in the recipe."
        )

    file = next(
        (
            path
            for path in sorted(root.iterdir())
            if re.fullmatch(r"(LICEN[CS]E|COPYING)(\.\w+)?", path.name.upper()) and path.is_file()
        ),
        None,
    )
    text = " ".join(file.read_text("utf-8", "replace").split()) if file else ""
    licence = next((spdx for phrase, spdx in _LICENCES.items() if phrase in text), "")
    if not licence:
        notes.append("The licence is unknown. Add its SPDX name to the recipe, as about.license.")
    summary = project.after("DESCRIPTION") or str(python.get("description", ""))
    homepage = project.after("HOMEPAGE_URL")
    homepage = homepage if re.fullmatch(r"https?://[\w.-]+(/\S*)?", homepage) else ""
    return Identity(name, version or "0.0.0", summary, homepage, licence, file.name if file else "")

"""A project's name, version, summary and licence."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuforge.adopt.cmake import Command
from gpuforge.errors import BadInput

_VERSION = re.compile(r"\d+(\.\d+)*((a|b|rc|\.post|\.dev)\d+)*")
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


def identify(
    root: Path, commands: Sequence[Command], python: Mapping[str, Any], name: str | None, notes: list[str]
) -> Identity:
    """`python` is the [project] table of pyproject.toml, whose name, version and licence come first."""
    project = next((one for one in commands if one.name == "project" and one.args), None)
    if project is None:
        raise BadInput(
            "CMakeLists.txt has no project() call", "Run this in the folder of the top CMakeLists.txt."
        )
    written = name or str(python.get("name", project.args[0]))
    name = re.sub(r"[^a-z0-9_.]+", "-", written.lower()).strip("-.")
    if not name or "${" in written:
        raise BadInput(f"cannot make a package's name of '{written}'", "Give one with --name.")

    files = (path for path in sorted(root.iterdir()) if path.stem.upper() == "VERSION" and path.is_file())
    candidates = {
        "pyproject.toml": str(python.get("version", "")),
        project.where.partition(":")[0]: project.after("VERSION"),
    }
    candidates |= {path.name: path.read_text("utf-8-sig", "replace").strip().lstrip("v") for path in files}
    source, version = next((pair for pair in candidates.items() if _VERSION.fullmatch(pair[1])), ("", ""))
    if version and version not in (root / source).read_text("utf-8", "replace"):
        notes.append(
            f"The version {version} is copied into the recipe. Change it there too, for each release."
        )
        source = ""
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
    licence = next((spdx for start, spdx in _LICENCES.items() if re.match(start, text)), "")
    if isinstance(declared := python.get("license"), str) and re.fullmatch(r"[\w.+() -]+", declared):
        licence = declared
    if not licence:
        notes.append("The licence is unknown. Add its SPDX name to the recipe, as about.license.")
    summary = project.after("DESCRIPTION") or str(python.get("description", ""))
    homepage = project.after("HOMEPAGE_URL")
    homepage = homepage if re.fullmatch(r"https?://[\w.-]+(/\S*)?", homepage) else ""
    return Identity(name, version or "0.0.0", summary, homepage, licence, file.name if file else "", source)

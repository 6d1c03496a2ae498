"""Gives the build its version: MOEFERRY_VERSION, else the sdist's, else the one in the recipe."""

import os
import re
from pathlib import Path

_PROJECT = Path(__file__).resolve().parent.parent


def dynamic_metadata(field: str, settings: object = None) -> str:
    if version := os.environ.get("MOEFERRY_VERSION"):
        return version
    for path in (_PROJECT / "PKG-INFO", _PROJECT.parent / "recipe/recipe.yaml"):
        if path.is_file() and (
            match := re.search(r'(?m)^(?:Version: |  version: ")([^"\s]+)', path.read_text("utf-8"))
        ):
            return match[1]
    raise RuntimeError(f"there is no version in {path}; set MOEFERRY_VERSION")

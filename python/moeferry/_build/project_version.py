"""Gives the build its version: MOEFERRY_VERSION, else the one in the recipe. Not installed."""

import os
import re
from pathlib import Path


def dynamic_metadata(field: str, settings: object = None) -> str:
    if version := os.environ.get("MOEFERRY_VERSION"):
        return version
    recipe = Path(__file__).resolve().parents[3] / "recipe" / "recipe.yaml"
    if recipe.is_file() and (match := re.search(r'(?m)^  version: "(.+)"', recipe.read_text("utf-8"))):
        return match[1]
    raise RuntimeError(f"there is no version in {recipe}; set MOEFERRY_VERSION")

"""`gpuforge init`: from a CMake project's files, to what it is, to the files that package it."""

from pathlib import Path

WORKFLOW = ".github/workflows/packages.yml"


def workflow() -> str:
    """It is the same for every project."""
    return (Path(__file__).with_name("templates") / "workflow.yml").read_text("utf-8")

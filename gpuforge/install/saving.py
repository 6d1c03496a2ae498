"""`install -o`: saves wheels in a folder that is both a simple index and a place for --find-links."""

from collections.abc import Sequence
from pathlib import Path


def save_index(wheels: Sequence[Path], folder: Path) -> list[Path]:
    """Add the wheels, built or downloaded, to those in the folder, and return their paths there."""
    raise NotImplementedError

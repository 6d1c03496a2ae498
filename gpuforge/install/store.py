"""Keeps built wheels by their inputs, so that another environment gets them without a build."""

from pathlib import Path

from gpuforge.toolchain.target import Target


def kept_wheel(identity: str, target: Target) -> Path | None:
    """Return the wheel that was built from this source for such a target, if there is one."""
    raise NotImplementedError


def last_kept_wheel(spec: str, target: Target) -> Path | None:
    """Return the kept wheel for a requirement or a URL whose index or remote cannot be reached.

    It may be stale, so ask only after `open_source` has failed for lack of a network.
    """
    raise NotImplementedError


def keep(wheel: Path, spec: str, identity: str, target: Target) -> Path:
    """Copy a portable wheel into the store, and return its path there."""
    raise NotImplementedError

"""Makes a built wheel independent of the toolchain and of the environment that it was built in."""

from pathlib import Path

from gpuforge.toolchain import Toolchain
from gpuforge.toolchain.target import Target


def make_portable(wheel: Path, target: Target, toolchain: Toolchain, spec: str, identity: str) -> Path:
    """Rewrite the wheel, with the record of `facts.built_for`, and return the one that takes its place."""
    raise NotImplementedError

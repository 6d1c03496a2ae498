"""The compilers that suit an installed environment, which `install` and `run` share."""

from gpuforge.toolchain.target import Target, Torch, read_target
from gpuforge.toolchain.tools import Toolchain, toolchain_for

__all__ = ["Target", "Toolchain", "Torch", "read_target", "toolchain_for"]

"""The target of an AMD code object whose notes name none."""

import pytest

from gpuforge.gpu.amd.bundle import read_code_object
from gpuforge.gpu.code import GpuCode
from gpuforge.gpu.vendor import KernelFile


@pytest.mark.parametrize(
    ("flags", "abi_version", "targets"),
    [
        (0x54F, 4, ["gfx950"]),
        (0x64F, 4, ["gfx950:xnack-"]),
        (0xB3F, 2, ["gfx90a:sramecc-:xnack+"]),
        (0x33F, 1, []),
        (0x0FE, 4, []),
    ],
)
def test_the_flags_give_the_target_or_it_stays_unknown(flags, abi_version, targets):
    code = GpuCode()
    read_code_object(KernelFile(flags, abi_version, b""), code)
    assert list(map(str, code.gfx)) == targets
    assert bool(code.unknown_of("rocm")) == (not targets)

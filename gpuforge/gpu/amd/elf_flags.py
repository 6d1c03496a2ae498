"""The target in the ELF header of an AMD code object. Kernels written in assembly may name it only there."""

from gpuforge.gpu.amd.archs import GfxArch
from gpuforge.gpu.vendor import KernelFile

# EF_AMDGPU_MACH, from the headers of ROCm's runtime and from what clang 22 writes.
_TARGETS = {
    0x2A: "gfx803", 0x2C: "gfx900", 0x2D: "gfx902", 0x2E: "gfx904", 0x2F: "gfx906", 0x30: "gfx908",
    0x31: "gfx909", 0x32: "gfx90c", 0x33: "gfx1010", 0x34: "gfx1011", 0x35: "gfx1012", 0x36: "gfx1030",
    0x37: "gfx1031", 0x38: "gfx1032", 0x39: "gfx1033", 0x3D: "gfx1035", 0x3E: "gfx1034", 0x3F: "gfx90a",
    0x40: "gfx940", 0x41: "gfx1100", 0x42: "gfx1013", 0x43: "gfx1150", 0x44: "gfx1103", 0x45: "gfx1036",
    0x46: "gfx1101", 0x47: "gfx1102", 0x48: "gfx1200", 0x49: "gfx1250", 0x4A: "gfx1151", 0x4B: "gfx941",
    0x4C: "gfx942", 0x4E: "gfx1201", 0x4F: "gfx950", 0x51: "gfx9-generic", 0x52: "gfx10-1-generic",
    0x53: "gfx10-3-generic", 0x54: "gfx11-generic", 0x55: "gfx1152", 0x58: "gfx1153", 0x59: "gfx12-generic",
    0x5F: "gfx9-4-generic",
}  # fmt: skip
_FEATURE_SHIFTS = {"sramecc": 10, "xnack": 8}
_SIGNS = {2: "-", 3: "+"}  # 0 is for a GPU without the feature, and 1 for code that runs either way
_CODE_OBJECT_V4 = 2  # the ABI version from which the features have two bits each


def target_in_flags(kernel: KernelFile) -> GfxArch | None:
    """Return the target that a code object's flags name, or None if they are of an unknown form."""
    target = _TARGETS.get(kernel.flags & 0xFF)
    if target is None or kernel.abi_version < _CODE_OBJECT_V4:
        return None
    signs = {name: _SIGNS.get(kernel.flags >> shift & 3) for name, shift in _FEATURE_SHIFTS.items()}
    return GfxArch(target, tuple(name + sign for name, sign in signs.items() if sign))

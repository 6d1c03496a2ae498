"""Rewrites one container of a CUDA fat binary, with only the entries that some GPUs would use."""

import struct
from collections.abc import Sequence

from gpuforge.gpu.code import GpuCode
from gpuforge.gpu.nvidia import fatbin, run_rules
from gpuforge.gpu.nvidia.archs import CudaArch
from gpuforge.gpu.vendor import Slimmer
from gpuforge.util.region import Region

_HEADER_BYTES = 16


def slim_container(data: Region, at: int, gpus: Sequence[CudaArch]) -> tuple[int, bytes | None]:
    """Return the end of the container at `at`, and a smaller one for its place or None to leave it."""
    code = GpuCode()
    end = fatbin.read_container(data, at, code)
    entries = list(fatbin.entries(data, at + _HEADER_BYTES, end))
    archs = {entry.arch for entry in entries if entry.arch}
    if not code.kernel_units or not all(entry.arch for entry in entries):
        return end, None
    used = {arch for gpu in gpus for arch in _used_by(gpu, archs)}
    if used == archs:
        return end, None
    kept = b"".join(data.peek(entry.at, entry.header + entry.size) for entry in entries if entry.arch in used)
    kept = kept or _without_payload(data.peek(entries[0].at, entries[0].header))
    return end, data.peek(at, 8) + struct.pack("<Q", len(kept)) + kept


def _used_by(gpu: CudaArch, archs: set[CudaArch]) -> set[CudaArch]:
    """Return the code that the driver would take: the newest cubin that fits, or else the newest PTX."""
    fitting = {arch for arch in archs if arch.runs_on(gpu)}
    if gpu.is_tegra:  # which of these it takes depends on the driver
        return fitting | {arch for arch in archs if arch.is_of_earlier_minor(gpu)}
    choices = {arch for arch in fitting if arch.is_machine_code} or fitting
    newest = max((arch.number for arch in choices), default=0)
    return {arch for arch in choices if arch.number == newest}


def _without_payload(header: bytes) -> bytes:
    """Return an entry that holds nothing, so that a unit with no code for the GPU is still a valid one."""
    entry = bytearray(header)
    (flags,) = struct.unpack_from("<Q", entry, 0x28)
    struct.pack_into("<QI", entry, 0x08, 0, 0)  # its size, and its compressed size
    struct.pack_into("<Q", entry, 0x28, flags & ~fatbin.COMPRESSED)
    return bytes(entry)


SLIMMER = Slimmer((fatbin.START,), slim_container, run_rules.toolkit_major)

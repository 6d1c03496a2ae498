"""NVIDIA's fat binaries: a run of containers, each a run of entries. Listing them needs no decompression."""

from gpuforge.archs import CudaArch
from gpuforge.facts import GpuCode, Unreadable
from gpuforge.facts.region import Region

FATBIN = 0xBA55ED50.to_bytes(4, "little")
_CONTAINER = "<4sHHQ"  # magic, version, header size, size of the entries
_ENTRY = "<H2xIQ8xHHI8xQ"  # kind, header size, payload size, ISA minor and major, architecture, flags
_PTX, _CUBIN, _LTO = 1, 2, 8
# A cubin's own header does not tell sm_100, sm_100a and sm_100f apart.
_SUFFIXES = {0x100000: "a", 0x200000: "f"}


def read_fatbin(section: Region, code: GpuCode) -> None:
    at = 0
    while (at := section.skip_zeros(at)) < section.size:
        magic, version, header, size = section.unpack(_CONTAINER, at, "a CUDA fat binary")
        if magic != FATBIN or header < 16:
            raise Unreadable(f"its CUDA fat binary is corrupt at offset {at}")
        entries = section.part(at + header, size, "a CUDA fat binary")
        if version == 1:
            _read_entries(entries, code)
        else:
            code.unknown.add(f"CUDA fat binary version {version}")
        at += header + size


def _read_entries(entries: Region, code: GpuCode) -> None:
    at, kinds = 0, set()
    while at < entries.size:
        kind, header, size, minor, major, number, flags = entries.unpack(
            _ENTRY, at, "a CUDA fat binary's entry"
        )
        at += header + size
        if header < 48 or at > entries.size:
            raise Unreadable("an entry of its CUDA fat binary is corrupt")
        kinds.add(kind)
        suffix = next((letter for flag, letter in _SUFFIXES.items() if flags & flag), "")
        if kind == _CUBIN:
            code.sass.add(CudaArch(number, suffix))
        elif kind == _PTX:
            code.add_ptx(CudaArch(number, suffix, ptx=True), (major, minor))
    if kinds.isdisjoint((_PTX, _CUBIN)):
        code.unknown |= {
            "LTO-IR" if kind == _LTO else f"CUDA fat binary entry of kind {kind}" for kind in kinds
        }

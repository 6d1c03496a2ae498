"""Reads AMD code objects, and clang's offload bundles of them, each plain or compressed."""

import re
import struct
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from gpuforge.gpu.amd import hiprtc, kpack
from gpuforge.gpu.amd.archs import BACKEND, SPIRV, GfxArch
from gpuforge.gpu.amd.elf_flags import target_in_flags
from gpuforge.gpu.code import CodeUnit, GpuCode
from gpuforge.gpu.vendor import CodeReader, KernelFile
from gpuforge.util.region import Region, Unreadable
from gpuforge.util.zstd import ZstdError, ZstdFile

PLAIN, COMPRESSED = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
_RELOCATABLE_SECTION = f"{PLAIN.decode()}hip"
_ALIGNMENT = 4096
DIRECTORY_BYTES = 1 << 16  # the list of targets comes first, and is far shorter
# After magic, version and method: the total size (from version 2 on), the plain size and a hash.
_COMPRESSED_HEADERS = {1: "<8xI8x", 2: "<8xII8x", 3: "<8xQQ8x"}


class BundleEntry(NamedTuple):
    """The code for one target."""

    at: int  # within its bundle
    size: int
    name: str

    @property
    def arch(self) -> GfxArch | None:
        return next(iter(_unit_from_names([self.name]).gfx), None)


def read_bundles(section: Region, code: GpuCode) -> None:
    """Add the code of each offload bundle in a section."""
    at = 0
    while (at := section.skip_zeros(at)) < section.size:
        rest = section.part(at, section.size - at, "an offload bundle")
        if rest.peek(0, len(PLAIN)) == PLAIN:
            at += read_directory(rest.peek(0, DIRECTORY_BYTES), rest.size, code)
        elif rest.peek(0, len(COMPRESSED)) == COMPRESSED:
            at += _read_compressed(rest, code)
        else:
            raise Unreadable(f"its offload bundle is corrupt at offset {at}")


def _unit_from_names(names: Iterable[str]) -> CodeUnit:
    """Return the unit whose entries have these names, such as hipv4-amdgcn-amd-amdhsa--gfx942."""
    gfx, unknown = set(), set()
    for name in names:
        if (start := name.find("-gfx")) >= 0:
            target, *features = name[start + 1 :].split(":")
            gfx.add(GfxArch(target, tuple(sorted(features))))
        elif name.endswith(SPIRV):
            gfx.add(GfxArch(SPIRV))
        elif not name.startswith("host-"):
            unknown.add(f"offload target {name[:80]}")
    return CodeUnit(BACKEND, gfx=frozenset(gfx), unknown=frozenset(unknown), is_empty=not (gfx or unknown))


def directory(head: bytes, size: int) -> tuple[list[BundleEntry], int]:
    """Return the entries of a plain bundle of at most that size, and where the list of them ends."""
    try:
        (count,) = struct.unpack_from("<Q", head, len(PLAIN))
        at, entries = len(PLAIN) + 8, []
        for _ in range(count):
            offset, length, name_length = struct.unpack_from("<QQQ", head, at)
            entries.append(
                BundleEntry(offset, length, head[at + 24 : at + 24 + name_length].decode("latin-1"))
            )
            at += 24 + name_length
    except (struct.error, OverflowError):
        raise Unreadable("the directory of its offload bundle is corrupt") from None
    if not head.startswith(PLAIN) or at > size or any(entry.at + entry.size > size for entry in entries):
        raise Unreadable("an offload bundle is cut short")
    return entries, at


def read_directory(head: bytes, size: int, code: GpuCode, ratio: float = 1) -> int:
    """Add a plain bundle's targets, and return its length.

    `ratio` is what compression has left of the bundle, which all entries share.
    """
    entries, end = directory(head, size)
    code.add_unit(_unit_from_names(entry.name for entry in entries))
    for entry in entries:
        if arch := entry.arch:
            code.sizes[arch] += round(entry.size * ratio)
    return max([end, *(entry.at + entry.size for entry in entries)])


def _read_compressed(rest: Region, code: GpuCode) -> int:
    """Add the targets of the compressed bundle that `rest` starts with, and return its length."""
    version, method = rest.unpack("<4xHH", 0, "a compressed offload bundle")
    if version not in _COMPRESSED_HEADERS or method > 1:
        what = f"compressed offload bundle version {version}, method {method}"
        code.add_unit(CodeUnit(BACKEND, unknown=frozenset({what})))
        return _next_bundle(rest)
    *total, plain_size = rest.unpack(_COMPRESSED_HEADERS[version], 0, "a compressed offload bundle")
    header = struct.calcsize(_COMPRESSED_HEADERS[version])
    length = total[0] if total else _next_bundle(rest)
    data = rest.part(header, length - header, "a compressed offload bundle")
    if method == 0:
        head = zlib.decompressobj().decompress(data.read(2 * DIRECTORY_BYTES), DIRECTORY_BYTES)
    else:
        head = ZstdFile(data).read(min(plain_size, DIRECTORY_BYTES))
    read_directory(head, plain_size, code, length / max(plain_size, 1))
    return length


def _next_bundle(rest: Region) -> int:
    """Return where the next bundle starts, after one that does not say how long it is."""
    starts = range(_ALIGNMENT, rest.size, _ALIGNMENT)
    return next((at for at in starts if rest.peek(at, len(PLAIN)).startswith((PLAIN, COMPRESSED))), rest.size)


def _read_plain_in_data(data: Region, at: int, code: GpuCode) -> int:
    """Add the uncompressed bundle that a scan of a file's data found at `at`, and return its end."""
    bundled = GpuCode()
    length = read_directory(data.peek(at, DIRECTORY_BYTES), data.size - at, bundled)
    if bundled.gfx:  # programs that read bundles have the same word among their strings
        code.add_data(bundled)
    return at + length


def _read_compressed_in_data(data: Region, at: int, code: GpuCode) -> int:
    """Add the compressed bundle at `at` and return its end, or `at` if there is none.

    So short a magic also turns up by chance, so a bundle counts only if it unpacks.
    """
    version, method = data.unpack("<4xHH", at, "a compressed offload bundle")
    if version not in _COMPRESSED_HEADERS or method > 1:
        return at
    try:
        return at + _read_compressed(data.part(at, data.size - at, "an offload bundle"), code)
    except (zlib.error, ZstdError, EOFError):
        return at


def _read_file_or_section(region: Region, code: GpuCode) -> None:
    if region.peek(0, len(kpack.MAGIC)) != kpack.MAGIC:
        read_bundles(region, code)
    elif targets := kpack.archive_targets(region):
        code.add_unit(_unit_from_names(f"kpack-{target}" for target in targets))
    else:
        code.add_unknown("kpack archive of an unknown form", BACKEND)


def _read_kpack_reference(name: str, section: Region, code: GpuCode) -> None:
    """Record that a library's kernels are in separate kpack archives, and where it looks for them."""
    code.archives += kpack.search_globs(section)
    code.add_unknown(".hip_fatbin kept outside the file", BACKEND)


def _read_relocatable(name: str, section: Region, code: GpuCode) -> None:
    """Add the target that a relocatable object's section is named for.

    Each target of a relocatable object has a section of its own, so these are not units.
    """
    unit = _unit_from_names([name])
    code.gfx |= unit.gfx
    for what in unit.unknown:
        code.add_unknown(what, BACKEND)


def read_code_object(kernel: KernelFile, code: GpuCode) -> None:
    """Add the target of a bare AMD kernel file, from its notes, as in amdhsa--gfx942, or its flags."""
    if match := re.search(rb"amdhsa--(gfx[\w-]+(:\w+[+-])*)", kernel.notes):
        code.add_unit(_unit_from_names([match[0].decode()]))
    elif arch := target_in_flags(kernel):
        code.add_unit(CodeUnit(BACKEND, gfx=frozenset({arch})))
    else:
        code.add_unit(CodeUnit(BACKEND, unknown=frozenset({"AMD code object for an unknown target"})))


def summarise(code: GpuCode) -> str:
    oldest_first = sorted(code.gfx, key=lambda arch: (len(arch.target), arch))
    return "gfx" + ",".join(str(arch).removeprefix("gfx") for arch in oldest_first) if code.gfx else ""


def describe(code: GpuCode) -> dict[str, object]:
    return {"gfx": tuple(map(str, sorted(code.gfx)))}


READER = CodeReader(
    code_name="AMD",
    read_container=_read_file_or_section,
    magics=(PLAIN, COMPRESSED, kpack.MAGIC),
    sections=(".hip_fatbin",),
    elf_machine=224,  # EM_AMDGPU
    read_kernel=read_code_object,
    signatures={PLAIN: _read_plain_in_data, COMPRESSED: _read_compressed_in_data},
    other_sections={kpack.REFERENCE_SECTION: _read_kpack_reference, _RELOCATABLE_SECTION: _read_relocatable},
    link_symbols=(b"__hip_fatbin",),
    how_to_link="Link it with `hipcc -fgpu-rdc --hip-link`.",
    compiler=hiprtc.COMPILER,
)

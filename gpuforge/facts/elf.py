"""ELF files, and static libraries of them."""

import re
import struct
from collections.abc import Iterator
from typing import Any

from elftools.elf.elffile import ELFFile

from gpuforge.archs import CudaArch
from gpuforge.facts import Binary, Unreadable
from gpuforge.facts.bundle import COMPRESSED, PLAIN, parse_target, read_bundles
from gpuforge.facts.fatbin import FATBIN, read_fatbin
from gpuforge.facts.region import Region

_ELF, _ARCHIVE = b"\x7fELF", b"!<arch>\n"
MAGIC_BYTES = len(PLAIN)
_NAME_BYTES = 4096
_TORCH_CXX = re.compile(r"_Z(T[VIS]|GV|T[HW])?NK?(2at|3c10|5torch|6caffe2)")
_TORCH_STABLE = ("aoti_torch_", "torch_")


def is_binary(head: bytes) -> bool:
    return head.startswith((_ELF, _ARCHIVE, FATBIN, PLAIN, COMPRESSED))


def read_binary(path: str, file: Region) -> Binary:
    binary = Binary(path)
    head = file.peek(0, MAGIC_BYTES)
    try:
        if head.startswith(_ARCHIVE):
            for member in _archive_members(file):
                if member.peek(0, len(_ELF)) == _ELF:
                    _read_elf(member, binary)
        elif head.startswith(_ELF):
            _read_elf(file, binary)
        else:
            binary.kind = "kernel"
            (read_fatbin if head.startswith(FATBIN) else read_bundles)(file, binary.code)
    except Unreadable:
        raise
    except Exception as error:  # the ELF library and the decompressors fail in many ways
        raise Unreadable(
            f"it is corrupt or cut short ({type(error).__name__}: {str(error)[:100]})"
        ) from error
    return binary


def _archive_members(file: Region) -> Iterator[Region]:
    at = len(_ARCHIVE)
    while at < file.size:
        size, end = file.unpack("48x10s2s", at, "a member of the static library")
        if end != b"`\n" or not size.strip().isdigit():
            raise Unreadable(f"the static library is corrupt at offset {at}")
        yield file.part(at + 60, int(size), "a member of the static library")
        at += 60 + int(size) + int(size) % 2


def _read_elf(file: Region, binary: Binary) -> None:
    elf: Any = ELFFile(file)  # type: ignore[no-untyped-call]
    table = file.part(elf["e_shoff"], elf.num_sections() * elf["e_shentsize"], "the ELF section table")
    if table.size < 40 * elf.num_sections():
        raise Unreadable("the ELF section table is corrupt")
    segments = file.part(elf["e_phoff"], elf["e_phnum"] * elf["e_phentsize"], "the ELF segment table")
    if segments.size < 32 * elf["e_phnum"]:
        raise Unreadable("the ELF segment table is corrupt")
    # Headers only: making the library's section objects would parse every hash table.
    headers = [elf._get_section_header(index) for index in range(elf.num_sections())]
    sections = [
        file.part(0, 0, "")
        if one.sh_type in ("SHT_NOBITS", "SHT_NULL")
        else file.part(one.sh_offset, one.sh_size, "an ELF section")
        for one in headers
    ]
    if elf["e_machine"] in ("EM_CUDA", "EM_AMDGPU"):
        notes = b"".join(
            data.peek(0, 1 << 20)
            for one, data in zip(headers[:64], sections, strict=False)
            if one.sh_type == "SHT_NOTE"
        )
        _read_kernel(elf, notes, binary)
        return
    if elf["e_type"] != "ET_REL":
        binary.kind = "linked"
    if not headers:
        binary.code.unknown.add("no section table")
        for segment in elf.iter_segments("PT_DYNAMIC"):
            _read_tags(segment, binary)
    for index, (header, data) in enumerate(zip(headers, sections, strict=True)):
        name = _string(sections[elf.get_shstrndx()], header.sh_name)
        if name in (".nv_fatbin", ".hip_fatbin") and header.sh_type == "SHT_NOBITS":
            binary.code.unknown.add(f"{name} kept outside the file")
        # Relocatable device code cannot run in a linked file, but a static library may have no other.
        elif name == ".nv_fatbin" or (name == "__nv_relfatbin" and binary.kind == "static"):
            read_fatbin(data, binary.code)
        elif name == ".hip_fatbin":
            read_bundles(data, binary.code)
        elif name == ".llvm.offloading" and binary.kind == "static":
            binary.code.unknown.add("LLVM offloading section")
        elif header.sh_type == "SHT_DYNAMIC":
            _read_tags(elf.get_section(index), binary)
        elif header.sh_type == "SHT_GNU_verneed":
            _read_versions(elf.get_section(index), data.size, binary)
        elif header.sh_type == "SHT_DYNSYM":
            _read_imports(elf, data, sections[header.sh_link], binary)


def _string(table: Region, offset: int) -> str:
    return table.peek(offset, _NAME_BYTES).partition(b"\0")[0].decode(errors="replace")


def _read_kernel(elf: Any, notes: bytes, binary: Binary) -> None:
    binary.kind = "kernel"
    if elf["e_machine"] == "EM_CUDA":
        moved = elf["e_ident"]["EI_ABIVERSION"] >= 8  # CUDA 13 keeps the number one byte higher
        command = re.search(rb"-arch sm_\d+([af])", notes)
        suffix = command[1].decode() if command else "a" * (not moved and bool(elf["e_flags"] & 0x800))
        binary.code.sass.add(CudaArch(elf["e_flags"] >> 8 * moved & 0xFF, suffix))
    elif match := re.search(rb"amdhsa--(gfx[\w-]+(:\w+[+-])*)", notes):
        binary.code.gfx.add(parse_target(match[1].decode()))
    else:
        binary.code.unknown.add("AMD code object with no target in its notes")


def _read_tags(dynamic: Any, binary: Binary) -> None:
    paths = {}
    for tag in dynamic.iter_tags():
        if tag.entry.d_tag == "DT_NEEDED":
            binary.needed.append(tag.needed)
        elif tag.entry.d_tag in ("DT_RPATH", "DT_RUNPATH"):
            paths[tag.entry.d_tag] = getattr(tag, tag.entry.d_tag[3:].lower())
    binary.runpath = [entry for text in dict.fromkeys(paths.values()) if text for entry in text.split(":")]


def _read_versions(section: Any, size: int, binary: Binary) -> None:
    room = size // 16  # each record takes as much, so a chain that is longer runs in a circle
    for _, names in section.iter_versions():
        for name in names:
            if (room := room - 1) < 0:
                raise Unreadable("its symbol versions are corrupt")
            text = name.name.replace("GLIBC_ABI_DT_RELR", "GLIBC_2.36")
            if match := re.fullmatch(r"(GLIBC|GLIBCXX|CXXABI)_(\d{1,3}(\.\d{1,3})+)", text):
                version = tuple(map(int, match[2].split(".")))
                binary.versions[match[1]] = max(version, binary.versions.get(match[1], version))


def _undefined(elf: Any, symbols: Region, strings: Region) -> Iterator[str]:
    """By hand, because the library takes seconds over the 100,000 symbols of a large framework."""
    layout = struct.Struct("<>"[not elf.little_endian] + ("I2xH16x" if elf.elfclass == 64 else "I10xH"))
    step = 4096 * layout.size
    for at in range(0, symbols.size, step):
        for name, section in layout.iter_unpack(symbols.peek(at, step)):
            if section == 0 and name:
                yield _string(strings, name)


def _read_imports(elf: Any, symbols: Region, strings: Region, binary: Binary) -> None:
    for name in _undefined(elf, symbols, strings):
        if name.startswith(("Py", "_Py")):
            tag = re.search(r"\.(?:cpython-(\d+t?)\w*-[\w-]+|abi3)\.so$", binary.path)
            binary.python_abi = "untagged" if not tag else f"cp{tag[1]}" if tag[1] else "abi3"
        elif _TORCH_CXX.match(name):
            binary.torch_abi = "unstable"
            if "__cxx11" in name or "RKSs" in name:
                binary.string_abi = "cxx11" if "__cxx11" in name else "pre-cxx11"
        elif name.startswith(_TORCH_STABLE):
            binary.torch_abi = binary.torch_abi or "stable"

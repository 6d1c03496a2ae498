"""ELF files, and static libraries of them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from gpuforge.facts import Binary
from gpuforge.facts.dynamic import read_dynamic
from gpuforge.facts.gpu_code import Section, read_gpu_code
from gpuforge.facts.headers import ET_REL, SHT_NOBITS, SHT_NOTE, SHT_PROGBITS, SectionHeader, read_headers
from gpuforge.facts.slim_mark import read_mark
from gpuforge.gpu.registry import vendors
from gpuforge.gpu.vendor import KernelFile
from gpuforge.util.region import Region, Unreadable

_ELF, _ARCHIVE, _SPIRV = b"\x7fELF", b"!<arch>\n", b"\x03\x02\x23\x07"
_READERS = [vendor.reader for vendor in vendors()]
_MAGICS = (_ELF, _ARCHIVE, _SPIRV, *(magic for reader in _READERS for magic in reader.magics))
_RUNTIMES = tuple(filter(None, (vendor.toolkit.runtime_library for vendor in vendors())))
MAGIC_BYTES = max(map(len, _MAGICS))
_KERNEL_READERS = {reader.elf_machine: reader.read_kernel for reader in _READERS}
_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf")
_NAME_BYTES = 4096
_MOST_SEARCHED = 8 << 20  # an extension has few constants; its kernels lie elsewhere
_LOADED, _EXECUTABLE = 2, 4


def is_binary(head: bytes) -> bool:
    return head.startswith(_MAGICS)


def is_foreign(name: str, head: bytes) -> bool:
    """Return whether the file is a binary for Windows or macOS."""
    if head.startswith(b"MZ"):
        return name.lower().endswith((".dll", ".pyd", ".exe"))
    return head.startswith(_MACH_O) and not name.endswith(".class")  # Java's files start as universal ones do


def read_binary(path: str, file: Region, with_code: bool = True) -> Binary:
    """Return the facts of an ELF file, a static library or a kernel file.

    Raises Unreadable if it is damaged. `with_code` is whether a linked file's GPU code is read.
    """
    binary = Binary(path, size=file.size)
    head = file.peek(0, MAGIC_BYTES)
    try:
        if head.startswith(_ARCHIVE):
            for member in _archive_members(file):
                if member.peek(0, len(_ELF)) == _ELF:
                    _read_elf(member, binary)
        elif head.startswith(_ELF):
            _read_elf(file, binary, with_code)
        elif head.startswith(_SPIRV):
            binary.kind = "kernel"
            # A GPU runtime's own helpers run wherever it does.
            if not binary.name.startswith(_RUNTIMES):
                binary.code.add_unknown("SPIR-V", backend="")
        else:
            binary.kind = "kernel"
            reader = next((reader for reader in _READERS if head.startswith(reader.magics)), None)
            if reader is None:
                raise Unreadable("it is not a binary")
            reader.read_container(file, binary.code)
    except Unreadable:
        raise
    except Exception as error:  # damaged tables and the decompressors fail in many ways
        raise Unreadable(
            f"it is corrupt or cut short ({type(error).__name__}: {str(error)[:100]})"
        ) from error
    return binary


def _archive_members(file: Region) -> Iterator[Region]:
    """Yield the content of each member of a static library, which follows a 60-byte `ar` header."""
    at = len(_ARCHIVE)
    while at < file.size:
        size, end = file.unpack("48x10s2s", at, "a member of the static library")
        if end != b"`\n" or not size.strip().isdigit():
            raise Unreadable(f"the static library is corrupt at offset {at}")
        yield file.part(at + 60, int(size), "a member of the static library")
        at += 60 + int(size) + int(size) % 2


def _read_elf(file: Region, binary: Binary, with_code: bool = True) -> None:
    """Add one ELF file's facts to `binary`: a bare kernel's GPU, or else its linking and GPU code."""
    headers, sections = read_headers(file)
    contents = [section.content(file) for section in sections.headers]
    if read_kernel := _KERNEL_READERS.get(headers.machine):
        binary.kind = "kernel"
        notes = b""
        for header, content in zip(sections.headers[:64], contents, strict=False):
            if header.type == SHT_NOTE:
                notes += content.peek(0, 1 << 20)
        read_kernel(KernelFile(headers.flags, headers.abi_version, notes), binary.code)
        if len(binary.code.archs) == 1:  # not so in a static library of several
            binary.code.sizes.update(dict.fromkeys(binary.code.archs, file.size))
        return
    if headers.type != ET_REL:
        binary.kind = "linked"
        read_dynamic(file, headers, sections.headers, binary)
        read_mark(file, binary.code)
    names = contents[sections.names] if contents else file
    named = [_section(header, data, names) for header, data in zip(sections.headers, contents, strict=True)]
    if with_code or binary.kind != "linked":
        read_gpu_code(file, named, binary)
    for section in named:
        if section.name == ".rodata" and section.content.size <= _MOST_SEARCHED and binary.dynamic:
            constants = section.content.peek(0, _MOST_SEARCHED)
            binary.has_xla_handlers = _has_xla_handlers(constants)
            binary.numpy_abi = _numpy_abi(constants) if binary.python_abi else None


def _numpy_abi(constants: bytes) -> Literal[1, 2] | None:
    """Return the major version of the NumPy headers whose code fetches the C API, if a module has it."""
    if b"numpy.core._multiarray_umath\0" not in constants:
        return None
    if b"_ARRAY_API\0" not in constants and b"_UFUNC_API\0" not in constants:
        return None
    return 2 if b"numpy._core" in constants else 1  # NumPy 2's try the new name first


def _has_xla_handlers(constants: bytes) -> bool:
    """Return whether a file's constants show an XLA handler.

    A handler imports nothing, but XLA's headers leave the name of their call frame in its messages.
    """
    return b"XLA_FFI_CallFrame" in constants or b"xla._CUSTOM_CALL_TARGET" in constants


def data_sections(file: Region) -> list[Region]:
    """Return the sections of an ELF file that are loaded into memory and are not executable."""
    _, sections = read_headers(file)
    return [header.content(file) for header in sections.headers if _is_data(header)]


def read_constants(path: Path) -> bytes:
    """Return the .rodata section of a file that `read_binary` has read, which holds its string literals."""
    with path.open("rb", buffering=0) as stream:
        file = Region(stream.fileno(), 0, path.stat().st_size)
        _, sections = read_headers(file)
        for header in filter(_is_data, sections.headers):
            section = _section(header, header.content(file), sections.headers[sections.names].content(file))
            if section.name == ".rodata":
                return section.content.peek(0, section.content.size)
    return b""


def _is_data(header: SectionHeader) -> bool:
    return header.type == SHT_PROGBITS and header.flags & (_LOADED | _EXECUTABLE) == _LOADED


def _section(header: SectionHeader, content: Region, names: Region) -> Section:
    name = names.peek(header.name, _NAME_BYTES).partition(b"\0")[0].decode(errors="replace")
    return Section(name, content, header.type != SHT_NOBITS, _is_data(header))

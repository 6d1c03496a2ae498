"""Reads which files a package's kernel sources include, and which its Python code includes or names."""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

from gpuforge.conda.unpacking import conda_members
from gpuforge.facts import Artifact
from gpuforge.util.region import Unreadable

HEADER_ENDINGS = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".ipp")
_MOST_BYTES = 4 << 20  # of each file
# Strings are matched so that a `/*` in one starts no comment.
_COMMENT_OR_STRING = re.compile(r'/\*.*?(?:\*/|\Z)|//[^\n]*|R"(\w*)\(.*?(?:\)\1"|\Z)|("[^"\n]*")', re.DOTALL)
_DIRECTIVE = re.compile(r"\n[ \t]*#[ \t]*(if|ifdef|ifndef|endif|define|include)\b[ \t]*(.*)")
_TARGET = re.compile(r'([<"])([\w./+-]+)[>"]')
_NOT_DEFINED = re.compile(r"(?:ifndef |if !\s*defined\W+)(\w+)[\s)]*")
_INCLUDE_IN_PYTHON = re.compile(r'#\s*include\s*\\?[<"]([\w./+-]+)')
_INCLUDE_IN_BINARY = re.compile(rb'#include "([\w./+-]{1,200})"')
_OVERLAP_BYTES = 256  # more than the longest of those
_END_OF_STRING = re.compile(r"""["'/]([\w.+{}\[\]-]+)(?=["'])""")  # all of it, or a path's last part
_FIELD = re.compile(r"\{[^{}]*\}")


class Include(NamedTuple):
    name: str
    is_quoted: bool


@dataclass
class PythonUses:
    """What a package's Python code says of its sources."""

    included: set[str] = field(default_factory=set)  # by the C++ in its strings
    named: set[str] = field(default_factory=set)  # other strings that could be a file's name
    globs: set[str] = field(default_factory=set)  # those that are f-strings, with `*` for each field
    listed: set[str] = field(default_factory=set)  # such strings in its JSON files


class Texts:
    """The text of a package's files. Only a conda archive, which cannot seek, is read before it is asked."""

    def __init__(self, artifact: Artifact, endings: tuple[str, ...]) -> None:
        path = Path(artifact.path)
        self._folder = Path(artifact.environment or path)
        self._streamed: dict[str, bytes] | None = None
        self._wheel = None
        if self._folder.is_dir():
            return
        if artifact.kind == "wheel":
            self._wheel = zipfile.ZipFile(path)
            return
        self._streamed = {}
        with path.open("rb") as archive:
            for member in conda_members(path.name, archive, ("pkg",)):
                if member.name.endswith(endings) and (stream := member.open()):
                    self._streamed[member.name] = stream.read(_MOST_BYTES)

    def read(self, name: str) -> str:
        if self._streamed is not None:
            return self._streamed.get(name, b"").decode("utf-8-sig", "replace")
        if not self._wheel and not (self._folder / name).is_file():  # such as a broken link
            return ""
        try:
            with self._wheel.open(name) if self._wheel else (self._folder / name).open("rb") as stream:
                return stream.read(_MOST_BYTES).decode("utf-8-sig", "replace")
        except Exception as error:  # each decompressor fails in its own way
            raise Unreadable(f"{name}: {error}") from None

    def close(self) -> None:
        if self._wheel:
            self._wheel.close()


def unconditional_includes(text: str) -> Iterator[Include]:
    """Yield what a source includes whatever macros are defined. An include guard is no condition."""
    end = text.find("\n", text.rfind("include"))  # most of a file comes after, and need not be scanned
    code = _COMMENT_OR_STRING.sub(lambda match: match[2] or " ", text[:end] if end > 0 else text)
    directives = _DIRECTIVE.findall(f"\n{code}")
    are_guards: list[bool] = []
    for index, (word, rest) in enumerate(directives):
        if word.startswith("if"):
            tested = _NOT_DEFINED.fullmatch(f"{word} {rest}")
            following = [(word, rest.split()[:1]) for word, rest in directives[index + 1 : index + 2]]
            are_guards.append(index == 0 and tested is not None and following == [("define", [tested[1]])])
        elif word == "endif":
            del are_guards[-1:]
        elif word == "include" and all(are_guards) and (target := _TARGET.match(rest)):
            yield Include(posixpath.normpath(target[2]), is_quoted=target[1] == '"')


def binary_includes(artifact: Artifact) -> set[str]:
    """Return the quoted includes in the strings of the package's binaries, which may generate kernels."""
    names: set[str] = set()
    try:
        for stream in _linked_files(artifact):
            text = b""
            while chunk := stream.read(_MOST_BYTES):
                text = text[-_OVERLAP_BYTES:] + chunk
                names.update(name.decode() for name in _INCLUDE_IN_BINARY.findall(text))
    except Exception as error:  # each decompressor fails in its own way
        raise Unreadable(str(error)) from None
    return names


def _linked_files(artifact: Artifact) -> Iterator[IO[bytes]]:
    """Yield each of the package's libraries and programs, open."""
    names = {binary.path for binary in artifact.binaries if binary.kind == "linked"}
    path = Path(artifact.environment or artifact.path)
    if path.is_dir():
        for name in names:
            with (path / name).open("rb") as file:
                yield file
    elif artifact.kind == "wheel":
        with zipfile.ZipFile(path) as wheel:
            yield from map(wheel.open, names)
    elif names:
        with path.open("rb") as archive:
            for member in conda_members(path.name, archive, ("pkg",)):
                if member.name in names and (stream := member.open()):
                    yield stream


def python_uses(artifact: Artifact, texts: Texts) -> PythonUses:
    """Return the files that the package's Python files include and name."""
    uses = PythonUses()
    for path in artifact.members:
        if path.endswith(".py"):
            text = texts.read(path)
            uses.included.update(_INCLUDE_IN_PYTHON.findall(text))
            uses.named.update(_END_OF_STRING.findall(_INCLUDE_IN_PYTHON.sub("", text)))
        elif path.endswith(".json"):
            uses.listed.update(_END_OF_STRING.findall(texts.read(path)))
    uses.globs = {_FIELD.sub("*", name) for name in uses.named if "{" in name}
    return uses

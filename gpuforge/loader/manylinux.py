"""What manylinux guarantees of a machine. The tables are auditwheel's policy file."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

from gpuforge.facts import Binary

GLIBC = re.compile(r"(ld-linux[\w-]*|ld64|lib(c|m|mvec|dl|rt|pthread|util|resolv|anl))\.so(\.\d+)?")
_SYMBOL_VERSION = re.compile(r"([A-Z]+)_(\d{1,3}(?:\.\d{1,3})+)")

Numbers = tuple[int, ...]


@dataclass(frozen=True)
class TooNewVersion:
    """A symbol version that a binary needs, and that a manylinux level does not guarantee."""

    library: str  # such as libgcc_s.so.1
    prefix: str  # such as GCC
    needed: Numbers
    allowed: Numbers  # the newest that the level has, which is empty if it has none


def is_manylinux(library: str) -> bool:
    """Return whether every machine that takes manylinux wheels has the library."""
    return bool(GLIBC.fullmatch(library)) or library in _policies()[max(_policies())]["lib_whitelist"]


def too_new_versions(binary: Binary, glibc: Numbers) -> Iterator[TooNewVersion]:
    """Yield what the binary needs of libstdc++, libgcc_s and the like beyond that glibc's manylinux level."""
    if not binary.dynamic:
        return
    limits = _newest_versions(glibc, binary.dynamic.processor)
    for library, versions in binary.dynamic.needed_versions.items():
        if GLIBC.fullmatch(library) or not is_manylinux(library):
            continue
        newest: dict[str, Numbers] = {}
        for match in filter(None, map(_SYMBOL_VERSION.fullmatch, versions)):
            newest[match[1]] = max(_numbers(match[2]), newest.get(match[1], ()))
        for prefix, needed in newest.items():
            if prefix in limits and needed > limits[prefix]:
                yield TooNewVersion(library, prefix, needed, limits[prefix])


@cache
def _newest_versions(glibc: Numbers, processor: str) -> dict[str, Numbers]:
    """Return the newest symbol version of each prefix. A glibc newer than every policy has no limits."""
    levels = [level for level, policy in _policies().items() if processor in policy["symbol_versions"]]
    if not levels or glibc > max(levels):
        return {}
    level = max((level for level in levels if level <= glibc), default=min(levels))
    return {
        prefix: max((_numbers(version) for version in versions if version[0].isdigit()), default=())
        for prefix, versions in _policies()[level]["symbol_versions"][processor].items()
    }


@cache
def _policies() -> dict[Numbers, Any]:
    """Return each policy by its version of glibc. The file is read as data, as auditwheel has no API."""
    policies = json.loads(resources.files("auditwheel").joinpath("policy/manylinux-policy.json").read_bytes())
    return {_numbers(policy["name"]): policy for policy in policies if policy["name"] != "linux"}


def _numbers(text: str) -> Numbers:
    return tuple(map(int, re.findall(r"\d+", text)))

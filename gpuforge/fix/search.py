"""Finds the package that provides a file: by the table and by likely names, proven by its file list."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix
from typing import TYPE_CHECKING

from gpuforge.conda import formats
from gpuforge.conda.specs import spec_name
from gpuforge.facts.known_packages import KnownPackage, known_packages, known_provider
from gpuforge.gpu.registry import vendors

if TYPE_CHECKING:
    from gpuforge.conda.solver import Index

# The forms of a package's name, given the name of what it provides.
_LIBRARY_NAMES = ["{}", "lib{}", "lib{}-dev", "lib{}-devel", "{}-devel", "{}-cpp"]
_LIBRARY_NAMES += [f"{form}-dev" for vendor in vendors() for form in vendor.toolkit.package_forms]
_RUNTIME_NAMES = ["lib{}", "{}", *(form for vendor in vendors() for form in vendor.toolkit.package_forms)]
_PYTHON_NAMES = ("{}", "python-{}", "py{}", "{}-python", "py-{}")
_MOST_BYTES_FOR_A_FILE_LIST = 5_000_000
_TOOLKITS = {vendor.toolkit.release_package: vendor.backend for vendor in vendors()}


@dataclass(frozen=True)
class Provider:
    """A package in the channels that has a file which a build was missing."""

    package: str
    version: str
    file: str  # its file that was looked for
    backend: str  # the only back end that can have it, if there is one
    beside: Sequence[str]  # packages that it cannot be used without
    bound: str = ""  # such as <81, where later releases lack the file

    @property
    def spec(self) -> str:
        """The requirement that gives a release with the file."""
        return f"{self.package} {self.bound}".strip()

    @property
    def is_tool(self) -> bool:
        known = known_packages().get(self.package)
        return known.tool if known else self.file.startswith("bin/")


def find_provider(
    kind: str, name: str, channels: Sequence[str], subdir: str, pins: Sequence[str], series: str = ""
) -> Provider | None:
    """Return the first likely package that holds the file, in a release that installs beside `pins`.

    That is a release of `series`, such as 1.9, where the channels have one. If no newest release has the
    file, it is the last one that did.
    """
    from gpuforge.conda import solver  # slow to load, and a build that passes never gets here

    index = solver.Index(channels, subdir)
    backend = next((_TOOLKITS[package] for package in map(spec_name, pins) if package in _TOOLKITS), "")
    pins = [pin for pin in pins if index.query([pin])]
    lacking = []
    for package, file_pattern in _candidates(kind, name, backend):
        if not index.query([package]):
            continue
        spec = f"{package} {series}.*" if series and index.query([f"{package} {series}.*"]) else package
        if provider := _proven(index, kind, spec, pins, file_pattern):
            return provider
        lacking.append((package, file_pattern))
    for package, file_pattern in lacking:
        bound = _upper_bound(index, package, file_pattern)
        if bound and (provider := _proven(index, kind, f"{package} {bound}", pins, file_pattern)):
            return replace(provider, bound=bound)
    return None


def _proven(index: "Index", kind: str, spec: str, pins: Sequence[str], file_pattern: str) -> Provider | None:
    """Return the release that the spec solves to beside the pins, if it has the file."""
    from gpuforge.conda import solver

    package = spec_name(spec)
    try:
        records = {record.name.normalized: record for record in index.solve([spec, *pins])}
    except solver.Unsolvable:
        return None
    dependencies = [spec_name(dependency) for dependency in records[package].depends]
    holders = [package]
    if kind != "soname":  # a package to build against often keeps its files in one of its dependencies
        holders += [dependency for dependency in dependencies if dependency in records]
    for holder in holders:
        files = solver.file_lists([records[holder]])[0]
        if file := next((path for path in files if re.search(file_pattern, path)), None):
            known = known_packages().get(package, KnownPackage(package))
            backends = [_TOOLKITS[dependency] for dependency in dependencies if dependency in _TOOLKITS]
            backend = known.backend or next(iter(backends), "")
            return Provider(package, str(records[package].version), file, backend, known.beside)
    return None


def _upper_bound(index: "Index", package: str, file_pattern: str) -> str:
    """Return a bound such as <81 that leaves out the releases which have dropped a file, or nothing.

    It steps back 1, 2, 4... releases until one has the file, and then bisects, so it reads few file lists.
    """
    from gpuforge.conda import solver

    # The file list of the old format can be read only by downloading the whole package.
    by_version = {
        str(record.version): record
        for record in sorted(index.query([package]), key=lambda record: record.version, reverse=True)
        if record.url.endswith(formats.CURRENT) or (record.size or 0) < _MOST_BYTES_FOR_A_FILE_LIST
    }
    versions = list(by_version)

    def has_file(version: str) -> bool:
        return any(re.search(file_pattern, path) for path in solver.file_lists([by_version[version]])[0])

    steps = [min(2**power, len(versions)) - 1 for power in range(len(versions).bit_length() + 1)]
    found = next((step for step in steps if versions and has_file(versions[step])), 0)
    if not found:
        return ""
    last = bisect_left(versions, True, lo=found // 2 + 1, hi=found, key=has_file)
    having, lacking = versions[last].split("."), versions[last - 1].split(".")
    *shared, differing = [*having, "0"][: len(commonprefix([having, lacking])) + 1]
    if not differing.isdecimal():
        return f"<={versions[last]}"
    return "<" + ".".join([*shared, str(int(differing) + 1)])


def _candidates(kind: str, name: str, backend: str) -> Iterator[tuple[str, str]]:
    """Yield each package to try, with a pattern for the file that would prove it."""
    file_pattern = _file_pattern(kind, name)
    if known := _known(kind, name, backend):
        if kind == "soname":
            yield re.sub(r"-dev(el)?$", "", known.name), file_pattern
        elif kind in ("cmake", "pypi"):
            # CMake has its own modules for many libraries, and conda renames some distributions.
            yield known.name, "|".join([file_pattern, *_known_file_patterns(known)])
        else:
            yield known.name, file_pattern
    forms: Sequence[str] = _LIBRARY_NAMES
    if kind in ("module", "pypi"):
        forms = _PYTHON_NAMES
    elif kind == "soname":
        forms = _RUNTIME_NAMES
    for package in dict.fromkeys(form.format(stem) for stem in _stems(kind, name) for form in forms):
        if re.fullmatch(r"[a-z0-9_][a-z0-9_.-]*", package):
            yield package, file_pattern


def _known(kind: str, name: str, backend: str) -> KnownPackage | None:
    """Return the package that known_packages.toml names for the file."""
    if kind == "soname":
        return known_provider("library", name.removeprefix("lib").partition(".so")[0], backend)
    return known_provider(kind, name, backend)


def _stems(kind: str, name: str) -> list[str]:
    """Return what the package may be called: `gsl/gsl_math.h` gives gsl, and `libfoo2.so.1` foo2 and foo."""
    stem = name.lower().partition("/")[0]
    if kind in ("header", "soname"):
        stem = stem.partition(".")[0]
    if kind not in ("module", "pypi", "program"):
        stem = stem.removeprefix("lib")
    stems = [stem, stem.replace("_", "-"), stem.replace("-", "_"), stem.rstrip("0123456789.-_")]
    if kind == "header":
        stems.append(stem.partition("_")[0])
    return list(filter(None, dict.fromkeys(stems)))


def _file_pattern(kind: str, name: str) -> str:
    """Return a regular expression for the path at which a package would hold the file."""
    word = re.escape(name)
    distribution = "[-_.]+".join(map(re.escape, re.split(r"[-_.]+", name)))
    return {
        "header": rf"^(targets/[^/]+/|lib/clang/[^/]+/)?include/([^/]+/)?{word}$",
        "library": rf"(^|/)lib/(stubs/)?lib{word}\.(so|a)$",
        "soname": rf"^lib/{word}$",
        "cmake": rf"(?i:/{word}(config|-config)\.cmake$"
        rf"|^lib/lib{word}\.so$|^include/{word}(\.h$|/)|^bin/{word}$)",
        "pkg-config": rf"/pkgconfig/{word}\.pc$",
        "program": rf"^bin/{word}$",
        "module": rf"site-packages/{word}(/|\.py$|\.[\w.-]*so$)",
        "pypi": rf"(?i:site-packages/{distribution}-\d[^/]*\.(dist|egg)-info)",
    }[kind]


def _known_file_patterns(known: KnownPackage) -> Iterator[str]:
    """Yield a regular expression for each file that known_packages.toml lists for a package."""
    for kind in ("header", "library", "program", "module"):
        for glob in known.provides.get(kind, ()):
            yield _file_pattern(kind, glob).replace(r"\*", ".*")

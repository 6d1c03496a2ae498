"""Reads from a build's log what it was missing."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpuforge.build.logs import essential_lines
from gpuforge.gpu.registry import vendors

_NAME = r"(?P<name>[\w.+-]+)"
_PATH = r"(?P<name>[\w./+-]+)"
_UNSOLVABLE = [
    rf"No candidates were found for {_NAME}",
    rf"would require {_NAME} \S+(?: \S+)?, for which no candidates were found",
    rf"nothing provides (?:requested )?{_NAME}",
]
# Each of these stops a build.
_FATAL = [
    ("header", rf"fatal error: {_PATH}: No such file or directory"),
    ("header", rf"fatal error: '{_PATH}' file not found"),
    ("header", rf'catastrophic error: cannot open source file "{_PATH}"'),
    ("library", r"(?:cannot find|unable to find library) -l(?::lib)?(?P<name>[\w+-]+(?:\.\d+)*)"),
    ("soname", r"(?P<name>lib[\w.+-]+\.so[\d.]*): cannot open shared object file"),
    ("module", r"^\W*ModuleNotFoundError: No module named '(?P<name>\w+)"),
    ("module", r"BackendUnavailable: Cannot import '(?P<name>\w+)"),
    ("pypi", rf"PackageNotFoundError: No package metadata was found for {_NAME}"),
    ("pypi", rf"^\S+ \S+ requires {_NAME}, which is not installed"),
    ("pypi", rf"ERROR: No matching distribution found for {_NAME}"),
    *(("spec", pattern) for pattern in _UNSOLVABLE),
    ("conflict", r"(?P<name>Cannot solve the request) because of"),
    ("program", rf"make(?:\[\d+\])?: {_NAME}: (?:No such file or directory|Command not found)"),
    ("warning", r"error: .*\[-W(?:error[=,](?:-W)?)?(?P<name>[a-z][\w+-]*)=?\]"),
    ("standard", r"(?i)error.*(?:requires? (?:at least )?C\+\+ ?(?P<name>14|17|20)\b)"),
    ("standard", r"error.*(?:C\+\+(?P<name>14|17|20) or later compatible compiler is required)"),
    ("standard", r"error.*You need C\+\+(?P<name>14|17|20) to compile"),
    (
        "old-standard",
        r"include/(?P<name>c\+\+)/\S+\(\d+\): error: \S+ is not a function or static data member",
    ),
    ("include", r"is defined in header .<(?P<name>\w+)>.; (?:did you forget|this is probably fixable)"),
    ("include", r"""identifier "(?P<name>u?int(?:8|16|32|64|ptr)_t|(?:FLT|DBL)_M(?:AX|IN))" is undefined"""),
    ("include", r"""namespace "std" has no member "(?P<name>u?int(?:8|16|32|64|ptr)_t)\""""),
    (
        "glibc",
        r"undefined (?:reference to|symbol:) (?:symbol )?.?(?P<name>dl(?=open|sym)|pthread|shm(?=_open))",
    ),
    ("unlisted", r"^- ❌ (?P<name>\S+)$"),  # from a strict package_contents test
    ("crate", rf"error: no matching package named `{_NAME}` found"),
    ("crate", rf"error: failed to (?:get|download|select a version for the requirement) `{_NAME}"),
    ("rust", rf"error: (?:could not compile|failed to run custom build command for) `{_NAME}"),
    ("architectures", r"compiles for the variant's other architectures, but not for (?P<name>[\w :+-]+)"),
]
# These count only inside a CMake error, as CMake also reports what it can do without.
_CMAKE = [
    ("old-cmake", r"Compatibility with CMake < (?P<name>3\.5) has been removed"),
    ("old-policy", r"Policy (?P<name>CMP\d+) may not be set to OLD"),
    ("old-protobuf", r"(?i)(?P<name>protoc)\D{1,12}[2-9]\d\.\d.{0,40}protobuf\D{1,12}\d\.\d\d.{0,20}match"),
    # CMake's own FindProtobuf defines the targets of 3.21, and gRPC's config then asks for the later ones.
    ("old-protobuf", r"Targets not yet defined: (?P<name>protobuf)::\S*upb"),
    ("imported", r'Cannot specify [\w ]+ for target "(?P<name>[\w.+-]+)" which is not built by this project'),
    ("included", r"include could not find requested file: (?P<name>\S+)"),
    ("download", r"FetchContent would download (?P<name>\S+ from \S+ at '[^']*)'"),
    ("cmake", rf'package configuration file provided by "{_NAME}"'),
    ("cmake", rf"Could NOT find {_NAME}"),
    ("pkg-config", rf"required packages were not found: - {_NAME}"),
    ("pkg-config", rf"None of the required '{_NAME}"),
    ("header", rf"Could not find \w+ using the following files: {_PATH}"),
    ("library", rf"Could not find \w*(?i:lib)\w* using the following names: (?:lib)?{_NAME}"),
    ("program-or-library", rf"Could not find \w+ using the following names: {_NAME}"),
    *(("library", pattern) for vendor in vendors() for pattern in vendor.patterns.missing_library),
]
# A build may shrug these off, so they count only where nothing else explains its failure.
_POSSIBLE = [
    ("program", rf"{_NAME}: (?:command )?not found$"),
    ("program", r"FileNotFoundError: .*No such file or directory: '(?P<name>[\w+-]+)'"),
    ("pkg-config", rf"(?:No package|Package) '{_NAME}'(?:, required by '\S+',)? (?:not )?found"),
    ("pkg-config", rf"Package {_NAME} was not found in the pkg-config search path"),
    ("cmake", rf"-- Could NOT find {_NAME}"),
]
# These count only for a function of a later release of a toolkit, or a name that a stand-in may lack.
_FUNCTIONS = [
    ("undeclared", r"error: .(?P<name>\w+). was not declared in this scope"),
    ("undeclared", r"error: use of undeclared identifier '(?P<name>\w+)'"),
    ("undeclared", r"error: (?:implicit declaration of|call to undeclared) function .(?P<name>\w+)"),
    ("undefined", r"undefined (?:reference to|reference:|symbol:) \W?(?P<name>\w+)"),
]
_NO_NETWORK = re.compile(
    r"(?i)could(?: not|n't) resolve (?:host|proxy)|unable to resolve host|failure in name resolution"
    r"|name or service not known|network is unreachable"
    r"|could(?: not|n't) connect to server|connection refused"
)
_ADDRESS = re.compile(r"(?:https?|git|ssh)://[^\s'\"<>]*[^\s'\"<>.,:)]")
_HOST = re.compile(r"(?i)host(?:name| address)?[:=]? ?\W?(\w[\w-]*(?:\.[\w-]+)+)|connect to (\S+ port \d+)")
_TESTS_START = re.compile(r"^(Collecting tests from|TEST START)")
_CMAKE_ERROR_LINES = 25


@dataclass(frozen=True)
class Cause:
    kind: str  # one of those in the tables above
    name: str
    in_test: bool
    line: str  # as the log has it


def find_causes(log: Path) -> list[Cause]:
    """Return each different cause that the log names, in its order."""
    lines = list(essential_lines(log))
    tests_start = next((index for index, line in enumerate(lines) if _TESTS_START.search(line)), len(lines))
    # Once its tests have started, nothing that the build itself printed was fatal.
    in_test = tests_start < len(lines)
    lines = lines[tests_start:] if in_test else lines
    errors = list(_cmake_errors(lines))
    # The builder wraps its closing report, which is where a solver's refusal stands.
    closing = next((index for index, line in enumerate(lines) if line.startswith("Error:")), len(lines))
    report = " ".join(re.sub(r"[│├└─]", " ", " ".join(lines[closing:])).split())
    found = [*_search(_CMAKE, errors, in_test), *_search(_FATAL, [*lines[:closing], report], in_test)]
    newer = {name for vendor in vendors() for name in vendor.toolkit.function_releases}
    prefixes = tuple(vendor.toolkit.package_prefix for vendor in vendors() if vendor.toolkit.shim)
    for cause in _search(_FUNCTIONS, lines, in_test):
        if cause.name in newer or (cause.kind == "undeclared" and cause.name.lower().startswith(prefixes)):
            found.append(cause)
    if not in_test and not any(cause.kind in ("download", "pypi", "crate") for cause in found):
        found[:0] = _wanted_network(lines)
    if not found:
        # An optional package that CMake did not find can matter only if CMake then gave up.
        patterns = [(kind, pattern) for kind, pattern in _POSSIBLE if errors or kind != "cmake"]
        found = list(_search(patterns, lines, in_test))[-1:]
    unique: dict[tuple[str, str], Cause] = {}
    for cause in found:
        unique.setdefault((cause.kind, cause.name), cause)
    return list(unique.values())


def _wanted_network(lines: list[str]) -> list[Cause]:
    """Return the first failure to connect, named by the address on its line or the last before it."""
    for index, line in enumerate(lines):
        if _NO_NETWORK.search(line):
            host = "".join(next(iter(_HOST.findall(line)), ()))
            nearby = _ADDRESS.findall(" ".join(lines[max(index - 10, 0) : index + 1]))
            fitting = [address for address in nearby if host.partition(" ")[0] in address]
            return [Cause("network", fitting[-1] if fitting else host, False, line.strip())]
    return []


def lacking_package(refusal: str) -> str:
    """Return the package that a solver's refusal says the channels lack, or nothing."""
    found = (re.search(pattern, refusal) for pattern in _UNSOLVABLE)
    return next((one["name"].rstrip(".") for one in found if one), "")


def _search(patterns: list[tuple[str, str]], lines: list[str], in_test: bool) -> Iterator[Cause]:
    for line in lines:
        for kind, pattern in patterns:
            if found := re.search(pattern, line):
                yield Cause(kind, found["name"].rstrip(". "), in_test, found[0].strip())
                break


def _cmake_errors(lines: list[str]) -> Iterator[str]:
    """Yield each of CMake's errors as one line, since CMake wraps them wherever it likes."""
    # Status lines go to another stream, so the log may have them in the middle of an error.
    lines = [line for line in lines if not line.lstrip().startswith("-- ")]
    for start, line in enumerate(lines):
        if line.lstrip().startswith("CMake Error"):
            words = line.split()
            for following in lines[start + 1 : start + _CMAKE_ERROR_LINES]:
                if following.lstrip().startswith(("CMake ", "Call Stack")):
                    break
                words += following.split()
            yield " ".join(words)

"""All that one dry build has shown."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuforge.probe.calls import Call
from gpuforge.probe.cmake_trace import Command, read_trace
from gpuforge.probe.headers import Headers, read_scan
from gpuforge.probe.metadata import Metadata, PythonBuild, read_native_metadata, read_python_build
from gpuforge.probe.options import Option, read_options
from gpuforge.probe.tools import missed_in_host, sought_on_path

_OF_TORCH = re.compile(r"(torch|c10)\w*|(ATen|c10|torch|THC)/.*")
_MAKEFILE = re.compile(r"(.*/)?((GNU)?[Mm]akefile[^/]*|[^/]*\.(mk|make|inc))")


@dataclass(frozen=True)
class Folders:
    """The folders of a dry build."""

    build: Path  # the build environment
    host: Path
    sources: Path
    project: Path  # within the sources
    records: Path


@dataclass(frozen=True)
class Observation:
    passed: bool  # the script ran to its end
    log: Path
    calls: Sequence[Call]
    headers: Headers
    missing_libraries: Sequence[str]  # linked, and neither built nor in the environments
    programs: frozenset[str]  # the known tools that it sought, and cargo, cmake, git describe or make if run
    missing_host_programs: frozenset[str]  # the known tools that it expected in the host environment
    trace: Sequence[Command]
    options: Sequence[Option]
    read: Sequence[str]  # the sources that it opened, from the project's folder
    installed: Sequence[str]  # the names of the files that its package would have
    native: Metadata
    python: PythonBuild | None
    build_requires: Sequence[str]  # what the PEP 517 hook asks for
    failed_imports: Sequence[str]

    @property
    def metadata(self) -> Metadata:
        return self.python.metadata if self.python else self.native

    @property
    def compiles(self) -> list[Call]:
        return [call for call in self.calls if call.sources]

    @property
    def missing_files(self) -> list[tuple[str, str]]:
        """The kind and name of each missing header and library. A probe's torch may lack its GPU parts."""
        files = [("header", name) for name in self.headers.missing]
        files += [("library", name) for name in self.missing_libraries]
        has_torch = "c10" in self.libraries and "c10" not in self.missing_libraries
        has_torch |= any(name.startswith("c10/") for name in self.headers.found)
        return [(kind, name) for kind, name in files if not (has_torch and _OF_TORCH.fullmatch(name))]

    @property
    def libraries(self) -> list[str]:
        return list(dict.fromkeys(name for call in self.calls for name in call.libraries))


def observe(
    folders: Folders,
    passed: bool,
    log: Path,
    calls: Sequence[Call],
    read: Sequence[Path],
    installed: Iterable[str],
) -> Observation:
    """Read the records of a dry build, given its calls, and the files that it has read and installed."""
    records, sources, root = folders.records, folders.sources, folders.project
    path = records / "python.jsonl"
    events = list(map(json.loads, path.read_bytes().splitlines())) if path.exists() else []
    variables = [
        Option("environment", event["name"], event["default"], file=event["file"])
        for event in events
        if event["kind"] == "variable" and re.fullmatch(r"[A-Za-z_]\w*", event["name"], re.ASCII)
    ]
    programs = {path.stem for path in records.glob("*.ran")} | sought_on_path(records)
    if (records / "git.ran").exists() and b" describe " in (records / "git.ran").read_bytes():
        programs.add("git describe")
    if any(records.glob("*.cmake")):
        programs.add("cmake")
    names = [os.path.relpath(path, root) for path in read]
    makefiles = [name for name in names if _MAKEFILE.fullmatch(name) and (root / name).is_file()]
    trace, python = read_trace(records, sources, root), read_python_build(records)
    return Observation(
        passed=passed,
        log=log,
        calls=calls,
        headers=read_scan(records, sources),
        missing_libraries=_missing_libraries(folders, calls),
        programs=frozenset(programs),
        missing_host_programs=frozenset(() if passed else missed_in_host(log, folders.host)),
        trace=trace,
        options=read_options(records, root, trace, variables, makefiles if "make" in programs else ()),
        read=names,
        native=read_native_metadata(records, trace),
        installed=[Path(name).name for name in (*installed, *(python.files if python else ()))],
        python=python,
        build_requires=[line for event in events if event["kind"] == "requires" for line in event["lines"]],
        failed_imports=list(dict.fromkeys(event["name"] for event in events if event["kind"] == "import")),
    )


def _missing_libraries(folders: Folders, calls: Sequence[Call]) -> list[str]:
    files = [*folders.sources.rglob("lib*"), *folders.host.glob("lib/python*/site-packages/*/lib/lib*")]
    for prefix in (folders.host, folders.build):
        for place in ("lib", "targets/*/lib", "targets/*/lib/stubs", "*/sysroot/usr/lib*", "lib/gcc/*/*"):
            files += prefix.glob(f"{place}/lib*")
    files += folders.build.glob("*/sysroot/lib*/lib*")
    present = {re.sub(r"^lib|\.(so[.\d]*|a)$", "", path.name) for path in files}
    return list(dict.fromkeys(name for call in calls for name in call.libraries if name not in present))

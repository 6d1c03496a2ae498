"""Remedies for a build that cannot have code for all the architectures that its variant declares."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuforge.audit.report import Report
from gpuforge.conda.contents import search
from gpuforge.facts import Artifact, Binary
from gpuforge.facts.archives import read_archive
from gpuforge.fix.causes import Cause
from gpuforge.fix.failed_build import FailedBuild
from gpuforge.fix.machine_table import for_unserved_machines
from gpuforge.fix.remedy import Edit, Remedy
from gpuforge.gpu.arch import Arch
from gpuforge.gpu.registry import vendor_of, vendors
from gpuforge.plan.builds import Build
from gpuforge.recipes.sources import INCIDENTAL
from gpuforge.recipes.yaml_text import with_scalar_replaced
from gpuforge.util.finding import Finding
from gpuforge.variants.files import scalars


def for_refused_architectures(failed: FailedBuild, cause: Cause) -> Remedy:
    """Return the remedy for code that does not compile for some architectures, as CMake spells them."""
    declared = failed.build.declared_archs
    if not declared:
        return Remedy(f"the code does not compile for {cause.name}", "build for fewer architectures")
    vendor = vendor_of(declared[0].backend)
    # In this spelling, one word stands for both the machine code and the PTX.
    dropped = vendor.parse(cause.name)
    problem = f"the code does not compile for {_names(_machine_code(dropped))}"
    return _declaring(failed.build, problem, [arch for arch in declared if arch not in dropped])


def for_missing_code(failed: FailedBuild, report: Report, findings: Sequence[Finding]) -> Iterator[Remedy]:
    """Yield the remedies for a package in which the audit found files that lack an architecture."""
    build, artifact = failed.build, report.artifact
    files = [finding.file for finding in findings]
    archs_by_file = {
        binary.path: _machine_code(binary.code.archs) for binary in artifact.binaries if binary.code
    }
    if not archs_by_file and (sign := _sign_of_compiling_at_run_time(failed, artifact)):
        problem = f"it holds no GPU code, and {sign}"
        yield _allowing(build, problem, f"{build.output.name}-*", "It compiles its kernels at run time.")

    declared = _machine_code(build.declared_archs)
    if declared and any(set(archs_by_file.get(path, ())) >= set(declared) for path in files):
        problem = "the build keeps no PTX, as when it links device code, so later GPUs are not served"
        yield _declaring(build, problem, declared)

    # Code for an architecture such as sm_90a uses its special instructions, so it cannot be built for others.
    specific = {path: archs for path, archs in archs_by_file.items() if _are_specific(archs)}
    if specific and specific == archs_by_file:
        common = sorted(set.intersection(*map(set, specific.values())))
        if common:
            yield _declaring(build, f"all its kernels are written for {_names(common)}", common)
            return
    written_for = {path: f"{_names(archs)} alone" for path, archs in specific.items()}

    # compiler.sh builds no file for GPUs before the oldest that the project names for it.
    with_kernels = [binary for binary in artifact.binaries if binary.code.has_kernels]
    starts = {binary.path: start for binary in with_kernels if (start := _late_start(binary, declared))}
    if starts and len(starts) == len(with_kernels):
        vendor = vendor_of(declared[0].backend)
        oldest = vendor.oldest([gpu for start in starts.values() for gpu in start])
        kept = vendor.from_oldest(build.declared_archs, oldest)
        problem = f"all its kernels are written for {_names(oldest)} and later"
        if kept:
            yield _declaring(build, problem, vendor.with_gpus(kept, oldest))
        else:
            yield Remedy(problem, "build it for other GPUs than this variant has")
        return
    written_for = {path: f"{_names(start)} and later" for path, start in starts.items()} | written_for
    for path, gpus in written_for.items():
        if path in files:
            glob = re.sub(r"python3\.\d+|cpython-\d+", "*", path)
            yield _allowing(build, f"{path} is written for {gpus}", glob, f"It is written for {gpus}.")


def _late_start(binary: Binary, declared: Sequence[Arch]) -> Sequence[Arch]:
    """Return a file's oldest GPU of each line, if the declared ones before it are all that it lacks."""
    if not declared or not (archs := _machine_code(binary.code.of(declared[0].backend))):
        return ()
    vendor = vendor_of(declared[0].backend)
    expected = vendor.from_oldest(declared, archs)
    has_the_rest = all(vendor.holds(binary.code, arch) for arch in expected)
    return vendor.oldest(archs) if has_the_rest and len(expected) < len(declared) else ()


def _are_specific(archs: Sequence[Arch]) -> bool:
    return bool(archs) and all(arch.is_specific for arch in archs)


def _sign_of_compiling_at_run_time(failed: FailedBuild, artifact: Artifact) -> str:
    """Return what shows that the package compiles its kernels on the user's machine, or nothing.

    After a split, any output of the same compile may show it.
    """
    build = failed.build
    others = (failed.project.dist / other.output.path for other in failed.plan.compiled_with(build)[:-1])
    packages = [artifact, *map(read_archive, filter(Path.exists, others))]
    endings = [vendor.patterns.source_ending for vendor in vendors()]
    sources = (build.inputs.project.relative(path) for path in build.inputs.sources if path.suffix in endings)
    kernels = {Path(name).name for name in sources if not INCIDENTAL.search(name)}
    if not kernels <= {Path(name).name for package in packages for name in package.members}:
        return ""  # those that it does not ship were meant to be compiled now
    libraries = tuple(vendor.reader.compiler.library for vendor in vendors() if vendor.reader.compiler)
    needed = (name for package in packages for binary in package.binaries for name in binary.needed)
    if any(name.startswith(libraries) for name in needed):
        return "links a run-time compiler"
    programs = [vendor.patterns.compiler.encode() for vendor in vendors()] if kernels else []
    for package in packages:
        for program, files in search(Path(package.path), "pkg", programs).items():
            if caller := next((name for name in files if name.endswith(".py")), None):
                return f"ships its kernels' sources, and {caller} names {program.decode()}"
    return ""


def _declaring(build: Build, problem: str, archs: Sequence[Arch]) -> Remedy:
    """Return the remedy that sets the variant's list to these architectures."""
    vendor, variant = vendor_of(build.declared_archs[0].backend), build.variants[0]
    key, listed = vendor.toolkit.archs_key, vendor.for_cmake(archs)
    action = f"set {key} to {listed} for {variant.name}"
    nodes = list(scalars(variant.written[key])) if key in variant.own else []
    if len(nodes) != 1:
        return Remedy(problem, action)
    path = build.inputs.project.root / nodes[0].start_mark.name
    edit = Edit(path, lambda text: with_scalar_replaced(text, nodes[0], listed))
    return Remedy(problem, action, edit, for_unserved_machines(build, problem, archs))


def _allowing(build: Build, problem: str, file: str, reason: str) -> Remedy:
    """Return the remedy that accepts the audit's finding for a file."""
    entry = {"rule": "arch-missing", "package": build.output.name, "file": file, "reason": reason}
    table = "[[allow]]\n"
    for key, value in entry.items():
        table += f"{key} = {json.dumps(value, ensure_ascii=False)}\n"
    edit = Edit(build.inputs.project.settings, lambda text: f"{text.rstrip()}\n\n{table}".lstrip())
    return Remedy(problem, "allow arch-missing for it", edit)


def _machine_code(archs: Sequence[Arch]) -> list[Arch]:
    return [arch for arch in archs if arch.is_machine_code]


def _names(archs: Sequence[Arch]) -> str:
    return " ".join(map(str, archs))

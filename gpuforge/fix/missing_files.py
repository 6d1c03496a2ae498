"""Remedies for a missing header, library, program or module: add the package that has it."""

import re
from collections.abc import Iterator, Sequence

from gpuforge.audit.report import Report
from gpuforge.errors import GpuforgeError
from gpuforge.facts.known_packages import known_provider
from gpuforge.fix.causes import Cause
from gpuforge.fix.failed_build import FailedBuild
from gpuforge.fix.remedy import Edit, Remedy
from gpuforge.fix.search import Provider
from gpuforge.probe.dry_build import observe_build
from gpuforge.recipes.yaml_text import CannotEdit
from gpuforge.util import git
from gpuforge.util.finding import Finding

MOST_LOOKUPS = 40  # files whose packages are searched for at once
# Each kind of cause that is a missing file, with what a message calls the file.
KINDS = {
    "header": "the header",
    "library": "the library",
    "soname": "the library",
    "cmake": "the CMake package",
    "pkg-config": "the pkg-config package",
    "program": "the program",
    "program-or-library": "the program or library",
    "module": "the Python module",
    "pypi": "the Python package",
}


def for_missing_file(failed: FailedBuild, cause: Cause) -> Remedy:
    problem = f"{KINDS[cause.kind]} {cause.name} is missing"
    if cause.in_test:
        problem += " in the test"
        known = known_provider(cause.kind, cause.name) if cause.kind == "module" else None
        if known and failed.backend in known.from_pip:
            return _left_to_pip(failed, problem, cause.name)
    if cause.kind == "header" and (file := _ignored_file(failed, cause.name)):
        action = f"stop .gitignore from matching {file}, or add it as a source with use_gitignore: false"
        return Remedy(problem, action)
    return add_provider(failed, problem, cause.kind.split("-or-"), cause.name, at_run_time=cause.in_test)


def _left_to_pip(failed: FailedBuild, problem: str, module: str) -> Remedy:
    """Return the remedy for a module that conda has only for another back end: the load test goes without."""
    option = f'${{{{ "--from-pip={module}" if backend == "{failed.backend}" }}}}'

    def change(text: str) -> str:
        changed, count = re.subn(
            r"(?m)script: python test_loads\w*\.py [^#\n]*[^#\s]", rf"\g<0> {option}", text
        )
        if not count or option in text or not re.search(r"(?m)^\s+backend:", text):
            raise CannotEdit
        return changed

    action = f"test without {module}, which users must install with pip: only pip has it for {failed.backend}"
    return Remedy(problem, action, Edit(failed.build.recipe, change))


def others_missing(failed: FailedBuild, causes: Sequence[Cause]) -> list[Cause]:
    """Return the other headers and libraries that a dry build lacks, since a real one stops at the first.

    Only those that a package has are sure to be causes. The build may generate the rest.
    """
    named = {(cause.kind, cause.name) for cause in causes}
    try:
        observation = observe_build(failed.build)
        files = [file for file in observation.missing_files if file not in named] if observation else []
        return [Cause(kind, name) for kind, name in files[:MOST_LOOKUPS] if failed.provider(kind, name)]
    except GpuforgeError:
        return []


def for_unlisted_file(failed: FailedBuild, cause: Cause) -> Remedy:
    action = f"add it to the `files` of an output in {failed.project.relative(failed.build.recipe)}"
    return Remedy(f"{cause.name} belongs to no output", action)


def for_undeclared_libraries(
    failed: FailedBuild, report: Report, findings: Sequence[Finding]
) -> Iterator[Remedy]:
    for library in dict.fromkeys(finding.library for finding in findings if finding.library):
        problem = f"it links {library}, which no run requirement has"
        yield add_provider(failed, problem, ["soname"], library, at_run_time=True)


def add_provider(
    failed: FailedBuild,
    problem: str,
    kinds: Sequence[str],
    name: str,
    at_run_time: bool = False,
    series: str = "",
) -> Remedy:
    """Return the remedy that adds the package which has a file, or advice if adding one cannot help.

    The `kinds` of file are tried in turn. `series`, such as 1.9, is the release to take if there is one.
    """
    for kind in kinds:
        known = known_provider(kind, name, failed.backend)
        if known and (action := _advice_on_sdk(failed, known.backend, known.name)):
            return Remedy(problem, action)
    try:
        providers = (failed.provider(kind, name, series) for kind in kinds)
        provider = next(filter(None, providers), None)
    except GpuforgeError as error:
        return Remedy(problem, f"add the package that has it; none could be looked up: {error.cause}")
    if provider is None or provider.package in failed.plan.names:
        return Remedy(problem, _advice_without_provider(failed, name))
    if action := _advice_on_sdk(failed, provider.backend, provider.package):
        return Remedy(problem, action)
    if provider.backend not in ("", failed.backend):
        variants = ", ".join(failed.build.variant_names)
        action = f"turn {provider.backend} off for {variants} in the build script, or drop that variant"
        return Remedy(problem, action)
    if at_run_time:
        section = "run"
    elif provider.is_tool or kinds == ["program"]:
        section = "build"
    else:
        section = "host"
    if failed.requires(section, provider.package) and (
        not provider.bound or provider.spec in failed.specs(section)
    ):
        action = f"tell the build to look in $PREFIX: {provider.package} in {section} puts it there"
        return Remedy(problem, action)
    specs = [_spec(provider, kinds[0], series)]
    if section == "host":
        specs += [package for package in provider.beside if not failed.requires(section, package)]
    action = f"add {' and '.join(specs)} to {section}, which has {provider.file}"
    return Remedy(problem, action, failed.adding(section, specs, provider.backend))


def _advice_on_sdk(failed: FailedBuild, backend: str, package: str) -> str:
    """Return advice if the package is part of a toolkit that the build takes from the machine, or nothing.

    The channel's package would bring a second copy of the toolkit.
    """
    sdk = failed.build.sdk
    if not (sdk and sdk.layout and backend and backend == failed.backend):
        return ""
    return f"install {package} in the SDK at {sdk.folder}, or if it is there, tell the build to look there"


def _spec(provider: Provider, kind: str, series: str) -> str:
    """Return the requirement to add. A shared library's package is held to its major version.

    A toolkit's library needs no such bound, because the variant already fixes its release.
    """
    if provider.bound:
        return provider.spec
    if series and f"{provider.version}.".startswith(f"{series}."):
        return f"{provider.package} {series}.*"
    major = provider.version.partition(".")[0]
    if kind != "soname" or provider.backend or not major.isdecimal():
        return provider.package
    compatible = major if major != "0" else ".".join(provider.version.split(".")[:2])
    return f"{provider.package} {compatible}.*"


def _ignored_file(failed: FailedBuild, name: str) -> str:
    """Return a file of that name that git tracks, and that a .gitignore has kept out of the build."""
    root = failed.project.root
    for file in git.tracked_but_ignored(root):
        if f"/{file}".endswith(f"/{name}") and root / file not in failed.build.inputs.sources:
            return file
    return ""


def _advice_without_provider(failed: FailedBuild, name: str) -> str:
    listed = (known_provider(kind, name, failed.backend) for kind in ("header", "cmake", "library"))
    known = next(filter(None, listed), None)
    if known and known.name not in failed.plan.names:
        return f"add a channel that has {known.name}: {failed.channel_names} has none that fits"
    return f"add the package that has it; no likely one in {failed.channel_names} does"

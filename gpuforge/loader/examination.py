"""Examines an environment, or a package with its requirements, for files that would not load.

A fault is an error if it breaks a file that users start or import, or that the package's own imports reach.
In a file that may be a plugin it is a warning, unless nothing of its package loads.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from gpuforge.facts import Artifact
from gpuforge.gpu.alternatives import library_group
from gpuforge.gpu.registry import versioned_driver
from gpuforge.loader import Library, checks
from gpuforge.loader.builds import select_builds
from gpuforge.loader.by_name import OpenedByName
from gpuforge.loader.explain import explain
from gpuforge.loader.files import Changed, Installed, Unpacked
from gpuforge.loader.headers import not_libraries
from gpuforge.loader.installation import installation_faults, lost_interpreter
from gpuforge.loader.numpy_abi import built_for_numpy_1
from gpuforge.loader.packages import Packages
from gpuforge.loader.process import Load, Process
from gpuforge.loader.requirements import broken_requirements
from gpuforge.loader.source_trees import with_rebuild
from gpuforge.loader.survey import Survey, is_essential
from gpuforge.loader.system import System, from_the_machine, left_to_the_machine
from gpuforge.loader.usage import Usage
from gpuforge.util.finding import Cause, Finding


@dataclass
class Examination:
    """The findings about an environment, or about some packages."""

    findings: dict[Artifact | None, list[Finding]] = field(default_factory=dict)  # None: of no package
    assumed: dict[Artifact, set[str]] = field(default_factory=dict)  # libraries that were taken to be there
    paths: list[str] = field(default_factory=list)  # where it looked on the disk, besides the packages' files
    unselected: set[str] = field(default_factory=set)  # the paths of builds for other torches or toolkits

    def add(self, artifact: Artifact | None, finding: Finding) -> None:
        """Add a finding. One that is there as both a warning and an error is listed once, as the error."""
        if artifact and artifact.project:
            finding = with_rebuild(finding, artifact)
        findings = self.findings.setdefault(artifact, [])
        if finding in findings or replace(finding, severity="error") in findings:
            return
        if (as_warning := replace(finding, severity="warning")) in findings:
            findings.remove(as_warning)
        findings.append(finding)


@dataclass(frozen=True)
class _Fault:
    artifact: Artifact
    finding: Finding
    may_be_optional: bool = False
    lacking: str = ""  # a library that is nowhere


def examine_environment(
    prefix: str,
    installed: Sequence[Artifact],
    system: System,
    added: Sequence[Artifact] = (),
    dropped: Sequence[Artifact] = (),
    has_gpu: bool = False,
) -> Examination:
    """Return the faults in loading the packages of an installed environment, and in their files.

    It is examined as if the archives `added` had taken the place of the packages `dropped`.
    """
    survey, files = _survey(prefix, installed, system, added, dropped)
    artifacts = survey.packages.artifacts
    selection = select_builds(survey.packages)
    result = _examine(survey, artifacts, selection.unselected, has_gpu)
    for artifact, finding in (*selection.findings, *installation_faults(artifacts)):
        result.add(artifact, finding)
    for artifact in artifacts:
        # Where a package cannot load, the loader's finding already names the requirement behind that.
        if all(finding.severity != "error" for finding in result.findings.get(artifact, ())):
            for finding in broken_requirements(artifact, survey.packages):
                result.add(artifact, finding)
    for finding in lost_interpreter(prefix) if system.is_this_machine else ():
        result.add(None, finding)
    # Most GPU libraries do not link the driver, and open it by name.
    name = versioned_driver().linked_names[-1]
    if (driver := survey.python.find(name)) and checks.is_stub(driver.library):
        result.add(None, checks.stub_finding(name, driver.library, driver.origin, driver.route, system))
    result.paths = [
        *files.tried,
        *(artifact.project for artifact in artifacts if artifact.project),
    ]
    return result


def examine_only(
    subjects: Sequence[Artifact],
    prefix: str,
    installed: Sequence[Artifact],
    system: System,
    added: Sequence[Artifact] = (),
    dropped: Sequence[Artifact] = (),
) -> Examination:
    """Return the faults in loading just the `subjects`, in an environment as for `examine_environment`."""
    survey, _ = _survey(prefix, installed, system, added, dropped)
    selection = select_builds(survey.packages)
    result = _examine(survey, subjects, selection.unselected)
    for artifact, finding in selection.findings:
        result.add(artifact, finding)
    return result


def _survey(
    prefix: str,
    installed: Sequence[Artifact],
    system: System,
    added: Sequence[Artifact],
    dropped: Sequence[Artifact],
) -> tuple[Survey, Installed]:
    artifacts = [*(artifact for artifact in installed if artifact not in dropped), *added]
    system = replace(system, given=left_to_the_machine(artifacts))
    if added or dropped:
        files: Installed = Changed(
            prefix, installed, added, dropped, system.is_this_machine, system.library_path
        )
    else:
        files = Installed(prefix, artifacts, system.is_this_machine, system.library_path)
    return Survey(files, system, Packages(artifacts, system.processor)), files


def examine_packages(
    subjects: Sequence[Artifact], requirements: Sequence[Artifact], system: System, has_all_requirements: bool
) -> Examination:
    """Return the faults in loading the `subjects`, as if they were installed with the `requirements`.

    `has_all_requirements` says that those are all that the subjects would be installed with.
    """
    artifacts = [*requirements, *subjects]
    system = replace(system, given={name for artifact in artifacts for name in from_the_machine(artifact)})
    return _examine(
        Survey(Unpacked(artifacts), system, Packages(artifacts, system.processor), has_all_requirements),
        subjects,
    )


def _examine(
    survey: Survey, subjects: Sequence[Artifact], unselected: Collection[str] = (), has_gpu: bool = False
) -> Examination:
    """Load every file of the subjects, and return the faults with the severity that each deserves."""
    result = Examination(assumed=survey.assumed, unselected=set(unselected))
    faults_by_owner: dict[Artifact, dict[Library, list[_Fault]]] = {}
    loadable: set[Library] = set()
    blameless: set[Library] = set()  # in a load that failed, but not for their sake
    by_name = OpenedByName(survey)
    for load, process in survey.loads(subjects):
        if (binary := load.root.library.binary) and binary.path in unselected:
            continue
        if owner := load.root.library.owner:
            faults = list(_faults_of_load(load, process, owner, survey))
            faults_by_owner.setdefault(owner, {})[load.root.library] = faults
            if all(fault.finding.severity != "error" for fault in faults):
                loadable.update(loaded.library for loaded in load.root.with_needs())
                by_name.add(load, process)
            elif failed := {failure.file for failure in load.failures}:
                blameless.update(
                    loaded.library for loaded in load.added if failed.isdisjoint(loaded.with_needs())
                )
    usage_of = cache(Usage)
    for owner, roots in faults_by_owner.items():
        libraries = survey.owned_by(owner)
        usage = Usage(owner, list(map(usage_of, survey.packages.users(owner))))
        working = loadable.intersection(libraries)
        main = usage.main_library(has_gpu)
        broken_main = main.path if main and all(file.binary is not main for file in working) else None
        has_core = not blameless.isdisjoint(libraries)
        faults = list(_with_severities(roots, working, usage, has_core, broken_main))
        if broken_main:
            faults = _with_one_cause(faults, owner)
        plugins = [fault for fault in faults if fault.lacking and fault.finding.severity == "warning"]
        for fault in faults:
            if fault not in plugins:
                result.add(fault.artifact, fault.finding)
        if plugins:
            result.add(plugins[0].artifact, _merged_warning(plugins))
    for artifact, finding in by_name.findings():
        result.add(artifact, finding)
    for artifact in subjects:
        for finding in (
            *checks.wrong_processor(artifact, survey.system),
            *checks.shipped_driver(artifact, survey),
            *not_libraries(artifact, survey),
            *built_for_numpy_1(artifact, survey.packages),
        ):
            result.add(artifact, finding)
    return result


def _faults_of_load(load: Load, process: Process, owner: Artifact, survey: Survey) -> Iterator[_Fault]:
    """Yield the reasons for which one load fails, and what else is wrong with the files that it loads."""
    for failure in load.failures:
        library = failure.file.library
        rule, message, fix, may_be_optional, cause, remedies = explain(
            failure, library.owner or owner, survey
        )
        path = library.binary.path if library.binary else library.path
        symbol = min(failure.symbols).decode(errors="replace") if failure.symbols else None
        finding = Finding(rule, "error", path, message, fix, failure.library or None, symbol)
        finding = replace(finding, cause=cause, remedies=remedies)
        lacking = failure.library if failure.kind == "library" and may_be_optional else ""
        yield _Fault(library.owner or owner, finding, may_be_optional, lacking)
    for loaded in load.added:
        if package := loaded.library.owner:
            for finding in checks.of_file(loaded.library, package, survey.system):
                yield _Fault(package, finding)
    for library, finding in checks.of_process(load, process, owner, survey):
        yield _Fault(library.owner or owner, finding)


def _with_severities(
    roots: dict[Library, list[_Fault]],
    loadable: set[Library],
    usage: Usage,
    has_core: bool,
    broken_main: str | None,
) -> Iterator[_Fault]:
    """Yield one package's faults, lowering to warnings the errors in files that it can work without.

    `roots` has the faults of each file that was loaded, and `loadable` the files that do load. `has_core`
    says that a failing file links a sound one of the same package, and so looks like an optional plugin.
    `broken_main` is the path of a framework's main library, if that does not load.
    """
    loadable_groups = {library_group(library.path) for library in loadable}
    essential = set(filter(is_essential, roots))
    nothing_works = not (loadable & essential if essential else loadable)
    for root, faults in roots.items():
        if not (binary := root.binary):
            continue
        is_leftover = root not in loadable and usage.is_leftover(binary)
        if is_leftover and root.owner and root.owner.environment:
            continue  # only whoever builds the package can do anything about it
        if (
            root not in loadable
            and library_group(root.path) in loadable_groups
            and not usage.is_needed(binary)
        ):
            continue  # a build for another toolkit, which the package will skip
        for fault in faults:
            if essential:
                matters = root in essential and (nothing_works or not fault.may_be_optional)
            else:
                matters = nothing_works and not (has_core and fault.may_be_optional)
            # Following imports takes time, so it is done only where it could change the answer.
            if broken_main in (binary.path, fault.finding.file):
                matters = True
            elif matters:
                matters = not (is_leftover or (fault.may_be_optional and usage.is_spare(binary)))
            elif fault.finding.severity == "error":
                matters = usage.is_needed(binary)
            yield fault if matters else replace(fault, finding=replace(fault.finding, severity="warning"))


def _with_one_cause(faults: list[_Fault], owner: Artifact) -> list[_Fault]:
    """Return the faults, with one cause and one fix for all the libraries that are not installed."""
    absent = [
        fault
        for fault in faults
        if fault.finding.severity == "error"
        and fault.finding.cause
        and fault.finding.cause.key == f"missing-library:{fault.lacking}"
    ]
    if len(names := sorted({fault.lacking for fault in absent})) < 2:
        return faults
    listed = ", ".join(names)
    cause = Cause(f"missing-library:{listed}", f"{owner.label} needs {listed}, which are not installed")
    fix = f"Install the conda or system packages that have {listed}, or another release of {owner.name}."
    return [
        replace(fault, finding=replace(fault.finding, cause=cause, fix=fix)) if fault in absent else fault
        for fault in faults
    ]


def _merged_warning(plugins: Sequence[_Fault]) -> Finding:
    """Return one warning about all of a package's optional files whose libraries are not installed."""
    others = len({fault.finding.file for fault in plugins}) - 1
    subject = f"it and {others} more look optional, and need" if others else "it looks optional, and needs"
    libraries = ", ".join(dict.fromkeys(fault.lacking for fault in plugins))
    fix = "If you use such a part, install the package that has its library."
    return replace(plugins[0].finding, message=f"{subject} {libraries}", fix=fix)

"""Examines an environment, or a package with its requirements, and weighs what the loader would meet.

A fault is an error if it breaks a file that users start or import. In a file that may be a plugin it is a
warning, unless nothing of its package loads.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from gpuforge.facts import Artifact
from gpuforge.gpu.alternatives import library_group
from gpuforge.gpu.registry import versioned_driver
from gpuforge.loader import Library, checks
from gpuforge.loader.explain import explain
from gpuforge.loader.files import Installed, Unpacked
from gpuforge.loader.installation import installation_faults, lost_interpreter
from gpuforge.loader.packages import Packages
from gpuforge.loader.process import Load, Process
from gpuforge.loader.survey import Survey, is_essential
from gpuforge.loader.system import System, from_the_machine
from gpuforge.util.finding import Finding


@dataclass
class Examination:
    findings: dict[Artifact | None, list[Finding]] = field(default_factory=dict)  # None: of no package
    assumed: dict[Artifact, set[str]] = field(default_factory=dict)  # libraries that were taken to be there
    paths: list[str] = field(default_factory=list)  # where it looked on the disk, besides the packages' files

    def add(self, artifact: Artifact | None, finding: Finding) -> None:
        """Keep each fault once, at its worst."""
        found = self.findings.setdefault(artifact, [])
        if replace(finding, severity="error") not in found and finding not in found:
            found[:] = [one for one in found if one != replace(finding, severity="warning")]
            found.append(finding)


@dataclass(frozen=True)
class _Fault:
    artifact: Artifact
    finding: Finding
    may_be_optional: bool = False
    lacking: str = ""  # a library that is nowhere


def examine_environment(prefix: str, artifacts: Sequence[Artifact], system: System) -> Examination:
    files = Installed(prefix, artifacts, see_host=system.is_host)
    survey = Survey(files, system, Packages(artifacts, system.processor))
    result = _examine(survey, artifacts)
    for artifact, finding in installation_faults(artifacts):
        result.add(artifact, finding)
    for finding in lost_interpreter(prefix) if system.is_host else ():
        result.add(None, finding)
    # Most GPU libraries do not link the driver, and open it by name.
    name = versioned_driver().linked_names[-1]
    if (driver := survey.python.find(name)) and checks.is_stub(driver.library):
        result.add(None, checks.stub_finding(name, driver.library, driver.origin, driver.route))
    result.paths = list(files.tried)
    return result


def examine_packages(
    subjects: Sequence[Artifact], requirements: Sequence[Artifact], system: System, is_whole: bool
) -> Examination:
    """`is_whole` says that `requirements` are all that the subjects would be installed with."""
    artifacts = [*requirements, *subjects]
    system = replace(system, given={name for one in artifacts for name in from_the_machine(one)})
    return _examine(
        Survey(Unpacked(artifacts), system, Packages(artifacts, system.processor), is_whole), subjects
    )


def _examine(survey: Survey, subjects: Sequence[Artifact]) -> Examination:
    result = Examination(assumed=survey.assumed)
    outcomes: dict[Artifact, dict[Library, list[_Fault]]] = {}
    sound: set[Library] = set()
    blameless: set[Library] = set()  # in a load that failed, but not for their sake
    for load, process in survey.loads(subjects):
        if owner := load.root.library.owner:
            faults = list(_faults(load, process, owner, survey))
            outcomes.setdefault(owner, {})[load.root.library] = faults
            if all(fault.finding.severity != "error" for fault in faults):
                sound.update(one.library for one in load.root.with_needs())
            elif failed := {failure.file for failure in load.failures}:
                blameless.update(one.library for one in load.added if failed.isdisjoint(one.with_needs()))
    for owner, roots in outcomes.items():
        own = survey.owned_by(owner)
        faults = list(_weighed(roots, sound.intersection(own), has_core=not blameless.isdisjoint(own)))
        plugins = [one for one in faults if one.lacking and one.finding.severity == "warning"]
        for fault in faults:
            if fault not in plugins:
                result.add(fault.artifact, fault.finding)
        if plugins:
            result.add(plugins[0].artifact, _one_for_all(plugins))
    for artifact in subjects:
        for finding in (
            *checks.wrong_processor(artifact, survey.system),
            *checks.shipped_driver(artifact, survey),
        ):
            result.add(artifact, finding)
    return result


def _faults(load: Load, process: Process, owner: Artifact, survey: Survey) -> Iterator[_Fault]:
    for failure in load.failures:
        library = failure.file.library
        why = explain(failure, library.owner or owner, survey)
        path = library.binary.path if library.binary else library.path
        finding = Finding(why.rule, "error", path, why.message, why.fix)
        lacking = failure.library if failure.kind == "library" and why.may_be_optional else ""
        yield _Fault(library.owner or owner, finding, why.may_be_optional, lacking)
    for library in (one.library for one in load.added):
        if library.owner:
            yield from (
                _Fault(library.owner, one) for one in checks.of_file(library, library.owner, survey.system)
            )
    for library, finding in checks.of_process(load, process, owner, survey):
        yield _Fault(library.owner or owner, finding)


def _weighed(roots: dict[Library, list[_Fault]], sound: set[Library], has_core: bool) -> Iterator[_Fault]:
    """Yield the faults of one package's loads, with the errors that may not matter as warnings.

    `sound` are its files that do load. With `has_core`, a file that fails needs one of its own that does not.
    """
    has_sound_twin = {library_group(library.path) for library in sound}
    essential = set(filter(is_essential, roots))
    nothing_works = not (sound & essential if essential else sound)
    for root, faults in roots.items():
        if root not in sound and library_group(root.path) in has_sound_twin:
            continue  # a build for another toolkit, which the package will pass over
        for fault in faults:
            if essential:
                matters = root in essential and (nothing_works or not fault.may_be_optional)
            else:
                matters = nothing_works and not (has_core and fault.may_be_optional)
            yield fault if matters else replace(fault, finding=replace(fault.finding, severity="warning"))


def _one_for_all(plugins: Sequence[_Fault]) -> Finding:
    """Return one warning about all of a package's optional files whose libraries are not installed."""
    others = len({fault.finding.file for fault in plugins}) - 1
    subject = f"it and {others} more look optional, and need" if others else "it looks optional, and needs"
    libraries = ", ".join(dict.fromkeys(fault.lacking for fault in plugins))
    fix = "If you use such a part, install the package that has its library."
    return replace(plugins[0].finding, message=f"{subject} {libraries}", fix=fix)

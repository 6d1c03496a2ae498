"""What is installed in the target environment, and whether a wheel would run there."""

import os
import platform
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuforge.errors import BadInput
from gpuforge.facts import NEVER_BINARY, Artifact
from gpuforge.facts.environments import is_environment, read_environment
from gpuforge.facts.members import read_members
from gpuforge.gpu.frameworks import framework_of, is_vendor_package
from gpuforge.gpu.registry import versioned_driver
from gpuforge.install.torch_release import why_not_for_torch
from gpuforge.loader.examination import examine_only
from gpuforge.loader.packages import Packages, is_pixi_environment
from gpuforge.loader.system import this_system
from gpuforge.pypi.installed import Installed, read_installed
from gpuforge.toolchain.target import Target
from gpuforge.verdicts.frameworks import framework_findings
from gpuforge.verdicts.packages import judge


class Environment:
    """The target's environment as it is now. Make a new one after each change."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.prefix = target.prefix.resolve()
        folders = list(dict.fromkeys(folder.resolve() for folder in target.import_path if folder.is_dir()))
        self.installed: Mapping[str, Installed] = read_installed(folders)
        own = [folder for folder in folders if folder.is_relative_to(self.prefix)]
        self.sites = [folder for folder in own if re.fullmatch(r"(site|dist)-packages", folder.name)]
        self._folders = folders
        self.torch = target.torch.version if target.torch else ""

    def check_writable(self) -> None:
        """Raise BadInput unless packages may be installed here."""
        make_one = "Make an environment with `python -m venv --system-site-packages DIR`, and give -p DIR."
        marker = self.prefix / f"lib/python{self.target.python_version}/EXTERNALLY-MANAGED"
        if marker.exists() and not (self.prefix / "pyvenv.cfg").exists() and not may_break_system():
            raise BadInput(f"{self.target.python} is managed by the system's package manager", make_one)
        if not all(os.access(folder, os.W_OK) for folder in self.sites[:1] or [self.prefix]):
            raise BadInput(f"you cannot write in {self.prefix}", make_one)
        if is_pixi_environment(self.prefix):
            raise BadInput(
                f"pixi manages {self.prefix}, and would undo what another installer changes there", make_one
            )

    def applies(self, requirement: Requirement, extra: str = "") -> bool:
        """Return whether the requirement's marker holds for this Python."""
        version, full = self.target.python_version, self.target.python_full_version
        setting = {"extra": extra, "python_version": version, "python_full_version": full}
        return not requirement.marker or requirement.marker.evaluate(setting)

    def meets(self, requirement: Requirement) -> bool:
        package = self.installed.get(canonicalize_name(requirement.name))
        return package is not None and requirement.specifier.contains(package.version, prereleases=True)

    @cached_property
    def records(self) -> Packages:
        """The installed packages with their lists of files. No binary is read for these."""
        return Packages(list(read_environment(self.prefix, lambda name: False, self._outside)))

    @cached_property
    def packages(self) -> Packages:
        """The installed packages with their binaries."""
        skipped = (*NEVER_BINARY, ".a")
        artifacts = read_environment(
            self.prefix, lambda name: not name.endswith(skipped), self._outside, lazily=True
        )
        return Packages(list(artifacts), platform.machine())

    def read_only(self, names: Sequence[str]) -> list[Artifact]:
        """Return just these installed packages, with their binaries."""
        artifacts = [artifact for name in names for artifact in self.records.named(name)]
        for artifact in artifacts:
            read_members(artifact, self.prefix, [member for member in artifact.members if ".so" in member])
        return artifacts

    @property
    def _outside(self) -> list[Path]:
        """The folders of packages that the readers of virtual and conda environments would not search."""
        if is_environment(self.prefix):
            return []
        return [folder for folder in self._folders if folder.name.endswith("-packages")]

    def fault_of(self, name: str) -> str:
        """Return why an installed package does not run here, or nothing."""
        subjects = self.packages.named(name)
        if framework := framework_of(name):
            for finding in framework_findings(self.packages.artifacts, self.target.machine):
                if any(remedy.framework == framework.name for remedy in finding.remedies):
                    return finding.message
        for artifact in subjects:
            if problem := why_not_for_torch(artifact, self.torch, needs_proof=False):
                return problem
        return next(iter(self.faults(subjects).values()), "")

    def faults(
        self, subjects: Sequence[Artifact], added: Sequence[Artifact] = (), dropped: Sequence[str] = ()
    ) -> dict[Artifact, str]:
        """Return why each of the subjects would not load or run, once `added` have replaced `dropped`."""
        subjects = [artifact for artifact in subjects if artifact.binaries]
        if not subjects:
            return {}
        installed = self.packages.artifacts
        gone = [artifact for name in dropped for artifact in self.packages.named(name)]
        examination = examine_only(subjects, str(self.prefix), installed, this_system(), added, gone)
        faults = {}
        for artifact in subjects:
            errors = [
                f"{finding.file.rpartition('/')[2]}: {finding.message}"
                for finding in examination.findings.get(artifact, ())
                if finding.severity == "error" and finding.rule != "driver-stub"
                # The driver is on the machine with the GPU, which need not be this one.
                if not versioned_driver().own_libraries.fullmatch(finding.library or "")
            ]
            # A vendor's library may lack code for a GPU, and never be called on it.
            if not errors and not is_vendor_package(artifact.name):
                kind, reason = self.verdict(artifact, [*installed, *added])
                errors += [reason.removeprefix(f"{artifact.label}: ")] if kind == "fails" else []
            if errors:
                faults[artifact] = errors[0]
        return faults

    def verdict(self, artifact: Artifact, beside: Sequence[Artifact]) -> tuple[str, str]:
        """Return the kind of the verdict on a package's GPU code, and its reason."""
        verdict = judge([artifact], self.target.machine, every_gpu=False, beside=beside)
        if verdict.kind == "fails" and not self.target.machine.gpus:
            return "unknown", "this machine has no GPU, and --gpu names none"
        return verdict.kind, verdict.reason


def may_break_system() -> bool:
    """Return whether the user has told pip or uv to install into a system's Python, as containers do."""
    values = (os.environ.get(f"{tool}_BREAK_SYSTEM_PACKAGES", "") for tool in ("PIP", "UV"))
    return any(value.lower() in ("1", "true", "yes", "on") for value in values)

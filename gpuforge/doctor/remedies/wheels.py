"""Resolves remedies with uv, against all the Python packages that an environment has.

Each installed package is shown to uv as a wheel that holds only its requirements. So a package that no index
has counts like any other, and the environment's Python is never run.
"""

import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuforge.advice.frameworks import Release, newest_that_runs, toolkit_major
from gpuforge.advice.wheel_files import Wheel
from gpuforge.advice.wheel_solves import FRAMEWORKS, WheelChecker, belongs_to, name_in, resolve_releases
from gpuforge.doctor.remedies.changes import Candidate, Changes
from gpuforge.errors import BadInput
from gpuforge.facts import Artifact
from gpuforge.facts.environments import site_folders
from gpuforge.facts.origins import direct_url, is_from_source
from gpuforge.gpu.frameworks import is_vendor_package
from gpuforge.gpu.registry import vendors
from gpuforge.gpu.verdict import Verdict
from gpuforge.loader.installation import for_another_python
from gpuforge.loader.packages import Packages
from gpuforge.machines import Machine
from gpuforge.pypi.installed import Installed, read_installed, write_stub
from gpuforge.pypi.pip_settings import index_options

_UNREAD = Release(
    "", Verdict("unknown", "finding a release that runs takes large downloads, which --fix makes")
)


class WheelSolver:
    """Resolves pip's requirements against an environment. It writes its own files into `scratch`."""

    def __init__(
        self, prefix: Path, packages: Packages, machine: Machine, uses_uv: bool, scratch: Path
    ) -> None:
        self._prefix, self._packages, self._machine, self._scratch = prefix, packages, machine, scratch
        self._options = [] if uses_uv else index_options(prefix)
        self._checker = WheelChecker(options=self._options)
        python = re.search(r"/python(3\.\d+)", " ".join(map(str, site_folders(prefix))))
        if not python:
            raise BadInput(f"{prefix} has no Python", "Install one.")
        self._python = python[1]
        self._installed = read_installed(site_folders(prefix))

    def same_release(self, artifact: Artifact) -> str:
        url = direct_url(artifact)
        if not is_from_source(artifact) and any(for_another_python(artifact)):
            url = ""  # that file would bring the fault back
        return f"{artifact.name} @ {url}" if url else f"{artifact.name}=={artifact.version}"

    def offers(self, spec: str) -> bool:
        alone = WheelChecker(options=[*self._options, "--no-deps"])
        return not isinstance(alone.resolve((spec,), self._machine, self._python), str)

    def has_sdist(self, name: str) -> bool:
        """Return whether an index has the project's sources. No setup.py runs to find out."""
        options = ["--no-deps", "--no-binary=:all:", f"--python={sys.executable}", *self._options]
        return not isinstance(resolve_releases([name], [*options, f"--python-version={self._python}"]), str)

    def not_offered(self, wanted: str) -> str:
        # A source archive is never built to find out, and an installer may well succeed with one.
        fitting = f"a wheel for Python {self._python} on this machine"
        if address := wanted.partition(" @ ")[2]:
            return f"{address} is not {fitting}"
        return f"no index in use has {wanted} as {fitting}"

    def newest_framework(self, name: str, read: bool) -> Release:
        """Return the framework's newest release for the machine. Without `read`, only names are judged."""
        if not read and name not in FRAMEWORKS:
            return _UNREAD
        checker = self._checker if read else _ByNames(options=self._options)
        release = newest_that_runs(checker, name, self._machine, self._python)
        installed = [Wheel(package.name, package.version, "") for package in self._installed.values()]
        # For the toolkit that is installed already, names do not show that another release is any better.
        if not read and release.requirement and toolkit_major(release.wheels) == toolkit_major(installed):
            return _UNREAD
        return release

    def solve(self, specs: Sequence[str], removed: Sequence[Artifact], move_others: bool) -> Changes | None:
        named = set(map(name_in, specs))
        gone: set[str] = {canonicalize_name(artifact.name) for artifact in removed}
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        plain = {name_in(spec) for spec in specs if not Requirement(spec).extras}
        wanted = [*specs, *(self._with_extras(name) for name in sorted(plain & set(self._installed)))]
        preferred = {}
        bounds: list[str] = []
        for name, package in self._installed.items():
            if name in gone or name in named:
                continue
            requires = list(self._to_keep(package, named, gone))
            bounds += self._bounds_on_absent(package)
            stub = write_stub(folder, name, package.version, requires, package.extras)
            # A release on an index may be another project's than the one that came from an address.
            is_wheel = any(artifact.kind == "wheel" for artifact in self._packages.named(name))
            is_movable = is_wheel and not package.origin and set(package.requires) <= set(requires)
            if is_movable and name in self._toolkit_parts:  # it follows whatever requires it
                preferred[name] = package.version
            elif is_movable and move_others:
                preferred[name] = package.version
                wanted.append(self._with_extras(name))
            else:
                wanted.append(f"{name} @ {stub.as_uri()}")
        if bounds:
            (constraints := folder / "constraints.txt").write_text("\n".join(bounds), "utf-8")
            wanted.append(f"--constraint {constraints.as_uri()}")
        checker = WheelChecker(options=[*self._options, f"--find-links={folder}"], preferred=preferred)
        wheels = checker.resolve(tuple(dict.fromkeys(wanted)), self._machine, self._python)
        if isinstance(wheels, str):
            return None
        by_address = {name_in(spec): spec for spec in specs if Requirement(spec).url}
        added = [
            Candidate(
                wheel.name,
                wheel.version,
                by_address.get(wheel.name, f"{wheel.name}=={wheel.version}"),
                self._checker.download_size(wheel),
                partial(self._checker.read, wheel),
                partial(self._checker.open, wheel),
            )
            for wheel in wheels
            if not self._is_installed(wheel)
        ]
        orphans = []
        # The libraries of two toolkits overwrite each other, so the old ones go when new ones come.
        if any(is_of_toolkit(new.name) and new.name not in self._installed for new in added):
            names = {*named, *(new.name for new in added)}
            replaced = [old for name in names for old in self._packages.named(name)]
            theirs = {part for old in replaced for part in self._packages.required_by(old)}
            unused = sorted(self._toolkit_parts - {wheel.name for wheel in wheels} - gone)
            orphans = [old for name in unused for old in self._packages.named(name) if old in theirs]
        return Changes(tuple(added), (*removed, *orphans))

    def _with_extras(self, name: str) -> str:
        """Return a requirement for an installed package, with the extras whose GPU libraries it has."""
        package, in_use = self._installed[name], []
        for extra in package.extras:
            brought = [
                requirement
                for requirement in package.requires
                if self._applies(requirement, extra) and not self._applies(requirement)
            ]
            names = (canonicalize_name(requirement.name) for requirement in brought)
            if any(map(is_of_toolkit, names)) and all(map(self._is_met, brought)):
                in_use.append(extra)
        return f"{name}[{','.join(in_use)}]" if in_use else name

    def _is_met(self, requirement: Requirement) -> bool:
        target = self._installed.get(canonicalize_name(requirement.name))
        return target is not None and requirement.specifier.contains(target.version, prereleases=True)

    def _is_installed(self, wheel: Wheel) -> bool:
        package = self._installed.get(wheel.name)
        return package is not None and Version(package.version) == Version(wheel.version)

    def _to_keep(self, package: Installed, named: set[str], gone: set[str]) -> Iterator[Requirement]:
        """Yield the requirements of an installed package that a remedy must meet.

        One that is broken already must not block a remedy that has nothing to do with it.
        """
        for requirement in package.requires:
            name = canonicalize_name(requirement.name)
            is_of_extra = "extra" in str(requirement.marker)
            is_met = self._is_met(requirement)
            if name in gone or (requirement.url and name in self._installed):
                continue
            if is_met or name in named or is_of_extra or not self._applies(requirement):
                yield requirement
            # No record says which extras were asked for, but installed GPU libraries and plugins show it.
            is_for_gpu = is_of_toolkit(name) or belongs_to(name, (package.name,))
            if is_met and is_of_extra and is_for_gpu and name != package.name:
                yield Requirement(f"{name}{requirement.specifier}")

    def _bounds_on_absent(self, package: Installed) -> Iterator[str]:
        """Yield a package's bounds on what is not installed, which hold if a remedy brings that in."""
        for requirement in filter(self._applies, package.requires):
            if requirement.specifier and canonicalize_name(requirement.name) not in self._installed:
                yield f"{requirement.name}{requirement.specifier}"

    def _applies(self, requirement: Requirement, extra: str = "") -> bool:
        setting = {"extra": extra, "python_version": self._python, "python_full_version": f"{self._python}.0"}
        return not requirement.marker or requirement.marker.evaluate(setting)

    @cached_property
    def _toolkit_parts(self) -> set[str]:
        """The vendors' libraries that are installed because another package requires them."""
        required = {
            canonicalize_name(requirement.name)
            for package in self._installed.values()
            for requirement in package.requires
        }
        return {name for name in self._installed if name in required and is_of_toolkit(name)}


class _ByNames(WheelChecker):
    """Reads no wheel, so only the toolkit that a release's requirements name can rule it out."""

    def judge(self, wheels: Sequence[Wheel], machine: Machine) -> Verdict:
        return Verdict("unknown", "its binaries were not read")


def is_of_toolkit(name: str) -> bool:
    """Return whether the package is a part of a vendor's toolkit, or a framework's plugin for one."""
    starts = (
        start for vendor in vendors() for start in (f"{vendor.backend}-", *vendor.toolkit.wheel_prefixes)
    )
    return is_vendor_package(name) or name.startswith(tuple(starts))

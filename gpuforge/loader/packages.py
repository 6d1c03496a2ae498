"""How the packages of one environment require each other, and the commands that change them."""

import platform
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpuforge.conda.specs import spec_name
from gpuforge.conda.version_ranges import VersionRange
from gpuforge.facts import Artifact
from gpuforge.facts.environments import outside_folders, site_folders
from gpuforge.facts.modules import module_files
from gpuforge.facts.origins import source_of
from gpuforge.gpu.frameworks import is_vendor_package

TORCH = ("torch", "pytorch", "libtorch")
_parsed = cache(Requirement)  # a package's list is gone through once for each of its extras


class Packages:
    """Some packages that are installed together, and what each requires of the others."""

    def __init__(self, artifacts: Sequence[Artifact], processor: str = "") -> None:
        self.artifacts = artifacts
        self._processor = processor or platform.machine()
        self._named: dict[str, list[Artifact]] = {}
        self._closures: dict[Artifact, list[Artifact]] = {}
        self._absent: dict[Artifact, list[str]] = {}
        for artifact in artifacts:
            for name in dict.fromkeys(map(canonicalize_name, (artifact.name, *artifact.pip_versions))):
                self._named.setdefault(name, []).append(artifact)

    def named(self, spec: str) -> list[Artifact]:
        """Return the installed packages with the name in a requirement, such as torch for `torch>=2.6`."""
        return self._named.get(canonicalize_name(spec_name(spec)), [])

    def required_by(self, artifact: Artifact) -> list[Artifact]:
        """Return the package and all that it requires in turn. An extra counts where it is installed."""
        if artifact not in self._closures:
            closure = self._closures[artifact] = [artifact]
            for package in closure:  # it grows as the loop goes
                for spec in (*package.depends, *package.constrains):
                    closure += [required for required in self.named(spec) if required not in closure]
        return self._closures[artifact]

    def directly_required_by(self, artifact: Artifact) -> list[Artifact]:
        """Return the installed packages that the package itself requires here."""
        return [required for spec in self._active_specs[artifact] for required in self.named(spec)]

    def with_requirements(self, artifacts: Iterable[Artifact]) -> set[Artifact]:
        """Return the packages and all that they require in turn, without the extras that nobody asks for."""
        found = set(artifacts)
        while added := {other for package in found for other in self.directly_required_by(package)} - found:
            found |= added
        return found

    def users(self, artifact: Artifact) -> list[Artifact]:
        """Return the packages that require this one directly."""
        return self._users.get(artifact, [])

    @cached_property
    def _users(self) -> dict[Artifact, list[Artifact]]:
        users: dict[Artifact, list[Artifact]] = {}
        for user, specs in self._active_specs.items():
            for required in {required for spec in specs for required in self.named(spec)}:
                users.setdefault(required, []).append(user)
        return users

    def absent(self, artifact: Artifact) -> list[str]:
        """Return what the package requires, directly or in turn, and is not installed."""
        if artifact not in self._absent:
            specs = (spec for package in self.required_by(artifact) for spec in self._active_specs[package])
            self._absent[artifact] = list(dict.fromkeys(spec for spec in specs if not self.named(spec)))
        return self._absent[artifact]

    def requirements(self, artifact: Artifact) -> list[str]:
        """Return the package's requirements that apply here."""
        return self._active_specs[artifact]

    def unmet(self, installed: Artifact) -> Iterator[tuple[Artifact, str]]:
        """Yield each package that requires another version of `installed`, with that requirement."""
        for artifact, specs in self._active_specs.items():
            for spec in specs:
                if installed in self.named(spec) and not _allows(artifact, spec, installed.version):
                    yield artifact, spec

    def askers(self, installed: Sequence[Artifact]) -> list[Artifact]:
        """Return the other packages that require one of these directly."""
        return [
            asker
            for asker, specs in self._active_specs.items()
            if asker not in installed and any(old in self.named(spec) for spec in specs for old in installed)
        ]

    def pins(self, asker: Artifact, installed: Artifact) -> bool:
        """Return whether `asker` requires just the version that is installed."""
        specs = (spec for spec in self._active_specs.get(asker, ()) if installed in self.named(spec))
        exact = re.compile(rf"[= ]{re.escape(installed.version.partition('+')[0])}( |=|$)")
        return any(exact.search(spec) and not re.search("[<>~]", spec) for spec in specs)

    @cached_property
    def _active_specs(self) -> dict[Artifact, list[str]]:
        """Each package's requirements that apply here, with those of the extras that another asks for."""
        in_force: dict[Artifact, list[str]] = {artifact: [] for artifact in self.artifacts}
        for artifact in self.artifacts:
            if artifact.kind == "conda":
                in_force[artifact] = [spec for spec in artifact.depends if not spec.startswith("__")]
        asked = [(artifact, "") for artifact in self.artifacts if artifact.kind == "wheel"]
        for artifact, extra in asked:  # it grows as the loop goes
            for requirement in self.pip_requirements(artifact, extra):
                in_force[artifact].append(f"{requirement.name}{requirement.specifier}")
                for required in self.named(requirement.name):
                    wanted = (
                        (required, name) for name in sorted(requirement.extras) if required.kind == "wheel"
                    )
                    asked += [pair for pair in wanted if pair not in asked]
        return in_force

    def pip_requirements(self, artifact: Artifact, extra: str) -> Iterator[Requirement]:
        """Yield a wheel's requirements whose markers hold here, with that extra asked for."""
        setting = {"extra": extra, "platform_machine": self._processor}
        if python := re.search(r"/python(3\.\d+)", artifact.path):
            setting |= {"python_version": python[1], "python_full_version": f"{python[1]}.0"}
        for spec in artifact.depends:
            try:
                requirement = _parsed(spec)
                if not requirement.marker or requirement.marker.evaluate(setting):
                    yield requirement
            except (InvalidRequirement, ValueError, KeyError):
                continue  # pip would not have understood it either


def holds_only_vendor_libraries(artifact: Artifact) -> bool:
    """Return whether it is a vendor's package whose only Python files mark its folders."""
    return is_vendor_package(artifact.name) and all(
        path.endswith("/__init__.py") for path in module_files(artifact).values()
    )


def extras_of(artifact: Artifact) -> list[str]:
    """Return the names of the wheel's extras that have requirements."""
    names = (re.findall(r"extra *== *['\"]([\w.-]+)", spec) for spec in artifact.depends)
    return list(dict.fromkeys(name for of_spec in names for name in of_spec))


def _allows(asker: Artifact, spec: str, version: str) -> bool:
    return VersionRange([spec], pip=asker.kind == "wheel").allows(version.partition("+")[0])


def is_pixi_environment(prefix: Path) -> bool:
    return (prefix / "conda-meta/pixi").is_file() or prefix.parts[-3:-1] == (".pixi", "envs")


def _conda_installer(prefix: str | None) -> str:
    """Return the program that last changed a conda environment, if its history names one that is on PATH."""
    history = Path(prefix or "", "conda-meta/history")
    text = history.read_text("utf-8", "replace") if prefix and history.is_file() else ""
    used = re.findall(r"^# cmd: \S*?\b(micromamba|mamba|conda)(?:/__main__\.py)?(?: |$)", text, re.MULTILINE)
    known = (*reversed(used), "conda", "mamba", "micromamba")
    return next(filter(shutil.which, known), "conda") if used else "conda"


def uses_uv(artifact: Artifact) -> bool:
    """Return whether uv is to change an installed wheel: it has no pip, or came from a uv that is on PATH."""
    if artifact.kind != "wheel" or not artifact.environment:
        return False
    prefix = Path(artifact.environment)
    has_pip = any((folder / "pip").is_dir() for folder in (*site_folders(prefix), *outside_folders(prefix)))
    return not has_pip or (artifact.installer == "uv" and bool(shutil.which("uv")))


def command(like: Artifact, verb: str, *words: str) -> tuple[str, ...]:
    """Return a command for the installer that a package came from, aimed at that package's environment."""
    prefix = like.environment
    if like.kind == "conda":
        start = [_conda_installer(prefix), verb, *(["-p", prefix] if prefix else [])]
    elif prefix and uses_uv(like):
        start = ["uv", "pip", verb, "-p", prefix]
    else:
        start = [f"{prefix}/bin/python", "-m", "pip", verb] if prefix else ["pip", verb]
    return (*start, *words)


def _command(like: Artifact, verb: str, *words: str) -> str:
    return shlex.join(command(like, verb, *words))


def install(like: Artifact, *specs: str) -> str:
    """Return the command that installs the specs beside the package `like`, with its installer."""
    return _command(like, "install", *specs)


def upgrade(artifact: Artifact) -> str:
    """Return the conda, pip or uv command that upgrades the package."""
    if artifact.kind == "conda":
        return _command(artifact, "update", artifact.name)
    return install(artifact, "--upgrade", artifact.name)


def reinstall(artifact: Artifact) -> str:
    """Return the command that installs this same build of the package again."""
    if artifact.kind == "conda":
        return install(artifact, "--force-reinstall", f"{artifact.name}={artifact.version}={artifact.build}")
    return install(artifact, "--force-reinstall", "--no-deps", f"{artifact.name}=={artifact.version}")


def removal(like: Artifact, *names: str) -> tuple[str, ...]:
    """Return the command that removes packages without asking, and leaves those that depend on them."""
    if like.kind == "conda":
        return command(like, "remove", "--yes", "--force", *names)
    return command(like, "uninstall", *([] if uses_uv(like) else ["--yes"]), *names)


def remove(artifact: Artifact) -> str:
    """Return the shell command that removes the package."""
    return shlex.join(removal(artifact, artifact.name))


def other_build(artifact: Artifact, wanted: str) -> str:
    """Return the advice to get a build of the package that is as `wanted`, such as "for x86_64"."""
    advice = f"Install a build of {artifact.name} {wanted}."
    if artifact.kind == "conda":
        return f"{advice} `{upgrade(artifact)}` may find one."
    return f"{advice} `{shlex.join(rebuild([artifact]))}` finds or builds one."


def rebuild(artifacts: Sequence[Artifact]) -> tuple[str, ...]:
    """Return the `gpuforge install` that replaces wheels, from the sources that they were built from."""
    words = ["gpuforge", "install"]
    for artifact in artifacts:
        words += ["-e", artifact.project] if artifact.project else [source_of(artifact) or artifact.name]
    prefix = artifacts[0].environment
    return (*words, "-p", prefix) if prefix else tuple(words)

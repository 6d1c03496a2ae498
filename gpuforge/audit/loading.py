"""Puts each audited package beside what it would be installed with, and asks the model of the loader."""

import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpuforge.audit import Loading
from gpuforge.conda.specs import spec_name
from gpuforge.conda.tools import program
from gpuforge.errors import GpuforgeError
from gpuforge.facts import Artifact
from gpuforge.facts.archives import read_archive
from gpuforge.facts.environments import opens_libraries_on_disk, read_environment
from gpuforge.facts.requirements import required
from gpuforge.gpu.registry import versioned_driver
from gpuforge.loader.examination import Examination, examine_environment, examine_packages
from gpuforge.loader.packages import TORCH, Packages
from gpuforge.loader.survey import TORCH_LIBRARY
from gpuforge.loader.system import System, this_system
from gpuforge.util.platforms import PLATFORMS, processor
from gpuforge.util.process import capture

if TYPE_CHECKING:
    from rattler import RepoDataRecord

_CPU_TORCH = {"libc10.so", "libtorch.so", "libtorch_cpu.so", "libtorch_python.so"}


class Loadings:
    """`given` are all the packages of one audit. With `deep`, a package's requirements are fetched."""

    def __init__(self, given: Sequence[Artifact] = (), deep: bool = False) -> None:
        self._given, self._deep = given, deep
        self._examined: dict[str | Artifact, Examination] = {}
        self._fetched: dict[str, Artifact] = {}

    def of(self, artifact: Artifact, channels: Sequence[str] = ()) -> Loading:
        key = artifact.environment or artifact
        if key not in self._examined:
            self._examined[key] = self._examine(artifact, channels)
        result = self._examined[key]
        return Loading(result.findings.get(artifact, ()), sorted(result.assumed.get(artifact, ())))

    def _examine(self, artifact: Artifact, channels: Sequence[str]) -> Examination:
        if prefix := artifact.environment:
            installed = [one for one in self._given if one.environment == prefix]
            result = examine_environment(prefix, installed, this_system())
            for finding in result.findings.pop(None, ()):
                result.add(installed[0], finding)
            return result
        if not any(binary.dynamic for binary in artifact.binaries):
            return Examination()
        system = System(_processor(artifact))
        if artifact.kind == "file":
            return replace(examine_packages([artifact], (), system, is_whole=False), assumed={})
        if self._deep:
            is_conda = artifact.kind == "conda"
            beside = self._solved(artifact, channels) if is_conda else _installed_by_uv(artifact, self._given)
            return examine_packages([artifact], beside, system, is_whole=True)
        beside, is_whole = self._given_requirements(artifact)
        return examine_packages([artifact], beside, system, is_whole)

    def _given_requirements(self, artifact: Artifact) -> tuple[list[Artifact], bool]:
        """Return the wheels that it requires among those given, and whether they are all that it requires."""
        names = Counter(one.name for one in self._given)
        wheels = [one for one in self._given if one.kind == "wheel" and not one.environment]
        if artifact not in wheels:
            return [], False
        packages = Packages([one for one in wheels if names[one.name] == 1 or one is artifact])
        return packages.required_by(artifact)[1:], not packages.absent(artifact)

    def _solved(self, artifact: Artifact, channels: Sequence[str]) -> list[Artifact]:
        from gpuforge.conda import solver  # slow to load

        records = _solve_requirements(artifact, channels)
        for record in records:
            if record.url not in self._fetched:
                self._fetched[record.url] = read_archive(solver.fetch(record))
        return [self._fetched[record.url] for record in records]


def _solve_requirements(artifact: Artifact, channels: Sequence[str]) -> list["RepoDataRecord"]:
    """An extension that only constrains torch leaves installing it to the user, so one that fits is added."""
    from gpuforge.conda import solver  # slow to load

    index = solver.Index(channels, artifact.platform)
    wanted = [spec for spec in required(artifact) if not spec.startswith("__")]
    of_torch = {
        name for binary in artifact.binaries for name in binary.needed if TORCH_LIBRARY.fullmatch(name)
    }
    # A JAX extension links nothing of JAX's.
    can_spare_gpus = not of_torch and any(binary.has_xla_handlers for binary in artifact.binaries)
    if of_torch and (torch := [spec for spec in artifact.constrains if spec_name(spec) in TORCH]):
        wanted += torch
        can_spare_gpus = of_torch <= _CPU_TORCH
    if can_spare_gpus:  # with no driver it gets a CPU build, which is gigabytes smaller
        driver = versioned_driver().virtual_package
        with suppress(solver.Unsolvable):
            return index.solve(wanted, {k: v for k, v in solver.ANY_MACHINE.items() if k != driver})
    return index.solve(wanted) if wanted else []


def _installed_by_uv(wheel: Artifact, given: Sequence[Artifact]) -> list[Artifact]:
    """Return a wheel's requirements, installed by uv. It takes only wheels, so no code of theirs runs."""
    python = f"3.{sys.version_info.minor}"
    if tagged := re.fullmatch(r"cp3(\d+)t?", wheel.python_abi or ""):
        python = f"3.{tagged[1]}"
    others = [one for one in given if one.kind == "wheel" and not one.environment and one is not wheel]
    links = sorted({Path(one.path).resolve().parent.as_uri() for one in others})
    if users_own := os.environ.get("UV_FIND_LINKS"):  # a flag would replace these
        links.append(users_own)
    with tempfile.TemporaryDirectory() as folder:
        command = [program("uv"), "pip", "install", "--quiet", "--only-binary=:all:", "--no-python-downloads"]
        command += [f"--python={sys.executable}", f"--python-version={python}"]
        command += [f"--python-platform={_processor(wheel)}-manylinux_2_39"]
        command += [f"--target={folder}/lib/python{python}/site-packages", os.path.realpath(wheel.path)]
        done = capture(command, {**os.environ, "UV_FIND_LINKS": ",".join(links)} if links else os.environ)
        if done.returncode:
            said = " ".join(done.stderr.split())[-600:]
            raise GpuforgeError(
                f"the requirements of {wheel.label} cannot be installed: {said}",
                "Name their index in UV_INDEX or their folder in UV_FIND_LINKS, or give their wheels too.",
            )
        found = [one for one in read_environment(Path(folder)) if one.name != wheel.name]
        return [_as_archive(one, f"lib/python{python}/site-packages/") for one in found]


def _as_archive(installed: Artifact, site: str) -> Artifact:
    """Return an installed wheel with the paths that it has in its archive."""
    return replace(
        installed,
        environment=None,
        loads_by_hand=opens_libraries_on_disk(installed, Path(installed.environment or "")),
        members={name.removeprefix(site): mode for name, mode in installed.members.items()},
        binaries=[replace(binary, path=binary.path.removeprefix(site)) for binary in installed.binaries],
    )


def _processor(artifact: Artifact) -> str:
    """Return the processor that the package says it is for, or else that of most of its files."""
    if artifact.platform in PLATFORMS:
        return processor(artifact.platform)
    if tagged := re.search(r"linux\w*?_(x86_64|aarch64|ppc64le|i686)", artifact.platform):
        return tagged[1]
    counts = Counter(binary.dynamic.processor for binary in artifact.binaries if binary.dynamic)
    return counts.most_common(1)[0][0]

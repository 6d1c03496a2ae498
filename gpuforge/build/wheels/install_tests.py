"""Installs a wheel by name from an index, loads its libraries, and runs the recipe's tests on it."""

import csv
import json
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuforge.build.logs import excerpt
from gpuforge.build.wheels.metadata import pin, stem_of
from gpuforge.build.wheels.parts import WheelGroup, WheelSource, is_the_machines
from gpuforge.build.wheels.requirements import lowest_python, pip_requirements, python_of
from gpuforge.build.wheels.sources import WheelFailure
from gpuforge.builders.package_tests import PackageTest, read_tests, variables_for
from gpuforge.conda import tools
from gpuforge.conda.specs import spec_name
from gpuforge.facts import Artifact
from gpuforge.loader.manylinux import is_manylinux
from gpuforge.pypi.index import write_private_index
from gpuforge.pypi.uv import run_uv, uv_command, uv_environment
from gpuforge.util.folders import remove_folder
from gpuforge.util.process import Children
from gpuforge.util.secrets import redact

_CHECK = Path(__file__).with_name("check_loading.py")


@dataclass(frozen=True)
class InstallTest:
    family: WheelGroup
    part: WheelSource
    wheels: Mapping[WheelSource, Artifact]  # the family's
    folder: Path  # has the package's own files in prefix/
    runtime: Path | None  # a folder with the libraries that the machine must have
    cores: int
    log: Path

    def run(self) -> None:
        """Raise WheelFailure unless all passes."""
        prepared = [found for test in read_tests(self.part.package) if (found := self._prepared(test))]
        paths = {Path(wheel.path) for wheel in self.wheels.values()}
        index = write_private_index(self.folder.with_name("index"), list(paths))
        for number, test in enumerate(prepared or [PackageTest("")]):
            with Children() as children:
                self._install(test, index, children)
                self._run(test, children, checks_loading=not number)
            remove_folder(self.folder / "venv")

    def _prepared(self, test: PackageTest) -> PackageTest | None:
        """Return the test with pip's requirements, or None if it needs what only conda has."""
        own = {part.artifact.name: pin(self.family, part) for part in self.family.wheels}
        others = [spec for spec in test.run_specs if spec_name(spec) not in ("python", *own)]
        found = pip_requirements(others, self.part.build)
        lacking = [*test.build_specs, *(spec for spec in others if not found[spec])]
        if test.script is None or lacking:
            why = f"pip has no {', '.join(map(spec_name, lacking))}" if lacking else "only the builder can"
            with self.log.open("a") as stream:
                stream.write(f"note: one of the recipe's tests is not run on the wheel, because {why}\n")
            return None
        specs = (own.get(spec_name(spec)) or found.get(spec) or spec for spec in test.run_specs)
        return replace(test, run_specs=tuple(specs))

    def _install(self, test: PackageTest, index: Path, children: Children) -> None:
        venv, required = self.folder / "venv", self.family.with_required(self.part)
        tied = [part for part in required if (part.artifact.python_abi or "").startswith("cp")]
        deciding = [*tied, *(part for part in required if part.is_python), self.family.main][0]
        python = lowest_python(test.run_specs) or python_of(deciding.build)
        ours = [pin(self.family, part) for part in required]
        wanted = [*ours, *(spec for spec in test.run_specs if spec_name(spec) != "python")]
        install, users = ["pip", "install", f"--python={venv}"], uv_environment()
        # Ours come first, and by none of the user's settings, since another index may have the same version.
        from_index = ["--no-config", "--no-cache", "--no-deps", f"--default-index={index.as_uri()}", *ours]
        isolated = {name: value for name, value in users.items() if not name.startswith("UV_")}
        with_others = [f"--find-links={Path(self.wheels[self.part].path).parent}", *wanted]
        # uv would take an earlier build of the same version from its cache.
        with_others += [f"--refresh-package={part.name}" for part in self.family.wheels]
        for arguments, env in (
            (["venv", "--no-project", f"--python={tools.python(python)}", venv], users),
            ([*install, *from_index], isolated),
        ):
            if children.run(uv_command(*arguments), env, self.log, self.folder):
                raise WheelFailure(self.part.build, f"it cannot be installed:\n{excerpt(self.log)}", self.log)
        done = run_uv(*install, *with_others, cwd=self.folder)
        with self.log.open("a") as stream:
            stream.write(redact(done.stderr))
        if done.returncode:
            raise WheelFailure(self.part.build, f"it cannot be installed:\n{excerpt(self.log)}", self.log)
        if not self._is_installed(venv):
            cause = f"it cannot be installed: with Python {python}, uv takes another wheel of its name"
            raise WheelFailure(self.part.build, cause, self.log)

    def _is_installed(self, venv: Path) -> bool:
        """Return whether the environment has the very files of the wheel. Installers move those in .data."""
        record = f"{stem_of(self.family, self.part)}.dist-info/RECORD"
        with zipfile.ZipFile(self.wheels[self.part].path) as archive:
            packed = _hashes(archive.read(record))
        places = [site / record for site in venv.glob("lib/*/site-packages")]
        wanted = {
            (name, checksum) for name, checksum in packed if not name.partition("/")[0].endswith(".data")
        }
        return any(path.exists() and wanted <= _hashes(path.read_bytes()) for path in places)

    def _run(self, test: PackageTest, children: Children, checks_loading: bool) -> None:
        venv, required = self.folder / "venv", self.family.with_required(self.part)
        home = venv / (test.folder or "test")
        home.mkdir(parents=True)
        if test.folder:
            shutil.copytree(self.folder / "prefix" / test.folder, home, dirs_exist_ok=True)
        env = variables_for(test, venv, home, self.cores) | {"PATH": f"{venv}/bin:/usr/bin:/bin"}
        env |= {"LD_LIBRARY_PATH": str(self.runtime)} if self.runtime else {}
        if sdk := self.part.build.sdk:
            env |= sdk.environment() | {"PATH": env["PATH"]}
        request = self._request(required, checks_loading)
        for command in (
            [f"{venv}/bin/python", "-I", str(_CHECK), request],
            ["bash", "-ec", test.script or ""],
        ):
            if children.run(command, env, self.log, home):
                raise WheelFailure(self.part.build, excerpt(self.log), self.log)

    def _request(self, required: Sequence[WheelSource], checks_loading: bool) -> str:
        binaries = self.wheels[self.part].binaries
        libraries = [one.path for one in binaries if one.dynamic and not one.dynamic.is_program]
        needed = {name for part in required for name in part.needed} | {"libstdc++.so.6", "libgcc_s.so.1"}
        return json.dumps(
            {
                "project": self.part.name,
                "libraries": libraries if checks_loading else [],
                "torch": checks_loading and self.part.links_torch,
                "aliases": {"torch": "pytorch"}
                | {part.name: part.artifact.name for part in self.family.parts},
                "given": sorted(name for name in needed if is_manylinux(name) or is_the_machines(name)),
            }
        )


def _hashes(record: bytes) -> set[tuple[str, str]]:
    return {(row[0], row[1]) for row in csv.reader(record.decode().splitlines()) if row[1]}

"""Installs a wheel into a virtual environment, loads its libraries, and runs the recipe's tests there."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuforge.builders.package_tests import PackageTest, read_tests, variables_for
from gpuforge.conda import tools
from gpuforge.conda.specs import spec_name
from gpuforge.facts import Artifact
from gpuforge.loader.system import is_manylinux
from gpuforge.pipeline.logs import excerpt
from gpuforge.pipeline.wheels.metadata import pin
from gpuforge.pipeline.wheels.parts import Family, Part, is_the_machines
from gpuforge.pipeline.wheels.requirements import lowest_python, pip_requirements, python_of
from gpuforge.pipeline.wheels.sources import WheelFailure
from gpuforge.pypi.uv import uv_command, uv_environment
from gpuforge.util.folders import remove_folder
from gpuforge.util.process import Children

_CHECK = Path(__file__).with_name("check_loading.py")


@dataclass(frozen=True)
class Trial:
    family: Family
    part: Part
    wheel: Artifact
    folder: Path  # has the package's own files in prefix/
    wheels: Path  # has the family's
    runtime: Path | None  # a folder with the libraries that the machine must have
    cores: int
    log: Path

    def run(self) -> None:
        """Raise WheelFailure unless all passes."""
        prepared = [found for test in read_tests(self.part.package) if (found := self._prepared(test))]
        for number, test in enumerate(prepared or [PackageTest("")]):
            with Children() as children:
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

    def _run(self, test: PackageTest, children: Children, checks_loading: bool) -> None:
        venv, required = self.folder / "venv", self.family.with_required(self.part)
        python = lowest_python(test.run_specs) or python_of(
            next((one for one in required if one.is_python), self.family.main).build
        )
        wanted = [pin(self.family, self.part), *(one for one in test.run_specs if spec_name(one) != "python")]
        install = ["pip", "install", f"--python={venv}", f"--find-links={self.wheels}"]
        # uv would take an earlier build of the same version from its cache.
        install += [f"--refresh-package={part.name}" for part in self.family.wheels]
        # By its file too, since a pure wheel has no local version and an index may have one of its name.
        install += [*wanted, self.wheel.path]
        for arguments in (["venv", "--no-project", f"--python={tools.python(python)}", venv], install):
            if children.run(uv_command(*arguments), uv_environment(), self.log, self.folder):
                raise WheelFailure(self.part.build, f"it cannot be installed:\n{excerpt(self.log)}", self.log)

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

    def _request(self, required: Sequence[Part], checks_loading: bool) -> str:
        libraries = [one.path for one in self.wheel.binaries if one.dynamic and not one.dynamic.is_program]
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

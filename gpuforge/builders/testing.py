"""Runs a package's tests in new environments that are linked from the shared package cache."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuforge.builders import Job, emulation
from gpuforge.builders.package_tests import PackageTest, read_tests, variables_for
from gpuforge.conda import offline
from gpuforge.errors import GpuforgeError
from gpuforge.gpu.registry import versioned_driver
from gpuforge.util.folders import remove_folder
from gpuforge.util.platforms import native_platform, processor
from gpuforge.util.process import Children

# The builder sets these too. A test must not pass only because one of them is empty.
_ONLY_THE_BUILDERS = re.compile(r"\b(NPY_VER|PY3K|CMAKE_GENERATOR)\b|\$\{?BUILD\b")
_START = """echo "Testing $PREFIX"
trap 'echo "error: a test failed with status $?, at: $BASH_COMMAND"' ERR"""


@dataclass(frozen=True)
class Tester:
    """Runs the tests of a job's package, which is quicker than having rattler-build run them."""

    job: Job
    channels: Sequence[str]
    cores: int
    log: Path
    children: Children

    def passes(self, package: Path) -> bool | None:
        """Return whether the package's tests pass, or None if the builder's own tests should decide."""
        output, tests = self.job.output, read_tests(package)
        if tests and self.job.platform and emulation.VARIABLE not in self.job.variables:
            logging.getLogger(__name__).warning(
                "%s is not tested, as qemu-%s is not installed", output.label, processor(self.job.platform)
            )
            return True
        runnable = [
            test for test in tests if test.script is not None and not _ONLY_THE_BUILDERS.search(test.script)
        ]
        is_offline = bool(tests and offline.outages(self.channels))  # the builder's tests use no cache
        if runnable != tests:
            if not is_offline:
                return None
            offline.warn(
                f"Not checked: {len(tests) - len(runnable)} of the tests of {output.label}, which only "
                "rattler-build can run, and only with a network. There, `gpuforge build --force` runs them."
            )
        if all(map(self._passes, runnable)):
            return True
        return False if self.job.variables or is_offline else None  # the builder could not set those

    def _passes(self, test: PackageTest) -> bool:
        """Run one test in new environments, and return whether it passed."""
        folder = self.job.channel.with_name("tests")
        prefix, home, script = folder / "test_run_env", folder / "test", folder / "test.sh"
        try:
            lines = ["set -e", *self._install(test, prefix), _START, test.script or "", ""]
            home.mkdir()
            script.write_text("\n".join(lines), "utf-8")
            variables = variables_for(test, prefix, home, self.cores) | _platforms(self.job.output.subdir)
            emulate = [str(emulation.SCRIPT), "bash"] if emulation.VARIABLE in self.job.variables else []
            cwd = prefix / test.folder if test.folder else home
            command = ["bash", *emulate, str(script)]
            return not self.children.run(command, variables | dict(self.job.variables), self.log, cwd)
        except GpuforgeError as error:
            with self.log.open("a") as stream:
                stream.write(f"error: the test's environment cannot be made: {error.cause}\n")
            return False
        finally:
            remove_folder(folder)

    def _install(self, test: PackageTest, prefix: Path) -> list[str]:
        """Make the test's environments, and return the lines that activate them."""
        from gpuforge.conda import solver  # slow to load

        output, channels = self.job.output, [self.job.channel.as_uri(), *self.channels]
        machine, driver = solver.this_machine(), versioned_driver()
        for name in (driver.virtual_package, driver.arch_package):
            machine.pop(name, None)
        if self.job.cuda:
            machine[driver.virtual_package] = self.job.cuda

        def install(folder: Path, specs: Sequence[str], platform: str) -> str:
            virtual = machine | {"__glibc": emulation.GLIBC} if platform else machine
            records = solver.Index(channels, platform, to_install=True).solve(specs, virtual)
            solver.link(records, folder, run_scripts=True, platform=platform)
            return solver.activation(folder)

        itself = f"{output.name} =={output.version} {output.build}"
        activations = [install(prefix, [itself, *test.run_specs], self.job.platform)]
        if test.build_specs:
            activations.append(install(prefix.with_name("test_build_env"), test.build_specs, platform=""))
        return activations


def _platforms(subdir: str) -> dict[str, str]:
    """Return the variables in which rattler-build tells a test its platforms."""
    native = native_platform()
    host = native if subdir == "noarch" else subdir
    variables = {"SUBDIR": subdir, "target_platform": subdir, "build_platform": native}
    variables |= {"host_platform": host, "ARCH": host.partition("-")[2]}
    return variables | {"CONDA_BUILD_CROSS_COMPILATION": str(int(subdir != native))}

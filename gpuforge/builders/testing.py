"""Runs a package's tests in new environments that are linked from the shared package cache."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuforge.builders import Job
from gpuforge.builders.package_tests import PackageTest, read_tests, variables_for
from gpuforge.errors import GpuforgeError
from gpuforge.gpu.registry import versioned_driver
from gpuforge.util.folders import remove_folder
from gpuforge.util.platforms import native_platform, processor
from gpuforge.util.process import Children


def passes_tests(
    package: Path, job: Job, channels: Sequence[str], cores: int, log: Path, children: Children
) -> bool:
    """Return False, too, where the package has a test that cannot be run here."""
    tests = read_tests(package)
    if job.output.subdir not in ("noarch", native_platform()) and tests:
        return False
    folder = job.channel.with_name("tests")
    for test in tests:
        try:
            if not _passes(test, job, channels, folder, cores, log, children):
                return False
        except GpuforgeError:
            return False
        finally:
            remove_folder(folder)
    return True


def _passes(
    test: PackageTest,
    job: Job,
    channels: Sequence[str],
    folder: Path,
    cores: int,
    log: Path,
    children: Children,
) -> bool:
    from gpuforge.conda import solver  # slow to load

    output, prefix, home = job.output, folder / "test_run_env", folder / "test"
    if test.script is None:
        return False
    machine, driver = solver.this_machine(), versioned_driver()
    for name in (driver.virtual_package, driver.arch_package):
        machine.pop(name, None)
    machine |= {driver.virtual_package: job.cuda} if job.cuda else {}
    wanted = {prefix: [f"{output.name} =={output.version} {output.build}", *test.run_specs]}
    wanted |= {folder / "test_build_env": list(test.build_specs)} if test.build_specs else {}
    index, lines = solver.Index([job.channel.as_uri(), *channels]), []
    for place, specs in wanted.items():
        solver.link(index.solve(specs, machine), place, run_scripts=True)
        lines.append(solver.activation(place))
    home.mkdir()
    variables = variables_for(test, prefix, home, cores) | _platforms(output.subdir)
    if not _sets_all(test.script, variables):
        return False
    script = folder / "test.sh"
    script.write_text("\n".join(["set -e", *lines, 'echo "Testing $PREFIX"', test.script, ""]), "utf-8")
    return not children.run(
        ["bash", str(script)], variables, log, prefix / test.folder if test.folder else home
    )


def _platforms(subdir: str) -> dict[str, str]:
    native = native_platform()
    variables = {"SUBDIR": subdir, "target_platform": subdir, "build_platform": native}
    variables |= {"host_platform": native, "ARCH": native.partition("-")[2]}
    variables |= {"BUILD": f"{processor(native)}-conda-linux-gnu"}
    return variables | {"CONDA_BUILD_CROSS_COMPILATION": str(int(subdir != native))}


def _sets_all(script: str, variables: Mapping[str, str]) -> bool:
    """The builder sets a few more variables. A test must not pass only because one of them is empty."""
    return all(name in variables for name in re.findall(r"\b(NPY_VER|PY3K|CMAKE_GENERATOR)\b", script))

"""What a built wheel depends on besides its sources: the target, variables and installed packages."""

import os
import re
from collections.abc import Collection, Sequence
from importlib.metadata import distributions
from pathlib import Path

from gpuforge.facts.environments import is_environment
from gpuforge.gpu.registry import vendors
from gpuforge.toolchain.target import Target
from gpuforge.util.digest import digest
from gpuforge.util.secrets import is_secret_name

# What compilers and build back ends read, in any project. A name that ends in _ stands for all that start so.
_READ_BY_TOOLS = (
    "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CUDAFLAGS", "HIPFLAGS", "RUSTFLAGS", "NVCC_",
    "CMAKE_ARGS", "CMAKE_BUILD_TYPE", "SKBUILD_", "SETUPTOOLS_SCM_", "DIST_EXTRA_CONFIG",
)  # fmt: skip
# These say where a build runs and how fast, or the toolchain sets them whatever the user has.
_WITHOUT_EFFECT = re.compile(
    r"(\w*_)?(JOBS|PARALLEL_LEVEL|VERBOSE|VISIBLE_DEVICES|PROXY)|(CONDA|SLURM|PIP|UV|GPUFORGE)_\w+"
    r"|(\w*_)?(NVCC|BUILD|COMPILE|OMP_NUM|MKL_NUM)_THREADS"  # any other may be a kernel's block size
    r"|(CUDA|ROCM|HIP)_(HOME|PATH|ROOT)|(LD_LIBRARY_|PYTHON)?PATH|CC|CXX|NVCC|CUDACXX|CUDAHOSTCXX"
    r"|HOME|USER|PWD|SHELL|TERM|LANG|HOSTNAME|TMPDIR|VIRTUAL_ENV"
)
_BUILD_FILE = re.compile(
    r"[^/]*\.(py|toml|cfg)|(.*/)?(CMakeLists\.txt|Makefile|meson\.build)|.*\.cmake|.*(build|setup).*\.(py|sh)"
)
_VARIABLE = re.compile(r"(?:[\"']|\$?ENV\{|\$[({]?)([A-Z][A-Z0-9_]+)(?=[\"')}:\s{])")


def target_digest(target: Target) -> str:
    """Return a hash of all that two targets must share for a wheel of one to serve the other."""
    torch = target.torch
    # A wheel finds the environment's folders by relative paths.
    runtimes = [str(folder).removeprefix(str(target.prefix)) for folder in target.runtime_folders]
    return digest(
        [
            [target.python_abi, target.machine.platform, target.glibc],
            torch and [torch.version, torch.backend, torch.toolkit_release, torch.cxx11_abi],
            [target.backend, target.toolkit_release, sorted(map(str, target.architectures))],
            [target.sdk_fingerprint or target.channels, runtimes],
        ]
    )


def variables_read(project: Path, name: str) -> list[str]:
    """Return the variables that may change the project's wheel, such as those that its build files name."""
    names = {*_READ_BY_TOOLS, f"{name.upper().replace('-', '_')}_"}
    for top, folders, files in os.walk(project):
        folders[:] = [folder for folder in folders if _may_hold_build_files(Path(top, folder))]
        for path in (Path(top, file) for file in files):
            if _BUILD_FILE.fullmatch(path.relative_to(project).as_posix()) and path.is_file():
                names.update(_VARIABLE.findall(path.read_text("utf-8", "replace")))
    return sorted(names)


def _may_hold_build_files(folder: Path) -> bool:
    return not (is_environment(folder) or folder.name.startswith(".") or (folder / "CMakeCache.txt").exists())


def settings_digest(variables: Sequence[str]) -> str:
    """Return a hash of the values that these variables have now."""
    starts = tuple(name for name in variables if name.endswith("_"))
    # The target already has the architectures.
    skipped = {vendor.toolkit.torch_archs_variable for vendor in vendors()}
    return digest(
        {
            name: value
            for name, value in os.environ.items()
            if (name in variables or name.startswith(starts))
            and not (name in skipped or _WITHOUT_EFFECT.fullmatch(name) or is_secret_name(name))
        }
    )


def installed_release(name: str, target: Target) -> str:
    """Return the part of an installed package's version that its ABI goes by, or nothing if it is absent."""
    found = next(iter(distributions(name=name, path=list(map(str, target.import_path)))), None)
    version = found.version if found else ""
    return version.partition(".")[0] if name == "numpy" else version


def toolkit_ceilings(target: Target, installed: Collection[str]) -> list[str]:
    """Return constraints that hold the toolkit's own wheels, unless installed, to the target's release.

    The newest ones might compile code that the driver refuses, and would become the environment's toolkit.
    """
    if not (target.vendor and target.toolkit_release):
        return []
    major, minor = target.toolkit_release
    names = [name + ending for name in target.vendor.toolkit.release_wheels for ending in ("", f"-cu{major}")]
    return [f"{name}<{major}.{minor + 1}" for name in names if name not in installed]

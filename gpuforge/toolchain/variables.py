"""The environment variables that give a command a toolchain, and keep the machine's own from it."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from gpuforge.builders.environment import compiler_cache
from gpuforge.gpu.registry import driver_vendor, vendors
from gpuforge.toolchain.needs import Needs
from gpuforge.toolchain.target import NO_GPU_WANTED, Target
from gpuforge.util.resources import default_jobs

# These lead a build to another compiler, or to its headers and libraries.
_OTHER_COMPILERS = (
    r"CC|CXX|CPP|AR|AS|LD|NM|RANLIB|STRIP|LD(CXX)?SHARED|CPATH|(C|CPLUS)_INCLUDE_PATH|LIBRARY_PATH|LD_RUN_PATH"
    r"|GCC_EXEC_PREFIX|COMPILER_PATH|CUDAHOSTCXX|NVCC_CCBIN|PYTORCH_NVCC|CUDAToolkit_ROOT|GPUFORGE_OBSTACLE"
    r"|IN_COMPILER_WRAPPER|ROCM_SDK|SDK_RUN_PATH"
)
# These are the user's own, unless the activation of conda's compilers has set them.
_FLAGS = r"(DEBUG_)?(C|CXX|CPP|LD)FLAGS|(CMAKE|MESON)_ARGS|CMAKE_PREFIX_PATH|CONDA_BUILD_SYSROOT"


def command_variables(
    target: Target,
    prefix: Path,
    needs: Needs,
    settings: Mapping[str, str],
    base: Mapping[str, str],
    for_build: bool,
) -> dict[str, str]:
    """Return the user's variables, with the toolchain at `prefix` in the place of any other."""
    users = _without_other_toolchains(base, for_build)
    variables = users | {name: value for name, value in settings.items() if name != "PYTHONPATH"}
    if for_build and target.torch and "PYTHONPATH" in settings:
        variables["PYTHONPATH"] = _joined(settings["PYTHONPATH"], users.get("PYTHONPATH"))
    jobs = users.get("MAX_JOBS") or str(default_jobs())
    host = prefix / "host"
    variables |= {
        "PATH": _path(target, prefix, settings, users.get("PATH", os.defpath)),
        "MAX_JOBS": jobs,
        "CMAKE_BUILD_PARALLEL_LEVEL": users.get("CMAKE_BUILD_PARALLEL_LEVEL") or jobs,
        "CMAKE_PREFIX_PATH": _joined(settings.get("CMAKE_PREFIX_PATH", host), users.get("CMAKE_PREFIX_PATH")),
        "PKG_CONFIG_PATH": _joined(host / "lib/pkgconfig", users.get("PKG_CONFIG_PATH")),
        "CCACHE_DIR": str(compiler_cache()),
        # Python's own link commands name the folders and the linker of the machine that built it.
        "LDSHARED": f"{settings['CC']} -shared",
        "LDCXXSHARED": f"{settings['CXX']} -shared",
    }
    variables.setdefault("CMAKE_POLICY_VERSION_MINIMUM", "3.5")  # or CMake 4 refuses older projects
    if target.obstacle or not target.vendor:
        variables["GPUFORGE_OBSTACLE"] = ". ".join(target.obstacle or NO_GPU_WANTED)
    if (target.prefix / "pyvenv.cfg").is_file():
        variables["VIRTUAL_ENV"] = str(target.prefix)
    elif (target.prefix / "conda-meta").is_dir():
        variables.pop("VIRTUAL_ENV", None)
        variables["CONDA_PREFIX"] = str(target.prefix)
    if not for_build and (run_path := _run_path(target, needs, host)):
        # What the user links finds the installed libraries later, also where torch has not loaded them.
        variables["LD_RUN_PATH"] = run_path
        if needs.sdk:  # whose compiler may add a run path, after which the linker ignores that variable
            variables["SDK_RUN_PATH"] = run_path
    return variables


def _run_path(target: Target, needs: Needs, host: Path) -> str:
    """Return the folders in which a program is to find the toolkit's libraries."""
    folders = [*(folder / "lib" for folder in needs.toolkit_folders), *target.runtime_folders]
    if target.vendor and target.runtime_folders:
        # torch's copies have no version in their names, so they serve only a process that has loaded torch.
        versioned = f"{target.vendor.toolkit.runtime_library}.so.*"
        if not any(any(folder.glob(versioned)) for folder in folders):
            folders.append(host / "lib")
    return _joined(*folders)


def _without_other_toolchains(base: Mapping[str, str], for_build: bool) -> dict[str, str]:
    """Return the variables, less those that name a compiler or a toolkit, and less toolkits on paths."""
    names = [_OTHER_COMPILERS, *filter(None, (vendor.patterns.set_variables for vendor in vendors()))]
    if "CONDA_BUILD_SYSROOT" in base:
        names.append(_FLAGS)
    dropped = re.compile("|".join(names))
    toolkits = re.compile("|".join(f"({vendor.patterns.usual_folder})(/|$)" for vendor in vendors()))
    kept = {
        name: value
        for name, value in base.items()
        if not dropped.fullmatch(name) and not (name.startswith("NVCC_") and "-ccbin" in value)
    }
    for name in kept.keys() & {"PATH", "CMAKE_PREFIX_PATH", "PKG_CONFIG_PATH"}:
        kept[name] = _joined(*(entry for entry in kept[name].split(":") if not toolkits.match(entry)))
    if for_build:
        # A project's own variable, such as CUDA_INC_DIR, would lead there too, and the sandbox would show it.
        # The driver may be found through LD_LIBRARY_PATH.
        kept = {
            name: value
            for name, value in kept.items()
            if name == "LD_LIBRARY_PATH" or not toolkits.match(value)
        }
    return kept


def _path(target: Target, prefix: Path, settings: Mapping[str, str], users: str) -> str:
    """Return PATH. Only the compilers come before the environment, which may have others of its own."""
    first: list[Path | str] = []
    if target.vendor:
        # Projects take the folder above the compiler's for the toolkit.
        toolkit = settings.get(target.vendor.patterns.conda_folder.lstrip("$"))
        if toolkit and Path(toolkit) != prefix / "host":  # which may have a Python of its own
            first.append(f"{toolkit}/bin")
    elif target.obstacle or shutil.which(driver_vendor().patterns.compiler, path=users):
        first.append(prefix / "refusing")
    first += [prefix / "first", target.python.parent]
    return _joined(*first, prefix / "last", users, prefix / "host/bin", prefix / "build/bin")


def _joined(*entries: Path | str | None) -> str:
    return ":".join(str(entry) for entry in entries if entry)

"""What a build is given: first as its sources suggest, and then as its failures show."""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from gpuforge.build.units import HOST_ENDINGS
from gpuforge.facts.known_packages import known_provider
from gpuforge.gpu.registry import vendors
from gpuforge.install.source.metadata import build_system, read_pyproject, setup_text
from gpuforge.install.source.opening import Source
from gpuforge.toolchain.needs import needs_of
from gpuforge.toolchain.target import CPU, Target
from gpuforge.util.cache import cache_json
from gpuforge.util.source_folders import NOT_BUILT, VENDORED

Compilers = Literal["none", "host", "gpu"]
GPU_ENDINGS = tuple(vendor.patterns.source_ending for vendor in vendors())
_NATIVE = (*HOST_ENDINGS, *GPU_ENDINGS, ".h", ".hpp", ".cuh", ".pyx", ".rs", ".f90")
_INCLUDE = re.compile(rb'(?m)^\s*#\s*include\s*[<"]([\w./+-]+)')
_MAY_COMPILE = re.compile(
    r"(?i)ext.modules|extension|cmdclass|cmake|skbuild|cffi|subprocess|os\.system|\*\*\w"
)
_APIS = "|".join(vendor.toolkit.package_prefix.rstrip("-") for vendor in vendors())
_RUNTIME_CALL = re.compile(rf"<<<|\b({_APIS})(Launch|Malloc|Mem|Get|Device|Stream|Runtime)\w*\(".encode())
_PURE_BACKENDS = ("flit_core", "uv_build")


@dataclass(frozen=True)
class Needs:
    compilers: Compilers
    libraries: tuple[str, ...] = ()  # conda specs, for the toolchain
    requirements: tuple[str, ...] = ()  # Python's, beyond those in pyproject.toml
    flags: tuple[str, ...] = ()  # for every compile
    network: bool = False
    sandbox: bool = True  # false, if the environment does not load in it
    has_asked: bool = False  # whether `requirements` has those that the backend reports

    def save(self, file: Path) -> None:
        cache_json(file, asdict(self))


def saved_needs(file: Path) -> Needs | None:
    """Return what an earlier run has found out, so that this one does not repeat its failures."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        saved = json.loads(file.read_bytes())
        lists = {key: tuple(saved[key]) for key in ("libraries", "requirements", "flags")}
        return Needs(**saved | lists)
    return None


def first_needs(source: Source, target: Target) -> Needs:
    """Return a guess from the files. It only saves attempts: a build that lacks something gets it."""
    files = [file for file in _built_files(source) if file.suffix in _NATIVE]
    is_driven = any((source.folder / name).exists() for name in ("CMakeLists.txt", "meson.build"))
    if not (files or is_driven) or not _may_compile(source):
        return Needs("none")
    own = {file: (source.top_folder / file).read_bytes() for file in files if not _is_vendored(source, file)}
    includes_toolkit = (vendor.patterns.include.search(text) for text in own.values() for vendor in vendors())
    if not (any(file.suffix in GPU_ENDINGS for file in files) or any(includes_toolkit)):
        return Needs("host")
    # Such a project follows torch, and there is no GPU here that it would leave unused.
    if target.torch and target.backend == CPU and "torch" in setup_text(source.folder):
        return Needs("host")
    headers = {name.decode() for text in own.values() for name in _INCLUDE.findall(text)}
    shipped = {file.name for file in source.files}
    return Needs(
        "gpu", _toolkit_libraries({name for name in headers if Path(name).name not in shipped}, target)
    )


def _toolkit_libraries(headers: set[str], target: Target) -> tuple[str, ...]:
    """Return the toolkit's packages with those headers that neither the compiler nor the environment has."""
    if not target.vendor or target.sdk:
        return ()
    folders = needs_of(target, ()).toolkit_folders
    lacking = [
        name for name in headers if not any((folder / "include" / name).exists() for folder in folders)
    ]
    known = filter(None, (known_provider("header", header, target.backend) for header in lacking))
    packages = {package.name for package in known if package.backend == target.backend}
    # Only its large libraries are left out of a toolchain. A failure would show any other package.
    return tuple(
        sorted(name for name in packages if not name.startswith(target.vendor.toolkit.package_prefix))
    )


def compiling_for(target: Target, needs: Needs) -> Target:
    """Return the target for the toolchain: with no GPU, unless the build has code for one."""
    if needs.compilers == "gpu":
        target.check_builds_gpu_code()
        return target
    return replace(target, backend=CPU, toolkit_release=None, architectures=(), obstacle=None)


def own_gpu_sources(source: Source) -> list[Path]:
    """Return the project's kernels, less those of its examples, its tests and other projects within it."""
    project = source.folder.relative_to(source.top_folder)
    kernels = [file for file in _built_files(source) if file.suffix in GPU_ENDINGS]
    return [file for file in kernels if file.is_relative_to(project) and not _is_vendored(source, file)]


def runtime_caller(source: Source) -> Path | None:
    """Return a GPU source that calls the runtime, as by a launch, and that the top build files name.

    Kernels that are compiled at run time make no such calls, or the build files do not list them.
    """
    others = (source.folder / name for name in ("CMakeLists.txt", "meson.build"))
    texts = [
        setup_text(source.folder),
        *(file.read_text("utf-8", "replace") for file in others if file.is_file()),
    ]
    named = set(re.findall(r"[\w.+-]+", re.sub(r"#.*", "", "\n".join(texts))))
    kernels = (file for file in own_gpu_sources(source) if file.name in named)
    return next(
        (file for file in kernels if _RUNTIME_CALL.search((source.top_folder / file).read_bytes())), None
    )


def _built_files(source: Source) -> list[Path]:
    files = [file for file in source.files if not any(map(NOT_BUILT.fullmatch, _folders(source, file)))]
    return [file for file in files if (source.top_folder / file).is_file()]


def _folders(source: Source, file: Path) -> tuple[str, ...]:
    """Return the names of the folders on the way to a file, less those that lead to the project itself."""
    project = source.folder.relative_to(source.top_folder)
    return (file.relative_to(project) if file.is_relative_to(project) else file).parent.parts


def _is_vendored(source: Source, file: Path) -> bool:
    submodules = (checkout for checkout in source.checkouts if checkout.parts)
    return any(map(VENDORED.fullmatch, _folders(source, file))) or any(map(file.is_relative_to, submodules))


def _may_compile(source: Source) -> bool:
    """Return whether the build may run a compiler. Many packages ship kernels to compile at run time."""
    system = build_system(source.folder)
    tools = read_pyproject(source.folder).get("tool", {})
    if system.is_setuptools:
        return bool(_MAY_COMPILE.search(setup_text(source.folder) + str(tools.get("setuptools", ""))))
    if system.backend.startswith("hatchling"):
        return "hooks" in str(tools.get("hatch", ""))
    if system.backend.startswith("poetry"):
        return "build" in tools.get("poetry", {})
    return not system.backend.startswith(_PURE_BACKENDS)

"""Reads a failed build's log: finds what to add for the next attempt, or else explains the failure."""

import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from gpuforge.build.logs import excerpt
from gpuforge.errors import GpuforgeError
from gpuforge.facts.known_packages import known_provider
from gpuforge.fix import flags, missing_files
from gpuforge.fix.causes import Cause, find_causes
from gpuforge.fix.search import Provider, find_provider
from gpuforge.fix.submodules import for_submodules
from gpuforge.gpu.registry import vendors
from gpuforge.install.source.backend import (
    NO_COMPILER,
    SANDBOX_VARIABLE,
    is_sandboxed,
    sandbox_breaks_environment,
)
from gpuforge.install.source.needs import Compilers, Needs
from gpuforge.install.source.overlay import missing_torch
from gpuforge.install.source.workspace import Workspace
from gpuforge.toolchain.target import CPU, NO_GPU_WANTED, Target
from gpuforge.util.platforms import native_platform
from gpuforge.util.versions import dotted

_OUT_OF_MEMORY = re.compile(
    r"(?im)Killed signal terminated|died due to signal 9|Killed by signal 9|^Killed\b|\d Killed  "
    r"|(code=|exit code |exit status )(137|-9)\b|error:? ?:? out of memory|cc1\w*: out of memory"
    r"|virtual memory exhausted"
)
_WANTS_TOOLKIT = re.compile(r"(?i)(CUDA|ROCM)_(HOME|PATH)|\b(nvcc|hipcc)\b|CUDA ?Toolkit|CUDA.compiler")
# A cluster's Python may load libraries from anywhere, and a setup.py may ask the driver for the GPU.
_WANTS_MACHINE = re.compile(
    r"(?m)^bwrap: |cannot open shared object file|(nvidia|rocm|amd)-smi|NVIDIA driver"
)
_COMPILERS = ("cc", "gcc", "c++", "g++")
_DOWNLOADS = ("network", "download", "crate")
# What a setup.py often imports without declaring it. Each is the name of its package too.
_USUAL_MODULES = ("cffi", "cmake", "jinja2", "ninja", "pip", "psutil", "requests", "toml", "tomli", "tqdm")
_LAST_WITH_MODULE = {"pkg_resources": "setuptools<81"}


def ran_out_of_memory(workspace: Workspace) -> bool:
    return bool(_OUT_OF_MEMORY.search(workspace.log.read_text("utf-8", "replace")))


def next_needs(workspace: Workspace, needs: Needs) -> tuple[Needs, str] | None:
    """Return the needs with what the log shows to be missing, and why. None if nothing would help."""
    causes = find_causes(workspace.log)
    if not workspace.target.torch and any(cause.name == "torch" for cause in causes):
        raise missing_torch(workspace.source.label)
    error = excerpt(workspace.log)
    if is_sandboxed(needs) and _WANTS_MACHINE.search(error) and sandbox_breaks_environment(workspace):
        reason = "this environment does not load in the sandbox, so the build runs without it, as with pip"
        return replace(needs, sandbox=False), reason
    reasons = []
    for cause in causes:
        for changed, reason in _remedies(workspace, needs, cause):
            if changed != needs:
                needs = changed
                reasons.append(reason)
    if reasons:
        return needs, "; ".join(reasons)
    if needs.compilers == "none" and NO_COMPILER in workspace.log.read_text("utf-8", "replace"):
        return replace(needs, compilers="host"), "it needs a compiler"
    if needs.compilers != "gpu" and (_WANTS_TOOLKIT.search(error) or NO_GPU_WANTED[0] in error):
        return replace(needs, compilers="gpu"), "it needs the GPU's toolkit"
    download = next((cause for cause in causes if cause.kind in _DOWNLOADS), None)
    if download and not needs.network:
        return replace(
            needs, network=True
        ), f"it downloads {download.name or 'files'}, so it gets the network"
    return None


def _remedies(workspace: Workspace, needs: Needs, cause: Cause) -> Iterator[tuple[Needs, str]]:
    """Yield the needs that would remove one cause, with the reason, if there are any."""
    if cause.kind in flags.KINDS:
        problem, flag = flags.flag_for(cause)
        yield replace(needs, flags=_added(needs.flags, flag)), f"{problem}, so it gets {flag}"
    elif cause.kind in ("module", "pypi"):
        if package := _python_package(workspace, cause):
            yield replace(needs, requirements=_added(needs.requirements, package)), f"it needs {package}"
    elif cause.kind == "old-policy":
        yield replace(needs, requirements=_added(needs.requirements, "cmake<4")), "it needs CMake 3"
    elif cause.kind == "program" and cause.name in _COMPILERS and needs.compilers == "none":
        yield replace(needs, compilers="host"), "it needs a compiler"
    elif cause.kind == "program" and any(cause.name == vendor.patterns.compiler for vendor in vendors()):
        yield replace(needs, compilers="gpu"), f"it needs {cause.name}"
    elif cause.kind in missing_files.KINDS and (provider := _provider(workspace, cause)):
        compilers: Compilers = "gpu" if provider.backend or needs.compilers == "gpu" else "host"
        changed = replace(
            needs, compilers=compilers, libraries=_added(needs.libraries, provider.spec, *provider.beside)
        )
        yield changed, f"{_missing(cause)}, so it gets {provider.package}"


def _added(items: tuple[str, ...], *more: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*items, *more)))


def _missing(cause: Cause) -> str:
    return f"{missing_files.KINDS[cause.kind]} {cause.name} is missing"


def _python_package(workspace: Workspace, cause: Cause) -> str:
    """Return the requirement for a missing module. A name is never guessed: anyone may have registered it."""
    if cause.kind == "pypi" or cause.name in _USUAL_MODULES:
        return cause.name
    if cause.name in _LAST_WITH_MODULE:
        return _LAST_WITH_MODULE[cause.name]
    if known := known_provider("module", cause.name):
        return next(iter(known.provides.get("pypi", ())), known.name)
    # The project may list it among what it needs to run.
    name = cause.name.replace("_", "[-_]")
    folder = workspace.source.folder
    patterns = {
        "PKG-INFO": rf"^Requires-Dist: {name}(?![\w.-])",
        "requirements*.txt": rf"^{name}(?![\w.-])",
        "pyproject.toml": rf"""dependencies\s*=\s*\[[^\]]*["']{name}(?![\w.-])""",
        "setup.py": rf"""_requires\s*=\s*\[[^\]]*["']{name}(?![\w.-])""",
    }
    for glob, pattern in patterns.items():
        if any(
            re.search(pattern, file.read_text("utf-8", "replace"), re.I | re.M) for file in folder.glob(glob)
        ):
            return cause.name
    return ""


def _provider(workspace: Workspace, cause: Cause) -> Provider | None:
    """Return the channels' package with a missing file, if it suits the target's toolkit."""
    target = workspace.target
    if _is_part_of_torch(cause) or _is_part_of_sdk(cause, target):
        return None
    pins = []
    if target.vendor and target.toolkit_release:
        pins = [f"{target.vendor.toolkit.release_package} {dotted(target.toolkit_release)}.*"]
    for kind in cause.kind.split("-or-"):
        with suppress(GpuforgeError):  # with no channel in reach, the build's own error says more
            provider = find_provider(kind, cause.name, target.channels, native_platform(), pins)
            if provider and provider.backend and target.sdk:
                continue  # it would bring another release of the toolkit
            if provider and (not provider.backend or target.backend in (provider.backend, CPU)):
                return provider
    return None


def _is_part_of_torch(cause: Cause) -> bool:
    return bool(re.match(r"(?i)(lib)?(torch|c10|aten|thc?)(\b|_)", cause.name))


def _is_part_of_sdk(cause: Cause, target: Target) -> bool:
    """Return whether a missing file belongs to the installed toolkit, to which no channel can add."""
    known = (known_provider(kind, cause.name, target.backend) for kind in cause.kind.split("-or-"))
    return bool(target.sdk) and any(package and package.backend == target.backend for package in known)


def build_error(workspace: Workspace, needs: Needs) -> GpuforgeError:
    """Return the error for a build that no further attempt would fix."""
    source, torch = workspace.source, workspace.target.torch
    causes = find_causes(workspace.log)
    missing = next((cause for cause in causes if cause.kind in missing_files.KINDS), None)
    error = excerpt(workspace.log)
    beside = f"torch {torch.version}" if torch else f"Python {workspace.target.python_version}"
    headline = ""
    step = f"Check that this release of it supports {beside} and these GPUs, or try another."
    if not (source.sha256 or source.commit):
        step = f"Correct that in {source.folder}, and run this again. The build is for {beside}."
    if ran_out_of_memory(workspace):
        headline, step = "one compiler alone ran out of memory", "Run this with more memory."
    elif "No space left on device" in error:
        headline, step = "the disk is full", "Run `gpuforge clean`, or set GPUFORGE_CACHE to a larger disk."
    elif submodules := for_submodules(source.folder, causes, workspace.log):
        headline, step = submodules[0].cause, f"First {submodules[0].action}."
    elif torch and torch.backend == CPU and (_WANTS_TOOLKIT.search(error) or "_cuda" in error):
        step = "This environment's torch has no GPU support. Get one that has with `gpuforge install torch`."
    elif "lets no build download a wheel" in error or ".whl.refused-by-gpuforge" in error:
        headline, step = "it only downloads a wheel", "Give that wheel's URL, so that it is checked first."
    elif any(cause.kind in _DOWNLOADS for cause in causes):
        headline, step = "a download has failed", "Check the network and the proxy, and run this again."
    elif is_sandboxed(needs) and _WANTS_MACHINE.search(error):
        step = f"If the sandbox hides what it lacks, run this with {SANDBOX_VARIABLE}=0."
    elif missing:
        headline = _missing(missing)
        if missing.kind in ("module", "pypi"):
            step = "Install the package that has it into the environment, and run this again."
        elif (sdk := workspace.target.sdk) and _is_part_of_sdk(missing, workspace.target):
            headline, step = f"{headline} from {sdk.layout.folder}", sdk.how_to_complete
        elif not _is_part_of_torch(missing):
            step = "No package was found for it. Look in the project's instructions for where it comes from."
    lines = "\n".join(line[:200] for line in error.splitlines()[:16])
    return GpuforgeError(
        f"{source.label} does not build{headline and ': '}{headline}\n{textwrap.indent(lines, '    ')}\n"
        f"Full log: {workspace.log}",
        step,
    )

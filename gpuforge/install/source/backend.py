"""Calls a project's build backend (PEP 517) in the sandbox, or with no network where that cannot start."""

import logging
import os
import re
import shutil
import socket
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from gpuforge.build.sandbox import check_sandbox, write_sandbox
from gpuforge.errors import GpuforgeError
from gpuforge.install.source.metadata import build_system, setup_text
from gpuforge.install.source.needs import Needs
from gpuforge.install.source.workspace import Workspace
from gpuforge.toolchain import Target, Toolchain
from gpuforge.util.folders import remove_folder
from gpuforge.util.process import Children, capture

if TYPE_CHECKING:
    from pyproject_hooks import BuildBackendHookCaller

NO_COMPILER = "/gpuforge-has-fetched-no-compiler"
SANDBOX_VARIABLE = "GPUFORGE_SANDBOX"
_RUN_HOOK = Path(__file__).with_name("run_hook.py")
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
_NAMES_A_FOLDER = re.compile(r"\b[A-Z]\w*_(?:DIR|HOME|ROOT|PATH|PREFIX|INCLUDE|LIB)\b")
_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")


class HookFailed(Exception):
    """The backend has failed. The workspace's log says why."""


@cache
def has_sandbox() -> bool:
    """Return whether the sandbox starts here. If not, say so once."""
    try:
        check_sandbox()
    except GpuforgeError as error:
        logging.getLogger(__name__).warning("Building without the sandbox, as pip would: %s", error.cause)
        return False
    return True


def is_sandboxed(needs: Needs) -> bool:
    return needs.sandbox and os.environ.get(SANDBOX_VARIABLE) != "0" and has_sandbox()


def sandbox_breaks_environment(workspace: Workspace) -> bool:
    """Return whether Python or torch loads only outside the sandbox, as a cluster's Python may.

    This runs none of the project's code, so a project cannot talk its way out of the sandbox.
    """
    target = workspace.target
    sandbox = write_sandbox(workspace.folder, _showable(_environment(target)), (), [workspace.temporary])
    for modules in ("ctypes, zlib", "ssl", *(["torch"] if target.torch else [])):
        command = [str(target.python), "-B", "-c", f"import {modules}"]
        inside = capture([str(sandbox), *command], os.environ, "/")
        if inside.returncode and not capture(command, os.environ, "/").returncode:
            return True
    return False


@contextmanager
def open_backend(
    workspace: Workspace, folder: Path, needs: Needs, toolchain: Toolchain | None, jobs: int
) -> Iterator["BuildBackendHookCaller"]:
    """Give the hooks of the project in `folder`. One that fails raises HookFailed."""
    from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller, HookMissing

    system = build_system(folder)
    variables = _variables(workspace, needs, toolchain, jobs)
    variables["GPUFORGE_SETUPTOOLS"] = "1" if system.is_setuptools else ""
    # pyproject-hooks repeats the backend's warnings here, and they are for the project's authors.
    quiet = warnings.catch_warnings(action="ignore", category=UserWarning)
    with Children() as children, socket.socket() as closed_port, quiet:
        if not is_sandboxed(needs) and not needs.network:
            # Nothing listens on this port, and while it is ours nothing else can.
            closed_port.bind(("127.0.0.1", 0))
            variables.update(dict.fromkeys(_PROXIES, f"http://127.0.0.1:{closed_port.getsockname()[1]}"))
            variables.update(no_proxy="", NO_PROXY="")

        def run(
            cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
        ) -> None:
            python, script, hook, answers = cmd
            command = [python, "-u", str(_RUN_HOOK), script, hook, answers]
            if is_sandboxed(needs):
                readable = [_RUN_HOOK, Path(script), *_readable(workspace, toolchain, variables)]
                writable = [Path(answers), folder, *(toolchain.writable if toolchain else ())]
                if workspace.in_place:
                    writable.append(workspace.source.top_folder)
                links = _toolkit_links(toolchain, variables)
                sandbox = write_sandbox(workspace.folder, readable, (), writable, needs.network, links)
                command.insert(0, str(sandbox))
            status = children.run(command, variables | dict(extra_environ or {}), workspace.log, folder)
            if status:
                if status in (-9, 128 + 9):
                    workspace.note("Killed by signal 9")
                raise HookFailed

        python = str(workspace.target.python)
        try:
            yield BuildBackendHookCaller(str(folder), system.backend, system.backend_path, run, python)
        except BackendUnavailable as error:
            workspace.note(error.traceback or str(error))
            raise HookFailed from None
        except HookMissing as error:
            raise GpuforgeError(
                f"{workspace.source.label} is built by {system.backend}, which has no {error.hook_name}",
                "Install it without -e.",
            ) from None


def _variables(workspace: Workspace, needs: Needs, toolchain: Toolchain | None, jobs: int) -> dict[str, str]:
    """Return the toolchain's variables, with the overlay in front and the limit on jobs."""
    if toolchain:
        variables = toolchain.variables(os.environ)
        _prepend(variables, "PATH", _write_shims(workspace, toolchain))
    else:
        # A build that wants a compiler after all must fail, and not take the machine's.
        variables = {**os.environ, **dict.fromkeys(("CC", "CXX", "CUDACXX", "CUDA_HOME"), NO_COMPILER)}
        _prepend(variables, "PATH", workspace.target.python.parent)
    _prepend(variables, "PATH", workspace.overlay / "bin")
    _prepend(variables, "PYTHONPATH", workspace.overlay)
    variables |= dict.fromkeys(("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL", "CARGO_BUILD_JOBS"), str(jobs))
    if is_sandboxed(needs):
        variables["HOME"] = str(workspace.home)
        variables = {name: value for name, value in variables.items() if not name.startswith("XDG_")}
    # Nothing is written into the environment. But uv installs no bytecode, without which torch loads slowly.
    torch = workspace.target.torch
    if torch and not any(torch.folder.glob("__pycache__/__init__.*")):
        variables.update(PYTHONPYCACHEPREFIX=str(workspace.bytecode), PYTHONDONTWRITEBYTECODE="")
    else:
        variables["PYTHONDONTWRITEBYTECODE"] = "1"
    return variables | {
        "GPUFORGE_FLAGS": " ".join(needs.flags),
        "CCACHE_STATSLOG": str(workspace.statistics),
        "GPUFORGE_NETWORK": "1" if needs.network else "",
        "GPUFORGE_OVERLAY": str(workspace.overlay),
        "NINJA_STATUS": "[%f/%t] ",
        "TMPDIR": str(workspace.temporary),
    }


def _write_shims(workspace: Workspace, toolchain: Toolchain) -> Path:
    """Return a folder with the programs that report the target's GPUs in place of this machine's."""
    folder, vendor = workspace.folder / "shims", toolchain.target.vendor
    remove_folder(folder)
    folder.mkdir()
    for script in vendor.toolkit.program_shims if vendor else ():
        shutil.copyfile(script, folder / script.stem).chmod(0o755)
    return folder


def _toolkit_links(toolchain: Toolchain | None, variables: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return the links that lead a hard-coded path, such as /usr/local/cuda, to the toolchain."""
    vendor = toolchain.target.vendor if toolchain else None
    expected = vendor.toolkit.expected_at if vendor else {}
    sdk = toolchain.needs.sdk if toolchain else None
    links = [(path, variables[name]) for path, name in expected.items() if variables.get(name)]
    # An installed toolkit is shown where it lies, which may be at that path or below it.
    return [(path, place) for path, place in links if not (sdk and sdk.folder.is_relative_to(path))]


def _prepend(variables: dict[str, str], name: str, folder: Path) -> None:
    variables[name] = os.pathsep.join(filter(None, (str(folder), variables.get(name))))


def _readable(workspace: Workspace, toolchain: Toolchain | None, variables: Mapping[str, str]) -> list[Path]:
    """Return what the sandbox shows: the environment, the toolchain, and the folders that the user names."""
    source = workspace.source
    paths = _environment(workspace.target)
    if toolchain:
        paths += [toolchain.prefix, workspace.target.python_headers]
        paths += [toolchain.needs.sdk.folder] if toolchain.needs.sdk else []
    # Such as CUTLASS_DIR, if the project reads it and the toolchain has left it as the user set it.
    for name in sorted({*_NAMES_A_FOLDER.findall(setup_text(source.folder)), *_CERTIFICATES}):
        if os.environ.get(name, "").startswith("/") and os.environ[name] == variables.get(name):
            paths.append(Path(os.environ[name]))
    return _showable([*paths, *source.outside_paths()])


def _environment(target: Target) -> list[Path]:
    return [target.prefix, target.base_prefix, target.python.resolve().parent.parent, *target.import_path]


def _showable(paths: Sequence[Path]) -> list[Path]:
    """Return each path once, less /usr: the sandbox has its own view of that."""
    return [path for path in dict.fromkeys(paths) if path not in (Path("/usr"), Path("/"))]

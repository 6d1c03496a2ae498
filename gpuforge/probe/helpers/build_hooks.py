"""Takes the place of `python -m pip install .` in a dry build, and calls the PEP 517 hooks itself."""

import importlib
import importlib.util
import os
import re
import sys
import traceback
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from probe_watch import RECORDS, record  # type: ignore[import-not-found]


def read_build_system() -> Any:
    toml = importlib.import_module("tomllib" if sys.version_info >= (3, 11) else "pip._vendor.tomli")
    path = Path("pyproject.toml")
    return toml.loads(path.read_text("utf-8") if path.exists() else "").get("build-system", {})


def load_torch() -> None:
    """Import torch once for all hooks. The CPU's, which is far smaller, answers as the variant's would."""
    torch: Any = importlib.import_module("torch")
    if os.environ.get("BACKEND") == "cuda" and not torch.version.cuda:
        torch.version.cuda = os.environ["cuda_compiler_version"]  # noqa: SIM112 (a variant key)
        torch.cuda._is_compiled = torch.backends.cuda.is_built = lambda: True
        torch.cuda.get_arch_list = lambda: ["sm_999"]  # torch compiles for no GPU above the last of these
    if os.environ.get("ROCM_SDK") and not torch.version.hip:  # only such a variant is built with a ROCm torch
        torch.version.hip = os.environ["rocm_version"] + ".0"  # noqa: SIM112 (a variant key)
        torch.cuda._is_compiled = torch.backends.cuda.is_built = lambda: True
    if os.environ["PROBE_OWN_ARCHITECTURES"]:
        os.environ.pop("TORCH_CUDA_ARCH_LIST", None)


def succeeds(call: Callable[[Any], object]) -> bool:
    """Call a hook of the build backend in a process of its own, as pip does."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    status = 1
    try:
        name = read_build_system().get("build-backend", "setuptools.build_meta:__legacy__")
        module, _, attribute = name.partition(":")
        backend = importlib.import_module(module)
        call(getattr(backend, attribute) if attribute else backend)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def main() -> None:
    given: dict[str, list[str]] = {}
    for name, value in re.findall(r"(?m)^-C([^=]+)=(.*)", "\n".join(sys.argv)):
        given.setdefault(name, []).append(value)
    settings = {name: values if values[1:] else values[0] for name, values in given.items()}
    sys.path[:1] = [str(Path(folder).resolve()) for folder in read_build_system().get("backend-path", ())]
    vars(zlib)["Z_DEFAULT_COMPRESSION"] = 0  # zipfile takes this level, and the wheel is only read once
    if importlib.util.find_spec("torch"):
        load_torch()

    def ask_requirements(backend: Any) -> None:
        if hasattr(backend, "get_requires_for_build_wheel"):
            record("requires", lines=backend.get_requires_for_build_wheel(settings))

    succeeds(ask_requirements)
    if not succeeds(lambda backend: backend.build_wheel(str(RECORDS), settings)):
        # The log should end with the build's own error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.dup2(1, 2)
        succeeds(lambda backend: backend.prepare_metadata_for_build_wheel(str(RECORDS), settings))
        sys.exit(1)


main()

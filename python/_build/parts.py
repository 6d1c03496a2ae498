"""Decides which optional parts a source build has, from the MOEFERRY_ variables and this machine."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from _build.gpu import ARCHS, CMAKE_WORDS, gpu_options
from _build.project_version import dynamic_metadata
from _moeferry_toolkits import BACKENDS, BadSetting, ToolkitError, archs, switch
from _moeferry_toolkits.compilers import how_to_install, output_of

_OTHERS = ("torch", "rpc", "rdma", "mpi")
_NATIVE = Path(__file__).parent.parent / "native"


def choose_parts(own: Mapping[str, str]) -> tuple[dict[str, str], list[dict[str, object]]]:
    """CMake's options, and a row for each part. `own` has the user's options for CMake."""
    requested = _requested_parts()
    shared = {"MOEFERRY_VERSION": dynamic_metadata("version"), **own}
    with ThreadPoolExecutor() as pool:
        outcomes = list(pool.map(partial(_decide, shared), requested, requested.values()))
    table = [{"part": "cpu", "built": True, "detail": "always"}]
    for part, (options, detail) in zip(requested, outcomes, strict=True):
        shared |= options or {f"MOEFERRY_{part.upper()}": "OFF"}
        table.append({"part": part, "built": bool(options), "detail": detail})
    return shared, table


def _setting(part: str) -> tuple[str, str]:
    name = "MOEFERRY_BACKEND" if part in BACKENDS else f"MOEFERRY_{part.upper()}"
    return name, os.environ.get(name, "")


def _requested_parts() -> dict[str, bool | None]:
    """None is AUTO."""
    name, value = _setting("cuda")
    listed = set(re.findall(r"[^\s,;]+", value.lower())) or {"auto"}
    if listed != {"auto"} and listed - {"cpu", *BACKENDS}:
        raise BadSetting(f"{name} is '{value}'; set it to auto, or to any of cpu, cuda and rocm with commas")
    text = os.environ.get(ARCHS, "").strip()
    named = archs.parse(text, ARCHS).keys() if text not in ("", *CMAKE_WORDS) else set()
    if named and listed & set(BACKENDS) and not listed & named:
        raise BadSetting(f"{ARCHS} has no architecture for {name}={value}; correct one of the two")
    # To name a vendor's architectures is to ask for its back end.
    gpus = {one: (one in named or None) if listed == {"auto"} else one in listed for one in BACKENDS}
    return gpus | {part: switch(*_setting(part)) for part in _OTHERS}


def _decide(shared: Mapping[str, str], part: str, wish: bool | None) -> tuple[dict[str, str], str]:
    """The part's options and what it is built with; or no options, and why."""
    setting = "{}={}".format(*_setting(part))
    if wish is False:
        return {}, setting
    try:
        options, detail = (
            gpu_options(part) if part in BACKENDS else _torch() if part == "torch" else ({}, "found")
        )
        options = {f"MOEFERRY_{part.upper()}": "ON", **options}
        _configure({**shared, **options})
    except BadSetting:
        raise
    except ToolkitError as error:
        if wish:
            asked = setting if _setting(part)[1].lower() not in ("", "auto") else f"{ARCHS} asks for {part}"
            raise ToolkitError(f"{asked}, but {error}; {how_to_install(part)}") from None
        return {}, f"{error}; {how_to_install(part)}"
    return options, detail


def _torch() -> tuple[dict[str, str], str]:
    # -E looks past pip's isolated build environment, into the one that is being installed into.
    code = "import importlib.util as u; print(*u.find_spec('torch').submodule_search_locations)"
    if not (found := output_of(sys.executable, "-E", "-c", code).strip()):
        raise ToolkitError("this Python has no torch (with uv or build, turn build isolation off)")
    # conda's torch has its headers in the environment's include/.
    folders = (Path(found, "include"), Path(sys.base_prefix, "include"))
    if not (headers := next((one for one in folders if (one / "torch/csrc/stable/device.h").exists()), None)):
        raise ToolkitError(f"the torch in {found} is older than 2.10, or has no headers")
    return {"TORCH_INCLUDE_DIR": str(headers), "TORCH_CPU_LIBRARY": f"{found}/lib/libtorch_cpu.so"}, found


def _configure(options: Mapping[str, str]) -> None:
    """The CMake project itself says whether a part can be built, so there is no second probe."""
    from scikit_build_core.program_search import get_cmake_programs, get_ninja_programs

    cmake = max(get_cmake_programs(), key=lambda one: one.version.release if one.version else ()).path
    ninja = [
        word
        for one in list(get_ninja_programs())[:1]
        for word in ("-GNinja", f"-DCMAKE_MAKE_PROGRAM={one.path}")
    ]
    with tempfile.TemporaryDirectory() as folder:
        command = [
            str(cmake),
            "-S",
            str(_NATIVE),
            "-B",
            folder,
            *ninja,
            *os.environ.get("CMAKE_ARGS", "").split(),
        ]
        command += [f"-D{name}={value}" for name, value in options.items()]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        said = re.search(r"(?m)(?:fatal|error) *: (.+)", done.stderr) or re.search(
            r"(?s)CMake Error.*?:\n(.*?)\n\n", done.stderr
        )
        text = " ".join((said[1] if said else done.stderr).split())
        raise ToolkitError(f"CMake says: {re.split(' with any of the following| Call Stack', text)[0][:200]}")

"""From what CMake looks for, to the conda-forge packages that provide it."""

import re
from collections.abc import Iterator, Sequence

from gpuforge.adopt.cmake import Command
from gpuforge.adopt.switches import Switches

_PACKAGES = {
    "grpc": ("libgrpc", "libprotobuf", "libabseil", "zlib"),
    "protobuf": ("libprotobuf", "libabseil", "zlib"),
    "absl": ("libabseil",),
    "mpi": ("${{ mpi }}",),
    "torch": ("libtorch",),
    "ibverbs": ("rdma-core",),
    "rdmacm": ("rdma-core",),
    "openmp": ("libgomp",),
    "boost": ("libboost-devel",),
    "eigen3": ("eigen",),
    **{
        name: (name,)
        for name in (
            "fmt",
            "nanobind",
            "nccl",
            "nlohmann_json",
            "openssl",
            "pybind11",
            "spdlog",
            "zlib",
            "zstd",
        )
    },
    **dict.fromkeys(("python", "python3"), ("python",)),
    # The compilers bring these.
    **dict.fromkeys(("threads", "pkgconfig", "cudatoolkit", "cuda", "hip", "m", "dl", "rt", "pthread"), ()),
}
_CUDA_TARGETS = {
    "cudart": "cuda-cudart-dev",
    "cuda_driver": "cuda-driver-dev",
    "nvrtc": "cuda-nvrtc-dev",
    "nvtx3": "cuda-nvtx-dev",
    "cublasLt": "libcublas-dev",
    **{name: f"lib{name}-dev" for name in ("cublas", "cufft", "curand", "cusolver", "cusparse")},
}


def find_requirements(
    commands: Sequence[Command], switches: Switches, backends: Sequence[str], notes: list[str]
) -> dict[str, list[str]]:
    """The host packages of each back end, with those of every variant under ""."""
    found: dict[str, dict[str, None]] = {"": {}}
    for command in commands:
        users = [one for one in backends if not switches.blocker(command, one)]
        option = "" if users else switches.blocker(command, backends[0])
        backend = users[0] if users in (["cuda"], ["rocm"]) else ""
        if option and (option in switches.development or option not in switches.defaults):
            continue
        if names := _looked_for(command):
            known = next((_PACKAGES[key] for name in names if (key := _key(name)) in _PACKAGES), None)
            if option and known != ():
                notes.append(f"{command.where}: {names[0]} is left out, because of the value of {option}.")
            elif known is None:
                notes.append(
                    f"{command.where}: no package is known for {names[0]}. "
                    "If it is needed, add one to host in the recipe."
                )
            else:
                for package in known:
                    found.setdefault("cuda" if package == "nccl" else backend, {})[package] = None
        if not option:
            for package in _cuda_libraries(command, notes):
                found.setdefault("cuda", {})[package] = None
            if command.name in ("fetchcontent_declare", "externalproject_add", "cpmaddpackage"):
                notes.append(
                    f"{command.where}: this downloads during the build. "
                    "Prefer a package in host, or a second source."
                )
    return {key: [one for one in own if not key or one not in found[""]] for key, own in found.items()}


def _key(name: str) -> str:
    return re.split(r"[<>=.+]", name.lower())[0].removeprefix("lib")


def _looked_for(command: Command) -> Sequence[str]:
    """The names of one thing."""
    if command.name == "find_package":
        return command.args[:1]
    if command.name in ("find_library", "pkg_check_modules", "pkg_search_module"):
        return [word for word in command.args[1:] if not word.isupper()]
    if command.name == "target_link_libraries":
        return [
            word.removeprefix("-l")
            for word in command.args
            if word.removeprefix("-l") in ("ibverbs", "rdmacm")
        ]
    return ()


def _cuda_libraries(command: Command, notes: list[str]) -> Iterator[str]:
    if any(
        command.after(key).lower() == "shared"
        for key in ("CUDA_RUNTIME_LIBRARY", "CMAKE_CUDA_RUNTIME_LIBRARY")
    ):
        yield _CUDA_TARGETS["cudart"]
    for word in (
        command.args if command.name in ("target_link_libraries", "link_libraries", "set", "list") else ()
    ):
        name = word.removeprefix("CUDA::")
        if name in _CUDA_TARGETS:
            yield _CUDA_TARGETS[name]
        elif name not in (word, "cudart_static", "toolkit"):
            notes.append(f"{command.where}: no package is known for {word}. Add one to host in the recipe.")

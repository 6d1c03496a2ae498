"""Folders and channels that look like ROCm's, and hold nothing."""

from gpuforge.builders.shims import write_package
from gpuforge.conda.channel import Channel
from tests.support import write_files

ROCM_7_PACKAGES = (
    "hip-clang_linux-64",
    "hip-runtime-amd",
    "hip-devel",
    "hipcc",
    "rocm-device-libs",
    "rocm-core",
)


def write_rocm(folder, version, hip=None):
    major, minor = (hip or version).split(".")[:2]
    parts = (
        "bin/hipcc",
        "lib/llvm/bin/clang++",
        "lib/llvm/amdgcn/bitcode/ocml.bc",
        "include/hip/hip_runtime.h",
    )
    files = dict.fromkeys((*parts, f"lib/libamdhip64.so.{major}"), "")
    files[".info/version"] = f"{version}-90\n"
    files["share/hip/version"] = f"HIP_VERSION_MAJOR={major}\nHIP_VERSION_MINOR={minor}\n"
    write_files(folder, files)
    (folder / "bin/hipcc").chmod(0o755)


def channel_with(folder, names):
    """Return the address of a channel that has release 7.2.4 of each package."""
    channel = Channel(folder / "channel")
    channel.sync()
    for name in names:
        index = {"name": name, "version": "7.2.4", "build": "0", "build_number": 0, "subdir": "linux-64"}
        write_package(path := folder / f"{name}-7.2.4-0.tar.bz2", index, {})
        channel.add(path)
    return channel.folder.as_uri()

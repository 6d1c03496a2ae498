"""The choice among the channels' ROCm, the environment's and the machine's."""

import os
import sys
from dataclasses import replace

import pytest

from gpuforge import api
from gpuforge.errors import BadInput, GpuforgeError
from gpuforge.install.inputs import target_digest
from gpuforge.loader.system import this_system
from gpuforge.toolchain import Toolchain, read_target
from gpuforge.toolchain.choice import choose_toolkit, how_to_get_runtime, libraries_to_fetch
from gpuforge.toolchain.needs import needs_of
from tests.gpuforge.toolchain.toy_rocm import ROCM_7_PACKAGES, channel_with, write_rocm
from tests.support import write_files


@pytest.fixture
def opt(tmp_path, monkeypatch):
    """Give the folder that stands for /opt, on a machine with no ROCm yet."""
    monkeypatch.setattr("gpuforge.gpu.amd.sdk._USUAL_FOLDER", tmp_path / "opt/rocm")
    monkeypatch.setenv("GPUFORGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("ROCM_PATH", raising=False)
    return tmp_path / "opt"


def target_of(prefix, gpu="mi355x", packages=()):
    channel = channel_with(prefix.with_name(f"channel-{len(packages)}"), packages)
    return replace(read_target(prefix, gpu), channels=(channel,))


def site_of(prefix):
    return next(prefix.glob("lib/python*/site-packages"))


def test_machine_gives_torchs_release_where_no_channel_has_it(environment, opt):
    for version in ("6.4.3", "7.1.1", "7.2.4"):
        write_rocm(opt / f"rocm-{version}", version)
    (opt / "rocm").symlink_to("rocm-7.2.4")
    choice = choose_toolkit(target_of(environment(hip="7.1.52802")))
    assert (choice.version, choice.source, choice.location) == ("7.1.1", "machine", f"{opt}/rocm-7.1.1")
    assert choice.reason.startswith("torch is for ROCm 7.1, no channel has that release")


@pytest.mark.parametrize(
    ("packages", "source"), [(ROCM_7_PACKAGES, "channel"), (ROCM_7_PACKAGES[1:], "machine")]
)
def test_channel_comes_first_if_it_has_the_whole_release(environment, opt, packages, source):
    write_rocm(opt / "rocm", "7.2.4")
    target = target_of(environment(hip="7.2.53211"), packages=packages)
    assert choose_toolkit(target).source == source
    assert target.runtime_folders == (opt / "rocm/lib",)


def test_without_torch_the_user_then_the_link_then_the_gpu_decides(environment, opt, monkeypatch):
    for version in ("6.4.3", "7.2.4", "7.10.0"):
        write_rocm(opt / f"rocm-{version}", version)
    write_files(opt, {"rocm-7.11.0/.info/version": "7.11.0"})  # what a removal has left
    (opt / "rocm").symlink_to("rocm-6.4.3")
    prefix = environment()
    assert choose_toolkit(target_of(prefix, "mi300x")).version == "6.4.3"
    assert choose_toolkit(target_of(prefix, "mi355x")).version == "7.10.0"
    monkeypatch.setenv("PATH", str(opt / "rocm-7.2.4/bin"))
    assert "its hipcc is on PATH" in choose_toolkit(target_of(prefix, "mi300x")).reason
    monkeypatch.setenv("ROCM_PATH", str(opt / "rocm-7.10.0"))
    assert choose_toolkit(target_of(prefix, "mi300x")).version == "7.10.0"


def test_another_minor_release_serves_only_if_named_and_another_major_never(environment, opt, monkeypatch):
    write_rocm(opt / "rocm", "7.2.4")
    prefix = environment(hip="7.1.52802")
    with pytest.raises(
        BadInput, match=r"(?s)torch is for ROCm 7.1.*7.2.4 in .* is not for 7.1.*set ROCM_PATH="
    ):
        choose_toolkit(target_of(prefix))
    monkeypatch.setenv("ROCM_PATH", str(opt / "rocm"))
    assert choose_toolkit(target_of(prefix)).version == "7.2.4"
    with pytest.raises(BadInput, match=r"Or install a torch for ROCm 7\.2\.$"):
        choose_toolkit(target_of(environment(hip="6.4.43482"), "mi300x"))


@pytest.mark.parametrize(
    ("file", "part"),
    [
        ("lib/llvm/bin/clang++", "compiler"),
        ("lib/llvm/amdgcn/bitcode/ocml.bc", "device libraries"),
        ("include/hip/hip_runtime.h", "HIP headers"),
        ("lib/libamdhip64.so.7", "HIP runtime"),
    ],
)
def test_incomplete_rocm_is_refused_with_the_part_that_it_lacks(environment, opt, file, part):
    write_rocm(opt / "rocm", "7.2.4")
    (opt / "rocm" / file).unlink()
    with pytest.raises(BadInput, match=rf"has no {part}\n.*rocm-hip-sdk 7.2.4"):
        choose_toolkit(target_of(environment()))


def test_variable_that_leads_to_no_rocm_is_named(environment, opt, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", "/no/such")
    with pytest.raises(BadInput, match="ROCM_PATH is /no/such, which has no ROCm"):
        choose_toolkit(target_of(environment()))


def test_wheels_come_before_the_machine_and_go_by_hips_release(environment, opt):
    write_rocm(opt / "rocm", "7.16.0")
    prefix = environment("rocm_sdk_core-10.1.0.dist-info/METADATA", hip="7.16.26332")
    site = site_of(prefix)
    write_rocm(site / "_rocm_sdk_core", "10.1.0", hip="7.16")
    write_files(site, {"_rocm_sdk_libraries_gfx950_dcgpu/lib/librccl.so.1": ""})
    target = target_of(prefix)
    assert str(choose_toolkit(target)).startswith(f"ROCm 10.1.0 from {site}/_rocm_sdk_core (")
    assert "'rocm[libraries,devel]==10.1.0'" in target.sdk.how_to_complete
    write_rocm(site / "_rocm_sdk_devel", "10.1.0", hip="7.16")
    target = target_of(prefix)
    assert (choose_toolkit(target).source, target.sdk.layout.folder.name) == (
        "environment",
        "_rocm_sdk_devel",
    )
    runtimes = [folder.parent.name for folder in target.runtime_folders]
    assert runtimes == ["_rocm_sdk_core", "_rocm_sdk_libraries_gfx950_dcgpu"]


def test_devel_wheel_must_be_unpacked(environment, opt):
    prefix = environment("rocm_sdk_devel/_devel.tar", hip="7.2.53211")
    write_rocm(site_of(prefix) / "_rocm_sdk_core", "7.2.4")
    with pytest.raises(BadInput, match="Run `rocm-sdk init`"):
        choose_toolkit(target_of(prefix))


def test_kept_wheels_and_toolchains_go_by_the_files_of_the_rocm(environment, opt):
    write_rocm(opt / "rocm", "7.2.4")
    prefix = environment()
    before = target_of(prefix)
    keys = target_digest(before), needs_of(before, ())
    assert (target_digest(target_of(prefix)), needs_of(target_of(prefix), ())) == keys
    write_files(opt, {"rocm/lib/llvm/bin/clang++": "patched"})
    assert target_digest(target_of(prefix)) != keys[0]
    assert needs_of(target_of(prefix), ()) != keys[1]


@pytest.fixture
def libraries(tmp_path, monkeypatch):
    """Give the only folder in which the machine's loader looks."""
    system = replace(this_system(), library_path=(), cache={}, folders=(str(tmp_path / "usr/lib"),))
    monkeypatch.setattr("gpuforge.toolchain.choice.this_system", lambda: system)
    return tmp_path / "usr/lib"


def test_compilers_from_a_channel_leave_the_runtime_to_be_installed(environment, opt, libraries):
    bare = target_of(environment())
    write_files(libraries, {"libamdhip64.so.5": ""})
    assert "Install ROCm 7.2 on the machine" in how_to_get_runtime(bare)
    assert not how_to_get_runtime(target_of(environment("torch/lib/libamdhip64.so", hip="7.2.53211")))
    write_files(libraries, {"libamdhip64.so.7": ""})
    assert not how_to_get_runtime(bare)


@pytest.mark.parametrize(
    ("sources", "kernel", "is_refused"),
    [
        ("'k.hip'", "void go() { k<<<1, 1>>>(); }", True),
        ("'k.hip'", "void go() { hipDeviceSynchronize(); }", True),
        ("'k.hip'", "__global__ void k() {}", False),  # as for a code object, which needs no runtime
        ("'m.c'", "void go() { k<<<1, 1>>>(); }", False),  # it may be compiled at run time
    ],
)
def test_install_refuses_before_compiling_what_would_find_no_runtime(
    environment, libraries, tmp_path, monkeypatch, sources, kernel, is_refused
):
    monkeypatch.setattr("gpuforge.gpu.amd.Amd.find_sdks", lambda *_: [])
    monkeypatch.setattr("gpuforge.toolchain.target.with_conda_forge", list)
    monkeypatch.setattr("gpuforge.install.candidates.build_wheel", lambda *_: sys.exit("compiling"))
    files = {"setup.py": f"setup(ext_modules=[Extension('k', [{sources}])])", "k.hip": kernel, "m.c": ""}
    files["pyproject.toml"] = '[project]\nname = "k"\nversion = "1.0"\n'
    project, channel = write_files(tmp_path / "k", files), channel_with(tmp_path / "c", ROCM_7_PACKAGES)
    message = (
        "(?s)k.hip calls the ROCm runtime.*Install ROCm 7.2 on the machine" if is_refused else "compiling"
    )
    with pytest.raises(GpuforgeError if is_refused else SystemExit, match=message):
        api.install([str(project)], prefix=environment(), gpus="mi355x", channels=[channel], no_index=True)


def test_no_channel_adds_to_an_installed_rocm(environment, opt):
    write_rocm(opt / "rocm", "7.2.4")
    write_files(opt, {"rocm/include/rccl/rccl.h": ""})
    prefix = environment()
    assert libraries_to_fetch(target_of(prefix), ["rccl", "fmt >=10"]) == ["fmt >=10"]
    with pytest.raises(BadInput, match=r"(?s)--with rocblas: .* lacks it.*rocm-hip-sdk"):
        libraries_to_fetch(target_of(prefix), ["rocblas"])
    assert libraries_to_fetch(target_of(prefix, packages=ROCM_7_PACKAGES), ["rccl"]) == ["rccl"]


def test_python_that_comes_with_a_channels_hipcc_does_not_hide_the_environments(environment, opt, tmp_path):
    target = target_of(environment())
    settings = {"CC": "cc", "CXX": "c++", "ROCM_PATH": f"{tmp_path}/host"}
    path = (
        Toolchain(target, tmp_path, needs_of(target, ()), "", settings)
        .variables(os.environ)["PATH"]
        .split(":")
    )
    assert path.index(str(target.python.parent)) < path.index(f"{tmp_path}/host/bin")

"""A built wheel works without the toolchain and the environment that it was built with."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gpuforge.facts.built_for import read_built_for
from gpuforge.facts.folders import read_path
from gpuforge.gpu.registry import vendor_of
from gpuforge.gpu.sdk import InstalledSdk
from gpuforge.install.inputs import toolkit_ceilings
from gpuforge.install.portable import make_portable
from gpuforge.install.source import building
from gpuforge.install.source.needs import Needs
from gpuforge.install.transaction import record_origin
from gpuforge.pypi.uv import run_uv
from gpuforge.toolchain import Torch, read_target
from tests.gpuforge.environments import calling, defining, library
from tests.gpuforge.install.built_wheels import new_target, site, source_of, wheel_of
from tests.gpuforge.toolchain.toy_rocm import write_rocm
from tests.support import run, write_files

pytestmark = pytest.mark.slow


@pytest.fixture
def toolchain(tmp_path, monkeypatch):
    """Give what `make_portable` reads of a toolchain, whose libraries the test compiles."""
    monkeypatch.setattr("gpuforge.install.relinking.cache_folder", lambda: tmp_path / "cache")
    prefix = tmp_path / "cache/toolchain"
    return SimpleNamespace(
        target=new_target(tmp_path / "first"), prefix=prefix, library_folders=[prefix / "lib"]
    )


def _portable(tree, toolchain):
    return make_portable(wheel_of(tree), toolchain.target, toolchain, "toy==1.0", "abc")


def _facts(wheel):
    (artifact,) = read_path(wheel)
    return artifact.depends, {binary.name: binary.runpath for binary in artifact.binaries}


def _call(path, target):
    code = f"import ctypes; print(ctypes.CDLL({str(path)!r}).go())"
    return run(target.python, "-c", code).stdout.strip()


def test_it_loads_in_another_environment_once_the_first_and_the_cache_are_gone(toolchain, tmp_path):
    lib, tree = toolchain.prefix / "lib", tmp_path / "tree"
    inner = library(lib / "libinner.so.2", defining("inner"))
    outer = library(lib / "libouter.so.1", calling("inner", caller="outer"), inner, rpath=lib)
    runtime = library(lib / "libcudart.so.12", defining("runtime"))
    own = library(tree / "toy/lib/libown.so", defining("own"))
    paths = f"{lib}:{own.parent}:{toolchain.target.prefix}/lib"
    library(tree / "toy/ext.so", calling("outer", "runtime", "own"), outer, runtime, own, rpath=paths)

    wheel = _portable(tree, toolchain)

    requirements, run_paths = _facts(wheel)
    assert requirements == ["nvidia-cuda-runtime-cu12>=12.0.107,<13"]
    ceilings = toolkit_ceilings(toolchain.target, installed={"nvidia-cuda-nvrtc-cu12"})
    assert "nvidia-cuda-runtime-cu12<12.9" in ceilings and "nvidia-cuda-nvrtc-cu12<12.9" not in ceilings
    assert run_paths["ext.so"] == ["$ORIGIN/../toy.libs", "$ORIGIN/../nvidia/cuda_runtime/lib", "$ORIGIN/lib"]
    assert not any("cudart" in name for name in run_paths)
    second = new_target(tmp_path / "second")
    library(site(second) / "nvidia/cuda_runtime/lib/libcudart.so.12", defining("runtime"))
    assert not run_uv("pip", "install", "--no-deps", "--python", second.python, wheel).returncode
    for folder in (tmp_path / "cache", tmp_path / "first", tree):
        shutil.rmtree(folder)
    assert _call(site(second) / "toy/ext.so", second) == "42"
    built = read_built_for(site(second) / "toy-1.0.dist-info")
    assert (built.source, built.identity, built.toolkit, built.torch) == ("toy==1.0", "abc", "12.8", "")


def test_a_conda_environment_gives_the_libraries_that_it_has_and_the_driver_is_left(toolchain, tmp_path):
    lib, prefix = toolchain.prefix / "lib", toolchain.target.prefix
    (prefix / "conda-meta").mkdir()
    needs = [library(lib / name) for name in ("libcudart.so.12", "libcurand.so.10", "libcuda.so.1")]
    shutil.copy(needs[0], prefix / "lib")
    library(tmp_path / "tree/ext.so", "", *needs, rpath=lib)

    wheel = _portable(tmp_path / "tree", toolchain)

    run_paths = {"ext.so": ["$ORIGIN/../..", "$ORIGIN/nvidia/curand/lib"]}
    assert _facts(wheel) == (["nvidia-curand-cu12>=10.3.1.50,<11"], run_paths)
    assert read_built_for(wheel).environment_libraries == ("libcudart.so.12",)


def test_rocms_libraries_come_from_torch_where_it_has_them_and_else_from_the_machine(toolchain, tmp_path):
    rocm, torch = tmp_path / "rocm", site(toolchain.target) / "torch"
    write_rocm(rocm, "7.2.4")
    runtime = library(rocm / "lib/libamdhip64.so.7", defining("runtime"))
    collectives = library(rocm / "lib/librccl.so.1", defining("reduce"))
    write_files(torch, {"version.py": "hip = '7.2.53211'", "__init__.py": "", "lib/libc10.so": ""})
    shutil.move(shutil.copy(runtime, tmp_path), torch / "lib/libamdhip64.so")
    sdk = InstalledSdk(vendor_of("rocm").read_sdk(rocm), False, "", (rocm / "lib",), "")
    toolchain.target = replace(read_target(toolchain.target.prefix, "mi355x"), sdks=(sdk,))
    vars(toolchain.target)["sdk"] = sdk  # so that no channel is asked
    library(tmp_path / "tree/ext.so", calling("runtime", "reduce"), runtime, collectives)

    wheel = _portable(tmp_path / "tree", toolchain)

    assert _facts(wheel) == (["torch"], {"ext.so": ["$ORIGIN/torch/lib", f"{rocm}/lib"]})
    assert not run_uv("pip", "install", "--no-deps", "--python", toolchain.target.python, wheel).returncode
    runtime.unlink()
    assert _call(site(toolchain.target) / "ext.so", toolchain.target) == "42"


def test_an_extension_requires_its_torch_release_and_shares_torchs_openmp(toolchain, tmp_path):
    folder = site(toolchain.target) / "torch"
    toolchain.target = replace(toolchain.target, torch=Torch("2.10.1+cu128", "cuda", (12, 8), True, folder))
    library(toolchain.prefix / "lib/libgomp.so.1")
    needs = [library(folder / "lib" / name) for name in ("libtorch_python.so", "libgomp.so.1")]
    library(tmp_path / "tree/toy/ext.so", "", *needs, rpath=folder / "lib")

    wheel = _portable(tmp_path / "tree", toolchain)

    assert _facts(wheel) == (["torch==2.10.*"], {"ext.so": ["$ORIGIN/../torch/lib"]})
    built = read_built_for(wheel)
    assert (built.torch, built.torch_abi, built.string_abi, built.packages) == (
        "2.10",
        "unstable",
        "cxx11",
        {},
    )


def test_a_cache_within_the_environment_does_not_count_as_lasting(toolchain, tmp_path, monkeypatch):
    cache = toolchain.target.prefix / "cache"
    monkeypatch.setattr("gpuforge.install.relinking.cache_folder", lambda: cache)
    toolchain.library_folders = [cache / "lib"]
    library(tmp_path / "tree/ext.so", "", library(cache / "lib/libhelper.so.1"), rpath=cache / "lib")

    assert _facts(_portable(tmp_path / "tree", toolchain))[1]["ext.so"] == ["$ORIGIN/toy.libs"]


def test_libstdcxx_is_never_copied(toolchain, tmp_path):
    versions = "GLIBCXX_3.4.99 { newer; };"
    newer = library(toolchain.prefix / "lib/libstdc++.so.6", defining("newer"), versions=versions)
    library(tmp_path / "tree/ext.so", calling("newer"), newer, rpath=newer.parent)

    assert _facts(_portable(tmp_path / "tree", toolchain)) == ([], {"ext.so": []})


def test_an_editable_install_relinks_what_it_builds_and_nothing_else(toolchain, tmp_path, monkeypatch):
    project, target = tmp_path / "my project", toolchain.target
    write_files(project, {"toy/__init__.py": ""})
    write_files(tmp_path / "tree", {"toy.pth": f"{project}\n"})
    helper = library(toolchain.prefix / "lib/libhelper.so.1", defining("helper"))
    vendored = library(project / "toy/libvendored.so", rpath="/opt/theirs")
    before, extension = vendored.read_bytes(), project / "toy/ext.so"

    def build(workspace, *_):
        workspace.reset()
        if not extension.exists():
            library(extension, calling("helper"), helper, rpath=helper.parent)
        return shutil.move(wheel_of(tmp_path / "tree"), workspace.output), Needs("host"), toolchain

    monkeypatch.setattr(building, "_call", build)
    for _ in range(2):  # the second build leaves the relinked extension as it is
        wheel = building.build_editable(source_of(project, ".", "abc"), target)
        assert not run_uv("pip", "install", "--reinstall", "--python", target.python, wheel).returncode
        origin = {"url": project.as_uri(), "dir_info": {"editable": True}}
        record_origin(wheel.name.partition("-")[0], origin, target)

    shutil.rmtree(toolchain.prefix)
    assert _call(extension, target) == "42" and vendored.read_bytes() == before
    assert not run_uv("pip", "uninstall", "--python", target.python, "toy").returncode
    assert not list(site(target).iterdir())

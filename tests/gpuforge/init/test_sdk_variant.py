"""`init --sdk`, with a made-up ROCm whose compilers print their arguments."""

import re
import subprocess
import tarfile
from dataclasses import replace

import pytest

from gpuforge import api
from gpuforge.build.sandbox import write_sandbox
from gpuforge.builders.shims import replaceable, shim_packages
from gpuforge.conda import solver
from gpuforge.errors import BadInput
from gpuforge.facts.archives import read_archive
from gpuforge.gpu.registry import vendor_of
from gpuforge.init.matrix import choose_variants
from gpuforge.init.options import InitOptions
from gpuforge.init.record import laid_over
from gpuforge.init.render import helper_scripts, render_part
from gpuforge.init.requirements import Requirement
from gpuforge.init.sdk_variant import SDK, sdk_folder
from gpuforge.init.toolkits import note_sdk
from gpuforge.plan.builds import make_plan
from gpuforge.project import Project
from gpuforge.variants.files import load_variants
from gpuforge.variants.sdk import sdk_of
from tests.gpuforge.drafts import draft_of
from tests.support import write_files

HOST = "x86_64-conda-linux-gnu"


def write_programs(folder, scripts):
    write_files(folder, {name: f"#!/bin/bash\n{text}\n" for name, text in scripts.items()})
    for name in scripts:
        (folder / name).chmod(0o755)


def made_up_rocm(folder, version="7.2.4"):
    empty = (
        "amdgcn/bitcode/ocml.bc",
        "include/hip/hip_runtime.h",
        "include/rccl/rccl.h",
        "lib/libamdhip64.so",
    )
    write_files(folder, {".info/version": version, **dict.fromkeys(empty, "")})
    compilers = ("lib/llvm/bin/clang", "lib/llvm/bin/clang++", "bin/amdclang++")
    hipcc = 'exec "$HIP_CLANG_PATH/clang++" -x hip "$@"'
    write_programs(folder, {**dict.fromkeys(compilers, 'echo "$@"'), "bin/hipcc": hipcc})
    return folder


@pytest.fixture
def rocm(tmp_path):
    (tmp_path / "rocm").symlink_to(made_up_rocm(tmp_path / "rocm-7.2.4"))
    return tmp_path / "rocm"


def sdk_draft(root, rocm, backends=("rocm",), **fields):
    write_files(root, {"CMakeLists.txt": "project(x)"})
    variants = choose_variants(backends, InitOptions(sdk=str(rocm)), False, [])
    return draft_of(root, variants=variants, **fields)


def project_of(draft):
    root = write_files(draft.sources.root, draft.files())
    return Project(root, root / "dist")


@pytest.mark.parametrize("typed", ["~/rocm", "rocm/", "./rocm//", "{}/rocm"])
def test_a_folder_is_taken_as_people_type_it_and_a_link_stays(rocm, tmp_path, monkeypatch, typed):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert sdk_folder(typed.format(tmp_path)) == str(rocm)


@pytest.mark.parametrize(
    ("folder", "flags", "message"),
    [
        ("absent", {}, "is not a folder"),
        ("rocm/.info/version", {}, "is not a folder"),
        ("rocm/bin", {}, "Did you mean --sdk .*/rocm[?]"),
        (".", {}, "Did you mean --sdk .*/old[?]"),
        ("my rocm", {}, "plainer path"),
        ("old", {}, "ROCm 5.7.1 in .* is too old"),
        ("runtime", {}, "has no compiler and no device libraries and no HIP headers"),
        ("rocm", {"backends": "cpu,cuda"}, "leaves out rocm"),
        ("rocm", {"gpus": ["h100"]}, "names no GPU that uses ROCm"),
    ],
)
def test_bad_input_is_named(rocm, tmp_path, folder, flags, message):
    made_up_rocm(tmp_path / "old", "5.7.1")
    write_files(tmp_path / "runtime", {".info/version": "7.2.4", "lib/libamdhip64.so.7": ""})
    with pytest.raises(BadInput) as raised:
        api.init(tmp_path, sdk=tmp_path / folder, **flags)
    assert re.search(message, f"{raised.value.cause} {raised.value.fix}")


@pytest.mark.parametrize(
    ("version", "name", "has_gfx950"), [("6.4.1-83", "rocm64sdk", False), ("7.2.4", "rocm72sdk", True)]
)
def test_the_variant_replaces_the_channels_and_has_the_targets_of_its_release(
    tmp_path, version, name, has_gfx950
):
    options = InitOptions(sdk=str(made_up_rocm(tmp_path, version)))
    variants = choose_variants(["cpu", "rocm"], options, False, [])
    assert list(variants) == [name, "cpu"]
    assert variants["cpu"] == choose_variants(["cpu", "rocm"], InitOptions(), False, [])["cpu"]
    assert ("gfx950" in variants[name]["rocm_archs"]) == has_gfx950 and "gfx942" in variants[name][
        "rocm_archs"
    ]


def test_an_update_keeps_the_folder_until_it_is_told_none():
    earlier = InitOptions(sdk="/opt/rocm")
    assert laid_over(earlier, InitOptions()).sdk == "/opt/rocm"
    assert not laid_over(earlier, InitOptions(sdk=sdk_folder("none"))).sdk


def test_only_a_variant_without_the_sdk_takes_rocm_from_the_channel(rocm, tmp_path):
    needs = [Requirement("rccl", "rocm"), Requirement("hipify", "rocm", is_tool=True), Requirement("libnuma")]
    run = {"rocm": ["hipcc ${{ rocm_version }}.*", "attrs"]}
    draft = sdk_draft(tmp_path / "x", rocm, requirements={"": [], "rocm": needs}, run=run)
    channels = choose_variants(["rocm"], InitOptions(), False, [])["rocm72"]
    plan = make_plan(project_of(replace(draft, variants={**draft.variants, "rocm72": channels})))
    outputs = {build.variant_names[0]: build.output for build in plan.builds if build.output.name == "x"}
    with_sdk, without = (
        " ".join([*output.build_specs, *output.host_specs, *output.run_requirements])
        for output in (outputs["rocm72sdk"], outputs["rocm72"])
    )
    for name in ("rccl", "hipify", "hipcc", "hip-clang", "hip-devel", "rocm-core"):
        assert name in without and name not in with_sdk
    assert all(name in specs for name in ("libnuma", "attrs") for specs in (with_sdk, without))
    # After `split` the compile is a staging step, whose script is not given the variant's keys.
    assert outputs["rocm72sdk"].recipe["build"]["script"]["env"][SDK] == str(rocm)
    assert "-rocm72sdk_h" in outputs["rocm72sdk"].label and "-rocm72_h" in outputs["rocm72"].label


def test_a_torch_extension_asks_for_a_rocm_torch(rocm, tmp_path):
    draft = sdk_draft(tmp_path / "x", rocm, ["cpu", "rocm"], requirements={"": [Requirement("pytorch")]})
    builds = [build for build in make_plan(project_of(draft)).builds if build.torch_specs]
    torches = {build.variant_names[0]: build.torch_specs[0].split()[-1] for build in builds}
    assert torches == {"rocm72sdk": "rocm*", "cpu": "cpu_generic*"}


def test_a_library_that_the_sdk_lacks_is_named(rocm, tmp_path):
    needs, notes = [Requirement("rccl", "rocm"), Requirement("rocblas", "rocm")], []
    note_sdk(sdk_draft(tmp_path / "x", rocm, requirements={"": needs}), notes)
    assert f"asks for rocblas, which {rocm} lacks" in notes[0]


def test_after_an_upgrade_the_variant_is_not_built_under_its_old_name(rocm, tmp_path):
    (variant,) = load_variants(project_of(sdk_draft(tmp_path / "x", rocm)))
    assert not sdk_of(variant).absence
    write_files(rocm, {".info/version": "7.3.0"})
    assert "is release 7.3, and rocm72sdk is for 7.2" in sdk_of(variant).absence


@pytest.mark.parametrize("llvm", ["lib/llvm", "llvm"])
def test_every_way_to_the_compiler_gives_the_variants_targets_and_condas_sysroot(rocm, tmp_path, llvm):
    (rocm / "lib/llvm").rename(rocm / llvm)
    project, work = project_of(sdk_draft(tmp_path / "x", rocm)), tmp_path / "work"
    write_programs(work / "bin", {f"{HOST}-{name}": "" for name in ("cc", "gcc", "c++", "g++")})
    write_files(work, {"conda-meta/gcc-14.json": ""})
    sdk = sdk_of(*load_variants(project))
    ways = ["hipcc", "amdclang++", "$HIPCXX", "$ROCM_PATH/bin/hipcc", "$ROCM_PATH/llvm/bin/clang++"]
    ways += [f"/opt/rocm/{name}" for name in ("bin/hipcc", "bin/amdclang++", "lib/llvm/bin/clang++")]
    script = ['source "$RECIPE_DIR/toolchain.sh"'] * 2 + [
        f"{way} --offload-arch=native k.hip" for way in ways
    ]
    env = {"PATH": f"{work}/bin:/usr/bin:/bin", "BUILD_PREFIX": str(work), "PREFIX": "/host", "HOST": HOST}
    env |= {
        "RECIPE_DIR": str(project.recipe.parent),
        "BACKEND": "rocm",
        "ROCM_ARCHS": "gfx950",
        "CPU_COUNT": "1",
    }
    env |= {"CONDA_BUILD_SYSROOT": "/sysroot", "CMAKE_ARGS": "", "variant_sdk": str(rocm)}
    sandbox = write_sandbox(work, [project.root], (), [work], sdk=sdk)
    command = [sandbox, "bash", "-euo", "pipefail", "-c", "\n".join(script)]
    lines = subprocess.check_output(command, env=env, cwd=work, text=True).splitlines()
    assert len(lines) == len(ways)
    for words in map(str.split, lines):
        assert [word for word in words if "offload-arch" in word] == ["--offload-arch=gfx950"]
        assert {"--sysroot=/sysroot", f"-Wl,-rpath,/host/lib:{rocm}/lib:/opt/rocm/lib"} <= set(words)


def test_the_run_path_is_only_the_one_that_is_asked_for(rocm, tmp_path):
    """Under `gpuforge run`, PREFIX is in the cache, and so must not get into a user's program."""
    env = {"PREFIX": "/cache", "ROCM_SDK": str(rocm), "ROCM_PATH": "/links", "SDK_RUN_PATH": f"{rocm}/lib"}
    (wrapper,) = (script for script in helper_scripts() if script.name == "compiler.sh")
    words = subprocess.check_output(
        ["/bin/bash", wrapper, "host", "/bin/echo", "a.o", "b.o"], env=env, text=True
    )
    assert [word for word in words.split() if "-rpath," in word] == [f"-Wl,-rpath,{rocm}/lib"]


def test_installed_files_name_the_sdk_and_not_the_builds_links_to_it(tmp_path):
    links, facts = (
        f"{tmp_path}/b[u]ild/rocm",
        {"variants": {"x": {"rocm_archs": "gfx950", SDK: "/site/rocm"}}},
    )
    files = {"x.cmake": f'"{links}/lib/libamdhip64.so" /opt/rocm.sdk/include', "x.so": f"\0{links}/bin\0end"}
    host = write_files(tmp_path / "host", files)
    env = {"PREFIX": str(host), "BUILD_PREFIX": f"{tmp_path}/b[u]ild", SDK: "/site/rocm"}
    script = render_part(vendor_of("rocm"), "finish", **facts)
    subprocess.run(["/bin/bash", "-euo", "pipefail", "-c", script], env=env, check=True)
    assert (host / "x.cmake").read_text() == '"/site/rocm/lib/libamdhip64.so" /site/rocm/include'
    assert (host / "x.so").read_text() == f"\0{'/site/rocm'.rjust(len(links), '/')}/bin\0end"


def conda_rocm_as_sdk(folder):
    """Install conda-forge's clang and ROCm 6 in a folder, with the links that AMD's layout has."""
    programs, libraries = vendor_of("rocm").toolkit.packages((6, 3), "linux-64")
    shimmed = replaceable(libraries)
    specs = [spec for spec in (*programs, *libraries) if spec not in shimmed]
    solver.link(solver.Index(["conda-forge"], to_install=True).solve(specs), folder)
    releases = {spec.split()[0]: release for spec, release in shimmed.items()}
    for package in shim_packages(releases, "linux-64", ["conda-forge"]):
        with tarfile.open(package) as archive:
            archive.extractall(folder, filter="data")
    (folder / "lib/llvm").symlink_to("..")
    (folder / "amdgcn").symlink_to("lib/amdgcn")
    return folder


@pytest.mark.slow
@pytest.mark.extended
def test_a_real_compiler_gives_a_package_and_a_wheel_that_find_the_sdk_by_themselves(tmp_path):
    rocm = conda_rocm_as_sdk(tmp_path / "rocm")
    setup = """
import subprocess
from setuptools import setup
subprocess.run("hipcc -shared -fPIC k.hip -o halve/libk.so".split(), check=True)
setup(name="halve", version="1.0", packages=["halve"], package_data={"halve": ["*.so"]})
"""
    kernel = """
#include <hip/hip_runtime.h>
__global__ void halve(float* values) { values[threadIdx.x] /= 2; }
void launch(float* values) { halve<<<1, 64>>>(values); }
"""
    module = "import ctypes\nctypes.CDLL(__path__[0] + '/libk.so')\n"
    root = write_files(tmp_path / "x", {"setup.py": setup, "k.hip": kernel, "halve/__init__.py": module})
    assert api.init(root, sdk=rocm, backends="rocm", gpus="mi300x").found.backends == ("rocm",)
    assert api.build(root, wheels=True).ok
    (package,), (wheel,) = root.glob("dist/linux-64/halve-1.0-*sdk_*"), root.glob("dist/wheels/*/**/*.whl")
    for artifact in map(read_archive, (package, wheel)):
        (binary,) = artifact.binaries
        assert "libamdhip64.so.6" in artifact.sdk.libraries and binary.code
        assert list(binary.runpath)[-2:] == [f"{rocm}/lib", "/opt/rocm/lib"]
        assert not any(spec.startswith("hip") for spec in artifact.depends)
    rocm.rename(tmp_path / "gone")
    assert [made.outcome for made in api.build(root, wheels=True).wheels if made.path] == ["fresh"]

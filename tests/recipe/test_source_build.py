"""`pip install ./python`, from a copy of the checkout, with toolkits and libraries from conda-forge."""

import json
import shutil
import tarfile

import pytest

from tests.support import BRIEF, copy_checkout, create, install, run, run_library_tests

pytestmark = pytest.mark.slow

TOOLS = [
    "python=3.11",
    "pip",
    "cmake",
    "ninja",
    "pytest",
    "numpy",
    "hypothesis",
    "ml_dtypes",
]
BUILD = ["cython", "scikit-build-core"]
UNSET = ("CUDAARCHS", "TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH", "ROCM_PATH", "CUDA_HOME")


def python(prefix, *arguments, status=0, **env):
    settings = dict.fromkeys(UNSET, "") | {"PATH": f"{prefix}/bin:/usr/bin:/bin", "CONDA_PREFIX": str(prefix)}
    done = run(prefix / "bin/python", *arguments, cwd=prefix, env=settings | env, status=status)
    return done.stdout + done.stderr


def report(prefix):
    """Return the plugins by name, and the rows of the source build's table by part."""
    status = json.loads(python(prefix, "-m", "moeferry", "--json"))
    plugins = {plugin["name"]: plugin for plugin in status["plugins"]}
    return plugins, {row["part"]: row for row in status["source_build"]}


@pytest.mark.extended
def test_a_wheel_with_every_part_builds_from_the_sdist_alone_and_passes_the_tests(prefix, tmp_path):
    clang = [f"{name}=19" for name in ("clangxx", "clang-tools", "compiler-rt", "lld", "llvm-tools")]
    parts = [
        "cuda-nvcc=12.9",
        "cuda-cudart-static",
        "hip-runtime-amd=6.3",
        *clang,
        "pytorch=2.10=cpu_generic*",
    ]
    parts += ["libgrpc", "libprotobuf", "zlib", "rdma-core", "mpich=4"]
    create(
        "micromamba",
        prefix,
        *TOOLS,
        *BUILD,
        "gcc=14",
        "gxx=14",
        "python-build",
        *parts,
        channels=["conda-forge"],
    )
    checkout = copy_checkout(tmp_path / "checkout")
    python(prefix, "-m", "build", "--sdist", "--no-isolation", "-o", tmp_path, checkout / "python")
    shutil.rmtree(checkout)
    (sdist,) = tmp_path.glob("moeferry-*.tar.gz")
    with tarfile.open(sdist) as archive:
        assert not [member.name for member in archive if member.issym()]

    # With pip's own isolated build environment, from which the installed torch must still be found.
    log = python(
        prefix, "-m", "pip", "install", "-v", "--no-cache-dir", sdist, MOEFERRY_GPU_ARCHS="9.0 gfx942"
    )
    plugins, table = report(prefix)
    assert all(row["built"] for row in table.values()) and "This source build:" in log, table
    assert (plugins["cuda"]["architectures"], plugins["rocm"]["architectures"]) == (["sm_90"], ["gfx942"])
    assert all("site-packages/moeferry/lib/" in plugins[name]["path"] for name in ("rpc", "rdma", "mpi"))
    run(prefix / "bin/moeferry-master", "--help")
    files = ["test_arguments.py", "test_cpu.py", "test_plugins.py", "test_route.py", "test_rows.py"]
    files += ["test_torch_ops.py", "test_group_transports.py"]
    run_library_tests(prefix, tmp_path, "-k", "not rdma-folder", *files)
    assert "libmoeferry_rocm.so" in python(
        prefix, "-m", "moeferry", "compile", "--arch", "gfx90a", MOEFERRY_CACHE=str(tmp_path / "cache")
    )


def test_an_editable_install_follows_its_settings_and_says_what_it_left_out(prefix, tmp_path):
    create("micromamba", prefix, *TOOLS, *BUILD, "gcc=12", "gxx=12", "rdma-core", channels=["conda-forge"])
    source = copy_checkout(tmp_path / "a checkout") / "python"
    editable = [
        "-m",
        "pip",
        "install",
        "--no-build-isolation",
        "-C",
        f"build-dir={tmp_path}/build",
        "-e",
        source,
    ]
    plain = {"CUDA_HOME": "/nowhere", "ROCM_PATH": "/nowhere", "MOEFERRY_RPC": "no", "MOEFERRY_MPI": "0"}

    refusal = python(prefix, *editable, status=1, MOEFERRY_TORCH="Yes", **plain)
    assert "MOEFERRY_TORCH=Yes, but this Python has no torch" in refusal and not (tmp_path / "build").exists()
    assert all(f"`{tool} install " in refusal for tool in ("conda", "apt", "dnf"))
    for name in ("MOEFERRY_BACKEND", "MOEFERRY_RDMA"):
        assert f"{name} is 'maybe'" in python(prefix, *editable, status=1, **{name: "maybe"})

    assert "asks for cuda, but" in python(prefix, *editable, status=1, MOEFERRY_GPU_ARCHS="9.0", **plain)

    python(prefix, *editable, **plain)
    plugins, table = report(prefix)
    assert plugins["rdma"]["path"] and [part for part, row in table.items() if row["built"]] == [
        "cpu",
        "rdma",
    ]
    assert (
        "no nvcc in CUDA_HOME" in python(prefix, "-m", "moeferry")
        and table["rpc"]["detail"] == "MOEFERRY_RPC=no"
    )
    assert str(source) in python(prefix, "-c", "import moeferry; print(moeferry.__file__)")

    if not BRIEF:
        install("micromamba", prefix, "pytorch=2.10=cpu_generic*", channels=["conda-forge"])
        python(prefix, *editable, MOEFERRY_RDMA="off", **plain)
        python(prefix, "-c", "import moeferry.torch")
        assert not report(prefix)[0]["rdma"]["path"]
    # The wheel above has tested the kernels and groups of a source build. Here it is the layout that differs.
    run_library_tests(
        prefix, tmp_path, "-k", "not torch", "test_arguments.py", "test_cpu.py", "test_plugins.py"
    )

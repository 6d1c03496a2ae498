"""Wheels of moeferry and of small projects, with the real builder, auditwheel, pip and uv."""

import json
import re
import shlex
import shutil
import sys
import zipfile

import pytest

from gpuforge import __version__ as VERSION
from gpuforge.conda import tools
from tests.browser import Page
from tests.server import served
from tests.support import (
    CORE_TESTS,
    DIST,
    GPUFORGE,
    ROOT,
    matching,
    run,
    run_library_tests,
    unavailable,
    write_files,
)

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("wheels")]
TOOLS = ["pytest", "numpy", "hypothesis", "ml_dtypes"]
TORCH = "torch==2.13.0+cpu"


@pytest.fixture(scope="module")
def small_torch(tmp_path_factory):
    """Give uv's settings for a CPU torch in the place of any other, which would take gigabytes."""
    folder = tmp_path_factory.mktemp("torch")
    pip = [virtual_environment(folder / "env"), "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
    if (done := run(*pip, "--dest", folder, TORCH, status=None)).returncode:
        unavailable(f"set PIP_EXTRA_INDEX_URL to PyTorch's index of CPU wheels: {done.stderr[-300:]}")
    (wheel,) = folder.glob("torch-*.whl")
    # JAX loses its extras, or the page would download its GPU plugins.
    (folder / "override.txt").write_text(f"torch @ {wheel.as_uri()}\njax")
    return {"UV_OVERRIDE": str(folder / "override.txt")}


def gpuforge(*arguments, env=None, status=0):
    return json.loads(run(*GPUFORGE, *arguments, "--json", cwd=ROOT, env=env, status=status).stdout)


@pytest.fixture(scope="module")
def channel(tmp_path_factory, small_torch):
    dist = shutil.copytree(
        DIST, tmp_path_factory.mktemp("wheels") / "dist", ignore=shutil.ignore_patterns("wheels")
    )
    rows = gpuforge("build", "cuda129", "rocm63", "--wheels", "-o", dist, env=small_torch)["wheels"]
    left_out = {row["package"] for row in rows if row["result"] == "left out"}
    assert left_out == {"moeferry-mpi", "moeferry-rdma", "moeferry-rpc"}
    return dist


def virtual_environment(prefix):
    run(tools.python("3.11"), "-m", "venv", prefix)
    return prefix / "bin/python"


# test_installs.py runs all the tests on the same binaries. Here it is the layout that differs.
def test_pip_installs_from_the_folder_alone_and_the_librarys_tests_pass(channel, prefix, tmp_path):
    pip = [virtual_environment(prefix), "-m", "pip", "install", "--no-compile"]
    run(*pip, "--isolated", "--index-url", (channel / "wheels/cuda129").as_uri(), "moeferry")
    run(*pip, *TOOLS)
    plugins = json.loads(run(prefix / "bin/python", "-m", "moeferry", "--json", cwd=prefix).stdout)["plugins"]
    assert [plugin["built_with"][:9] for plugin in plugins if plugin["name"] == "cuda"] == ["CUDA 12.9"]
    refused = run(prefix / "bin/python", "-m", "moeferry", "compile", "--arch", "sm_90", cwd=prefix, status=1)
    assert "pip install 'moeferry[src]'" in refused.stderr
    run_library_tests(prefix, tmp_path, *CORE_TESTS, "test_plugins.py", "test_route.py")


@pytest.mark.extended
def test_the_pages_command_for_uv_installs_the_torch_ops(channel, prefix, tmp_path, small_torch):
    with served(channel) as url:
        link = "gpu=h100&driver=12.4&with=moeferry,moeferry-torch&tool=uv&python=3.11"
        notes = Page(f"{url}/index.html#{link}").text["notes"]
        # The page saw only the CPU torch, so it holds the command back until there is one for the GPU.
        assert "has no GPU code" in notes
        words = shlex.split(re.search(r"Then: (uv pip install( '.*?')+)", notes)[1])
        assert all(f" @ {url}/wheels/cuda129/" in spec for spec in words[3:])
        run(tools.program("uv"), *words[1:], "--python", virtual_environment(prefix), *TOOLS, env=small_torch)
    run_library_tests(prefix, tmp_path, "test_torch_ops.py")


def test_the_page_offers_pip_and_says_what_has_no_wheel(channel):
    link = f"{channel.as_uri()}/index.html#tool=pip&gpu=mi300x&with="
    words = Page(f"{link}moeferry-rocm").words
    assert words[2].startswith(
        f"moeferry[rocm] @ {channel.as_uri()}/wheels/rocm63/moeferry/moeferry-{VERSION}"
    )
    assert "must be the MPI" in Page(f"{link}moeferry-mpi").text["notes"]


def test_the_wheels_pass_the_audit_and_auditwheel_and_name_no_environment(channel):
    artifacts = gpuforge("audit", channel / "wheels")["artifacts"]
    assert artifacts and not [finding for artifact in artifacts for finding in artifact["findings"]]
    for wheel in matching(channel, "wheels/cuda129/*/*manylinux*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            assert not [name for name in archive.namelist() if b"placehold" in archive.read(name)]
    for project in ("libmoeferry", "moeferry-cuda"):  # these need no library of another wheel
        (wheel,) = channel.glob(f"wheels/cuda129/{project}/*.whl")
        shown = run(sys.executable, "-m", "auditwheel", "show", wheel).stdout
        assert '"manylinux_2_' in shown.split("tag:")[1][:20]


@pytest.mark.parametrize(
    ("variant", "machine", "verdict"),
    [
        ("cuda129", "--gpu v100 --driver 535", "native"),
        ("cuda129", "--gpu p100 --driver 535", "fails"),
        ("cuda129", "--gpu a100 --driver 11.8", "fails"),
        ("cuda129", "--gpu h100 --driver 12.4 --glibc 2.17", "unsolvable"),
        ("cuda129", "--gpu h100 --driver 12.4 --python 3.10", "unsolvable"),
        ("rocm63", "--gpu mi300x", "native"),
    ],
)
def test_verify_judges_what_uv_would_install(channel, variant, machine, verdict):
    with served(channel) as url:
        command = ["verify", "moeferry", "--solver=uv", "-c", f"{url}/wheels/{variant}", *machine.split()]
        (result,) = gpuforge(*command, status=int(verdict != "native"))["results"]
    assert result["verdict"] == verdict


# Like many, it refuses another torch than its own.
EXTENSION = {
    "setup.py": """
import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension
open("twice/built_for.py", "w").write(f"TORCH = {str(torch.__version__)!r}")
setup(name="twice", version="1.0", packages=["twice"], install_requires=["torch"],
      ext_modules=[CppExtension("twice._ops", ["ops.cpp"])], cmdclass={"build_ext": BuildExtension})
""",
    "ops.cpp": """
#include <Python.h>
#include <torch/library.h>
TORCH_LIBRARY(twice, m) {
  m.def("refuse", [](double x) -> int64_t { TORCH_CHECK(false, "not ", x, " on ", c10::Device("cuda:1")); });
}
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_ops"};
PyMODINIT_FUNC PyInit__ops() { return PyModule_Create(&module); }
""",
    "twice/__init__.py": """
import torch
from . import _ops, built_for
assert str(torch.__version__) == built_for.TORCH, "it is for another torch"
try:
    torch.ops.twice.refuse(1.5)
except RuntimeError as error:
    assert "not 1.5 on cuda:1" in str(error), error
""",
}


@pytest.mark.extended
def test_an_extension_that_fails_under_pips_torch_is_built_against_it(tmp_path, small_torch):
    write_files(tmp_path, EXTENSION)
    run(*GPUFORGE, "init", "-C", tmp_path, "--python", "3.11", cwd=ROOT)
    pins = tmp_path / "variants/pins.yaml"
    pins.write_text(re.sub(r'(pytorch_version:\s+- )".*"', r'\1"2.13"', pins.read_text()))
    done = run(*GPUFORGE, "build", "--wheels", "-C", tmp_path, cwd=ROOT, env=small_torch)
    assert "fails under pip's" in done.stderr
    (metadata,) = tmp_path.glob(
        "dist/wheels/cpu/twice/twice-1.0+cpu.torch2.13-*cp311-manylinux_2_28_x86_64.whl.metadata"
    )
    assert "Requires-Dist: torch==2.13.*" in metadata.read_text()

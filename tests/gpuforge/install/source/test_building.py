"""Builds of tiny projects, with the real backend, sandbox and compilers."""

import _ctypes
import logging
import os
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace

import psutil
import pytest

from gpuforge.errors import BadInput, GpuforgeError
from gpuforge.facts.archives import read_archive
from gpuforge.facts.built_for import read_built_for
from gpuforge.install.source import backend, build_editable, build_wheel, metadata_of, open_source
from gpuforge.install.source.needs import saved_needs
from gpuforge.install.source.workspace import Workspace
from gpuforge.pypi.pip_settings import index_flags
from gpuforge.toolchain import Torch, read_target, toolchain_for
from tests.gpuforge.install.built_wheels import new_target, site, wheel_of
from tests.server import served
from tests.support import ROOT, commit_all, git, run, wait_until, write_files

pytestmark = pytest.mark.slow

MODULE = """#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "toy"};
PyMODINIT_FUNC PyInit_toy(void) { return PyModule_Create(&module); }
"""
# As some projects do, this one falls back to compiling only if the server has answered.
PREFERS_DOWNLOAD = """
import urllib.error, urllib.request
from setuptools.command.bdist_wheel import bdist_wheel
class Download(bdist_wheel):
    def run(self):
        try:
            urllib.request.urlretrieve("{url}", self.dist_dir + "/toy-1.0-py3-none-any.whl")
        except urllib.error.HTTPError:
            super().run()
"""
SCIKIT_BUILD = """
build-system = {requires = ["scikit-build-core"], build-backend = "scikit_build_core.build"}
project = {name = "toy", version = "1.0"}
"""
FETCHING = """cmake_minimum_required(VERSION 3.24)
project(toy CUDA)
include(FetchContent)
FetchContent_Declare(size URL {url}/size.zip)
FetchContent_MakeAvailable(size)
add_library(add SHARED add.cu)
target_include_directories(add PRIVATE ${{size_SOURCE_DIR}})
install(TARGETS add DESTINATION toy)
"""


def setup_py(before="", arguments="py_modules=[]"):
    return (
        f"from setuptools import Extension, setup\n{before}\nsetup(name='toy', version='1.0', {arguments})\n"
    )


def compiling(*sources, more=""):
    return f"ext_modules=[Extension('toy', {list(sources)}, {more})]"


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    """Give an empty environment on a machine that has no GPU."""
    prefix = new_target(tmp_path_factory.mktemp("environment")).prefix
    return replace(read_target(prefix, "none"), obstacle=("no GPU is known", "Name one."))


@pytest.fixture
def project(tmp_path, request):
    """Give a folder with the test's name, which is also that of its build folder."""
    return tmp_path / request.node.originalname.removeprefix("test_")


def build(folder, target):
    with open_source(str(folder), index_flags()) as source:
        return build_wheel(source, target)


def test_build_requirements_stay_out_of_the_environment_and_never_replace_its_numpy(project, tmp_path):
    target = new_target(tmp_path / "environment")
    write_files(site(target), {"numpy.py": "", "numpy-9.dist-info/METADATA": "Name: numpy\nVersion: 9\n"})
    before = sorted(site(target).rglob("*"))
    links = [
        f"--find-links={wheel_of(write_files(tmp_path / name, {f'{name}.py': ''}), name).parent}"
        for name in ("toy_late", "toy_undeclared")
    ]
    check = "import numpy, toy_undeclared\nassert not hasattr(numpy, 'array')"
    arguments = "setup_requires=['toy_late'], install_requires=['toy-undeclared'], py_modules=['toy']"
    files = {
        "pyproject.toml": '[build-system]\nrequires = ["numpy<2"]',
        "setup.py": setup_py(check, arguments),
        "toy.py": "",
    }
    write_files(project, files)
    with open_source(str(project), [*index_flags(), *links]) as source:
        assert metadata_of(source, target).requires == ("toy-undeclared",)
        assert (Workspace(source, target, False).overlay / "toy_late.py").exists()
        assert "toy.py" in zipfile.ZipFile(build_wheel(source, target)).namelist()
    assert sorted(site(target).rglob("*")) == before
    assert sorted(path.name for path in project.iterdir()) == sorted(files)


@pytest.mark.parametrize(
    "files",
    [{"setup.py": "import torch"}, {"pyproject.toml": '[build-system]\nrequires = ["torch==2.1"]'}],
)
def test_a_project_that_needs_torch_says_how_to_get_it(project, target, files):
    with pytest.raises(BadInput, match="gpuforge install torch"):
        build(write_files(project, files), target)


def test_an_unknown_module_is_named_and_not_fetched(project, target):
    with pytest.raises(GpuforgeError, match=r"(?s)module toy_unheard_of is missing.*Full log: /.*build\.log"):
        build(write_files(project, {"setup.py": "import toy_unheard_of"}), target)


def test_a_missing_include_gets_a_flag_and_the_units_are_counted(project, target, caplog):
    caplog.set_level(logging.INFO)
    files = {"toy.c": MODULE, "old.cpp": "#include <cstddef>\nstd::array<int, 1> numbers;\n"}
    write_files(project, files | {"setup.py": setup_py(arguments=compiling(*files))})
    assert read_archive(build(project, target)).binaries
    assert "2 units done, 0 left" in caplog.text


@pytest.mark.parametrize("has_sandbox", [True, False])
def test_a_setup_py_that_prefers_a_download_compiles(project, target, tmp_path, monkeypatch, has_sandbox):
    monkeypatch.setattr(backend, "has_sandbox", lambda: has_sandbox)
    prebuilt = wheel_of(write_files(tmp_path / "prebuilt", {"downloaded.py": ""}))
    with served(prebuilt.parent) as url:
        script = PREFERS_DOWNLOAD.format(url=f"{url}/{prebuilt.name}")
        arguments = compiling("toy.c") + ", cmdclass={'bdist_wheel': Download}"
        wheel = build(
            write_files(project, {"toy.c": MODULE, "setup.py": setup_py(script, arguments)}), target
        )
    assert read_archive(wheel).binaries and "downloaded.py" not in zipfile.ZipFile(wheel).namelist()


@pytest.mark.extended
def test_a_build_that_must_download_gets_the_network_but_passes_off_no_binary(project, target, tmp_path):
    site = write_files(tmp_path / "site", {"table.py": "SIZE = 1"})
    shutil.copy("/bin/true", site / "prebuilt.so")
    with served(site) as url:

        def downloading(name):
            script = f"import urllib.request\nurllib.request.urlretrieve('{url}/{name}', 'toy/{name}')"
            arguments = "packages=['toy'], package_data={'toy': ['*.so']}"
            return write_files(project, {"toy/__init__.py": "", "setup.py": setup_py(script, arguments)})

        assert zipfile.ZipFile(build(downloading("table.py"), target)).read("toy/table.py") == b"SIZE = 1"
        with pytest.raises(GpuforgeError, match=r"compiled nothing, and took prebuilt\.so"):
            build(downloading("prebuilt.so"), target)


@pytest.mark.extended
def test_a_build_that_runs_out_of_memory_gets_fewer_jobs(project, target, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("MAX_JOBS", "4")
    script = "import os\nif int(os.environ['MAX_JOBS']) > 2:\n    os.kill(os.getpid(), 9)"
    assert build(write_files(project, {"setup.py": setup_py(script)}), target).exists()
    assert caplog.text.count("ran out of memory") == 1


@pytest.mark.extended
def test_a_copy_of_a_checkout_has_its_tags_and_what_lies_above_the_project(project, target):
    script = "import os\nassert [*os.popen('git describe --tags --dirty')] == [*open('../TAG')]"
    commit_all(write_files(project, {"TAG": "v7\n", "python/setup.py": setup_py(script)}))
    git(project, "tag", "v7")
    assert build(project / "python", target).exists()


@pytest.mark.extended
def test_only_the_user_lets_a_project_out_of_the_sandbox(project, target, tmp_path, monkeypatch):
    library = shutil.copy(_ctypes.__file__, tmp_path / "libhidden.so")
    write_files(project, {"setup.py": setup_py(f"import ctypes\nctypes.CDLL('{library}')")})
    with pytest.raises(GpuforgeError, match="GPUFORGE_SANDBOX=0"):
        build(project, target)
    monkeypatch.setenv("GPUFORGE_SANDBOX", "0")
    assert build(project, target).exists()


@pytest.mark.extended
def test_an_environment_that_does_not_load_in_the_sandbox_builds_without_it(project, tmp_path):
    target = new_target(tmp_path / "environment")
    library = shutil.copy(_ctypes.__file__, tmp_path / "libhidden.so")
    write_files(site(target), {"torch/__init__.py": f"import ctypes\nctypes.CDLL('{library}')"})
    target = replace(target, torch=Torch("2.11.0", "cpu", None, True, site(target) / "torch"))
    assert build(write_files(project, {"setup.py": setup_py("import torch")}), target).exists()


@pytest.mark.extended
def test_a_build_with_the_network_finds_no_wheel_and_keeps_its_warnings(project, target, tmp_path, recwarn):
    with served(write_files(tmp_path / "site", {"toy.whl": "", "data.txt": ""})) as url:
        script = f"""
import requests, warnings
warnings.warn("for the authors")
assert [requests.get("{url}/" + name).status_code for name in ("toy.whl", "data.txt")] == [404, 200]
"""
        assert build(write_files(project, {"setup.py": setup_py(script)}), target).exists()
    assert not [warning for warning in recwarn if "for the authors" in str(warning.message)]


@pytest.mark.extended
def test_a_build_that_compiles_passes_off_no_downloaded_extension_of_torch(project, target, tmp_path):
    code = "namespace c10 { void check(); }\nvoid go() { c10::check(); }"
    write_files(tmp_path / "site", {"ops.cpp": code})
    run(
        "g++", "-shared", "-fPIC", "-fno-ident", "-nostdlib", "ops.cpp", "-o", "ops.so", cwd=tmp_path / "site"
    )
    arguments = compiling("toy.c", "own.cpp") + ", packages=['ops'], package_data={'ops': ['*.so']}"
    files = {"toy.c": MODULE, "own.cpp": code, "ops/__init__.py": ""}
    with served(tmp_path / "site") as url:
        script = f"import urllib.request\nurllib.request.urlretrieve('{url}/ops.so', 'ops/ops.so')"
        with pytest.raises(GpuforgeError, match=r"\w took ops\.so from elsewhere"):
            build(write_files(project, files | {"setup.py": setup_py(script, arguments)}), target)
        script = script.replace("ops/ops.so", "unused")
        assert build(write_files(project, {"setup.py": setup_py(script, arguments)}), target).exists()


@pytest.mark.extended
def test_a_hard_coded_nvcc_is_the_toolchains(project, tmp_path):
    command = "/usr/local/cuda/bin/nvcc -shared -Xcompiler -fPIC add.cu -o toy/add.so"
    script = f"import os\nassert not os.system('{command}')"
    arguments = "packages=['toy'], package_data={'toy': ['*.so']}"
    files = {
        "add.cu": "__global__ void add() {}",
        "toy/__init__.py": "",
        "setup.py": setup_py(script, arguments),
    }
    wheel = build(write_files(project, files), new_target(tmp_path / "environment"))
    assert read_archive(wheel).binaries[0].code


@pytest.mark.extended
def test_with_no_sandbox_a_build_that_runs_another_nvcc_fails(project, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUFORGE_SANDBOX", "0")
    target = new_target(tmp_path / "environment")
    other = next(toolchain_for(target).prefix.glob("build/bin/real-nvcc"))

    def building(nvcc):
        script = f"import os\nassert not os.system('{nvcc} -c add.cu -o kernels/add.o')"
        arguments = "packages=['kernels'], package_data={'kernels': ['*.cu']}"
        kernel = "__global__ void add() {}"
        files = {"add.cu": kernel, "kernels/add.cu": kernel, "setup.py": setup_py(script, arguments)}
        return build(write_files(project, files), target)

    assert building("nvcc").exists()
    with pytest.raises(GpuforgeError, match="an nvcc other than"):
        building(other)


@pytest.mark.extended
def test_a_git_url_is_built_with_its_submodules_also_if_setup_py_updates_them(project, target, tmp_path):
    (tmp_path / "site").mkdir()
    script = "import os\nassert not os.system('git submodule update --init && test -f lib/part.txt')"
    with served(tmp_path / "site") as url:

        def publish(checkout):
            commit_all(checkout)
            git(tmp_path / "site", "clone", "--bare", checkout, f"{checkout.name}.git")
            git(tmp_path / "site" / f"{checkout.name}.git", "update-server-info")
            return f"{url}/{checkout.name}.git"

        git(write_files(project, {"setup.py": setup_py(script)}), "init")
        git(project, "submodule", "add", publish(write_files(tmp_path / "part", {"part.txt": ""})), "lib")
        with open_source(f"git+{publish(project)}#egg=toy", index_flags()) as source:
            assert build_wheel(source, target).exists()
            assert not saved_needs(Workspace(source, target, in_place=False).needs_file)  # at the first try


@pytest.mark.extended
def test_cmake_gets_its_download_and_compiles_for_the_targets_gpu(project, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    site = tmp_path / "site"
    shutil.make_archive(str(site / "size"), "zip", write_files(site / "size", {"size.h": "#define SIZE 1\n"}))
    with served(site) as url:
        files = {
            "pyproject.toml": SCIKIT_BUILD,
            "CMakeLists.txt": FETCHING.format(url=url),
            "add.cu": '#include "size.h"\n__global__ void add(int *x) { *x += SIZE; }',
        }
        wheel = build(write_files(project, files), new_target(tmp_path / "environment"))
    assert [str(arch) for arch in read_archive(wheel).binaries[0].code.archs] == ["sm_90"]
    assert "0 left" in caplog.text


@pytest.mark.extended
def test_a_missing_library_is_fetched(project, target):
    source = f"#include <zlib.h>\nconst char *version(void) {{ return zlibVersion(); }}\n{MODULE}"
    write_files(
        project, {"toy.c": source, "setup.py": setup_py(arguments=compiling("toy.c", more="libraries=['z']"))}
    )
    assert any("libz" in name for name in read_archive(build(project, target)).binaries[0].needed)


@pytest.mark.extended
@pytest.mark.parametrize("builder", [build_wheel, build_editable])
def test_a_build_that_leaves_its_kernels_out_fails(project, tmp_path, builder):
    files = {
        "toy.c": MODULE,
        "add.cu": "__global__ void add() {}",
        "setup.py": setup_py(arguments=compiling("toy.c")),
    }
    with (
        open_source(str(write_files(project, files)), index_flags()) as source,
        pytest.raises(GpuforgeError, match=r"kernels such as add\.cu, and its build compiled none"),
    ):
        builder(source, new_target(tmp_path / "environment"))


@pytest.mark.extended
def test_a_setup_py_that_asks_nvidia_smi_hears_of_the_targets_gpu(project, tmp_path):
    script = """import os
major, minor = os.popen("nvidia-smi --query-gpu=compute_cap --format=csv,noheader").read().strip().split(".")
assert (major, minor) == ("9", "0")
assert not os.system(f"nvcc -arch=sm_{major}{minor} -shared -Xcompiler -fPIC add.cu -o toy/add.so")
"""
    files = {"add.cu": "__global__ void add() {}", "toy/__init__.py": ""}
    files["setup.py"] = setup_py(script, "packages=['toy'], package_data={'toy': ['*.so']}")
    with open_source(str(write_files(project, files)), index_flags()) as source:
        wheel = build_editable(source, new_target(tmp_path / "environment"))
    assert read_built_for(wheel).architectures == ("sm_90",)


@pytest.mark.extended
def test_a_killed_build_leaves_no_process_and_goes_on_from_the_cache(project, target, monkeypatch):
    wait = """
import os, time
from setuptools.command.build_ext import build_ext
class Wait(build_ext):
    def run(self):
        super().run()
        print("compiled")
        time.sleep(int(os.environ["TOY_WAIT"]))
"""
    arguments = compiling("toy.c") + ", cmdclass={'build_ext': Wait}"
    write_files(
        project, {"toy.c": f'{MODULE}char *place = "{project}";', "setup.py": setup_py(wait, arguments)}
    )
    script = f"""
from pathlib import Path
from gpuforge.install.source import build_wheel, open_source
from gpuforge.toolchain import read_target
with open_source({str(project)!r}, {index_flags()}) as source:
    build_wheel(source, read_target(Path({str(target.prefix)!r}), "none"))
"""
    with open_source(str(project)) as source:
        workspace = Workspace(source, target, in_place=False)
    workspace.log.unlink(missing_ok=True)
    first = subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, env=os.environ | {"TOY_WAIT": "600"})
    wait_until(lambda: workspace.log.exists() and "compiled" in workspace.log.read_text(), "the compile")
    children = psutil.Process(first.pid).children(recursive=True)
    first.kill()
    first.wait()
    wait_until(
        lambda: not any(child.is_running() and child.status() != "zombie" for child in children), "their end"
    )
    assert "cache_miss" in workspace.statistics.read_text()
    run(sys.executable, "-c", script, cwd=ROOT, env={"TOY_WAIT": "0"})
    assert "preprocessed_cache_hit" in workspace.statistics.read_text()

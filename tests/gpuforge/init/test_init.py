"""What `gpuforge init` makes of a project's files. The real builder renders each recipe."""

import json
import tomllib

import pytest

from gpuforge.errors import BadInput
from gpuforge.init.cmake import read_commands
from gpuforge.init.files import draft_packaging
from gpuforge.init.options import InitOptions
from gpuforge.init.switches import find_switches
from gpuforge.plan.builds import make_plan
from gpuforge.project import Project
from tests.support import GPUFORGE, ROOT, commit_all, run, write_files

INSTALL = "add_library(x x.cu)\ninstall(TARGETS x)\n"
CUDA = f"project(x VERSION 1.0 LANGUAGES CXX CUDA)\n{INSTALL}"
BOTH = f"""project(x VERSION 1.0 LANGUAGES CXX)
option(X_CUDA "" ON)
option(X_HIP "" OFF)
if(X_CUDA)
  enable_language(CUDA)
  find_package(NCCL)
elseif(X_HIP)
  enable_language(HIP)
endif()
{INSTALL}"""


def adopt(root, backends=None):
    return draft_packaging(Project(root, root / "dist"), InitOptions(backends))


class Adopted:
    def __init__(self, root, cmake, files=None, backends=None):
        write_files(root, {"CMakeLists.txt": cmake, **(files or {})})
        adoption = adopt(root, backends)
        self.files, self.found, self.notes = adoption.files, adoption.found, "\n".join(adoption.notes)
        builds = make_plan(Project(write_files(root, self.files), root / "dist")).builds
        self.outputs = {f"{build.output.name}/{build.variant_names[0]}": build.output for build in builds}
        run("bash", "-n", root / "recipe/build.sh")


def test_each_back_end_gets_builds_of_one_package_and_a_name_to_ask_by(tmp_path):
    project = Adopted(tmp_path, BOTH)
    ranked = sorted(project.outputs, key=lambda key: project.outputs[key].recipe["build"]["number"])
    assert [key for key in ranked if key.startswith("x/")] == [
        "x/rocm63",
        "x/rocm72",
        "x/cpu",
        "x/cuda129",
        "x/cuda130",
    ]
    assert {key for key in ranked if "-" in key} == {
        "x-cuda/cuda129",
        "x-cuda/cuda130",
        "x-rocm/rocm63",
        "x-rocm/rocm72",
    }
    assert "-DX_CUDA=OFF -DX_HIP=ON" in project.files["recipe/build.sh"]
    assert [key for key, output in project.outputs.items() if "nccl" in output.host_specs] == [
        "x/cuda129",
        "x/cuda130",
    ]


@pytest.mark.parametrize(
    ("backends", "variants"), [("cuda", "cuda129 cuda130"), ("ROCm", "rocm63 rocm72"), ("cpu", "cpu")]
)
def test_one_back_end_may_stand_alone(tmp_path, backends, variants):
    outputs = Adopted(tmp_path, BOTH, backends=backends).outputs
    assert sorted({key.partition("/")[2] for key in outputs}) == variants.split()


@pytest.mark.parametrize(
    ("cmake", "flags"),
    [
        (
            "if(NOT CPU_ONLY) enable_language(CUDA) endif()",
            {"cpu": "-DCPU_ONLY=ON", "cuda": "-DCPU_ONLY=OFF"},
        ),
        (
            'option(AMD "") if(AMD) enable_language(HIP) else() enable_language(CUDA) endif()',
            {"cuda": "-DAMD=OFF", "rocm": "-DAMD=ON"},
        ),
        ("if(UNIX AND (GPU)) enable_language(CUDA) endif()", {"cpu": "-DGPU=OFF", "cuda": "-DGPU=ON"}),
        ("if(CMAKE_CUDA_COMPILER) enable_language(CUDA) endif()", {"cpu": "", "cuda": ""}),
        (
            'option(GPU "") set(ALL CXX) if(GPU) list(APPEND ALL CUDA) endif() project(x LANGUAGES ${ALL})',
            {"cpu": "-DGPU=OFF", "cuda": "-DGPU=ON"},
        ),
        (
            'option(AMD "") if(AMD) set(ONE HIP) else() set(ONE CUDA) endif() enable_language(${ONE})',
            {"cuda": "-DAMD=OFF", "rocm": "-DAMD=ON"},
        ),
        (
            'set(ONE CUDA CACHE STRING "") set_property(CACHE ONE PROPERTY STRINGS CUDA HIP)'
            " enable_language(${ONE})",
            {"cuda": "-DONE=CUDA", "rocm": "-DONE=HIP"},
        ),
        ("set(ALL CXX CUDA) project(x ${ALL})", {"cuda": ""}),
    ],
)
def test_the_options_that_turn_each_back_end_on_are_found(tmp_path, cmake, flags):
    switches = find_switches(read_commands(write_files(tmp_path, {"CMakeLists.txt": cmake})))
    assert {backend: " ".join(switches.flags(backend)) for backend in switches.settings} == flags


@pytest.mark.parametrize(
    ("text", "spdx"),
    [((ROOT / "LICENSE").read_text(), "MIT"), ("Ours alone. json.hpp is under the MIT License", "")],
    ids=["mit", "own"],
)
def test_a_licence_is_named_only_if_the_file_is_that_licence(tmp_path, text, spdx):
    assert Adopted(tmp_path, CUDA, {"LICENSE": text}).found.license == spdx


def test_a_version_that_moves_on_in_cmake_fails_the_build(tmp_path):
    Adopted(tmp_path, CUDA)
    done = run("bash", "recipe/build.sh", cwd=tmp_path, env={"PKG_VERSION": "1"}, status=1)
    assert "1, is not in CMakeLists.txt" in done.stderr


def test_a_back_end_that_is_chosen_by_a_string_gets_that_string(tmp_path):
    cmake = f"""project(x VERSION 1)
    set(X_GPU "CUDA" CACHE STRING "")
    set_property(CACHE X_GPU PROPERTY STRINGS NONE CUDA HIP)
    if(X_GPU STREQUAL "CUDA")
      enable_language(CUDA)
    elseif("${{X_GPU}}" STREQUAL "HIP")
      enable_language(HIP)
    endif()
    {INSTALL}"""
    script = Adopted(tmp_path, cmake).files["recipe/build.sh"]
    assert all(f"(-DX_GPU={value})" in script for value in ("NONE", "CUDA", "HIP"))


@pytest.mark.parametrize(
    ("call", "specs"),
    [
        ("find_package(gRPC CONFIG REQUIRED)", ["libgrpc", "libprotobuf", "libabseil", "zlib"]),
        ("FIND_PACKAGE(\n  Protobuf # why\n)", ["libprotobuf"]),
        ("find_package(MPI)", ["mpich"]),
        ("find_package(Torch REQUIRED)", ["libtorch 2.10.* cuda12*"]),
        ("find_package(ibverbs)", ["rdma-core"]),
        ("find_library(VERBS NAMES ibverbs REQUIRED)", ["rdma-core"]),
        ("pkg_check_modules(V REQUIRED libibverbs>=1.1)", ["rdma-core"]),
        ("list(APPEND LIBS CUDA::cufft)", ["libcufft-dev"]),
        ("target_link_libraries(x CUDA::cublas CUDA::cudart)", ["libcublas-dev", "cuda-cudart-dev"]),
    ],
)
def test_what_cmake_looks_for_comes_from_conda_forge(tmp_path, call, specs):
    project = Adopted(tmp_path, CUDA + "add_subdirectory(lib)", {"lib/CMakeLists.txt": call})
    assert set(specs) <= set(project.outputs["x/cuda129"].host_specs)


def test_comments_strings_and_tests_ask_for_nothing(tmp_path):
    cmake = """# find_package(MPI)
    #[[ find_package(gRPC) ]]
    message("find_package(Torch) :)")
    if(BUILD_TESTING)
      find_package(GTest)
    endif()"""
    project = Adopted(tmp_path, CUDA + cmake)
    assert project.found.requirements == () and "GTest" not in project.notes


@pytest.mark.parametrize(
    ("cmake", "files", "backends", "note"),
    [
        (CUDA + "find_package(Obscure)", {}, None, "CMakeLists.txt:4: no package is known for Obscure"),
        (
            CUDA + 'option(M "")\nif(M)\nfind_package(MPI)\nendif()',
            {},
            None,
            "MPI is left out, because of the value of M",
        ),
        ("project(x VERSION ${FROM_GIT} LANGUAGES CUDA)", {}, None, "Replace 0.0.0"),
        ("project(x LANGUAGES CUDA)", {}, None, "Nothing is installed"),
        (CUDA, {}, "cpu,cuda", "No option turns off CUDA, so cpu cannot build"),
        (CUDA, {}, "rocm", "Nothing enables the language HIP"),
        (CUDA, {"amd/x.cpp": "#include <hip/hip_runtime.h>"}, None, "amd/x.cpp has HIP code, but no way"),
        ("project(x CXX)", {"x.cu": ""}, None, "x.cu is CUDA code, and it is not plain what turns it on"),
        (CUDA + "add_compile_options(-arch=sm_80)", {}, None, "gives the compiler architectures itself"),
    ],
)
def test_it_says_what_it_could_not_work_out(tmp_path, cmake, files, backends, note):
    assert note in Adopted(tmp_path, cmake, files, backends).notes


def test_variables_are_filled_in_and_names_made_fit_for_conda(tmp_path):
    cmake = 'include(Version)\nproject("My Lib++" VERSION ${MAJOR}.10 LANGUAGES CUDA)'
    output = Adopted(tmp_path, cmake, {"cmake/Version.cmake": "set(MAJOR 2)"}).outputs["my-lib/cuda129"]
    assert output.version == "2.10"


@pytest.mark.parametrize(
    "text", ['${{ env.get("HOME") }} {% if %}', "a: b # c 'd' \\ é 👨\u200d🔬", "no", "1.10"]
)
def test_a_description_stays_text(tmp_path, text):
    project = Adopted(tmp_path, f"project(x DESCRIPTION [==[{text}]==] LANGUAGES CUDA)")
    assert project.outputs["x/cuda129"].recipe["about"]["summary"] == text


def test_a_python_project_is_built_by_pip_with_its_requirements(tmp_path):
    pyproject = """[build-system]
    requires = ["scikit-build-core>=0.10", "cmake", "torch"]
    build-backend = "scikit_build_core.build"
    [project]
    name = "Fast_X"
    version = "3.0"
    dependencies = ["numpy>=2", "tomli; python_version < '3.11'"]"""
    project = Adopted(tmp_path, "project(${SKBUILD_PROJECT_NAME} CUDA)", {"pyproject.toml": pyproject})
    output = project.outputs["fast_x/cuda129"]
    assert output.version == "3.0" and "_py313h" in output.build
    assert {"scikit-build-core >=0.10", "pytorch 2.10.* cuda12*"} <= set(output.host_specs)
    assert "numpy >=2" in output.run_specs and "tomli" not in output.run_specs
    script = project.files["recipe/build.sh"]
    assert "pip install ." in script and "cmake --build" not in script
    toolchain = project.files["recipe/toolchain.sh"]
    line = next(line for line in toolchain.splitlines() if "TORCH_CUDA_ARCH_LIST=" in line)
    spelt = run(
        "bash", "-c", f"{line}; echo $TORCH_CUDA_ARCH_LIST", env={"CUDA_ARCHS": "80-real;90a-real;120"}
    )
    assert spelt.stdout == "8.0;9.0a;12.0+PTX\n"


@pytest.mark.parametrize(
    ("cmake", "backends", "message"),
    [
        ("add_library(x)", None, "no project"),
        ("project(x\n", None, "CMakeLists.txt:1: the brackets"),
        ("project(${UNKNOWN})", None, "--name"),
        (CUDA, "cuda,rcom", "Did you mean rocm"),
        (CUDA, "", "not a back end"),
    ],
)
def test_bad_input_is_refused(tmp_path, cmake, backends, message):
    with pytest.raises(BadInput, match=message):
        Adopted(tmp_path, cmake, backends=backends)


def test_a_pyproject_of_the_wrong_shape_is_refused(tmp_path):
    with pytest.raises(BadInput, match=r"project\.urls is not a table"):
        Adopted(tmp_path, CUDA, {"pyproject.toml": 'project = { name = "x", urls = ["a"] }'})


def test_nothing_is_overwritten(tmp_path):
    mine = {"CMakeLists.txt": CUDA, "pixi.toml": "# mine", "variants/cuda130.yaml": "# mine"}
    write_files(tmp_path, mine)
    first, second = (
        json.loads(run(*GPUFORGE, "init", "--json", "-C", tmp_path, cwd=ROOT).stdout) for _ in "12"
    )
    assert sorted(first["kept"]) == ["pixi.toml", "variants/cuda130.yaml"] and second["written"] == []
    assert all((tmp_path / name).read_text() == text for name, text in mine.items())
    run(*GPUFORGE, "ci", "--check", "-C", tmp_path, cwd=ROOT)


def test_a_project_with_a_recipe_keeps_its_matrix(toy):
    files = adopt(toy.root).files
    assert sorted(files) == [".github/workflows/packages.yml", "pixi.toml"]
    assert tomllib.loads(files["pixi.toml"])["pypi-dependencies"] == {"gpuforge": {"path": str(ROOT)}}


@pytest.mark.parametrize(
    ("makefile", "remote", "name"),
    [
        ("libhalve.so: a.cu\n\tnvcc -shared -o $@ $<\n", False, "halve"),
        ("OUT = bin/halve\nall: $(OUT)\n$(OUT): a.cu\n\tnvcc $< -o $@\n", False, "halve"),
        ("all: one two\none two: a.cu\n\tnvcc $< -o $@\n", False, "checkout"),
        ("main: a.cu\n\tnvcc $< -o $@\n", False, "checkout"),
        ("clean:\n\trm -f halve\nhalve: a.cu\n\tnvcc $< -o $@\n", False, "checkout"),
        ("halve: a.cu\n\tnvcc $< -o $@\n", True, "checkout"),
    ],
)
def test_a_makefile_project_is_named_after_its_clone_or_else_its_one_product(
    tmp_path, makefile, remote, name
):
    root = write_files(tmp_path / "checkout", {"Makefile": makefile, "a.cu": ""})
    if remote:
        commit_all(root)
        run("git", "remote", "add", "origin", tmp_path / "upstream", cwd=root)
    assert adopt(root).found.name == name


def test_a_byte_order_mark_changes_nothing(tmp_path):
    files = {
        "CMakeLists.txt": "project(x LANGUAGES CUDA)",
        "LICENSE": (ROOT / "LICENSE").read_text(),
        "setup.py": "from setuptools import setup\nsetup(name='x')",
        "pyproject.toml": "[build-system]\nrequires = ['setuptools']",
        "x/__init__.py": "__version__ = '2.5'",
    }
    plain = adopt(write_files(tmp_path / "plain", files))
    marked = adopt(write_files(tmp_path / "marked", {name: f"\ufeff{text}" for name, text in files.items()}))
    assert plain.found.version == "2.5" and marked == plain


def test_a_new_project_builds_in_the_sandbox(tmp_path):
    assert tomllib.loads(Adopted(tmp_path, CUDA).files["gpuforge.toml"]) == {"sandbox": True}


def test_tracked_files_are_built_even_where_they_are_ignored(tmp_path):
    tracked = {"CMakeLists.txt", "x.cu", "include/core.h", "include/x.h", "device/a.cu", "device/more/b.cu"}
    write_files(tmp_path, dict.fromkeys(tracked, "") | {"CMakeLists.txt": CUDA})
    commit_all(tmp_path)
    write_files(tmp_path, {".gitignore": "core.*\ndevice/\n", "include/core.123": "a dump"})
    files = adopt(tmp_path).files
    assert "          - device/\n          - include/core.h\n" in files["recipe/recipe.yaml"].replace('"', "")
    build = make_plan(Project(write_files(tmp_path, files), tmp_path / "dist")).builds[0]
    assert {path.relative_to(tmp_path).as_posix() for path in build.inputs.sources} == tracked

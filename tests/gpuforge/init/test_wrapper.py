"""What recipe/compiler.sh passes on. `echo` stands for the compiler; test_projects.py uses real ones."""

import pytest

from tests.support import ROOT, run

WRAPPER = ROOT / "gpuforge/gpu/helpers/compiler.sh"
ENV = {
    "PREFIX": "/host",
    "CUDA_HOME": "/kit",
    "CUDA_ARCHS": "80-real;90",
    "ROCM_ARCHS": "gfx90a;gfx942",
    "CCACHE_DIR": "",
}
VARIANT = "compute_80,code=sm_80 compute_90,code=sm_90 compute_90,code=compute_90"


def passed(kind, command, **env):
    return run("bash", WRAPPER, kind, "/bin/echo", *command.split(), env=ENV | env).stdout.split()


@pytest.mark.parametrize(
    ("flags", "targets"),
    [
        ("", VARIANT),
        ("-arch=native", VARIANT),
        ("-arch sm_35 -code sm_35", VARIANT),
        ("--generate-code=arch=compute_86,code=[compute_86,sm_86]", VARIANT),
        ("-gencode=arch=compute_90a,code=sm_90a", "compute_90a,code=sm_90a"),
        (
            "-arch=sm_75 -gencode arch=compute_90a,code=sm_90a",
            VARIANT.replace("90,code=sm_90", "90a,code=sm_90a"),
        ),
        ("-ptx -arch=native", "sm_80"),
        ("-cubin -arch=sm_86", "sm_86"),
    ],
)
def test_nvcc_gets_the_variants_architectures_unless_the_file_is_for_a_specific_one(flags, targets):
    words = passed("nvcc", f"{flags} -c k.cu")
    assert " ".join(word.partition("arch=")[2] for word in words if "arch=" in word) == targets


def test_clang_gets_the_variants_architectures_only_for_hip():
    words = passed("clang", "-x hip --offload-arch=native -c k.cpp")
    assert [word for word in words if "offload" in word] == ["--offload-arch=gfx90a", "--offload-arch=gfx942"]
    assert not [word for word in passed("clang", "-c plain.cpp") if "offload" in word]


def test_the_build_machines_processor_and_toolkits_are_left_out():
    words = passed("host", "-march=native -I/usr/local/cuda-12.1/include -L/opt/rocm/hip/lib -c a.c")
    assert words[:3] == ["-mtune=generic", "-I/kit/include", "-L/host/lib"]


def test_extra_flags_go_only_where_they_apply():
    extra = {"EXTRA_FLAGS": "-std=c++17 -ldl -Wno-error=shadow"}
    assert set(extra["EXTRA_FLAGS"].split()) & set(passed("nvcc", "-c k.cu", **extra)) == {"-std=c++17"}
    assert set(extra["EXTRA_FLAGS"].split()) & set(passed("host", "a.o -o a", **extra)) == {
        "-ldl",
        "-Wno-error=shadow",
    }

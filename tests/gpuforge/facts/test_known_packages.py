"""Which package the tables name for a header, a library or the like."""

import pytest

from gpuforge.facts.known_packages import known_provider


@pytest.mark.parametrize(
    ("kind", "name", "package"),
    [
        ("header", "rccl/rccl.h", "rccl"),
        ("cmake", "RCCL", "rccl"),
        ("cmake", "rocthrust", "rocthrust"),
        ("header", "thrust/sort.h", "cuda-cccl"),
        ("header", "roctx.h", "roctracer"),
        ("library", "rocprofiler-sdk-roctx", "rocprofiler-sdk"),
        ("header", "cublasmp.h", "libcublasmp-dev"),
        ("pypi", "nvidia-cublasmp-cu13", "libcublasmp-dev"),
        ("header", "cublasLt.h", "libcublas-dev"),
        ("header", "cusolverMp.h", "libcusolvermp-dev"),
        ("header", "cusolverMg.h", "libcusolver-dev"),
        ("header", "device_host_transport/nvshmem_constants.h", "libnvshmem-dev"),
        ("header", "host/nvshmem_api.h", "libnvshmem-dev"),
        ("library", "nvshmem", "libnvshmem-static"),
    ],
)
def test_a_gpu_librarys_file_has_its_package(kind, name, package):
    assert known_provider(kind, name).name == package


def test_hipify_is_a_build_tool_of_rocm_variants():
    known = known_provider("program", "hipify-perl")
    assert (known.name, known.tool, known.backend) == ("hipify", True, "rocm")


def test_another_toolkits_package_is_named_where_the_back_end_has_none():
    assert known_provider("header", "nccl.h", "rocm").backend == "cuda"

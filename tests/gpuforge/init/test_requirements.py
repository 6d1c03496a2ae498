"""The packages for what a dry build has looked for."""

import pytest

from gpuforge.init.requirements import Providers, located_by_variables
from gpuforge.probe.cmake_trace import Command
from gpuforge.probe.headers import Headers
from gpuforge.probe.options import Option
from tests.gpuforge.drafts import call, observation


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("find_package gRPC CONFIG REQUIRED", "libgrpc libprotobuf libabseil zlib"),
        ("find_package MPI", "mpi"),
        ("find_package Torch REQUIRED", "libtorch"),
        ("find_package Threads", ""),
        ("find_library VERBS NAMES ibverbs REQUIRED", "rdma-core"),
        ("find_library FROB frob PATHS /opt/frob PATH_SUFFIXES png", ""),
        ("pkg_check_modules V REQUIRED libibverbs>=1.1", "rdma-core"),
        ("target_link_libraries x CUDA::cublas", "libcublas-dev"),
        ("find_program HIPIFY hipify-perl PATHS /opt/rocm/bin", "hipify"),
        ("find_program DUMP NAMES frob xxd", "vim"),
        ("find_program LAUNCHER mpicc", ""),
        ("find_package hipcub", "hipcub rocprim"),
        ("check_include_file_cxx infiniband/verbs.h HAVE_VERBS", "rdma-core"),
        ("check_include_files stdio.h omp.h numa.h HAVE_ALL", "libnuma"),
        ("check_symbol_exists MPI_Init mpi.h HAVE_MPI", "mpi"),
        ("check_library_exists ibverbs ibv_open_device /lib HAVE_VERBS", "rdma-core"),
        ("check_library_exists m sin /lib HAVE_M", ""),
        ("find_path EIGEN Eigen/Core PATHS third_party", ""),
        ("message find_package(Torch)", ""),
    ],
)
def test_what_cmake_looks_for_comes_from_conda_forge(command, names):
    name, *args = command.split()
    seen = observation(trace=[Command(name, tuple(args), "CMakeLists.txt", 1)])
    assert {need.name for need in Providers([], []).to_configure(seen, [])} == set(names.split())


def test_a_tool_goes_where_the_build_has_looked_for_it():
    seen = observation(programs={"cmake", "mpicc", "xxd"}, missing_host_programs={"hipify-perl"})
    needs = Providers([], []).to_configure(seen, [])
    assert [(need.name, need.is_tool) for need in needs] == [("vim", True), ("hipify", False)]


def test_every_missing_header_and_linked_library_gets_its_package():
    seen = observation(
        calls=[call("cc a.o -lnvidia-ml -lcufft -lm")], headers=Headers(frozenset(), ("hwloc.h",))
    )
    needs, unknown = Providers([], []).to_compile(seen)
    backends = {need.name: need.backend for need in needs}
    assert backends == {"cuda-nvml-dev": "cuda", "libcufft-dev": "cuda", "libhwloc": ""}
    assert not unknown


@pytest.mark.parametrize(("backend", "package"), [("cuda", "cuda-cccl"), ("rocm", "rocthrust")])
def test_a_header_that_two_toolkits_have_comes_from_the_variants_own(backend, package):
    seen = observation(headers=Headers(frozenset(), ("thrust/sort.h",)))
    needs, _ = Providers([], [], backend).to_compile(seen)
    assert (needs[0].name, needs[0].backend) == (package, backend)


def test_a_variable_for_a_known_packages_folder_gets_the_host_environment():
    options = [Option("environment", name) for name in ("X_NCCL_ROOT", "CUDA_HOME", "FROB_DIR")]
    ((needs, setting),) = located_by_variables(observation(options=options))
    assert (needs[0].name, str(setting)) == ("nccl", "X_NCCL_ROOT=$PREFIX")

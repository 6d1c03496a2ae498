"""The optional parts that a package can have, and be split into."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class OptionalPart:
    """A dependency that users may not want, such as torch or MPI, and how to see that a file needs it."""

    name: str  # its output is NAME-name
    title: str
    libraries: Mapping[str, str]  # a pattern for a library's name, up to .so, with the package that has it
    modules: Mapping[str, str]  # a top-level Python module, likewise
    packages: tuple[str, ...]  # any others that the core must install without
    words: str  # a pattern for how the names of build switches call it
    companions: tuple[str, ...] = ()  # packages that come with it, and that a core may also use by itself
    marks: tuple[bytes, ...] = ()  # bytes that show a binary to be a plugin for it
    choices: Mapping[str, str] = field(default_factory=dict)  # its implementations, each with its pin
    built_against: tuple[str, ...] = ()  # the packages by which a recipe's host asks for it
    # Bytes of a binary that uses it without linking it: a symbol, or a text from inside a static copy.
    traces: tuple[bytes, ...] = ()

    @property
    def own_packages(self) -> set[str]:
        """The packages that only this part's output may require."""
        return {*self.libraries.values(), *self.modules.values(), *self.packages, *self.choices}

    def package_of_library(self, soname: str) -> str:
        """Return the package that has a library of this part, or nothing for any other library."""
        stem = soname.partition(".so")[0]
        return next((name for pattern, name in self.libraries.items() if re.fullmatch(pattern, stem)), "")


# A file that needs several, none of which has a file to itself, goes to the first.
PARTS = (
    OptionalPart(
        "torch",
        "torch",
        libraries={r"lib(torch|c10)(_\w+)?": "pytorch"},
        modules={"torch": "pytorch", "torchvision": "torchvision", "torchaudio": "torchaudio"},
        packages=("libtorch", "pytorch-gpu", "pytorch-cpu"),
        words="(PY|LIB)?TORCH",
        marks=(b"aoti_torch_",),
    ),
    OptionalPart(
        "jax",
        "JAX",
        libraries={},
        modules={"jax": "jax", "jaxlib": "jaxlib", "flax": "flax"},
        packages=(),
        words="JAX|XLA",
        marks=(b"XLA_FFI_", b"xla._CUSTOM_CALL_TARGET"),
    ),
    OptionalPart(
        "rpc",
        "gRPC",
        libraries={r"lib(grpc[\w+]*|gpr)": "libgrpc"},
        modules={"grpc": "grpcio"},
        packages=("grpc-cpp", "grpcio-tools"),
        words="G?RPC",
        companions=("libprotobuf", "libabseil", "libzlib", "openssl"),
        built_against=("libgrpc", "grpc-cpp"),
        traces=(b"grpc_init\0", b"_ZN4grpc", b"grpc-accept-encoding"),
    ),
    OptionalPart(
        "rdma",
        "RDMA",
        libraries={
            r"lib(ibverbs|rdmacm|ibumad|mlx[45]|efa)": "rdma-core",
            r"libuc[mpst]": "ucx",
            r"libfabric": "libfabric",
        },
        modules={"ucxx": "ucxx"},
        packages=("libfabric1",),
        words="RDMA|IB|(IB)?VERBS|INFINIBAND|UCX",
        built_against=("rdma-core", "ucx", "libfabric"),
        traces=(
            *(b"ibv_open_device\0", b"rdma_create_id\0", b"ucp_init_version\0", b"fi_getinfo\0"),
            *(b"class/infiniband_verbs\0", b"ucp_context.c\0"),
        ),
    ),
    OptionalPart(
        "mpi",
        "MPI",
        libraries={r"libmpi(_\w+|cxx|fort|ch)?": "mpi"},
        modules={"mpi4py": "mpi4py"},
        packages=("mvapich", "impi_rt"),
        words="MPI",
        choices={"mpich": "4", "openmpi": "5"},
        built_against=("mpich", "openmpi", "mvapich", "impi-devel"),
        traces=(b"MPI_Init\0", b"MPI_Comm_rank\0", b"MPI_Comm_size\0", b"MPIR_CVAR_", b"ompi_mpi_init"),
    ),
)
PART_NAMED = {part.name: part for part in PARTS}

"""The optional parts that a package can be split into."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

CORE = "core"
WHOLE = ""  # the output that keeps the package's name, and installs all the others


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
        companions=("libprotobuf", "libabseil", "libzlib"),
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
    ),
    OptionalPart(
        "mpi",
        "MPI",
        libraries={r"libmpi(_\w+|cxx|fort|ch)?": "mpi"},
        modules={"mpi4py": "mpi4py"},
        packages=("mvapich", "impi_rt"),
        words="MPI",
        choices={"mpich": "4", "openmpi": "5"},
    ),
)
PART_NAMED = {part.name: part for part in PARTS}


def output_name(package: str, output: str) -> str:
    return f"{package}-{output}" if output else package

"""Which of NVIDIA's wheels has each library of CUDA."""

import re

from gpuforge.gpu.toolkit import LibraryWheel

# Each wheel, less its "nvidia-", with a pattern for its libraries.
_OF_THE_TOOLKIT = {
    "cuda-runtime": "cudart",
    "cuda-nvrtc": r"nvrtc(-builtins)?",
    "cuda-cupti": "cupti",
    "cublas": "cublas(Lt)?|nvblas",
    "cufft": "cufftw?",
    "cufile": "cufile(_rdma)?",
    "curand": "curand",
    "cusolver": "cusolver(Mg)?",
    "cusparse": "cusparse",
    "npp": r"npp\w+",
    "nvfatbin": "nvfatbin",
    "nvjitlink": "nvJitLink",
    "nvjpeg": "nvjpeg",
    "nvtx": "nvToolsExt",
}
_RELEASED_APART = {
    "cudnn": r"cudnn\w*",
    "nccl": "nccl",
    "cusparselt": "cusparseLt",
    "nvshmem": "nvshmem_host",
}
_ONE_FOLDER_FROM = 13  # from then on, the toolkit's wheels have no suffix and share a folder


def library_wheel(file_name: str, major: int) -> LibraryWheel | None:
    """Return NVIDIA's wheel that has a library, for a major version of CUDA."""
    for name, pattern in (_OF_THE_TOOLKIT | _RELEASED_APART).items():
        if match := re.fullmatch(rf"lib(?:{pattern})\.so\.(?P<abi>\d+)[.\d]*", file_name):
            if name in _OF_THE_TOOLKIT and major >= _ONE_FOLDER_FROM:
                # A wheel's version starts as that of its library does, except for NVTX.
                release = major if name == "nvtx" else match["abi"]
                return LibraryWheel(f"nvidia-{name}=={release}.*", f"nvidia/cu{major}/lib")
            return LibraryWheel(f"nvidia-{name}-cu{major}", f"nvidia/{name.replace('-', '_')}/lib")
    return None

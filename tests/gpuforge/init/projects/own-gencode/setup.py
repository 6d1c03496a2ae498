import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

modules = []
if torch.cuda.is_available():
    flags = {"nvcc": ["-gencode=arch=compute_86,code=sm_86"], "cxx": ["-march=native"]}
    modules.append(
        CUDAExtension("_halve", ["halve.cu", "module.cpp"], extra_compile_args=flags, py_limited_api=True)
    )

setup(name="halve", version="2.1", ext_modules=modules, cmdclass={"build_ext": BuildExtension})

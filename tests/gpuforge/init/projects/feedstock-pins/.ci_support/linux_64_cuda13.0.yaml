c_stdlib:
- sysroot
c_stdlib_version:
- "2.17"
cuda_compiler:
- cuda-nvcc
cuda_compiler_version:
- "13.0"

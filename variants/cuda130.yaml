# Drivers from CUDA 13.0 on.
variant_rank:
  - "2"
cuda_compiler_version:
  - "13.0"
cuda_archs:
  - "75-real;80-real;90-real;100-real;120"

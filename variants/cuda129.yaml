# Drivers from CUDA 12.0 on. The last toolkit that knows the V100 (sm_70).
variant_rank:
  - "1"
cuda_compiler_version:
  - "12.9"
cuda_archs:
  - "70-real;80-real;90-real;100-real;120"

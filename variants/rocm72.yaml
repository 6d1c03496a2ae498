# Built only where the channel has the ROCm 7 compiler.
variant_optional:
  - true
variant_rank:
  - "3"
rocm_version:
  - "7.2"
hip_compiler:
  - hip-clang
hip_compiler_version:
  - "7.2"
rocm_archs:
  - "gfx908;gfx90a;gfx942;gfx950;gfx1030;gfx1100;gfx1101;gfx1102;gfx1151;gfx1200;gfx1201"

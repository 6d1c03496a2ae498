# Serves clusters that stay on an older ROCm 6.
variant_rank:
  - "1"
rocm_version:
  - "6.1"
rocm_archs:
  - "gfx908;gfx90a;gfx942;gfx1030;gfx1100;gfx1101"

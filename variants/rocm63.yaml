# The newest ROCm 6 runtime on conda-forge. It adds RDNA 3.5 and RDNA 4.
variant_rank:
  - "2"
rocm_version:
  - "6.3"
rocm_archs:
  - "gfx908;gfx90a;gfx942;gfx1030;gfx1100;gfx1101;gfx1102;gfx1151;gfx1200;gfx1201"

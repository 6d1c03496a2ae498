mascot:
  - tux     # [linux]
  - hexley  # [osx]
cuda_compiler_version:
  - 12.9
  - 13.0
kernel: [old, new]
zip_keys:
  - cuda_compiler_version
  - kernel

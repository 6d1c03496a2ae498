# Intel GPUs. Its compiler takes 3 GB, so it is built only by `gpuforge build xpu`.
variant_on_request:
  - true
# It shares the cpu variant's packages, and adds the plugin.
variant_rank:
  - "0"
oneapi_version:
  - "2025.3"
xpu_archs:
  - "spir64"

# Shared by every variant. A key in a variant's own file replaces the one here.
c_compiler:
  - gcc
c_compiler_version:
  - "14"
cxx_compiler:
  - gxx
cxx_compiler_version:
  - "14"
c_stdlib:
  - sysroot
c_stdlib_version:
  - "2.28"
python_min:
  - "3.11"
# The torch extension is compiled against this release's stable ABI, and runs on every later one.
pytorch_min:
  - "2.10"

# "None" turns a back end off, as on conda-forge. Skipped outputs are rendered too, so each key needs a value.
cuda_compiler:
  - cuda-nvcc
cuda_compiler_version:
  - "None"
cuda_archs:
  - "None"
rocm_version:
  - "None"
rocm_archs:
  - "None"
oneapi_version:
  - "None"
xpu_archs:
  - "None"

# The kernels need no HIP headers, so on ROCm 6 plain clang compiles them, against the runtime alone.
rocm_clang_version:
  - "19"

# One build of moeferry-rpc for each protobuf that a supported pytorch pins: 2.10, and 2.13 on.
libgrpc:
  - "1.80"
  - "1.83"
libprotobuf:
  - "6.33.5"
  - "7.35.1"
libabseil:
  - "20260107"
  - "20260526"
zip_keys:
  - - libgrpc
    - libprotobuf
    - libabseil

mpi:
  - openmpi
  - mpich
openmpi:
  - "5"
mpich:
  - "4"

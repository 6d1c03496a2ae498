schema_version: 1

context:
  version: "0.3.0"
  # The rebuild count: raise it to publish a version again, and reset it with each new version.
  rebuild: 0

recipe:
  name: moeferry
  version: ${{ version }}

build:
  number: ${{ rebuild }}

# Each output lists only the sources that it reads, so an edit rebuilds only what it reaches.
outputs:
  - package:
      name: libmoeferry
    source:
      - path: ../src
        filter: [CMakeLists.txt, cmake/, include/, core/, cpu/, group/]
    build:
      script:
        file: build-native.sh
        env:
          PART: CORE
          CCACHE_DIR: ${{ env.get("CCACHE_DIR", default="") }}
    requirements:
      build:
        - ${{ compiler('c') }}
        - ${{ compiler('cxx') }}
        - ${{ stdlib('c') }}
        - ccache
        - cmake >=3.25
        - ninja
      host:
        - libgomp
      run_exports:
        - ${{ pin_subpackage('libmoeferry', upper_bound='x.x') }}
    tests:
      - script:
          - >-
            cmake -S tests/find_package -B consumer -G Ninja -DCMAKE_PREFIX_PATH="$PREFIX"
            ${CROSSCOMPILING_EMULATOR:+-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_CROSSCOMPILING_EMULATOR=$CROSSCOMPILING_EMULATOR}
          - cmake --build consumer
          - ctest --test-dir consumer --output-on-failure --no-tests=error
        files:
          recipe: [tests/find_package/]
        requirements:
          build:
            - ${{ compiler('c') }}
            - ${{ stdlib('c') }}
            - cmake >=3.25
            - ninja
    about:
      summary: Mixture-of-Experts dispatch and combine (C library and CPU back end)

  - package:
      name: moeferry-core
    source:
      - path: ../python
        filter: [pyproject.toml, CMakeLists.txt, _build/, _moeferry_toolkits/, moeferry/]
    build:
      python:
        version_independent: true
      # The module is packed under site-packages/ and installed two folders deeper. rattler-build works out
      # run paths for the first place, so the script sets the one that is right for the second.
      dynamic_linking:
        rpath_allowlist: ["$ORIGIN/../../.."]
      script:
        file: build-python.sh
        env:
          CCACHE_DIR: ${{ env.get("CCACHE_DIR", default="") }}
    requirements:
      build:
        - ${{ compiler('c') }}
        - ${{ stdlib('c') }}
        - ccache
        - cmake >=3.26
        - ninja
        # An abi3 module needs only the headers of the target's Python, so this machine's can run the build.
        - if: build_platform != target_platform
          then: ["python ${{ python_min }}.*", cython >=3.1, pip, scikit-build-core >=0.11]
      host:
        - ${{ pin_subpackage('libmoeferry', exact=True) }}
        - python ${{ python_min }}.*
        - python-abi3 ${{ python_min }}.*
        - if: build_platform == target_platform
          then: [cython >=3.1, pip, scikit-build-core >=0.11]
      run:
        - python >=${{ python_min }}
    tests:
      - script:
          - python tests/core.py
          - python -m moeferry
        files:
          recipe: [tests/core.py]
        requirements:
          run:
            - if: x86_64
              then: python ${{ python_min }}.*
            - numpy
    about:
      summary: Mixture-of-Experts dispatch and combine (Python API)

  - package:
      name: moeferry-cuda
    source:
      - path: ../src
        filter: [CMakeLists.txt, include/, gpu/]
    build:
      skip: cuda_compiler_version == "None"
      number: ${{ rebuild + 100 * (variant_rank | int) }}
      string: cuda${{ cuda_compiler_version | version_to_buildstring }}_h${{ hash }}_${{ rebuild + 100 * (variant_rank | int) }}
      script:
        file: build-native.sh
        env:
          PART: CUDA
          # Jetson Orin needs machine code for exactly sm_87: that for sm_80 does not serve it.
          ARCHS: ${{ cuda_archs ~ (";87-real" if aarch64 else "") }}
          CCACHE_DIR: ${{ env.get("CCACHE_DIR", default="") }}
    requirements:
      build:
        - ${{ compiler('c') }}
        - ${{ compiler('cxx') }}
        - ${{ compiler('cuda') }}
        - ${{ stdlib('c') }}
        - ccache
        - cmake >=3.25
        - ninja
      host:
        - cuda-version ${{ cuda_compiler_version }}.*
        - cuda-cudart-static
      run:
        - ${{ pin_subpackage('moeferry-core', upper_bound='x.x') }}
        # The runtime is linked in, and works with any driver from its own major version on.
        - __cuda >=${{ (cuda_compiler_version | split('.'))[0] }}
        - ${{ pin_compatible('cuda-version', lower_bound='x', upper_bound='x') }}
      # The list starts with the oldest GPU: 75-real gives 7.5. This is a constraint, because a solver that
      # does not know __cuda_arch could not meet a dependency on it.
      run_constraints:
        - if: cuda_archs != "None"
          then: __cuda_arch >=${{ (cuda_archs | replace('-', ';') | split(';') | first | trim('af') | int) / 10 }}
      # nvcc's own bound, on the minor version, would turn away environments that pin an older one.
      ignore_run_exports:
        by_name:
          - cuda-version
    tests:
      - script:
          content: python tests/plugin.py cuda "$ARCHS"
          env:
            ARCHS: ${{ cuda_archs ~ (";87-real" if aarch64 else "") }}
        files:
          recipe: [tests/plugin.py]
    about:
      summary: Mixture-of-Experts dispatch and combine (CUDA plugin)

  - package:
      name: moeferry-rocm
    source:
      - path: ../src
        filter: [CMakeLists.txt, include/, gpu/]
    build:
      skip: rocm_version == "None" or not x86_64
      number: ${{ rebuild + 100 * (variant_rank | int) }}
      string: rocm${{ rocm_version | version_to_buildstring }}_h${{ hash }}_${{ rebuild + 100 * (variant_rank | int) }}
      script:
        file: build-native.sh
        env:
          PART: ROCM
          ARCHS: ${{ rocm_archs }}
          ROCM_VERSION: ${{ rocm_version }}
          CCACHE_DIR: ${{ env.get("CCACHE_DIR", default="") }}
    requirements:
      build:
        - ${{ compiler('c') }}
        - ${{ compiler('cxx') }}
        - ${{ stdlib('c') }}
        - ccache
        - cmake >=3.25
        - ninja
        - if: match(rocm_version, ">=7")
          then:
            - ${{ compiler('hip') }}
          else:
            - clangxx ${{ rocm_clang_version }}.*
            - clang-tools ${{ rocm_clang_version }}.*
            - compiler-rt ${{ rocm_clang_version }}.*
            - lld ${{ rocm_clang_version }}.*
            - llvm-tools ${{ rocm_clang_version }}.*
      host:
        - hip-runtime-amd ${{ rocm_version }}.*
        - if: match(rocm_version, ">=7")
          then: rocm-core ${{ rocm_version }}.*
      run:
        - ${{ pin_subpackage('moeferry-core', upper_bound='x.x') }}
        # The runtime has no run export of its own. Its ABI holds within a major version.
        - ${{ pin_compatible('hip-runtime-amd', lower_bound='x.x', upper_bound='x') }}
    tests:
      - script:
          content: python tests/plugin.py rocm "$ARCHS"
          env:
            ARCHS: ${{ rocm_archs }}
        files:
          recipe: [tests/plugin.py]
    about:
      summary: Mixture-of-Experts dispatch and combine (ROCm plugin)

  - package:
      name: moeferry-xpu
    source:
      - path: ../src
        filter: [CMakeLists.txt, include/, xpu/]
    build:
      skip: oneapi_version == "None" or not x86_64
      string: xpu${{ oneapi_version | version_to_buildstring }}_h${{ hash }}_${{ rebuild }}
      script:
        file: build-native.sh
        env:
          PART: XPU
          ARCHS: ${{ xpu_archs }}
          CCACHE_DIR: ${{ env.get("CCACHE_DIR", default="") }}
    requirements:
      build:
        - ${{ compiler('cxx') }}
        - ${{ stdlib('c') }}
        - ccache
        - cmake >=3.25
        - dpcpp_impl_linux-64 ${{ oneapi_version }}.*
        - ninja
      host:
        - intel-sycl-rt ${{ oneapi_version }}.*
      run:
        - ${{ pin_subpackage('moeferry-core', upper_bound='x.x') }}
        - ${{ pin_compatible('intel-sycl-rt', lower_bound='x.x', upper_bound='x') }}
    tests:
      - script:
          - python tests/xpu.py
        files:
          recipe: [tests/xpu.py]
        requirements:
          run:
            - intel-opencl-rt ${{ oneapi_version }}.*
    about:
      summary: Mixture-of-Experts dispatch and combine (SYCL plugin, for Intel GPUs)

  - package:
      name: moeferry-src
    source:
      - path: ../src
        filter: [include/moeferry/moeferry.h, include/moeferry/plugin.h, gpu/*.cu, gpu/*.cuh]
    build:
      noarch: python
      script:
        - mkdir -p "$SP_DIR/moeferry/_sources" && cp -r gpu include "$SP_DIR/moeferry/_sources"
    requirements:
      host:
        - python ${{ python_min }}.*
      # No compiler: it is for the machine's own toolkit.
      run:
        - python >=${{ python_min }}
        - ${{ pin_subpackage('moeferry-core', lower_bound='x.x.x', upper_bound='x.x.x') }}
    tests:
      - package_contents:
          site_packages: [moeferry/_sources/gpu/plugin.cu, moeferry/_sources/include/moeferry/plugin.h]
    about:
      summary: Mixture-of-Experts dispatch and combine (GPU sources, for python -m moeferry compile)

  - package:
      name: moeferry-torch-ext
    source:
      - path: ../src
        filter: [CMakeLists.txt, include/, torch/]
    build:
      # The process has loaded these from its own torch, conda's or pip's, before it loads the extension.
      dynamic_linking:
        missing_dso_allowlist: ["**/libtorch_cpu.so", "**/libc10.so"]
      script:
        file: build-native.sh
        env:
          PART: TORCH
          CCACHE_DIR: ${{ env.get("CCACHE_DIR", default="") }}
    requirements:
      build:
        - ${{ compiler('c') }}
        - ${{ compiler('cxx') }}
        - ${{ stdlib('c') }}
        - ccache
        - cmake >=3.25
        - ninja
      host:
        - ${{ pin_subpackage('libmoeferry', exact=True) }}
        - libtorch ${{ pytorch_min }}.* cpu_generic*
      run:
        - ${{ pin_subpackage('moeferry-core', upper_bound='x.x') }}
      # A constraint and not a dependency, or conda would install its torch over pip's.
      run_constraints:
        - pytorch >=${{ pytorch_min }}
      ignore_run_exports:
        from_package:
          - libtorch
    tests:
      - script:
          - python tests/torch_ops.py
        files:
          recipe: [tests/torch_ops.py]
        requirements:
          run:
            - python ${{ python_min }}.*
            - pytorch ${{ pytorch_min }}.* cpu_generic*
    about:
      summary: Mixture-of-Experts dispatch and combine (torch operators, for a torch from conda or pip)

  - package:
      name: moeferry-jax
    source:
      - path: ../src
        filter: [CMakeLists.txt, include/, jax/]
    build:
      script:
        file: build-native.sh
        env:
          PART: JAX
          CCACHE_DIR: ${{ env.get("CCACHE_DIR", default="") }}
    requirements:
      build:
        - ${{ compiler('c') }}
        - ${{ compiler('cxx') }}
        - ${{ stdlib('c') }}
        - ccache
        - cmake >=3.25
        - ninja
      host:
        - ${{ pin_subpackage('libmoeferry', exact=True) }}
        # Only for its headers. A handler that is built on later ones is refused by earlier releases.
        - jaxlib 0.5.2.* cpu*
      run:
        - ${{ pin_subpackage('moeferry-core', upper_bound='x.x') }}
        - jax >=0.5
    tests:
      - script:
          - python tests/jax_ops.py
        files:
          recipe: [tests/jax_ops.py]
    about:
      summary: Mixture-of-Experts dispatch and combine (JAX operators)

  - package:
      name: moeferry-rpc
    source:
      - path: ../src
        filter: [CMakeLists.txt, include/, rpc/]
    build:
      string: grpc${{ libgrpc | version_to_buildstring }}_h${{ hash }}_${{ rebuild }}
      script:
        file: build-native.sh
        env:
          PART: RPC
          CCACHE_DIR: ${{ env.get("CCACHE_DIR", default="") }}
    requirements:
      build:
        - ${{ compiler('c') }}
        - ${{ compiler('cxx') }}
        - ${{ stdlib('c') }}
        - ccache
        - cmake >=3.25
        - ninja
        - if: build_platform != target_platform
          then: [libgrpc, libprotobuf]
      host:
        - libabseil
        - libgrpc
        - libprotobuf
        - zlib
      run:
        - ${{ pin_subpackage('moeferry-core', upper_bound='x.x') }}
      # Only gRPC's CMake config asks for it.
      ignore_run_exports:
        from_package:
          - zlib
    tests:
      - script:
          - python tests/rpc.py
        files:
          recipe: [tests/rpc.py]
        requirements:
          run:
            - numpy
    about:
      summary: Mixture-of-Experts dispatch and combine (gRPC rendezvous and moeferry-master)

  - package:
      name: moeferry-rdma
    source:
      - path: ../src
        filter: [CMakeLists.txt, include/, rdma/]
    build:
      script:
        file: build-native.sh
        env:
          PART: RDMA
          CCACHE_DIR: ${{ env.get("CCACHE_DIR", default="") }}
    requirements:
      build:
        - ${{ compiler('c') }}
        - ${{ compiler('cxx') }}
        - ${{ stdlib('c') }}
        - ccache
        - cmake >=3.25
        - ninja
      host:
        - rdma-core
      run:
        - ${{ pin_subpackage('moeferry-core', upper_bound='x.x') }}
    tests:
      - script:
          - python tests/rdma.py
        files:
          recipe: [tests/rdma.py]
        requirements:
          run:
            - numpy
    about:
      summary: Mixture-of-Experts dispatch and combine (RDMA transport)

  - package:
      name: moeferry-mpi
    source:
      - path: ../src
        filter: [CMakeLists.txt, include/, mpi/]
    build:
      string: mpi_${{ mpi }}_h${{ hash }}_${{ rebuild }}
      script:
        file: build-native.sh
        env:
          PART: MPI
          CCACHE_DIR: ${{ env.get("CCACHE_DIR", default="") }}
    requirements:
      build:
        - ${{ compiler('c') }}
        - ${{ compiler('cxx') }}
        - ${{ stdlib('c') }}
        - ccache
        - cmake >=3.25
        - ninja
      host:
        - ${{ mpi }}
      run:
        - ${{ pin_subpackage('moeferry-core', upper_bound='x.x') }}
    tests:
      - script:
          - python tests/mpi.py
        files:
          recipe: [tests/mpi.py]
        requirements:
          run:
            - numpy
    about:
      summary: Mixture-of-Experts dispatch and combine (MPI transport)

  # No tests here: they would download all that it pulls in. tests/recipe checks it by solving.
  - package:
      name: moeferry
    build:
      skip: rocm_version != "None"
      number: ${{ rebuild + 100 * (variant_rank | int) }}
      string: ${{ "cpu" if cuda_compiler_version == "None" else "cuda" ~ (cuda_compiler_version | version_to_buildstring) }}_h${{ hash }}_${{ rebuild + 100 * (variant_rank | int) }}
    requirements:
      run:
        - ${{ pin_subpackage('moeferry-core', exact=True) }}
        - if: cuda_compiler_version != "None"
          then: ${{ pin_subpackage('moeferry-cuda', exact=True) }}
    about:
      summary: Mixture-of-Experts dispatch and combine, with the best CUDA build for the driver

  # Each build names pytorch's build too. A solver then steps down to a CUDA major that has a pytorch for the
  # Python asked for, and last to the CPU, instead of pairing a CUDA plugin with the newest, CPU-only pytorch.
  - package:
      name: moeferry-torch
    build:
      skip: rocm_version != "None"
      number: ${{ rebuild + 100 * (variant_rank | int) }}
      string: ${{ "cpu" if cuda_compiler_version == "None" else "cuda" ~ (cuda_compiler_version | version_to_buildstring) }}_h${{ hash }}_${{ rebuild + 100 * (variant_rank | int) }}
    requirements:
      run:
        - ${{ pin_subpackage('moeferry-torch-ext', exact=True) }}
        - if: cuda_compiler_version == "None"
          then:
            - pytorch >=${{ pytorch_min }} cpu*
          else:
            - ${{ pin_subpackage('moeferry-cuda', exact=True) }}
            - pytorch >=${{ pytorch_min }} cuda${{ (cuda_compiler_version | split('.'))[0] }}*
    about:
      summary: Mixture-of-Experts dispatch and combine, with a pytorch and a plugin that match each other

  # It needs no builder or solver: it fetches those that are not on PATH.
  - package:
      name: gpuforge
    source:
      - path: ..
        filter: [pyproject.toml, gpuforge/]
    build:
      noarch: python
      python:
        entry_points:
          - gpuforge = gpuforge.cli:main
      # pyproject.toml names the README. As a source, each edit to it would rebuild the package.
      script:
        - touch README.md
        - source "$RECIPE_DIR/pip-install.sh" && pip_install gpuforge
    requirements:
      host:
        - python ${{ python_min }}.*
        - hatchling
        - pip
      run:
        - python >=${{ python_min }}
        - auditwheel >=6.2,<7
        - backports.zstd >=1
        - boto3 >=1.36
        - conda-package-streaming >=0.11
        - jinja2 >=3
        - packaging >=24
        - pathspec >=0.12
        - psutil >=6
        - py-rattler >=0.26,<0.27
        - pyproject_hooks >=1.2
        - python-uv >=0.7
        - pyyaml >=6
        - remotezip >=0.12.3
        - requests >=2.31
        - rich >=13
        - typer >=0.16
        - wcmatch >=10.1
        - webencodings >=0.5
        - wheel >=0.45
    tests:
      - python:
          imports: gpuforge.cli.app
          pip_check: true
          python_version: ${{ python_min }}.*
    about:
      summary: Turns a GPU project into a tested conda channel and wheel index

about:
  license: MIT
  license_file: LICENSE

# The shape of a GPU project, with `cp` for a compiler, so that the real builder takes well under a second.
context:
  version: "1.0"
  greeting: hello
  unused: one

recipe:
  name: toy
  version: ${{ version }}

outputs:
  - package:
      name: toy-base
    source:
      - path: ../src
        filter: [base/]
    build:
      script:
        file: base.sh
    about:
      summary: The base

  - package:
      name: toy-tool
    source:
      - path: ../src
        filter: [tool/]
    build:
      script:
        - cat $PREFIX/share/base.txt tool/main.txt > $PREFIX/share/tool.txt
        - echo ${{ greeting }}
    requirements:
      host:
        - toy-base

  - package:
      name: toy-gpu
    source:
      - path: ../src
        filter: [kernels/]
    build:
      skip: cuda_compiler_version == "None"
      string: cuda${{ cuda_compiler_version | version_to_buildstring }}_h${{ hash }}_0
      script:
        file: gpu.sh
        env:
          ARCHS: ${{ cuda_archs }}
    requirements:
      run:
        - toy-base
        - __cuda
    tests:
      - script: grep -q kernel $PREFIX/share/gpu.txt

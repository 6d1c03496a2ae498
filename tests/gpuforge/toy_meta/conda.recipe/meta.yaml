# The shape of a GPU project for conda-build, with `cp` for a compiler.
package:
  name: toy-split
  version: "{{ load_file_data('about.json').get('version') }}"

source:
  path: ../src

outputs:
  - name: toy-base
    script: base.sh
    build:
      script_env:
        - CCACHE_DIR
    about:
      summary: {{ mascot }}

  - name: toy-gpu
    script: gpu.sh
    build:
      string: cuda{{ cuda_compiler_version | replace(".", "") }}_h{{ PKG_HASH }}_0
    requirements:
      host:
        - {{ pin_subpackage("toy-base", exact=True) }}
      run:
        - {{ pin_subpackage("toy-base", exact=True) }}
        - __cuda
    test:
      commands:
        - grep -q header $PREFIX/share/gpu.txt

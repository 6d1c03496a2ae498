package:
  name: halve
  version: ${{ load_from_file("version.toml").version }}
build:
  script: cp $PREFIX/core.txt $PREFIX/copy.txt
requirements:
  host:
    - libhalve

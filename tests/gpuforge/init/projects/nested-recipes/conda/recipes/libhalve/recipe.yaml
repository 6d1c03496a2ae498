context:
  commit: ${{ git.head_rev(".")[:7] }}
recipe:
  name: libhalve
  version: "2.1"
cache:
  build:
    script: echo ${{ commit }} > $PREFIX/core.txt
outputs:
  - package:
      name: libhalve

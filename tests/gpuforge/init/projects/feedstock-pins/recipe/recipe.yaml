package:
  name: halve
  version: "2.1"
requirements:
  build:
    - ${{ stdlib('c') }}
    - ${{ compiler('cuda') }}

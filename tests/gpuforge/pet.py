"""A Python project in four outputs, which needs no compiler and no channel."""

import shutil

from gpuforge.util.cache import cache_folder

RECIPE = """
recipe: {name: pet, version: "1.0"}
outputs:
  - package: {name: libpet}
    build:
      script:
        - mkdir -p $PREFIX/{bin,share/pet} && echo $PREFIX/food > $PREFIX/share/pet/where
        - printf '#!/bin/sh\\necho fed\\n' > $PREFIX/bin/feed && chmod +x $PREFIX/bin/feed
  - package: {name: pet-core}
    source: {path: ../src/python}
    build:
      script: mkdir -p $PREFIX/lib/python3.12/site-packages && cp -r pet* $PREFIX/lib/python3.12/site-packages
    requirements: {run: [libpet]}
    tests:
      - script: [feed, 'test ! -e $PREFIX/pyvenv.cfg || python -c "import pet"']
  - package: {name: pet-toys}
    build: {script: mkdir -p $PREFIX/share/pet && echo ball > $PREFIX/share/pet/toy}
    requirements: {run: [pet-core]}
  - package: {name: unrelated}
    build: {script: touch $PREFIX/file}
"""


def with_pet(toy):
    shutil.rmtree(toy.root / "variants")
    toy.write("recipe/recipe.yaml", RECIPE)
    toy.write("src/python/pet/__init__.py", "")
    toy.write(
        "src/python/pet-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: pet\nVersion: 1.0\n\nMiaou é\n"
    )
    (cache := toy.root.with_name("cache")).mkdir(exist_ok=True)
    (cache_folder() / "tools").mkdir(parents=True, exist_ok=True)
    (cache / "tools").symlink_to(cache_folder() / "tools")
    return toy

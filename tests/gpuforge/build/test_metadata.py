"""A package's metadata has nothing of the environment, and two checkouts give the same bytes."""

import hashlib
import json
import marshal
import os
import shutil

import pytest
import yaml
from conda_package_streaming.package_streaming import stream_conda_component

from gpuforge.builders.package_tests import read_tests
from gpuforge.util.cache import cache_folder, download_cache
from tests.gpuforge.binaries import payload
from tests.gpuforge.conftest import Toy
from tests.support import GPUFORGE, ROOT, commit_all, run, write_files

FROM_THE_ENVIRONMENT = """
context:
  version: ${{ env.get("RELEASE") }}
  code: ${{ env.get("DOOR_CODE") }}
  shouted: ${{ code | upper }}
package: {name: one, version: "${{ version }}"}
build:
  script:
    env:
      A: ${{ env.get("PGPASSWORD") }}
      B: x${{ env.get("DOOR_" ~ "PIN") }}
      C: ${{ shouted }}
      MODE: plain
    content: test $(printf $C | wc -c) = 11 && touch $PREFIX/file
tests:
  - script:
      env: {CODE: "${{ code }}"}
      content: test $CODE = "$(echo emases-nepo | rev)"
  - script: true ${{ (env.get("LOGIN") | split(":"))[1] }}
about:
  description: ${{ env.get("S_" ~ "JOINED") }}
  homepage: https://example.org/?key=${{ env.get("WITH_SPACE") }}
  summary: ${{ env.get("LOGIN") | upper }}
extra: {built_by: "${{ env.get('WHO') }}", string: "${{ env.get('PGPASSWORD') }}"}
"""
ENVIRONMENT = {
    "RELEASE": "3.1.4",
    "DOOR_CODE": "open-sesame",
    "DOOR_PIN": "7q",
    "PGPASSWORD": "madeUp1234",
    "LOGIN": "me:madeUpPair",
    "S_JOINED": "madeUpJoined",
    "WITH_SPACE": "madeup pw{1}",
    "WHO": "a person: 'quoted'",
}


def only_package(dist):
    (package,) = dist.glob("*/*.conda")
    return package


def test_only_the_values_that_the_index_needs_are_recorded(toy, monkeypatch):
    toy.only("true")
    toy.write("recipe/recipe.yaml", FROM_THE_ENVIRONMENT)
    assert toy.build(env=ENVIRONMENT) == {"one/default": "built"}
    info = payload(only_package(toy.dist), "info")
    text = b"".join(info.values()).decode().lower()
    assert not [word for word in ("open-sesame", "madeup", "x7q", "a person") if word in text]
    recipe = yaml.safe_load(info["info/recipe/rendered_recipe.yaml"])["recipe"]
    assert recipe["context"]["version"] == recipe["package"]["version"] == "3.1.4"
    assert recipe["build"]["script"]["env"]["MODE"] == "plain"

    monkeypatch.setenv("DOOR_CODE", "another")
    assert read_tests(only_package(toy.dist))[0].variables["CODE"] == "another"
    assert toy.build(env=ENVIRONMENT) == {"one/default": "fresh"}
    changed = ENVIRONMENT | {"WHO": "another"}
    assert toy.report("matrix", env=changed)["one/default"]["state"] == "stale"


@pytest.mark.parametrize(
    "script", ["cat $RECIPE_DIR/named.key", "cat $RECIPE_DIR/named.key $RECIPE_DIR/*.txt"]
)
def test_a_file_that_git_ignores_is_shipped_only_if_the_recipe_names_it(toy, script):
    toy.only(f"cd $RECIPE_DIR; echo no token >&2; {script}")
    toy.write(".gitignore", "dist/\n*.key\nnotes/\ntoken\n")
    for name in ("token", "named.key", "deploy.key", "notes/todo.md", "tracked.txt"):
        toy.write(f"recipe/{name}", name)
    commit_all(toy.root)
    toy.build()
    shipped = {name.removeprefix("info/recipe/") for name in payload(only_package(toy.dist), "info")}
    assert {"named.key", "tracked.txt"} <= shipped and not {"token", "deploy.key", "notes/todo.md"} & shipped


def checksums(dist):
    found = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in dist.glob("*/*.conda")}
    assert found
    return found


def test_another_checkout_cache_and_umask_give_the_same_bytes(built, tmp_path):
    other = Toy(tmp_path / "somewhere/much/deeper")
    other.upstream = json.loads(payload(next(built.dist.glob("*/*.conda")), "info")["info/about.json"])[
        "channels"
    ][0]
    umask = os.umask(0o077)
    try:
        other.build("--jobs=1", env={"TZ": "Asia/Tokyo"})
    finally:
        os.umask(umask)
    assert checksums(other.dist) == checksums(built.dist)


def test_the_builds_folder_and_time_reach_no_file_and_the_prefix_is_still_replaced(toy, tmp_path):
    toy.env["GPUFORGE_CACHE"] = str(tmp_path / "josé")
    record = "$PREFIX/one-1.dist-info/RECORD"
    links = f"ln -s said $PREFIX/share/link; mkdir $(dirname {record}); echo a,sha256=x-y,1 > {record}"
    toy.only(
        f"echo $PREFIX $SRC_DIR $SOURCE_DATE_EPOCH; {links}",
        tests=[{"script": "grep $PREFIX $PREFIX/share/link"}],
    )
    toy.build()
    package = only_package(toy.dist)
    prefix, sources, epoch = toy.said().split()
    assert prefix.startswith("/gpuforge/build_") and sources.startswith("/gpuforge/build_")
    assert epoch == "315532800"
    assert toy.env["GPUFORGE_CACHE"].encode() not in b"".join(payload(package, "info").values())
    assert payload(package)["one-1.dist-info/RECORD"] == b"a,,\n"
    entries = json.loads(payload(package, "info")["info/paths.json"])["paths"][1:]
    assert {entry["sha256"] for entry in entries} == {
        hashlib.sha256(payload(package)["share/said"]).hexdigest()
    }


def test_an_edit_that_keeps_a_files_size_changes_its_time(toy):
    """Otherwise Python would keep the old file's bytecode."""
    times = set()
    for value in "12":
        toy.only(f"echo {value}")
        toy.build()
        times |= {member.mtime for _, member in stream_conda_component(str(only_package(toy.dist)))}
    assert len(times) == 2


KERNEL = """#include <cassert>
namespace { __global__ void twice(int *value) { assert(value); *value *= 2; } }
extern "C" const char *launch(int *value) { twice<<<1, 1>>>(value); return __DATE__ __TIME__ __FILE__; }
"""
PROJECT = {
    "pyproject.toml": """[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"
[project]
name = "twice"
version = "1.0"
""",
    "CMakeLists.txt": """cmake_minimum_required(VERSION 3.25)
project(twice LANGUAGES CXX CUDA)
add_library(kernel SHARED kernel.cu)
install(TARGETS kernel DESTINATION twice)
""",
    "kernel.cu": KERNEL,
    "twice/__init__.py": "VALUE = 1\n",
}


@pytest.mark.slow
def test_two_checkouts_of_a_cuda_project_from_init_give_the_same_package_and_wheel(tmp_path):
    first = write_files(tmp_path / "first", PROJECT)
    run(*GPUFORGE, "init", "--backends=cuda", "--python=3.13", "-C", first, cwd=ROOT)
    variant = first / "variants/cuda129.yaml"
    variant.write_text(yaml.safe_dump(yaml.safe_load(variant.read_text()) | {"cuda_archs": ["90-real"]}))
    second = shutil.copytree(first, tmp_path / "another/checkout")
    made = []
    for root in (first, second):
        (cache := root.with_name("cache")).mkdir()
        (cache_folder() / "tools").mkdir(parents=True, exist_ok=True)
        (cache / "tools").symlink_to(cache_folder() / "tools")
        env = {"GPUFORGE_CACHE": str(cache), "RATTLER_CACHE_DIR": str(download_cache()), "CCACHE_DIR": ""}
        env["PYTHONHASHSEED"] = "random"  # two forks of one process would order their sets alike
        run(*GPUFORGE, "build", "cuda129", "--wheels", "-C", root, cwd=ROOT, env=env)
        (wheel,) = root.glob("dist/wheels/*/*/*.whl")
        made.append((checksums(root / "dist"), hashlib.sha256(wheel.read_bytes()).hexdigest()))
    assert made[0] == made[1]

    files = payload(next(first.glob("dist/*/twice-1*.conda")))
    bytecode = files["lib/python3.13/site-packages/twice/__pycache__/__init__.cpython-313.pyc"]
    assert marshal.loads(bytecode[16:]).co_filename == "lib/python3.13/site-packages/twice/__init__.py"

import os
import shutil

import pytest

from gpuforge.conda.build_record import condense
from gpuforge.conda.channel import Channel
from tests.support import commit_all, indexed, run

GPU = ("toy-gpu/cuda129", "toy-gpu/cuda130")
AFTER_BASE = {"toy-tool": "builds against toy-base, which is stale"}


@pytest.mark.parametrize(
    ("name", "old", "new", "stale"),
    [
        (
            "src/kernels/kernel.txt",
            "one",
            "two",
            dict.fromkeys(GPU, "sources changed: src/kernels/kernel.txt"),
        ),
        (
            "src/base/header.txt",
            "one",
            "two",
            {"toy-base": "sources changed: src/base/header.txt", **AFTER_BASE},
        ),
        ("recipe/gpu.sh", "mkdir", "true; mkdir", dict.fromkeys(GPU, "build script changed: recipe/gpu.sh")),
        (
            "recipe/helper.sh",
            "-p",
            "-pv",
            {"toy-base": "build script changed: recipe/helper.sh", **AFTER_BASE},
        ),
        ("recipe/recipe.yaml", "grep -q", "grep", dict.fromkeys(GPU, "recipe changed: tests")),
        ("recipe/recipe.yaml", "hello", "hi", {"toy-tool": "recipe changed: context.greeting"}),
        ("variants/cuda130.yaml", "80", "86", {GPU[1]: "variant changed: cuda_archs; recipe changed: build"}),
        ("variants/cuda130.yaml", "80-real;90", "8.0 9.0+PTX", {}),
        ("recipe/recipe.yaml", "unused: one", "unused: two  # and a comment", {}),
    ],
)
def test_an_edit_makes_stale_exactly_what_it_reaches(built, name, old, new, stale):
    times = (built.root / name).stat()
    built.edit(name, old, new)
    os.utime(built.root / name, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert built.stale() == stale


def test_file_times_caches_ignored_files_and_docs_do_not_count(built):
    for path in built.root.rglob("*"):
        os.utime(path, (1, 1))
    built.write("src/.gitignore", "*.o\n")
    commit_all(built.root)
    for name in (
        "README.md",
        "recipe/README.md",
        "src/base/__pycache__/a.pyc",
        "src/base/a.o",
        "src/other.txt",
    ):
        built.write(name, "new")
    assert built.stale() == {}


def test_added_removed_and_executable_files_count(built):
    built.write("src/kernels/new.txt", "")
    (built.root / "src/tool/main.txt").unlink()
    (built.root / "src/base/header.txt").chmod(0o755)
    assert set(built.stale()) == {"toy-base", "toy-tool", *GPU}


def test_a_file_beside_the_recipe_that_nothing_names_counts_for_all(built):
    built.write("recipe/toolchain.cmake", "")
    assert set(built.stale()) == {"toy-base", "toy-tool", *GPU}


def test_dependents_are_kept_when_a_rebuild_gives_the_same_files(built):
    built.edit("recipe/base.sh", "echo", "echo again")
    assert built.build("cpu") == {"toy-base": "built", "toy-tool": "fresh"}


def test_a_dependency_rebuilt_alone_leaves_its_dependents_stale(built):
    built.edit("src/base/header.txt", "one", "two")
    built.build("toy-base")
    assert built.stale() == {"toy-tool": "builds against a changed package: toy-base"}


def test_a_new_build_replaces_only_the_one_that_it_supersedes(built):
    before = indexed(built.dist)
    built.edit("variants/cuda130.yaml", "80", "86")
    built.build("cuda130")
    after = indexed(built.dist)
    (gone,), (new,) = set(before) - set(after), set(after) - set(before)
    assert gone.startswith("toy-gpu-1.0-cuda130") and new.startswith("toy-gpu-1.0-cuda130")
    assert sorted(path.name for path in built.dist.glob("*/*.conda")) == after


def release(toy, version):
    """Puts a package that gpuforge did not build into the upstream channel."""
    folder = toy.upstream.with_name("release")
    folder.mkdir(exist_ok=True)
    (folder / "recipe.yaml").write_text(
        f"package: {{name: compiler, version: '{version}'}}\nbuild: {{string: '0'}}"
    )
    run(
        "rattler-build",
        "build",
        "-r",
        folder,
        "-c",
        toy.upstream,
        "--output-dir",
        folder / "out",
        env=toy.env,
    )
    return Channel(toy.upstream).add(next(folder.glob(f"out/*/compiler-{version}-0.conda"))).path


def test_a_dropped_variants_packages_go_and_other_peoples_stay(built):
    shutil.copy(release(built, "1"), built.dist / "linux-64")
    (built.root / "variants/cuda130.yaml").unlink()
    assert "removed linux-64/toy-gpu-1.0-cuda130" in built.run("build").stderr
    assert [name.split("-1")[0] for name in indexed(built.dist)] == [
        "compiler",
        "toy-base",
        "toy-gpu",
        "toy-tool",
    ]


def test_only_update_notices_a_newer_build_dependency(toy):
    release(toy, "1")
    toy.edit("recipe/recipe.yaml", "      host:", "      build: [compiler]\n      host:")
    toy.build("cpu")
    assert toy.stale("cpu", "--update") == {}
    release(toy, "2")
    assert toy.stale("cpu") == {}
    assert toy.stale("cpu", "--update") == {"toy-tool": "the channel now gives compiler=2=0"}
    assert toy.build("cpu", "--update") == {"toy-base": "fresh", "toy-tool": "built"}
    assert toy.stale("cpu", "--update") == {}


def test_a_large_tree_is_recorded_by_folder_and_still_exactly():
    files = {f"src/part{index % 20}/file{index}.cu": "a" * 24 for index in range(5000)}
    before, after = condense(files), condense(files | {"src/part7/file7.cu": "b" * 24})
    assert [name for name in before if before[name] != after[name]] == ["src/part7"]

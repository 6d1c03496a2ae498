import json
import os
import pty
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import GPUFORGE, create, indexed, run

GPU = ("toy-gpu/cuda129", "toy-gpu/cuda130")


def test_a_build_fills_a_public_channel_and_touches_nothing_else(toy):
    before = set(toy.root.rglob("*"))
    mask = os.umask(0o077)
    try:
        done = toy.run("build")
    finally:
        os.umask(mask)
    assert len(indexed(toy.dist)) == done.stderr.count("building ") == 4
    assert "\x1b" not in done.stdout + done.stderr and " kB" in done.stdout
    assert {path for path in toy.root.rglob("*") if not path.is_relative_to(toy.dist)} == before
    for path in (toy.dist, *toy.dist.glob("[!.]*"), *toy.dist.glob("*/*")):
        assert path.stat().st_mode & 0o777 == (0o755 if path.is_dir() else 0o644), path
    assert set(toy.build().values()) == {"fresh"}


def test_independent_builds_run_side_by_side(built, tmp_path):
    both = f"[ $(ls {tmp_path} | grep -c ^met) = 2 ]"
    wait = f"for _ in $(seq 600); do {both} && break; sleep 0.05; done"
    built.edit("recipe/gpu.sh", "mkdir", f'touch "{tmp_path}/met$ARCHS"\n{wait}\n{both} || exit 1\nmkdir')
    results = built.build("-j", "2")
    assert [results[key] for key in GPU] == ["built", "built"]


def test_max_jobs_sets_the_cores_that_a_build_gets(toy):
    row = toy.report("build", "toy-base", env={"MAX_JOBS": "5"})["toy-base"]
    assert "building with 5 cores" in Path(row["log"]).read_text()
    assert "MAX_JOBS" in toy.run("build", env={"MAX_JOBS": "many"}, status=2).stderr


def test_a_package_that_fails_its_tests_leaves_the_old_one_in_place(built):
    before = {path: path.read_bytes() for path in built.dist.glob("*/*")}
    built.write("src/kernels/kernel.txt", "broken")
    results = built.build("-j", "1", status=1)
    assert [results[key] for key in GPU] == ["failed", "skipped"]
    assert {path: path.read_bytes() for path in built.dist.glob("*/*")} == before


def test_keep_going_finishes_all_that_does_not_need_the_failure(built):
    built.edit("src/tool/main.txt", "one", "two")
    built.edit("variants/cuda130.yaml", "80", "86")
    built.edit(
        "recipe/gpu.sh",
        "mkdir",
        '[ "$ARCHS" != "70-real;90" ] || { echo "k.cu(3): error: [red]no"; false; }\nmkdir',
    )
    done = built.run("build", "-k", "-j", "1", "--json", status=1)
    rows = json.loads(done.stdout)["builds"]
    assert [row["result"] for row in rows] == ["fresh", "built", "failed", "built"]
    assert "k.cu(3): error: [red]no" in done.stderr and rows[2]["log"] in done.stderr


def test_what_needs_a_failed_package_is_skipped(toy):
    toy.write("recipe/base.sh", "exit 3")
    rows = toy.report("build", "-k", status=1)
    assert {row["reason"] for key, row in rows.items() if key != "toy-base"} == {
        "needs toy-base, which failed"
    }


def test_a_windows_checkout_builds(toy):
    for name in ("recipe/recipe.yaml", "recipe/base.sh", "recipe/helper.sh", "variants/pins.yaml"):
        toy.write(name, "\ufeff" + (toy.root / name).read_text().replace("\n", "\r\n"))
    assert (
        "recipe/recipe.yaml:1: rattler-build cannot read a byte-order mark"
        in toy.run("build", status=2).stderr
    )
    toy.write("recipe/recipe.yaml", (toy.root / "recipe/recipe.yaml").read_bytes()[3:])
    assert toy.build("toy-base") == {"toy-base": "built"}
    assert toy.stale("toy-base") == {}


def test_a_cache_path_with_a_space_is_named_as_the_cause(toy, tmp_path):
    assert (
        "GPUFORGE_CACHE" in toy.run("build", env={"GPUFORGE_CACHE": str(tmp_path / "a b")}, status=2).stderr
    )


def test_a_terminal_gets_a_live_display(toy):
    toy.edit("recipe/base.sh", "echo", "echo still compiling; sleep 1; echo")
    ours, theirs = pty.openpty()
    env = os.environ | toy.env | {"CI": "", "TERM": "xterm", "COLUMNS": "120"}
    command = [*GPUFORGE, "build", "toy-base", "-c", toy.upstream]
    subprocess.run(command, cwd=toy.root, env=env, stderr=theirs, stdout=subprocess.DEVNULL, check=True)
    os.close(theirs)
    assert b"still compiling" in os.read(ours, 1 << 16)
    os.close(ours)


@pytest.mark.parametrize("installer", ["conda", "micromamba"])
def test_a_rebuild_reaches_new_and_old_environments_through_a_warm_cache(built, tmp_path, installer):
    settings = {"CONDA_PKGS_DIRS": str(tmp_path / "pkgs"), "CONDA_CHANNELS": str(built.upstream)}

    dist = shutil.copytree(built.dist, tmp_path / "dist")  # micromamba refuses a path with a space

    def install(name):
        create(installer, tmp_path / name, "toy-tool", channels=[dist], env=settings)
        return tmp_path / name / "share/tool.txt"

    old = install("old")
    assert old.read_text() == "header one\ntool one\n"
    built.edit("src/base/header.txt", "one", "two")
    refresh = shlex.split(
        json.loads(built.run("build", "-o", dist, "--json").stdout)["refresh"][0]["command"]
    )
    assert install("new").read_text() == "header two\ntool one\n"
    run(
        *refresh,
        "--yes",
        "--override-channels",
        "-p",
        tmp_path / "old",
        cwd=built.root,
        env=settings,
    )
    assert old.read_text() == "header two\ntool one\n"


def test_the_refresh_lines_keep_an_environment_on_its_variant(built):
    built.edit("src/kernels/kernel.txt", "one", "two")
    lines = json.loads(built.run("build", "--json").stdout)["refresh"]
    assert {line["variants"][0]: shlex.split(line["command"])[-1] for line in lines} == {
        "cuda129": "toy-gpu=*=cuda129_*",
        "cuda130": "toy-gpu=*=cuda130_*",
    }


def test_a_script_that_installs_nothing_fails(toy):
    toy.write("recipe/base.sh", "true")
    assert "installed no file" in toy.run("build", "toy-base", status=1).stderr


def test_two_versions_with_one_build_string_have_folders_of_their_own(toy):
    toy.write(
        "recipe/recipe.yaml",
        "package: {name: two, version: '${{ release }}'}\nbuild: {string: same, script: 'sleep 1'}",
    )
    for name, release in (("cpu", "1"), ("cuda129", "2"), ("cuda130", "3")):
        toy.write(f"variants/{name}.yaml", f"release: ['{release}']")
    assert list(toy.build("-j", "3").values()) == ["built"] * 3

"""Whatever stops a build, the channel is valid and the next run finishes the job."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from gpuforge import api
from gpuforge.conda import build_record
from gpuforge.conda.channel import Channel
from gpuforge.util.zstd import ZstdFile
from tests.support import indexed, unavailable, wait_until


def hold(toy, folder):
    """Makes the GPU builds write their process id, then wait for the file `go`."""
    toy.edit(
        "recipe/gpu.sh",
        "mkdir",
        f"echo $$ > {folder}/p$$; mv {folder}/p$$ {folder}/pid\n"
        f"until [ -e {folder}/go ]; do sleep 0.05; done\nmkdir",
    )
    return folder / "pid", folder / "go"


def ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("how", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_build_leaves_no_process_and_is_resumed(toy, tmp_path, how, status):
    pid, go = hold(toy, tmp_path)
    build = toy.start("build", "-j", "1", log=tmp_path / "log")
    wait_until(pid.exists, "a GPU build runs")
    build.send_signal(how)
    assert build.wait(30) == status
    wait_until(lambda: ended(int(pid.read_text())), "the build script has ended")
    assert len(indexed(toy.dist)) == 2 and "Traceback" not in (tmp_path / "log").read_text()
    go.touch()
    assert sorted(toy.build().values()) == ["built", "built", "fresh", "fresh"]


def test_a_second_build_waits_and_repeats_nothing(built, tmp_path):
    pid, go = hold(built, tmp_path)
    first = built.start("build", "-j", "1", log=tmp_path / "first")
    wait_until(pid.exists, "a GPU build runs")
    second = built.start("build", log=tmp_path / "second")
    wait_until(lambda: "Waiting" in (tmp_path / "second").read_text(), "the second build waits")
    go.touch()
    assert (first.wait(60), second.wait(60)) == (0, 0)
    assert "building" not in (tmp_path / "second").read_text() and len(indexed(built.dist)) == 4


def test_an_edit_during_a_build_is_not_taken_for_built(built, tmp_path):
    pid, go = hold(built, tmp_path)
    build = built.start("build", "cuda129", log=tmp_path / "log")
    wait_until(pid.exists, "a GPU build runs")
    built.edit("src/kernels/kernel.txt", "one", "two")
    go.touch()
    assert build.wait(60) == 0
    assert built.stale("cuda129") == {"toy-gpu/cuda129": "sources changed: src/kernels/kernel.txt"}


def test_the_channel_is_valid_after_every_step_of_a_replacement(built, built_dist, monkeypatch):
    built.edit("src/tool/main.txt", "one", "two")
    built.build()
    channel, rename, seen = Channel(built.dist), Path.replace, []

    def checked(source, target):
        rename(source, target)
        seen.append(len(indexed(built.dist)))

    monkeypatch.setattr(Path, "replace", checked)
    channel.add(next(built_dist.glob("*/toy-tool*")))
    assert seen[-3:] == [3, 3, 4] and set(seen[:-3]) == {4}


def test_a_damaged_channel_is_repaired(built):
    subdir = built.dist / "linux-64"
    (subdir / "repodata.json").write_text("{")
    (subdir / "repodata.json.zst").write_text("left by another indexer")
    (subdir / ".package.partial").write_text("left by a kill")
    os.truncate(next(subdir.glob("toy-tool*")), 100)
    assert [key for key, result in built.build().items() if result == "built"] == ["toy-tool"]
    assert sorted(path.name for path in subdir.iterdir()) == [
        "repodata.json",
        "repodata.json.zst",
        *indexed(built.dist),
    ]
    with ZstdFile(subdir / "repodata.json.zst") as packed:
        assert packed.read() == (subdir / "repodata.json").read_bytes()


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=256k", "none", folder], capture_output=True
    ).returncode:
        unavailable("a full disk is made by mounting a tmpfs, which needs root")
    yield folder
    subprocess.run(["umount", folder], check=True)


def test_a_full_disk_loses_nothing(built, small_disk):
    dist = shutil.copytree(built.dist, small_disk / "dist")
    before = indexed(dist)
    (small_disk / "filler").write_bytes(b"x" * (shutil.disk_usage(small_disk).free - 4096))
    built.edit("src/tool/main.txt", "one", "two")
    assert "No space left on device\nFree some space" in built.run("build", "-o", dist, status=1).stderr
    assert indexed(dist) == before
    (small_disk / "filler").unlink()
    assert built.build("-o", dist)["toy-tool"] == "built"


def test_a_package_with_a_build_record_of_a_later_schema_is_stale_and_says_why(built, monkeypatch):
    monkeypatch.setattr(build_record, "SCHEMA", 2)
    monkeypatch.setenv("GPUFORGE_CACHE", built.env["GPUFORGE_CACHE"])
    monkeypatch.setenv("RATTLER_CACHE_DIR", built.env["RATTLER_CACHE_DIR"])
    built.edit("src/kernels/kernel.txt", "kernel", "kernel 2")
    assert api.build(built.root, "cuda129", channels=str(built.upstream)).ok

    reason = built.stale()["toy-gpu/cuda129"]
    assert "built by a newer gpuforge (schema 2, and this one reads 1); upgrade" in reason

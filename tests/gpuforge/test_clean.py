"""`clean` frees what no project uses, and nothing else."""

import json
import shutil
import time
from pathlib import Path

import pytest

from gpuforge import api
from tests.support import GPUFORGE, run, wait_until, write_files


@pytest.fixture
def cache(toy, monkeypatch):
    monkeypatch.setenv("GPUFORGE_CACHE", toy.env["GPUFORGE_CACHE"])
    return Path(toy.env["GPUFORGE_CACHE"])


def test_a_failed_builds_folder_goes_and_its_log_stays_until_the_project_has_gone(toy, cache):
    toy.only("head -c 3000000 /dev/zero > large; exit 1")
    log = Path(toy.report("build", status=1)["one/default"]["log"])
    (large,) = cache.rglob("large")

    planned = json.loads(run(*GPUFORGE, "clean", "--dry-run", "--json", env=toy.env).stdout)
    assert large.exists() and planned["size"] >= planned["freed"] > 3_000_000
    assert sum(part.freed for part in api.clean().parts) == planned["freed"]
    assert not list(cache.rglob("large")) and log.exists()

    shutil.rmtree(toy.root)
    assert api.clean().removed == (log.parent.parent,) and not log.exists()


def test_a_running_build_keeps_all_that_it_uses(toy, cache, tmp_path, monkeypatch):
    toy.only(
        f"touch {tmp_path}/started; until [ -e {tmp_path}/go ]; do sleep 0.05; done; cat base/header.txt"
    )
    write_files(
        cache, {"tools/python-3.1/.complete": "old", "builds/other-01234567________/file": "left by a kill"}
    )
    with toy.start("build", log=tmp_path / "log") as build:
        try:
            wait_until((tmp_path / "started").exists, "the script runs")
            with monkeypatch.context() as patch:
                patch.setattr(time, "time", lambda: 4e9)
                cleaned = api.clean()
        finally:
            (tmp_path / "go").touch()
    assert cleaned.in_use and cleaned.removed == (cache / "builds/other-01234567________",)
    assert build.returncode == 0 and toy.said()


def test_what_projects_share_goes_after_a_month_and_other_peoples_files_never(cache, monkeypatch):
    ours = ["ccache/0/object", "tools/torch-0123456789ab/.complete"]
    theirs = ["notes.txt", "tools/hammer/file", "work/thesis/file", "builds/nightly/file", "files/photo"]
    theirs += ["work/20240115/file", "builds/thesis-20240115/file", "tools/saw-1.0/file", "sources/file"]
    write_files(cache, dict.fromkeys([*ours, *theirs], "content"))
    assert api.clean().removed == ()
    later = time.time() + 31 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    api.clean()
    assert [name for name in (*ours, *theirs) if (cache / name).exists()] == theirs


def test_no_cache_is_made_only_to_be_measured(cache):
    assert api.clean().parts == () and not cache.exists()

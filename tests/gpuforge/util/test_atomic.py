import itertools
import os

import pytest

from gpuforge.errors import BadInput
from gpuforge.plan.source_files import list_source
from gpuforge.util.atomic import JOURNAL, Move, finish_writes, write_file, write_files
from gpuforge.util.globs import Source
from tests.gpuforge.interruptions import contents, fails_on_a_full_disk, killed_at

BEFORE = {"changed": b"old", "removed": b"old"}
AFTER = {"changed": b"new", "sub": None, "sub/added": b"x" * 100}


def prepare(folder):
    folder.mkdir()
    for name, content in BEFORE.items():
        (folder / name).write_bytes(content)
    files = {folder / "changed": b"new", folder / "removed": None, folder / "sub/added": b"x" * 100}
    return lambda: write_files(folder, files)


def test_a_kill_at_any_step_gives_all_or_none_and_another_run_finishes(tmp_path):
    outcomes = set()
    for step in itertools.count():
        folder = tmp_path / str(step)
        write = prepare(folder)
        if not killed_at(step, write, folder):
            break
        outcomes.add(finished := finish_writes(folder))
        if not finished:
            assert contents(folder).items() >= BEFORE.items()
            assert not (folder / "sub/added").exists()
            write()
        assert contents(folder) == AFTER
    assert outcomes == {True, False}


@pytest.mark.parametrize("room", [50, 120], ids=["in a file", "in the journal"])
def test_a_full_disk_changes_nothing(tmp_path, room):
    assert fails_on_a_full_disk(room, prepare(tmp_path / "folder"))
    assert contents(tmp_path / "folder") == BEFORE


def test_an_edit_after_the_kill_is_not_lost(tmp_path):
    folder = tmp_path / "folder"
    assert killed_at(2, prepare(folder), folder)
    assert (folder / JOURNAL).exists()
    for name in BEFORE:
        (folder / name).write_bytes(b"edited")
    finish_writes(folder)
    assert contents(folder) == AFTER | dict.fromkeys(BEFORE, b"edited")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")
def test_a_replaced_file_keeps_its_owner_and_group(tmp_path):
    (file := tmp_path / "file").touch()
    os.chown(file, 1234, 4321)
    file.chmod(0o4750)
    write_file(file, b"new")
    assert (file.stat().st_uid, file.stat().st_gid, file.stat().st_mode) == (1234, 4321, 0o104750)


def test_links_and_modes_stay_and_other_hard_links_keep_the_old_content(tmp_path):
    (real := tmp_path / "real").write_bytes(b"old")
    real.chmod(0o640)
    (tmp_path / "link").symlink_to("real")
    (tmp_path / "cached").hardlink_to(real)
    write_files(tmp_path, {tmp_path / "link": b"new", tmp_path / "added": b""}, mode=0o604)
    assert contents(tmp_path) == {"real": b"new", "link": b"new", "cached": b"old", "added": b""}
    assert [(tmp_path / name).stat().st_mode & 0o777 for name in ("real", "added")] == [0o640, 0o604]


def test_a_file_is_copied_or_moved_and_stays_if_the_write_fails(tmp_path):
    (first := tmp_path / "first").write_bytes(b"1")
    (second := tmp_path / "second").write_bytes(b"2")
    files = {tmp_path / "copied": first, tmp_path / "moved": Move(second)}
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(OSError, match="Not a regular file"):
        write_files(tmp_path, files | {pipe: b""})
    assert contents(tmp_path) == {"first": b"1", "second": b"2", "pipe": None}
    write_files(tmp_path, files | {pipe: None})
    assert contents(tmp_path) == {"first": b"1", "copied": b"1", "moved": b"2"}


def test_what_a_kill_leaves_is_no_source_of_a_build(tmp_path):
    folder = tmp_path / "folder"
    assert killed_at(1, prepare(folder), folder) and list(folder.glob("*.partial"))
    assert [path.name for path in list_source(Source(folder), ()).files] == list(BEFORE)


def test_a_damaged_journal_is_refused(tmp_path):
    (tmp_path / JOURNAL).write_text("[{")
    with pytest.raises(BadInput, match="is damaged"):
        finish_writes(tmp_path)

"""A package's tests, which gpuforge runs itself unless only the builder can."""

from pathlib import Path

import pytest


def log_of(toy, test, status=0):
    toy.write("recipe/data.txt", "data")
    toy.only("echo said", tests=[test])
    (row,) = toy.report("build", status=status).values()
    return Path(row["log"]).read_text(), row


def test_a_script_gets_its_package_its_files_and_its_variables(toy):
    lines = ['echo "seen: $(cat "$PREFIX/share/said" data.txt | xargs) $PKG_NAME $OWN $CONDA_PREFIX"']
    log, _ = log_of(
        toy, {"script": {"content": lines, "env": {"OWN": "07"}}, "files": {"recipe": ["data.txt"]}}
    )
    assert "seen: said data one 07 /" in log and "Collecting tests" not in log


def test_a_failing_line_fails_the_build_and_is_shown_once(toy):
    log, row = log_of(toy, {"script": ["echo fir''st", "false", "true"]}, status=1)
    assert row["result"] == "failed" and log.count("first") == 1
    assert not list(toy.dist.glob("*/*.conda"))


@pytest.mark.parametrize(
    "test",
    [
        {"perl": {"uses": ["Absent"]}},
        {"package_contents": {"files": ["absent"]}},
        {"python": {"imports": ["one"]}},
    ],
)
def test_no_kind_of_test_is_skipped(toy, test):
    assert log_of(toy, test, status=1)[1]["result"] == "failed"

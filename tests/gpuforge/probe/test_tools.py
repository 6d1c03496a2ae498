"""Which build tools a dry build has looked for."""

import os
import subprocess
import sys

import pytest

from gpuforge.probe.tools import missed_in_host, sought_on_path, watch_tools


def search(records, *command):
    """Run a command with the watched folder first on its PATH, and return what it prints."""
    watch_tools(records)
    if os.statvfs(records).f_flag & os.ST_NOATIME:
        pytest.skip("the file system keeps no access times")
    path = f"{records}/tools:{records}/machine"
    return subprocess.run(command, env={"PATH": path}, capture_output=True, text=True, check=False).stdout


@pytest.mark.parametrize(
    "command",
    [
        ["/bin/sh", "-c", "hipify-perl a.cu || echo None"],
        ["/bin/sh", "-c", "command -v hipify-perl || echo None"],
        [sys.executable, "-I", "-c", "import shutil; print(shutil.which('hipify-perl'))"],
    ],
)
def test_a_search_for_a_tool_is_noticed_and_finds_nothing(tmp_path, command):
    assert search(tmp_path, *command) == "None\n"
    assert sought_on_path(tmp_path) == {"hipify-perl"}


def test_a_tool_that_the_machine_has_is_noticed_and_still_runs(tmp_path):
    (tmp_path / "machine").mkdir()
    (tmp_path / "machine/xxd").symlink_to("/bin/echo")
    assert search(tmp_path, "/bin/sh", "-c", "xxd ran") == "ran\n"
    assert sought_on_path(tmp_path) == {"xxd"}


@pytest.mark.parametrize(
    ("line", "missed"),
    [
        ("make: {host}/bin/hipify-perl: No such file or directory", {"hipify-perl"}),
        (
            "FileNotFoundError: [Errno 2] No such file or directory: '/opt/rocm/bin/hipify-perl'",
            {"hipify-perl"},
        ),
        ("make: hipify-perl: No such file or directory", set()),
        ("{host}/bin/xxd: kernel.bin: No such file or directory", set()),
    ],
)
def test_a_tool_may_be_expected_in_the_host_environment(tmp_path, line, missed):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/xxd").touch()
    (tmp_path / "log").write_text(line.format(host=tmp_path))
    assert missed_in_host(tmp_path / "log", tmp_path) == missed

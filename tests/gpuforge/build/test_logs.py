import pytest

from gpuforge.build.logs import last_line


@pytest.mark.parametrize(
    "escape", ["\x1b[1;31m", "\x1b]0;a title\x07", "\x1b]8;;file:///a\x1b\\", "\x1b(B", "\x1b[?25l", "\x9b2J"]
)
def test_no_part_of_an_escape_code_reaches_the_progress_line(tmp_path, escape):
    (tmp_path / "log").write_text(f"{escape}compiling {escape}a.cu\n")
    assert last_line(tmp_path / "log") == "compiling a.cu"

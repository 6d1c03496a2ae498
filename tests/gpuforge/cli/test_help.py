import re

import pytest
import typer.main
from typer.testing import CliRunner

from gpuforge.cli.app import make_app

VERBS = list(typer.main.get_group(make_app()).commands)


def help_of(*verb):
    result = CliRunner().invoke(make_app(), [*verb, "--help"], prog_name="gpuforge")
    assert result.exit_code == 0
    return result.stdout


@pytest.mark.parametrize("verb", VERBS)
def test_help_shows_what_a_person_types_and_no_python_type(verb):
    text = help_of(verb)
    assert f"Example: gpuforge {verb}" in text
    assert not re.findall(r"<[a-z].*>|\[\[|\{[A-Z]|\bTEXT\b|\bINTEGER\b", text)


def test_help_lists_each_verb_once_under_those_who_use_it():
    sections = dict(re.findall(r"(?m)^For (\w+).*:\n((?:  .*\n)+)", help_of()))
    listed = {who: re.findall(r"(?m)^  (\w+)", rows) for who, rows in sections.items()}
    assert "build" in listed["maintainers"]
    assert "doctor" in listed["users"]
    assert sorted(verb for verbs in listed.values() for verb in verbs) == sorted(VERBS)

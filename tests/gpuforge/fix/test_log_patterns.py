"""Each log pattern finds the cause in its own sample, and each kind of cause has a remedy."""

import pytest

from gpuforge.fix import submodules, unmet
from gpuforge.fix.causes import find_causes, log_patterns
from gpuforge.fix.remedies import REMEDY_FOR_CAUSE


@pytest.mark.parametrize("pattern", log_patterns(), ids=lambda pattern: f"{pattern.scope}.{pattern.kind}")
def test_a_sample_gives_its_patterns_cause(tmp_path, pattern):
    assert pattern.regex.search(pattern.sample)
    heading = "CMake Error at CMakeLists.txt:1:\n  " if pattern.scope == "cmake" else ""
    log = tmp_path / "log"
    log.write_text(f"{heading}{pattern.sample}\n")
    assert [(cause.kind, cause.name) for cause in find_causes(log)] == [(pattern.kind, pattern.finds)]


def test_the_kinds_that_have_patterns_are_those_that_have_remedies():
    assert {pattern.kind for pattern in log_patterns()} == {
        *REMEDY_FOR_CAUSE,
        *unmet.KINDS,
        *submodules.KINDS,
    }


def test_a_vendors_patterns_are_read_too():
    assert any("CUDA::" in pattern.sample for pattern in log_patterns())

import pytest

from tests.support import GPUFORGE, ROOT, extended, run


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["rattler", extended("conda"), extended("micromamba")])
def test_every_machine_gets_what_it_must(solver):
    assert "machines get what they must" in run(*GPUFORGE, "verify", f"--solver={solver}", cwd=ROOT).stdout

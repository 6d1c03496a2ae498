import shutil

import pytest

from tests.support import GPUFORGE, ROOT, run


@pytest.fixture
def prefix(tmp_path):
    """A place for an environment. pytest would keep it for three runs, and one with torch takes gigabytes."""
    yield tmp_path / "env"
    shutil.rmtree(tmp_path / "env", ignore_errors=True)


@pytest.fixture(scope="session")
def heat(tmp_path_factory):
    """A copy of examples/heat, after `init` and a build for CUDA 13. The tutorial builds it for CUDA 12."""
    root = shutil.copytree(ROOT / "examples/heat", tmp_path_factory.mktemp("adopted") / "heat")
    run(*GPUFORGE, "init", "-C", root, cwd=ROOT)
    run(*GPUFORGE, "build", "cuda130", "-C", root, cwd=ROOT)
    return root

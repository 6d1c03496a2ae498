import shutil

import pytest


@pytest.fixture
def prefix(tmp_path):
    """A place for an environment. pytest would keep it for three runs, and one with torch takes gigabytes."""
    yield tmp_path / "env"
    shutil.rmtree(tmp_path / "env", ignore_errors=True)

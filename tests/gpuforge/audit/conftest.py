import pytest

from tests.gpuforge.audit.fixtures import Compilers


@pytest.fixture(scope="session")
def compilers(tmp_path_factory):
    return Compilers(tmp_path_factory.mktemp("compilers"))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

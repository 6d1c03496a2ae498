import os

import pytest

from gpuforge.conda.package import Package
from tests.gpuforge.binaries import conda


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Give an empty home folder, in an environment that has no logins and no proxies."""
    services = ("ACTIONS_", "ANACONDA_", "ARTIFACTORY_", "AWS_", "PIXI_", "PREFIX_", "QUETZ_", "S3_", "XDG_")
    for name in list(os.environ):
        if name.startswith(services) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RATTLER_AUTH_FILE", str(tmp_path / "credentials.json"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return tmp_path


@pytest.fixture
def make_package(tmp_path_factory):
    def make(name, content=b"one", **index):
        folder = tmp_path_factory.mktemp(name)
        return Package.read(
            conda({f"share/{name}": content}, name, folder=folder, info={"about": {}}, **index)
        )

    return make

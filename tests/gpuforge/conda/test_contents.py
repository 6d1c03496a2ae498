"""Searching and writing archives."""

import tarfile
import zipfile

import pytest

from gpuforge.build.finalize import files_with_credentials
from gpuforge.conda.contents import add_bytes, write_conda
from gpuforge.pypi.wheel_file import ReproducibleWheel
from gpuforge.util import secrets
from tests.gpuforge.binaries import conda, payload, wheel


@pytest.mark.parametrize("pack", [conda, wheel])
def test_a_credential_is_found_in_a_package_and_in_a_wheel(tmp_path, monkeypatch, pack):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(secrets, "_replacements", {})
    secrets.remember("Token4Channel")
    package = pack({"pkg/settings": b"key = Token4Channel", "pkg/clean": b"key ="})
    assert files_with_credentials(package) == ["pkg/settings"]


def test_a_conda_file_that_cannot_be_written_leaves_the_old_one(tmp_path):
    package = conda({"share/text": b"old"}, folder=tmp_path)

    def add_text(archive):
        add_bytes(archive, tarfile.TarInfo("share/text"), b"new")

    def fail(archive):
        raise OSError("the disk is full")

    with pytest.raises(OSError, match="full"):
        write_conda(package, add_text, fail, size=0)
    assert payload(package) == {"share/text": b"old"} and list(tmp_path.iterdir()) == [package]


def test_no_file_of_a_wheel_has_the_time_or_the_umask(tmp_path):
    path = tmp_path / "pkg-1-py3-none-any.whl"
    with ReproducibleWheel(path, "w") as archive:
        archive.add("pkg/tool", b"", 0o700)
        archive.add("pkg/text", b"", 0o600)
    with zipfile.ZipFile(path) as archive:
        modes = {entry.filename: entry.external_attr >> 16 & 0o777 for entry in archive.infolist()}
        assert {entry.date_time[0] for entry in archive.infolist()} == {1980}
    assert modes == {"pkg/tool": 0o755, "pkg/text": 0o644, "pkg-1.dist-info/RECORD": 0o644}

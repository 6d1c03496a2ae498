import sys

import pytest

from gpuforge.conda import tools


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Give a function that puts a program in a folder. PATH has the folders first and second."""
    monkeypatch.setenv("PATH", f"{tmp_path}/first:{tmp_path}/second")
    monkeypatch.setenv("GPUFORGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))

    def write(folder, name, script):
        path = tmp_path / folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return path

    return write


@pytest.mark.parametrize(
    ("name", "unsupported", "supported"),
    [
        ("rattler-build", "echo rattler-build 0.10.0", "echo rattler-build 0.63.1"),
        ("rattler-build", "echo rattler-build 0.630.0", "echo rattler-build 0.63.0"),
        ("rattler-build", "echo rattler-build 0.63.0; exit 1", "echo rattler-build 0.63.0"),
        ("rattler-build", "echo usage", "echo rattler-build 0.63.0"),
        ("uv", "echo uv 0.4.30", "echo 'uv 0.11.2 (x86_64-unknown-linux-gnu)'"),
        ("patchelf", "echo patchelf 0.14.3", "echo patchelf 0.17.2"),
        ("patchelf", "echo patchelf 0.18.0", "echo patchelf 0.19.2"),
        ("bwrap", "echo bubblewrap 0.3.0", "echo bubblewrap 0.8.0"),
        ("conda", "echo conda 4.12.0", "echo conda 25.1.1"),
        ("micromamba", "echo 0.27.0", "echo 2.9.0"),
    ],
)
def test_a_program_is_taken_only_in_a_supported_version(install, name, unsupported, supported):
    pinned = install(f"cache/tools/{name}-{tools.PINS[name]}/bin", name, "")
    (pinned.parent.parent / ".complete").touch()
    install("first", name, unsupported)
    assert tools.program(name) == str(pinned)
    later = install("second", name, supported)
    assert tools.program(name) == str(later)

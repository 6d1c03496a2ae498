"""One build of the extension, beside the oldest JAX that it supports and the newest."""

import json

import pytest

from tests.support import DIST, GPUFORGE, ROOT, create, extended, matching, run, run_library_tests

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("jax", "python"), [extended("jax==0.5.0", "3.11"), ("jax", "3.13")])
def test_the_ops_pass_beside_pips_jax(tmp_path, prefix, jax, python):
    create("micromamba", prefix, "moeferry-core", f"python={python}", "pip")
    pip = [prefix / "bin/python", "-m", "pip", "install", "--no-compile", "--only-binary=:all:"]
    run(*pip, jax, "pytest", "hypothesis")
    missing = run(prefix / "bin/python", "-c", "import moeferry.jax", cwd=prefix, status=1)
    assert "conda install moeferry-jax" in missing.stderr

    run(
        "micromamba",
        "install",
        "--yes",
        "--no-deps",
        "--offline",
        "-p",
        prefix,
        *matching(DIST, "linux-64/moeferry-jax-*.conda"),
    )
    run_library_tests(prefix, tmp_path, "test_jax_ops.py")


def test_the_audit_knows_it_for_a_jax_extension():
    packages = [
        *matching(DIST, "linux-64/moeferry-jax-*.conda"),
        *matching(DIST, "linux-64/moeferry-torch-ext-*.conda"),
    ]
    artifacts = json.loads(run(*GPUFORGE, "audit", "--json", *packages, cwd=ROOT).stdout)["artifacts"]
    extensions = [
        file["path"] for artifact in artifacts for file in artifact["files"] if file["jax_extension"]
    ]
    assert extensions == ["lib/moeferry/libmoeferry_jax.so"]

"""examples/tally goes through init, build and split, against conda-forge's torch, gRPC, ibverbs and MPI."""

import json
import shutil

import pytest

from gpuforge.conda.channel import Channel
from tests.support import GPUFORGE, ROOT, create, install, run

pytestmark = [pytest.mark.slow, pytest.mark.extended]

PARTS = {"torch": "libtorch", "rpc": "libgrpc", "rdma": "rdma-core", "mpi": "mpich"}
USE_EVERY_PART = """
import subprocess, tally, torch
from tally import client, entropy, verbs

assert entropy.bits_per_byte(torch.arange(256, dtype=torch.uint8)) == 8
assert verbs.devices() >= 0
ranks = subprocess.run(["mpiexec", "-n", "2", tally.FOLDER / "tally-ranks", "aab"], capture_output=True)
assert ranks.stdout == b"a 4\\nb 2\\n", ranks
with subprocess.Popen([tally.FOLDER / "tally-server"], stdout=subprocess.PIPE) as server:
    try:
        assert client.count(int(server.stdout.readline()), b"aab")[ord("a")] == 2
    finally:
        server.kill()
"""


def test_a_library_is_split_into_parts_that_work(tmp_path, prefix):
    root = shutil.copytree(ROOT / "examples/tally", tmp_path / "tally")
    for command in ("init", "build cpu", "split", "build cpu"):
        done = run(*GPUFORGE, *command.split(), "--json", cwd=root, env={"PYTHONPATH": str(ROOT)})
    assert not any(row["lost_files"] for row in json.loads(done.stdout)["builds"])

    for package in Channel(root / "dist").packages.values():
        part = package.index["name"].partition("-")[2]
        needed = {spec.split()[0] for spec in package.index["depends"]} & set(PARTS.values())
        assert needed == ({PARTS[part]} if part in PARTS else set())

    channels = (root / "dist", "conda-forge")
    assert not create("micromamba", prefix, "tally-core", channels=channels).keys() & set(PARTS.values())
    env = {"PATH": f"{prefix}/bin:/usr/bin:/bin", "no_proxy": "127.0.0.1"}
    counted = run(prefix / "bin/python", "-c", "import tally; print(tally.count(b'aab')[97:99])", env=env)
    assert counted.stdout == "[2 1]\n"
    install("micromamba", prefix, "tally", channels=channels)
    run(prefix / "bin/python", "-c", USE_EVERY_PART, env=env)

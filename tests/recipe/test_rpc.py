"""The two builds of moeferry-rpc, installed beside the pytorch whose protobuf each is built for."""

import pytest

from tests.support import create, extended, run, run_library_tests

pytestmark = pytest.mark.slow

# Python's gRPC and the plugin each hold a connection to the master while torch's tensors cross the group.
TOGETHER = """
import subprocess, sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

for name in sys.argv[2:]:
    module = import_module(name)
    if name == "moeferry":
        assert module.plugins()["rpc"].usable
import grpc, moeferry, torch

def work(rank):
    with moeferry.Group(rank, 2, store=f"grpc://{address}", timeout=60) as group:
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=60) == bytes([8, 1])
        rows, _ = group.dispatch(torch.full((1, 1), 10 + rank), torch.tensor([[0, 1]]), 2)
        return rows.flatten().tolist()

with subprocess.Popen([sys.argv[1], "--listen", "127.0.0.1:0"], stdout=subprocess.PIPE, text=True) as master:
    try:
        address = master.stdout.readline().split()[-1]
        channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        with channel, ThreadPoolExecutor(2) as pool:
            print(list(pool.map(work, range(2))))
    finally:
        master.terminate()
"""


@pytest.mark.parametrize(("torch", "build"), [("2.10", "grpc180"), ("2.14", "grpc183")])
def test_a_build_installs_beside_the_oldest_and_newest_pytorch(tmp_path, torch, build):
    chosen = create("micromamba", tmp_path / "env", "moeferry-rpc", f"pytorch={torch}", dry=True)
    assert chosen["moeferry-rpc"]["build"].startswith(build)


@pytest.mark.parametrize(("torch", "build"), [extended("2.10", "grpc180"), ("2.13", "grpc183")])
def test_each_build_works_and_shares_a_process_with_torch_and_grpcio(tmp_path, prefix, torch, build):
    tools = ["python=3.11", "grpcio", "openssl", "pytest", "numpy", "hypothesis", "ml_dtypes"]
    chosen = create("micromamba", prefix, "moeferry-rpc", f"pytorch={torch}", *tools)
    assert chosen["moeferry-rpc"]["build"].startswith(build)
    for order in (["torch", "grpc", "moeferry"], ["moeferry", "grpc", "torch"]):
        done = run(prefix / "bin/python", "-c", TOGETHER, prefix / "bin/moeferry-master", *order, cwd=prefix)
        assert done.stdout == "[[10, 11], [10, 11]]\n"
    files = ["test_group_transports.py", "test_group_rpc.py"]
    report = run_library_tests(prefix, tmp_path, "-k", "grpc or test_group_rpc", *files)
    assert all(f"{name} ." in report for name in files), report

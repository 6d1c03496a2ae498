from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("moeferry.torch", exc_type=ImportError)


@pytest.mark.parametrize(
    ("device", "ranks"),
    [
        ("cpu", 2),
        pytest.param("cpu", 4, marks=pytest.mark.extended),
        pytest.param("cuda", 0, marks=pytest.mark.gpu),
    ],
    indirect=["device"],
)
def test_ranks_under_torchrun_equal_one_process(python, device, ranks):
    ranks = ranks or (2 if torch.cuda.device_count() > 1 else 1)
    launch = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--local-addr=127.0.0.1"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    script = str(Path(__file__).with_name("torch_ranks.py"))
    output = python(*launch, script, device, GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    assert output.count(f"of {ranks} passed") == ranks

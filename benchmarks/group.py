"""Times a group's dispatch + combine beside the same exchange written with torch and Gloo.

Needs moeferry-mpi and pytorch. One job times every contender, in turn, on the same data:

    OMP_NUM_THREADS=1 mpiexec -n 2 python benchmarks/group.py
"""

import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor

import moeferry

# tokens for each rank, hidden size, top-k, experts
SHAPES = [(128, 7168, 8, 256), (1024, 7168, 8, 256), (4096, 4096, 2, 8)]
REPEATS = 15


def exchange(rows: Tensor, send: list[int], receive: list[int]) -> Tensor:
    out = rows.new_empty((sum(receive), rows.shape[1]))
    dist.all_to_all_single(out.view(torch.uint8), rows.view(torch.uint8), receive, send)
    return out


def with_gloo(x: Tensor, ids: Tensor, weights: Tensor, experts: int) -> Tensor:
    """Dispatch and combine with torch and Gloo.

    Like ours, it sends a token to a rank once and gets one sum back, but that sum is only 16 bits wide.
    """
    block = experts // dist.get_world_size()
    wanted = (ids // block == torch.arange(dist.get_world_size())[:, None, None]).any(-1)
    tokens, counts = wanted.nonzero()[:, 1], wanted.sum(1)
    incoming = torch.empty_like(counts)
    dist.all_to_all_single(incoming, counts)
    send, receive = counts.tolist(), incoming.tolist()
    visitors, their_ids, their_weights = (
        exchange(tensor.index_select(0, tokens), send, receive) for tensor in (x, ids, weights)
    )
    is_local = their_ids // block == dist.get_rank()
    order = their_ids[is_local].argsort(stable=True)
    rows = visitors.index_select(0, is_local.nonzero()[:, 0][order])

    starts = is_local.sum(1).cumsum(0) - is_local.sum(1)
    factors = their_weights[is_local].to(x.dtype)
    sums = torch.nn.functional.embedding_bag(
        order.argsort(), rows, starts, mode="sum", per_sample_weights=factors
    )
    return torch.zeros_like(x).index_add_(0, tokens, exchange(sums, receive, send))


def contenders(
    groups: list[moeferry.Group], shape: tuple[int, int, int, int]
) -> dict[str, Callable[[], Tensor]]:
    tokens, hidden, topk, experts = shape
    x = torch.randn(tokens, hidden).bfloat16()
    weights, ids = torch.randn(tokens, experts).softmax(-1).topk(topk)

    def ours(group: moeferry.Group) -> Callable[[], Tensor]:
        return lambda: group.combine(*group.dispatch(x, ids, experts), weights)

    return {
        **{group.transport: ours(group) for group in groups},
        "Gloo": lambda: with_gloo(x, ids, weights, experts),
    }


def main() -> None:
    torch.set_num_threads(1)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    mpi = moeferry.Group.from_env("mpi")
    folder = Path(tempfile.gettempdir(), f"moeferry-benchmark-{os.getppid()}")
    shm = moeferry.Group(mpi.rank, mpi.size, transport="shm", store=folder.as_uri())
    dist.init_process_group("gloo", (folder / "gloo").as_uri(), rank=mpi.rank, world_size=mpi.size)
    torch.manual_seed(mpi.rank)
    lines = [
        "| tokens for each rank x hidden, top-k | shm | MPI | torch and Gloo |",
        "| --- | --- | --- | --- |",
    ]
    for shape in SHAPES:
        calls = contenders([shm, mpi], shape)
        times: dict[str, list[float]] = {name: [] for name in calls}
        for call in calls.values():
            torch.testing.assert_close(call(), calls["Gloo"](), atol=0.05, rtol=0.02)
        for _ in range(REPEATS):
            for name, call in calls.items():
                shm.barrier()
                start = time.perf_counter()
                call()
                shm.barrier()
                times[name].append(time.perf_counter() - start)
        medians = " | ".join(f"{statistics.median(values) * 1e3:.1f} ms" for values in times.values())
        lines.append("| {} x {}, {} of {} | ".format(*shape) + medians + " |")
    if mpi.rank == 0:
        print("\n".join(lines))
    dist.destroy_process_group()
    shm.close()
    mpi.barrier()
    if mpi.rank == 0:
        shutil.rmtree(folder)
    mpi.close()


if __name__ == "__main__":
    main()

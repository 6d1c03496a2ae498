"""What each rank of a test runs: group_ranks.py TRANSPORT SIZE SCENARIO...

Every rank makes the whole problem from one seed, takes its share, and compares with one process.
"""

import os
import re
import signal
import sys
import time

import numpy as np

import moeferry

EXPERTS = 8


def same_as_one_process(
    group, shares, ids, hidden=24, dtype=np.float32, align=1, weighted=True, put=np.asarray, get=np.asarray
):
    random = np.random.default_rng(len(ids))
    x = random.standard_normal((len(ids), hidden)).astype(dtype)
    weights = random.random(ids.shape, np.float32) if weighted else None
    own = slice(sum(shares[: group.rank]), sum(shares[: group.rank + 1]))
    block = EXPERTS // group.size

    layout = moeferry.route(ids, EXPERTS, align)
    rows = moeferry.dispatch(x, layout)
    first, last = layout.offsets[[group.rank * block, (group.rank + 1) * block]]
    ours, handle = group.dispatch(put(x[own]), put(ids[own]), EXPERTS, align)
    assert get(handle.counts).tolist() == layout.counts[group.rank * block :][:block].tolist()
    assert (
        get(handle.offsets).tolist() == (layout.offsets[group.rank * block :][: block + 1] - first).tolist()
    )
    assert ours.shape == (last - first, hidden) and get(ours).tobytes() == rows[first:last].tobytes()

    # Each row gets a result of its own, so that one returned to the wrong place shows.
    results = (rows.astype(np.float32) + np.sin(np.arange(len(rows)))[:, None]).astype(dtype)
    out = get(group.combine(put(results[first:last]), handle, put(weights[own]) if weighted else None))
    expected = moeferry.combine(results, layout, weights)[own]
    # The float32 sums are grouped by rank, which can change the last place of the result.
    step = {"bfloat16": 2.0**-7, "float16": 2.0**-10}.get(out.dtype.name, 1e-6)
    assert out.shape == expected.shape and out.dtype == expected.dtype
    assert np.allclose(out.astype(np.float32), expected.astype(np.float32), rtol=step, atol=1e-5)


def random_ids(tokens, seed=0, topk=3):
    return np.random.default_rng(seed).integers(-1, EXPERTS, (tokens, topk))


def routings(group):
    """Even, uneven and empty ranks; all choices to one expert, or to none."""
    for shares in ([16] * 4, [31, 1, 9, 2], [0, 40, 0, 5], [0] * 4):
        shares = shares[: group.size]
        ids = random_ids(sum(shares))
        same_as_one_process(group, shares, ids, weighted=False)
        same_as_one_process(group, shares, ids.astype(np.int32), hidden=133, dtype=np.float16, align=8)
        for expert in (0, EXPERTS - 1, -1):
            same_as_one_process(group, shares, np.full_like(ids, expert), hidden=7, align=4)


def types(group):
    import ml_dtypes

    shares = [20] * group.size
    for hidden in (0, 1, 300):
        same_as_one_process(group, shares, random_ids(sum(shares)), hidden, ml_dtypes.bfloat16)
    x = np.full((EXPERTS, 6), group.rank, ml_dtypes.float8_e4m3fn)[:, :5]
    rows, _ = group.dispatch(x, np.arange(EXPERTS)[:, None], EXPERTS)
    assert rows[:, 4].astype(int).tolist() == list(range(group.size)) * (EXPERTS // group.size)


def large(group):
    """Many times any transport's window, in sizes that divide by nothing."""
    shares = [401, 3, 250, 0][: group.size]
    same_as_one_process(group, shares, random_ids(sum(shares)), hidden=4099)


def rounds(group):
    """With no barrier between them, so a quick rank runs ahead."""
    ids, random = random_ids(40, seed=group.rank), np.random.default_rng(group.rank)
    for number in range(300):
        own = ids[: random.integers(41)]
        x = np.full((len(own), 16), number + group.rank, np.float32)
        out = group.combine(*group.dispatch(x, own, EXPERTS))
        assert (out == x * (own >= 0).sum(1, keepdims=True)).all()


def disagreements(group):
    """The last rank is at fault each time. All must hear of it, and then go on."""
    odd = group.rank == group.size - 1
    x, ids = np.ones((4, 8), np.float32), np.zeros((4, 2), np.int32)
    rows, handle = group.dispatch(x, ids, EXPERTS)
    _, later = group.dispatch(x, ids, EXPERTS)
    cases = [
        ("rows of 8 float32, but rank .* rows of 7", lambda: group.dispatch(x[:, odd:], ids, EXPERTS)),
        ("float32, but rank .* int32", lambda: group.dispatch(x.view(np.int32) if odd else x, ids, EXPERTS)),
        ("top-2 of 8 experts, but rank .* top-1", lambda: group.dispatch(x, ids[:, odd:], EXPERTS)),
        ("of 8 experts, but rank .* of 16", lambda: group.dispatch(x, ids, EXPERTS * (1 + odd))),
        (r"topk_ids\[0, 0\] is 8", lambda: group.dispatch(x, ids + EXPERTS * odd, EXPERTS)),
        ("x cannot be used: it is a list", lambda: group.dispatch(x.tolist() if odd else x, ids, EXPERTS)),
        ("x must have shape", lambda: group.dispatch(x[odd:], ids, EXPERTS)),
        ("but rank .* calls barrier", lambda: group.barrier() if odd else group.combine(rows, handle)),
        (
            "no weights, but rank .* weights of",
            lambda: group.combine(rows, handle, x[:, :2] if odd else None),
        ),
        ("cannot share equally", lambda: group.dispatch(x, ids, EXPERTS + odd)),
        ("num_experts must be", lambda: group.dispatch(x, ids, 0 if odd else EXPERTS)),
        ("with handle .* but rank .* with handle", lambda: group.combine(rows, later if odd else handle)),
    ]
    for pattern, call in cases:
        try:
            call()
        except (TypeError, ValueError) as error:
            assert re.search(pattern, str(error)), (pattern, error)
        else:
            raise AssertionError(f"no error like {pattern}")
    assert (group.combine(rows, handle) == 2).all()


def gpu_arrays(group):
    import cupy
    import torch

    shares = [300, 17, 0, 5][: group.size]
    ids = random_ids(sum(shares))
    with torch.cuda.stream(torch.cuda.Stream()):
        put, get = (lambda array: torch.from_numpy(array).cuda()), (lambda array: array.cpu().numpy())
        same_as_one_process(group, shares, ids, 4099, np.float16, align=8, put=put, get=get)
    for view in (
        lambda array: cupy.asarray(np.tile(array, 2))[:, : array.shape[1]],
        lambda array: cupy.asarray(array[::-1])[::-1],
    ):
        same_as_one_process(group, shares, ids, put=view, get=lambda array: array.get())


def forks(group):
    """One child closes the group and exits. Another stays for as long as the test runs."""
    if os.fork() == 0:
        group.close()
        os._exit(0)
    os.wait()
    other = os.environ["MOEFERRY_STORE"].removeprefix("file://") + f"/default+0.{1 - group.rank}"
    if os.fork() == 0:
        deadline = time.monotonic() + 400
        while group.rank == 1 and os.path.exists(other) and time.monotonic() < deadline:  # noqa: PTH110
            time.sleep(0.1)
        os._exit(0)


def has_a_worker(group):
    """As a DataLoader makes. It outlives its parent, until the test ends it."""
    if worker := os.fork():
        print(f"rank {group.rank} has the worker {worker}", flush=True)
    else:
        time.sleep(240)
        os._exit(0)


def forever(group):
    """Until a failure. The test kills something once every rank has said that it is under way."""
    x, ids = np.ones((64, 256), np.float32), random_ids(64)
    group.dispatch(x, ids, EXPERTS)
    print(f"running as process {os.getpid()}", flush=True)
    deadline = time.monotonic() + 240
    while time.monotonic() < deadline:
        group.combine(*group.dispatch(x, ids, EXPERTS))


def last_rank_stalls(group):
    if group.rank == group.size - 1:
        time.sleep(240)
    print("waiting", flush=True)
    group.barrier()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background inherits "ignore"
    transport, size, *scenarios = sys.argv[1:]
    with moeferry.Group.from_env(transport) as group:
        assert group.size == int(size)
        for scenario in scenarios:
            globals()[scenario](group)
        print(f"rank {group.rank} finished over {group.transport}", flush=True)

"""Run by torchrun. Every rank makes the whole problem, takes its share, and compares with one process."""

import gc
import os
import sys
import weakref

import pytest
import torch
import torch.distributed as dist
import torch_reference as reference
from torch.testing import assert_close

from moeferry.torch import combine, dispatch, route

EXPERTS = 8


def check(device, shares, align, only_expert=None):
    rank, group = dist.get_rank(), dist.group.WORLD
    ids, x, weights = reference.problem(device, sum(shares), experts=EXPERTS)
    ids = ids if only_expert is None else torch.full_like(ids, only_expert)
    own, block = slice(sum(shares[:rank]), sum(shares[: rank + 1])), EXPERTS // len(shares)

    rows, handle = dispatch(x[own], route(ids[own], EXPERTS, align), group=group)
    whole = route(ids, EXPERTS, align)
    first, last = whole.offsets[[rank * block, (rank + 1) * block]].tolist()
    assert torch.equal(handle.counts, whole.counts[rank * block :][:block])
    assert torch.equal(rows[: last - first], dispatch(x, whole)[first:last])

    ours = combine(
        reference.run_experts(rows, handle.offsets, rank * block), handle, weights[own], group=group
    )
    theirs = reference.layer(ids, x, weights)[own]
    assert_close(ours, theirs)
    grads = [torch.autograd.grad(out.square().sum(), (x, weights)) for out in (ours, theirs)]
    assert_close(*grads, atol=1e-4, rtol=1e-4)


def check_idle_ranks(device, frozen):
    """Only rank 0's expert gets rows. The others skip theirs, and so leave the autograd graph."""
    x = torch.ones(3, 4, device=device, requires_grad=not frozen)
    scale, residual = (torch.tensor(2.0, device=device, requires_grad=True) for _ in range(2))
    ids = torch.zeros(3, 1, dtype=torch.int32, device=device)
    rows, handle = dispatch(x, route(ids, EXPERTS), group=dist.group.WORLD)
    results = rows * scale if len(rows) else torch.zeros_like(rows)
    (x * residual + combine(results, handle)).sum().backward()
    assert frozen or x.grad.unique().tolist() == [4]
    assert dist.get_rank() > 0 or scale.grad == 12 * dist.get_world_size()


def check_disagreements(device):
    """The last rank is at fault each time. All must raise, and then be in step for the next call."""
    ranks, group = dist.get_world_size(), dist.group.WORLD
    odd = dist.get_rank() == ranks - 1
    x, ids = torch.ones(4, 5, device=device), torch.arange(4, device=device)[:, None]
    trained, weights = x.clone().requires_grad_(), torch.ones(4, 1, device=device)
    layout = route(ids, EXPERTS)
    rows, handle = dispatch(x, layout, group=group)
    later_handle = dispatch(x, layout, group=group)[1]

    def with_experts(experts):
        return dispatch(x, route(ids, experts if odd else EXPERTS), group=group)

    def with_grad_off():
        with torch.set_grad_enabled(not odd):
            dispatch(trained, layout, group=group)

    cases = [
        ("cannot share equally", lambda: with_experts(EXPERTS + 1)),
        (f"^num_experts must .* rank 0 has 8, and rank {ranks - 1} has 4;", lambda: with_experts(4)),
        ("^num_experts must .* has 4096", lambda: with_experts(4096)),
        ("x must be a tensor", lambda: dispatch(x.tolist() if odd else x, layout, group=group)),
        ("x must have shape", lambda: dispatch(x[odd:], layout, group=group)),
        ("x is on meta", lambda: dispatch(x.to("meta") if odd else x, layout, group=group)),
        ("layout must be", lambda: dispatch(x, ids if odd else layout, group=group)),
        ("rows must be", lambda: combine(rows.int() if odd else rows, handle)),
        ("weights must have shape", lambda: combine(rows, handle, weights[odd:])),
        ("pass the handle", lambda: combine(rows, layout if odd else handle, group=group)),
        ("different calls of dispatch", lambda: combine(rows, later_handle if odd else handle)),
        ("calls dispatch", lambda: dispatch(x, layout, group=group) if odd else combine(rows, handle)),
        ("has grad turned off", with_grad_off),
    ]
    for pattern, call in cases:
        with pytest.raises((TypeError, ValueError), match=pattern):
            call()
        assert torch.equal(combine(rows, handle), x)

    # These need not match: align pads only a rank's own rows, and each choice travels alone.
    own_layout = route(ids.repeat(1, 1 + odd), EXPERTS, align=1 + 3 * odd)
    assert torch.equal(combine(*dispatch(x, own_layout, group=group)), x * (1 + odd))


def check_refusals(device):
    """What would otherwise give wrong gradients, or a trace that is right for one routing only."""
    ids, x, _ = reference.problem(device, experts=EXPERTS)
    rows, handle = dispatch(x, route(ids, EXPERTS), group=dist.group.WORLD)
    out = combine(rows, handle)
    handle.counts.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()
    with pytest.raises(RuntimeError, match="trace the experts alone"):
        torch.jit.trace(lambda x, ids: dispatch(x, route(ids, EXPERTS), group=dist.group.WORLD)[0], (x, ids))
    with pytest.raises(ValueError, match="weights must have shape"):
        combine(rows, handle, x)


def check_all(device):
    rank, ranks, group = dist.get_rank(), dist.get_world_size(), dist.group.WORLD
    torch.manual_seed(0)
    for shares in ([16] * 4, [31, 1, 9, 2], [0, 40, 0, 5], [0] * 4):
        for align, only_expert in ((1, None), (8, None), (1, 0), (4, EXPERTS - 1), (1, -1)):
            check(device, shares[:ranks], align, only_expert)

    check_idle_ranks(device, frozen=False)
    check_idle_ranks(device, frozen=True)

    ids = torch.arange(EXPERTS, device=device)[:, None]
    x = torch.full((EXPERTS, 5), rank, device=device).to(torch.float8_e4m3fn)
    rows, handle = dispatch(x, route(ids, EXPERTS), group=group)
    assert rows[:, 0].float().tolist() == list(range(ranks)) * (EXPERTS // ranks)
    if ranks > 1:
        with pytest.raises(ValueError, match=r"^x must .* rank 0 has rows of 5 .* rank 1 rows of 4"):
            dispatch(x[:, rank:], route(ids, EXPERTS), group=group)
        with pytest.raises(ValueError, match=r"^rows must .*\.bfloat16.*\.float16"):
            combine(rows.to(torch.float16 if rank else torch.bfloat16), handle)
        check_disagreements(device)
    check_refusals(device)
    print(f"rank {rank} of {ranks} passed")


def main(device):
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device == "cuda" else "gloo")
    check_all(device)
    # Gloo's threads end with the last reference to the group, and the tracebacks above hold some. A thread
    # that is still freeing tensors when Python exits aborts the process.
    group = weakref.ref(dist.group.WORLD)
    dist.destroy_process_group()
    gc.collect()
    assert device == "cuda" or group() is None


if __name__ == "__main__":
    main(sys.argv[1])

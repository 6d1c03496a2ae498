"""Plain Triton peers. A program takes one token: it reads it once and writes its rows, or the reverse."""

# Triton's decorator has no types.
# mypy: allow-untyped-decorators

import torch
import triton
import triton.language as tl


@triton.jit
def _dispatch(
    x: tl.tensor,
    slots: tl.tensor,
    out: tl.tensor,
    hidden: tl.constexpr,
    topk: tl.constexpr,
    block: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, block)
    values = tl.load(x + token * hidden + columns, columns < hidden)
    for k in tl.static_range(topk):
        slot = tl.load(slots + token * topk + k).to(tl.int64)
        tl.store(out + slot * hidden + columns, values, columns < hidden)


@triton.jit
def _combine(
    rows: tl.tensor,
    slots: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    hidden: tl.constexpr,
    topk: tl.constexpr,
    block: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, block)
    total = tl.zeros([block], tl.float32)
    for k in tl.static_range(topk):
        slot = tl.load(slots + token * topk + k).to(tl.int64)
        weight = tl.load(weights + token * topk + k).to(tl.float32)
        total += weight * tl.load(rows + slot * hidden + columns, columns < hidden).to(tl.float32)
    tl.store(out + token * hidden + columns, total, columns < hidden)


def dispatch(x: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
    (tokens, topk), hidden = slots.shape, x.shape[1]
    out = x.new_empty(tokens * topk, hidden)
    _dispatch[(tokens,)](x, slots, out, hidden, topk, triton.next_power_of_2(hidden), num_warps=8)
    return out


def combine(rows: torch.Tensor, slots: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    (tokens, topk), hidden = slots.shape, rows.shape[1]
    out = rows.new_empty(tokens, hidden)
    _combine[(tokens,)](rows, slots, weights, out, hidden, topk, triton.next_power_of_2(hidden), num_warps=8)
    return out

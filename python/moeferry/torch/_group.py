"""Expert parallelism over a torch.distributed process group. Rank r owns the r-th equal block of experts.

Rows that are grouped by expert are also grouped by rank, so a local dispatch fills the send buffer. A second
one, on the receiving side, turns (rank, expert) order into (expert, rank) order. Combine retraces both.
"""

from dataclasses import dataclass
from typing import Any

import torch.distributed as dist

import torch
from moeferry._ops import Layout
from moeferry.torch import _local
from torch import Tensor


@dataclass(frozen=True)
class Handle:
    """What a group's `dispatch` gave this rank, and what `combine` needs to send it back."""

    group: "dist.ProcessGroup"
    sent: Layout[Tensor]
    received: Layout[Tensor]
    send_sizes: list[int]
    receive_sizes: list[int]

    @property
    def counts(self) -> Tensor:
        """[E / ranks]: the rows that each of this rank's experts has."""
        return self.received.counts

    @property
    def offsets(self) -> Tensor:
        """[E / ranks + 1]: the first row of each, a multiple of the layout's `align`."""
        return self.received.offsets


class _AllToAll(torch.autograd.Function):
    """Sends the leading rows of `x`. The result has `length` rows, and those not received are zero."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, send: list[int], receive: list[int], length: int, group: object
    ) -> Tensor:
        ctx.reverse = receive, send, x.shape[0], group
        out = x.new_empty((length, x.shape[1]))
        out[sum(receive) :].view(torch.uint8).zero_()
        # As bytes, because no back end knows every element type.
        buffers = out[: sum(receive)].view(torch.uint8), x[: sum(send)].contiguous().view(torch.uint8)
        dist.all_to_all_single(*buffers, receive, send, group=group)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _AllToAll.apply(grad, *ctx.reverse), None, None, None, None


def dispatch(x: Tensor, layout: Layout[Tensor], group: "dist.ProcessGroup") -> tuple[Tensor, Handle]:
    _local.check("x", x, layout)
    ranks, experts = dist.get_world_size(group), layout.counts.shape[0]
    if experts % ranks:
        raise ValueError(
            f"num_experts is {experts}, which {ranks} ranks cannot share equally; use a multiple"
        )
    sent = _without_padding(layout)
    outgoing = _local.dispatch(x, sent)

    # One exchange carries the counts and the shape of a row. Reading it is the only wait for the device.
    shape = sent.counts.new_tensor([x.shape[1], x.element_size(), outgoing.requires_grad])
    ours = torch.cat([sent.counts.view(ranks, -1), shape.expand(ranks, -1)], dim=1)
    theirs = torch.empty_like(ours)
    dist.all_to_all_single(theirs, ours, group=group)
    to_each, from_each = torch.stack([ours, theirs]).tolist()
    if len({tuple(message[-3:]) for message in from_each}) > 1:
        found = "; ".join(
            f"rank {rank} has width {width}, {size}-byte elements and requires_grad={bool(grad)}"
            for rank, (*_, width, size, grad) in enumerate(from_each)
        )
        raise ValueError(f"x must be alike on every rank, but {found}")
    send, receive = ([sum(message[:-3]) for message in side] for side in (to_each, from_each))

    own = torch.arange(experts // ranks, dtype=torch.int32, device=x.device).repeat(ranks)
    ids = own.repeat_interleave(theirs[:, :-3].flatten(), output_size=sum(receive))
    received = _local.route(ids[:, None], experts // ranks, layout.align)
    incoming = _AllToAll.apply(outgoing, send, receive, sum(receive), group)
    return _local.dispatch(incoming, received), Handle(group, sent, received, send, receive)


def combine(rows: Tensor, handle: Handle, weights: Tensor | None) -> Tensor:
    outgoing = _local.combine(rows, handle.received)
    sizes = handle.receive_sizes, handle.send_sizes, handle.sent.num_rows
    return _local.combine(_AllToAll.apply(outgoing, *sizes, handle.group), handle.sent, weights)


def _without_padding(layout: Layout[Tensor]) -> Layout[Tensor]:
    """Padding is for the experts' side, and is not worth sending."""
    if layout.align == 1:
        return layout
    # An empty expert shares its offset with the next, so the last match is the owner. Dropped gives -1.
    ids = torch.searchsorted(layout.offsets, layout.slots, right=True, out_int32=True) - 1
    return _local.route(ids, layout.counts.shape[0])

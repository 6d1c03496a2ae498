"""Expert parallelism over a torch.distributed process group. Rank r owns the r-th equal block of experts.

Rows that are grouped by expert are also grouped by rank, so a local dispatch fills the send buffer. A second
one, on the receiving side, turns (rank, expert) order into (expert, rank) order. Combine retraces both.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from moeferry._ops import Layout
from moeferry.torch import _local

_TYPES = sorted({value for value in vars(torch).values() if isinstance(value, torch.dtype)}, key=str)


@dataclass(frozen=True)
class Handle:
    """What a group's `dispatch` gave this rank, and what `combine` needs to send it back."""

    group: "dist.ProcessGroup"
    sent: Layout[Tensor]
    received: Layout[Tensor]
    send_sizes: list[int]
    receive_sizes: list[int]
    link: Tensor  # see _AllToAll

    @property
    def counts(self) -> Tensor:
        """[E / ranks]: the rows that each of this rank's experts has."""
        return self.received.counts

    @property
    def offsets(self) -> Tensor:
        """[E / ranks + 1]: the first row of each, a multiple of the layout's `align`."""
        return self.received.offsets


class _AllToAll(torch.autograd.Function):
    """Sends the leading rows of `x`. The result has `length` rows, and those not received are zero.

    Every rank must run each exchange's backward, even one whose experts got no rows and were skipped. So an
    empty tensor, the link, leads from dispatch's exchange to combine's, past the experts.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        link: Tensor | None,
        send: list[int],
        receive: list[int],
        length: int,
        group: object,
    ) -> tuple[Tensor, Tensor]:
        ctx.reverse = receive, send, x.shape[0], group
        out = x.new_empty((length, x.shape[1]))
        out[sum(receive) :].view(torch.uint8).zero_()
        # As bytes, because no back end knows every element type.
        buffers = out[: sum(receive)].view(torch.uint8), x[: sum(send)].contiguous().view(torch.uint8)
        dist.all_to_all_single(*buffers, receive, send, group=group)
        return out, x.new_empty(0, dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, grad: Tensor, link: Tensor) -> tuple[Tensor | None, ...]:
        back, _ = _AllToAll.apply(grad, None, *ctx.reverse)
        return back, link if ctx.needs_input_grad[1] else None, None, None, None, None


def _agree(name: str, array: Tensor, counts: Tensor, group: object) -> tuple[Tensor, list[list[int]], bool]:
    """Exchanges `counts`, a row for each rank, and checks that `array` has one width and type on all.

    Returns the counts received, the sums of those sent and received, and whether any rank's array needs a
    gradient. Reading them is the call's only wait for the device.
    """
    facts = counts.new_tensor([array.shape[1], _TYPES.index(array.dtype), array.requires_grad])
    ours = torch.cat([counts, facts.expand(len(counts), -1)], dim=1)
    theirs = torch.empty_like(ours)
    dist.all_to_all_single(theirs, ours, group=group)
    sent, received = torch.stack([ours, theirs]).tolist()
    kinds = [f"rows of {width} {_TYPES[dtype]}" for *_, width, dtype, _ in received]
    for rank, kind in enumerate(kinds):
        if kind != kinds[0]:
            raise ValueError(
                f"{name} must be alike on all ranks, but rank 0 has {kinds[0]}, and rank {rank} {kind}"
            )
    sizes = [[sum(message[:-3]) for message in side] for side in (sent, received)]
    return theirs[:, :-3], sizes, any(message[-1] for message in received)


def dispatch(x: Tensor, layout: Layout[Tensor], group: "dist.ProcessGroup") -> tuple[Tensor, Handle]:
    _local.check("x", x, layout)
    ranks, experts = dist.get_world_size(group), layout.counts.shape[0]
    if ranks < 0:
        raise ValueError("this rank is not in group; call dispatch only on the group's own ranks")
    if experts % ranks:
        raise ValueError(
            f"num_experts is {experts}, which {ranks} ranks cannot share equally; use a multiple"
        )
    sent = _without_padding(layout)
    outgoing = _local.dispatch(x, sent)
    counts, (send, receive), needs_grad = _agree("x", outgoing, sent.counts.view(ranks, -1), group)

    own = torch.arange(experts // ranks, dtype=torch.int32, device=x.device).repeat(ranks)
    ids = own.repeat_interleave(counts.flatten(), output_size=sum(receive))
    received = _local.route(ids[:, None], experts // ranks, layout.align)
    link = torch.empty(0, dtype=torch.float32, device=x.device, requires_grad=needs_grad)
    incoming, link = _AllToAll.apply(outgoing, link, send, receive, sum(receive), group)
    return _local.dispatch(incoming, received), Handle(group, sent, received, send, receive, link)


def combine(rows: Tensor, handle: Handle, weights: Tensor | None) -> Tensor:
    outgoing = _local.combine(rows, handle.received)
    no_counts = handle.counts.new_empty((len(handle.send_sizes), 0))
    needs_grad = _agree("rows", outgoing, no_counts, handle.group)[2]
    link = handle.link if handle.link.requires_grad else handle.link.detach().requires_grad_(needs_grad)
    sizes = handle.receive_sizes, handle.send_sizes, handle.sent.num_rows
    incoming, _ = _AllToAll.apply(outgoing, link, *sizes, handle.group)
    return _local.combine(incoming, handle.sent, weights)


def _without_padding(layout: Layout[Tensor]) -> Layout[Tensor]:
    """Padding is for the experts' side, and is not worth sending."""
    if layout.align == 1:
        return layout
    # An empty expert shares its offset with the next, so the last match is the owner. Dropped gives -1.
    ids = torch.searchsorted(layout.offsets, layout.slots, right=True, out_int32=True) - 1
    return _local.route(ids, layout.counts.shape[0])

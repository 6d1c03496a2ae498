"""Expert parallelism over a torch.distributed process group. Rank r owns the r-th equal block of experts.

Rows that are grouped by expert are also grouped by rank, so a local dispatch fills the send buffer. A second
one, on the receiving side, turns (rank, expert) order into (expert, rank) order. Combine retraces both.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from moeferry._ops import Layout
from moeferry.torch import _local
from moeferry.torch._agreement import COMBINE, DISPATCH, agree, check_device, decline, declining

_numbers = itertools.count()


@dataclass(frozen=True)
class Handle:
    """What a group's `dispatch` gave this rank, and what `combine` needs to send it back."""

    group: "dist.ProcessGroup"
    sent: Layout[Tensor]
    received: Layout[Tensor]
    send_sizes: list[int]
    receive_sizes: list[int]
    link: Tensor  # see _AllToAll
    number: int  # the same on all ranks, and different for each dispatch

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


def dispatch(x: Tensor, layout: Layout[Tensor], group: "dist.ProcessGroup") -> tuple[Tensor, Handle]:
    ranks = dist.get_world_size(group)
    if ranks < 0:
        raise ValueError("this rank is not in group; call dispatch only on the group's own ranks")
    with declining(group, getattr(layout, "slots", x)):
        _local.check("x", x, layout)
        check_device("x", x, group)
        sent = _without_padding(layout)
        outgoing = _local.dispatch(x, sent)
        experts = sent.counts.shape[0]
        if experts % ranks:
            raise ValueError(
                f"num_experts is {experts}, which {ranks} ranks cannot share equally; use a multiple"
            )
    counts = sent.counts.view(ranks, -1)
    agreed = agree(DISPATCH, next(_numbers) % 2**31, outgoing, outgoing.requires_grad, counts, group)
    send, receive = agreed.send_sizes, agreed.receive_sizes

    own = torch.arange(experts // ranks, dtype=torch.int32, device=x.device).repeat(ranks)
    ids = own.repeat_interleave(agreed.counts.flatten(), output_size=sum(receive))
    received = _local.route(ids[:, None], experts // ranks, layout.align)
    link = torch.empty(0, dtype=torch.float32, device=x.device, requires_grad=agreed.needs_grad)
    incoming, link = _AllToAll.apply(outgoing, link, send, receive, sum(receive), group)
    handle = Handle(group, sent, received, send, receive, link, agreed.number)
    return _local.dispatch(incoming, received), handle


def combine(
    rows: Tensor, handle: "Handle | Layout[Tensor]", weights: Tensor | None, group: "dist.ProcessGroup | None"
) -> Tensor:
    if not isinstance(handle, Handle):
        error = TypeError("with group=, pass the handle that dispatch returned in place of the layout")
        if isinstance(group, dist.ProcessGroup):
            decline(error, group, rows)
        raise error
    with declining(handle.group, handle.link):
        if group is not None and group is not handle.group:
            raise ValueError("group is not the one that dispatch was given; pass that one, or none")
        outgoing = _local.combine(rows, handle.received)
        check_device("rows", rows, handle.group)
        if weights is not None:
            # Rows of no width cost nothing, and have the weights checked while the others can still be told.
            _local.combine(rows.new_empty((handle.sent.num_rows, 0)), handle.sent, weights)
    needs_grad = outgoing.requires_grad or (handle.link.requires_grad and torch.is_grad_enabled())
    no_counts = handle.counts.new_empty((len(handle.send_sizes), 0))
    needs_grad = agree(COMBINE, handle.number, outgoing, needs_grad, no_counts, handle.group).needs_grad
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

"""The exchange that starts each call on a process group, so that either all ranks go on or all raise.

Its messages have one size whatever the call and its arguments. With sizes that differ, Gloo aborts the
process and NCCL hangs or reads the wrong numbers.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

DISPATCH, COMBINE, _DECLINED = range(3)
_CALLS = {DISPATCH: "dispatch", COMBINE: "combine"}
_TYPES = sorted({value for value in vars(torch).values() if isinstance(value, torch.dtype)}, key=str)
_MAX_EXPERTS = 4096  # MOEFERRY_MAX_EXPERTS
_REASON_BYTES = 512


class _Header(NamedTuple):
    """What a rank is about to do. In a message, the counts for the receiver's experts follow it."""

    call: int
    number: int = 0
    experts: int = 0
    width: int = 0
    dtype: int = 0
    needs_grad: int = 0
    grad_enabled: int = 0


_FIELDS = len(_Header._fields)


class Agreement(NamedTuple):
    counts: Tensor
    """[ranks, E / ranks]: the rows that each rank has for each of this one's experts."""
    send_sizes: list[int]
    receive_sizes: list[int]
    needs_grad: bool
    """Whether any rank needs a gradient."""
    number: int
    """Rank 0's number for the dispatch."""


def agree(
    call: int, number: int, rows: Tensor, needs_grad: bool, counts: Tensor, group: "dist.ProcessGroup"
) -> Agreement:
    """Exchange `counts`, a row for each rank, and raise on all ranks unless their calls match.

    Reading the answer is the call's only wait for the device.
    """
    dtype, grad_enabled = _TYPES.index(rows.dtype), torch.is_grad_enabled()
    header = _Header(call, number, counts.numel(), rows.shape[1], dtype, needs_grad, grad_enabled)
    messages = _exchange(header, counts, group)
    sent, received = messages.tolist()
    headers = [_Header(*message[:_FIELDS]) for message in received]
    for rank, theirs in enumerate(headers):
        if theirs.call == _DECLINED:
            raise ValueError(f"on rank {rank}: {_exchange_reasons('', counts.device, group)[rank]}")
    _compare(headers)
    send_sizes, receive_sizes = ([sum(message[_FIELDS:]) for message in side] for side in (sent, received))
    any_needs_grad = any(theirs.needs_grad for theirs in headers)
    return Agreement(messages[1, :, _FIELDS:], send_sizes, receive_sizes, any_needs_grad, headers[0].number)


def decline(error: Exception, group: "dist.ProcessGroup", array: object) -> None:
    """Take the place of `agree`, so that the other ranks raise `error`'s text instead of waiting."""
    types = _device_types(group)
    device = torch.device(types[0])
    if isinstance(array, Tensor) and array.device.type in types:
        device = array.device
    no_counts = torch.empty((dist.get_world_size(group), 0), dtype=torch.int32, device=device)
    _exchange(_Header(_DECLINED), no_counts, group)
    _exchange_reasons(str(error), device, group)


@contextmanager
def declining(group: "dist.ProcessGroup", array: object) -> Iterator[None]:
    """Tell the other ranks of an error in this block, on the device of `array` if the group can use it."""
    if torch.jit.is_tracing():
        raise RuntimeError(
            "torch.jit.trace would record this routing's sizes as constants; "
            "trace the experts alone, and leave the group's dispatch and combine outside"
        )
    try:
        yield
    except Exception as error:
        decline(error, group, array)
        raise


def check_device(name: str, array: Tensor, group: "dist.ProcessGroup") -> None:
    """Raise unless the group can send from the device of `array`."""
    types = _device_types(group)
    if array.device.type not in types:
        raise ValueError(f"{name} is on {array.device}, but the group serves {' and '.join(types)}; move it")


def _device_types(group: "dist.ProcessGroup") -> list[str]:
    """Return the kinds of device that the group has a back end for. One written in Python lists none."""
    return sorted(device.type for device in group._device_types) or ["cpu", "cuda"]


def _exchange(header: _Header, counts: Tensor, group: "dist.ProcessGroup") -> Tensor:
    """Return the messages sent and received, [2, ranks, header and counts], without their padding."""
    ranks, own_experts = counts.shape
    messages = counts.new_zeros((2, ranks, _FIELDS + _MAX_EXPERTS // ranks))
    used = messages[:, :, : _FIELDS + own_experts]
    used[0] = torch.cat([counts.new_tensor(header).expand(ranks, -1), counts], dim=1)
    dist.all_to_all_single(messages[1], messages[0], group=group)
    return used


def _exchange_reasons(reason: str, device: torch.device, group: "dist.ProcessGroup") -> list[str]:
    """Return each rank's reason for declining."""
    padded = reason.encode(errors="replace")[:_REASON_BYTES].ljust(_REASON_BYTES)
    ours = torch.tensor(list(padded), dtype=torch.uint8, device=device).repeat(dist.get_world_size(group), 1)
    theirs = torch.empty_like(ours)
    dist.all_to_all_single(theirs, ours, group=group)
    return [bytes(text).decode(errors="replace").rstrip() for text in theirs.tolist()]


def _compare(headers: list[_Header]) -> None:
    """Raise at the first disagreement. All ranks have the same headers, and so raise the same error."""
    first = headers[0]
    for rank, other in enumerate(headers):
        if other.call != first.call:
            raise ValueError(
                f"the ranks disagree: rank 0 calls {_CALLS[first.call]}, but rank {rank} calls "
                f"{_CALLS[other.call]}; make the same call on all"
            )
        if other.experts != first.experts:
            raise ValueError(
                f"num_experts must be the same on all ranks, but rank 0 has {first.experts}, and rank {rank} "
                f"has {other.experts}; give route the number of all ranks' experts together"
            )
        if first.call == COMBINE and other.number != first.number:
            raise ValueError(
                f"the handles of rank 0 and rank {rank} are from different calls of dispatch; "
                "combine in the same order on all ranks"
            )
        if (other.width, other.dtype) != (first.width, first.dtype):
            raise ValueError(
                f"{'x' if first.call == DISPATCH else 'rows'} must be alike on all ranks, but rank 0 has "
                f"rows of {first.width} {_TYPES[first.dtype]}, "
                f"and rank {rank} rows of {other.width} {_TYPES[other.dtype]}"
            )
    needing = [rank for rank, header in enumerate(headers) if header.needs_grad]
    disabled = [rank for rank, header in enumerate(headers) if not header.grad_enabled]
    if needing and disabled:
        raise ValueError(
            f"rank {needing[0]} needs a gradient, but rank {disabled[0]} has grad turned off, and would miss "
            "the backward pass; use torch.no_grad() on all ranks or on none"
        )

"""route, dispatch and combine as torch ops, with gradients, on one device or across a process group.

layout = moeferry.torch.route(topk_ids, num_experts)
rows = moeferry.torch.dispatch(x, layout)
out = moeferry.torch.combine(experts(rows), layout, weights)
"""

from typing import TYPE_CHECKING, overload

from moeferry._ops import Layout
from moeferry.torch import _extension, _group, _local  # noqa: F401 (the first explains a missing torch)
from moeferry.torch._group import Handle
from moeferry.torch._local import route

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup

__all__ = ["Handle", "Layout", "combine", "dispatch", "route"]


@overload
def dispatch(x: "Tensor", layout: "Layout[Tensor]") -> "Tensor": ...
@overload
def dispatch(x: "Tensor", layout: "Layout[Tensor]", *, group: "ProcessGroup") -> "tuple[Tensor, Handle]": ...
def dispatch(
    x: "Tensor", layout: "Layout[Tensor]", *, group: "ProcessGroup | None" = None
) -> "Tensor | tuple[Tensor, Handle]":
    """Copies each token of `x` ([T, H], any type) to its rows. Returns [layout.num_rows, H].

    With `group` (`torch.distributed.group.WORLD` for all ranks), every rank calls this with its own tokens.
    Each gets `(rows, handle)`: the rows of its own experts from all ranks, by expert, rank and token, and
    their `handle.counts` and `handle.offsets`.
    """
    return _local.dispatch(x, layout) if group is None else _group.dispatch(x, layout, group)


def combine(
    rows: "Tensor",
    layout: "Layout[Tensor] | Handle",
    weights: "Tensor | None" = None,
    *,
    group: "ProcessGroup | None" = None,
) -> "Tensor":
    """Sums each token's `rows` times its `weights` ([T, K]), in float32. Returns [T, H], typed as `rows`.

    Given the handle from a group's `dispatch` in place of the layout, every rank gets its own tokens back.
    The handle knows its group, so `group` may be left out.
    """
    if isinstance(layout, Handle) or group is not None:
        return _group.combine(rows, layout, weights, group)
    return _local.combine(rows, layout, weights)

"""route, dispatch and combine on one device."""

from torch import Tensor

from moeferry._ops import Layout
from moeferry.torch import _ops
from moeferry.torch._extension import ops

_route = ops.route.default


def route(topk_ids: Tensor, num_experts: int, align: int = 1) -> Layout[Tensor]:
    """Gives each choice in `topk_ids` ([T, K], int32 or int64) a row, grouped by expert, in token order.

    An id of -1 drops that choice. Any other id outside [0, num_experts) raises on the CPU; a GPU drops it,
    and `Layout.check` reports it. Each expert's rows start at a multiple of `align`.
    """
    if not isinstance(topk_ids, Tensor):
        raise TypeError(f"topk_ids must be a tensor, but is a {type(topk_ids).__name__}")
    counts, offsets, slots, invalid = _route(topk_ids, num_experts, align)
    if isinstance(num_experts, Tensor) or isinstance(align, Tensor):
        # torch.jit.trace gives sizes as tensors, but the op has recorded these two as constants.
        num_experts, align = int(num_experts), int(align)
    return Layout(counts, offsets, slots, invalid, align, _ops.count_rows(slots, num_experts, align))


def dispatch(x: Tensor, layout: Layout[Tensor]) -> Tensor:
    check("x", x, layout)
    return _ops.dispatch(x, None, layout)


def combine(rows: Tensor, layout: Layout[Tensor], weights: Tensor | None = None) -> Tensor:
    check("rows", rows, layout)
    if not (weights is None or isinstance(weights, Tensor)):
        raise TypeError(f"weights must be a tensor or None, but is a {type(weights).__name__}")
    return _ops.combine(rows, weights, layout)


def check(name: str, array: object, layout: object) -> None:
    """Only what must hold to reach the C library, which checks the rest."""
    if not isinstance(array, Tensor):
        raise TypeError(f"{name} must be a tensor, but is a {type(array).__name__}")
    if not (isinstance(layout, Layout) and isinstance(layout.slots, Tensor)):
        raise TypeError("layout must be a Layout of tensors; make it with moeferry.torch.route")

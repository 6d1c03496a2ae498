"""route, dispatch and combine.

Shapes: T tokens, K choices for each, E experts, H elements in a row. On a GPU each call is queued on
`stream`, or else on the current stream of its first argument's library, and returns without waiting.
"""

import operator
from typing import Any, Generic, NamedTuple, SupportsIndex, TypeVar

from moeferry import _native
from moeferry._arrays import library_of, mark_changed, view
from moeferry._native import View

Array = TypeVar("Array")


class Layout(NamedTuple, Generic[Array]):
    """Where each choice goes. The arrays are int32, from the library and on the device of `topk_ids`."""

    counts: Array
    """[E]: the rows that each expert has, without padding."""
    offsets: Array
    """[E + 1]: each expert's first row, then the end of the last one's padding."""
    slots: Array
    """[T, K]: the row of each choice, or -1."""
    invalid: Array
    """[2]: how many ids were out of range, and the flat index of the first, or -1."""
    align: int
    num_rows: int
    """The length of `dispatch`'s result. It depends on shapes alone, and is T * K when `align` is 1."""

    def check(self) -> None:
        """Raises ValueError if a GPU dropped ids that were out of range. Waits for the current stream."""
        layout: Layout[Any] = self
        count, first = layout.invalid.tolist()
        if count:
            token, k = divmod(first, layout.slots.shape[1])
            raise ValueError(
                f"topk_ids had {count} out of range, the first at [{token}, {k}]; "
                f"an id must be from 0 to {len(layout.counts) - 1}, or -1 to drop the choice"
            )


def route(
    topk_ids: Array,
    num_experts: SupportsIndex,
    align: SupportsIndex = 1,
    *,
    out: Layout[Array] | None = None,
    stream: object = None,
) -> Layout[Array]:
    """Gives each choice in `topk_ids` ([T, K], int32 or int64) a row, grouped by expert, in token order.

    An id of -1 drops that choice. Any other id outside [0, num_experts) raises on the CPU; a GPU drops it,
    and `Layout.check` reports it. Each expert's rows start at a multiple of `align`. Given `out`, a layout
    of the same shapes and align, its arrays are overwritten and reused.
    """
    library = library_of(topk_ids)
    if stream is not None:
        with library.using(stream):
            return route(topk_ids, num_experts, align, out=out)

    def empty(*shape: int) -> Any:
        return library.empty(topk_ids, shape, int32=True)

    ids = view("topk_ids", topk_ids)
    experts, align = integer("num_experts", num_experts), integer("align", align)
    num_rows, scratch_size = _native.route_plan(ids, experts, align)
    if out is None:
        out = Layout(
            empty(experts), empty(experts + 1), empty(ids.height, ids.width), empty(2), align, num_rows
        )
    elif _layout("out", out).align != align:
        raise ValueError(f"out was made with align {out.align}, not {align}; pass the same align, or no out")
    else:
        mark_changed(*out[:4])  # first, since a call that fails on an id may have written already
    # Freed on return, which is safe: torch and CuPy reuse memory only later in the same stream.
    scratch = view("scratch", empty(scratch_size)) if scratch_size else None
    _native.route(ids, experts, _views(out), scratch, library.current_stream(topk_ids))
    return out


def dispatch(x: Array, layout: Layout[Any], *, out: Array | None = None, stream: object = None) -> Array:
    """Copies each token of `x` ([T, H], any type) to its rows. Returns [layout.num_rows, H].

    Rows that get no token, which are the padding and the end, are zero.
    """
    library = library_of(x)
    if stream is not None:
        with library.using(stream):
            return dispatch(x, layout, out=out)

    source, parts = view("x", x), _views(layout)
    result: Array = library.empty(x, (layout.num_rows, source.width)) if out is None else out
    _native.dispatch(source, parts, view("out", result), library.current_stream(x))
    if out is not None:
        mark_changed(out)
    return result


def combine(
    rows: Array,
    layout: Layout[Any],
    weights: object = None,
    *,
    out: Array | None = None,
    stream: object = None,
) -> Array:
    """Sums each token's `rows` ([layout.num_rows, H]) times its `weights` ([T, K]). Returns [T, H].

    Each may be float32, float16 or bfloat16. The sum is taken in float32 and rounded once to the type of
    `rows`. A dropped choice adds nothing, whatever its weight.
    """
    library = library_of(rows)
    if stream is not None:
        with library.using(stream):
            return combine(rows, layout, weights, out=out)

    source, parts = view("rows", rows), _views(layout)
    factors = None if weights is None else view("weights", weights)
    result: Array = library.empty(rows, (parts[2].height, source.width)) if out is None else out
    _native.combine(source, parts, factors, view("out", result), library.current_stream(rows))
    if out is not None:
        mark_changed(out)
    return result


def integer(name: str, value: SupportsIndex) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, but is a {type(value).__name__}") from None
    if number.bit_length() > 63:
        raise ValueError(f"{name} must fit in 64 bits, but is {number}")
    return number


def _layout(name: str, value: Layout[Array]) -> Layout[Array]:
    if not isinstance(value, Layout):
        raise TypeError(f"{name} must be a Layout from moeferry.route, but is a {type(value).__name__}")
    return value


def _views(layout: Layout[Any]) -> tuple[View, View, View, View, int]:
    counts, offsets, slots, invalid, align, _ = _layout("layout", layout)
    return (
        view("layout.counts", counts),
        view("layout.offsets", offsets),
        view("layout.slots", slots),
        view("layout.invalid", invalid),
        align,
    )

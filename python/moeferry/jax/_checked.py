"""The public functions. They check shapes and types while tracing, so that an error points at its cause."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from moeferry._ops import integer
from moeferry.jax import _ops
from moeferry.jax._ops import Layout

_MOST_EXPERTS = 4096


def route(topk_ids: Array, num_experts: int, align: int = 1) -> Layout:
    """Gives each choice in `topk_ids` ([T, K], int32 or int64) a row, grouped by expert, in token order.

    An id of -1 drops that choice. Any other id outside [0, num_experts) is an error on the CPU; a GPU drops
    it, and `Layout.check` reports it. Each expert's rows start at a multiple of `align`.
    """
    ids, experts, align = (
        _matrix("topk_ids", topk_ids),
        integer("num_experts", num_experts),
        integer("align", align),
    )
    if ids.dtype not in (jnp.int32, jnp.int64):
        raise TypeError(f"topk_ids must be int32 or int64, but is {ids.dtype}")
    if not 1 <= experts <= _MOST_EXPERTS:
        raise ValueError(f"num_experts must be from 1 to {_MOST_EXPERTS}, but is {experts}")
    if align < 1:
        raise ValueError(f"align must be 1 or more, but is {align}")
    results = [
        jax.ShapeDtypeStruct(shape, jnp.int32) for shape in ((experts,), (experts + 1,), ids.shape, (2,))
    ]
    counts, offsets, slots, invalid = _ops.call("route", results, align, ids)
    num_rows = (ids.size + min(experts, ids.size) * (align - 1)) // align * align
    return Layout(counts, offsets, slots, invalid, align, num_rows)


def dispatch(x: Array, layout: Layout) -> Array:
    """Copies each token of `x` ([T, H], any type) to its rows. Returns [layout.num_rows, H]."""
    x = _matrix("x", x, _layout(layout).slots.shape[0])
    if x.dtype.name.startswith(("int2", "int4", "uint2", "uint4", "float4")):
        raise TypeError(f"x is {x.dtype}, which XLA packs; view it as whole bytes")
    return _ops.dispatch(x, None, layout)


def combine(rows: Array, layout: Layout, weights: Array | None = None) -> Array:
    """Sums each token's `rows` times its `weights` ([T, K]), in float32. Returns [T, H], typed as `rows`."""
    rows = _floats("rows", _matrix("rows", rows, _layout(layout).num_rows))
    if weights is not None:
        weights = _floats("weights", _matrix("weights", weights))
        if (weights.dtype == jnp.float64) != (rows.dtype == jnp.float64):
            raise TypeError(f"weights are {weights.dtype} and rows are {rows.dtype}; float64 needs both")
        if weights.shape != layout.slots.shape:
            raise ValueError(
                f"weights must have the shape of topk_ids, {layout.slots.shape}, but has {weights.shape}"
            )
    return _ops.combine(rows, weights, layout)


def _matrix(name: str, value: Any, height: int | None = None) -> Array:
    array = jnp.asarray(value)
    if array.ndim != 2:
        raise ValueError(
            f"{name} must be 2-dimensional, but is {array.ndim}-dimensional; use vmap for a batch"
        )
    if height not in (None, array.shape[0]):
        raise ValueError(f"{name} must have {height} rows for this layout, but has {array.shape[0]}")
    return array


def _floats(name: str, array: Array) -> Array:
    if array.dtype not in (jnp.float32, jnp.float16, jnp.bfloat16, jnp.float64):
        raise TypeError(
            f"{name} must be float32, float16, bfloat16 or, on the CPU, float64, but is {array.dtype}"
        )
    return array


def _layout(layout: Layout) -> Layout:
    if not isinstance(layout, Layout):
        raise TypeError(f"layout must come from moeferry.jax.route, but is a {type(layout).__name__}")
    if layout.slots.ndim != 2:
        raise ValueError("layout is a batch of layouts; use it under vmap")
    return layout

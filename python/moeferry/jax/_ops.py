"""The calls to XLA, and their gradients.

dispatch (weighted), combine and dot_rows are the three partial derivatives of one sum, over t and k, of
weights[t, k] * <x[t], rows[slots[t, k]]>. So each one's gradients are the other two, to any order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import moeferry
from moeferry.jax._extension import TARGET
from moeferry.jax._varying import varying_like


@dataclass(frozen=True)
class Layout:
    """As `moeferry.Layout`. It is a pytree whose sizes stay plain numbers, so it can pass through `jit`."""

    counts: Array
    offsets: Array
    slots: Array
    invalid: Array
    align: int
    num_rows: int

    @property
    def arrays(self) -> tuple[Array, Array, Array, Array]:
        return self.counts, self.offsets, self.slots, self.invalid

    def check(self) -> None:
        """Raises ValueError if a GPU dropped ids that were out of range. Call it outside `jit`."""
        moeferry.Layout(*self.arrays, self.align, self.num_rows).check()


jax.tree_util.register_dataclass(Layout, ["counts", "offsets", "slots", "invalid"], ["align", "num_rows"])

# Each takes one array, another or None, and a layout.
Op = Callable[[Array, Any, Layout], Array]


def call(name: str, results: Any, align: int, *arrays: Array | None) -> Any:
    handler = jax.ffi.ffi_call(TARGET, results, vmap_method="sequential")
    given = [array for array in arrays if array is not None]
    return varying_like(handler(*given, name=name, align=np.int64(align)), given)


def _define(name: str, shape: Callable[[Array, Layout], Any], first_gradient: Op, second_gradient: Op) -> Op:
    """Each gradient takes the result's gradient, the op's other array and the layout."""

    def plain(first: Array, second: Array | None, layout: Layout) -> Any:
        return call(
            name, jax.ShapeDtypeStruct(*shape(first, layout)), layout.align, *layout.arrays, first, second
        )

    def forward(first: Array, second: Array | None, layout: Layout) -> tuple[Array, Any]:
        # Without a second array, only the type of the first is needed.
        return op(first, second, layout), (first[:0] if second is None else first, second, layout)

    def backward(kept: Any, grad: Array) -> tuple[Any, ...]:
        first, second, layout = kept
        if jnp.issubdtype(first.dtype, jnp.complexfloating):
            raise TypeError("dispatch has no gradient for complex x; dispatch its real and imaginary parts")
        if not jnp.issubdtype(first.dtype, jnp.floating):
            return None, None, None
        grad = grad.astype(jnp.float32) if grad.dtype.itemsize == 1 else grad  # fp8 can be moved, not summed
        of_second = None if second is None else second_gradient(grad, first, layout).astype(second.dtype)
        return first_gradient(grad, second, layout).astype(first.dtype), of_second, None

    op: Any = jax.custom_vjp(plain)
    op.defvjp(forward, backward)
    # Marked out here, an argument that devices share gets the sum of their gradients.
    compiled: Op = jax.jit(lambda *arguments: op(*varying_like(arguments, arguments)))
    return compiled


dispatch: Op = _define(
    "dispatch",
    lambda x, layout: ((layout.num_rows, x.shape[1]), x.dtype),
    lambda grad, weights, layout: combine(grad, weights, layout),
    lambda grad, x, layout: dot_rows(x, grad, layout),
)
combine: Op = _define(
    "combine",
    lambda rows, layout: ((layout.slots.shape[0], rows.shape[1]), rows.dtype),
    dispatch,
    lambda grad, rows, layout: dot_rows(grad, rows, layout),
)
dot_rows: Op = _define(
    "dot_rows",
    lambda x, layout: (layout.slots.shape, jnp.promote_types(x.dtype, jnp.float32)),
    lambda grad, rows, layout: combine(rows, grad, layout),
    lambda grad, x, layout: dispatch(x, grad, layout),
)

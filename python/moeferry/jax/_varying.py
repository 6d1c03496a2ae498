"""Tells shard_map along which axes a value differs between devices, which an FFI call would hide."""

from typing import Any

import jax


def _axes(array: Any) -> frozenset[Any]:
    if not hasattr(jax, "typeof"):  # JAX 0.5 does not keep track.
        return frozenset()
    kind = jax.typeof(array)
    return frozenset(kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma)


def varying_like(arrays: Any, others: Any) -> Any:
    """Marks each of `arrays` as varying along every axis that any of `others` does. Both are pytrees."""
    axes = frozenset().union(*map(_axes, jax.tree.leaves(others)))

    def marked(array: Any) -> Any:
        if not (missing := tuple(axes - _axes(array))):
            return array
        if hasattr(jax.lax, "pcast"):
            return jax.lax.pcast(array, missing, to="varying")
        return jax.lax.pvary(array, missing)

    return jax.tree.map(marked, arrays)

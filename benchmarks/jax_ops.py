"""Times moeferry.jax beside the same operations in jitted jax.numpy, on JAX's default device."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import moeferry.jax

# Tokens, hidden size, choices and experts.
SHAPES = ((128, 7168, 8, 256), (4096, 7168, 8, 256), (16384, 4096, 2, 8), (32768, 5120, 1, 16))
BATCH, REPEATS = 20, 15


def sort_route(ids: Array, experts: int) -> tuple[Array, Array]:
    order = jnp.argsort(ids.ravel(), stable=True)
    slots = jnp.zeros_like(order).at[order].set(jnp.arange(ids.size), unique_indices=True)
    return slots.reshape(ids.shape), jnp.bincount(ids.ravel(), length=experts)


def weighted_sum(rows: Array, slots: Array, weights: Array) -> Array:
    chosen = rows.at[slots].get(mode="promise_in_bounds", unique_indices=True)
    return (chosen.astype(jnp.float32) * weights[..., None]).sum(1).astype(rows.dtype)


def gradients(combine: Callable[..., Array]) -> Callable[..., Any]:
    return lambda grad, rows, index, weights: jax.vjp(lambda r, w: combine(r, index, w), rows, weights)[1](
        grad
    )


def bound(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    compiled = jax.jit(function)
    return lambda: compiled(*arguments)


def rivals(tokens: int, hidden: int, topk: int, experts: int) -> dict[str, list[Callable[[], Any]]]:
    """Return our call and JAX's for each operation. Both get their indices ready made."""
    keys = jax.random.split(jax.random.key(0), 3)
    weights, ids = jax.lax.top_k(jax.random.uniform(keys[0], (tokens, experts)), topk)
    x = jax.random.normal(keys[1], (tokens, hidden), jnp.bfloat16)
    rows = jax.random.normal(keys[2], (ids.size, hidden), jnp.bfloat16)
    layout = moeferry.jax.route(ids, experts)
    sources = jnp.argsort(layout.slots.ravel()) // topk
    return {
        "route": [
            bound(lambda ids: ((made := moeferry.jax.route(ids, experts)).slots, made.counts), ids),
            bound(lambda ids: sort_route(ids, experts), ids),
        ],
        "dispatch": [
            bound(moeferry.jax.dispatch, x, layout),
            bound(lambda x, sources: x.at[sources].get(mode="promise_in_bounds"), x, sources),
        ],
        "combine": [
            bound(moeferry.jax.combine, rows, layout, weights),
            bound(weighted_sum, rows, layout.slots, weights),
        ],
        "combine's backward": [
            bound(gradients(moeferry.jax.combine), x, rows, layout, weights),
            bound(gradients(weighted_sum), x, rows, layout.slots, weights),
        ],
    }


def check(operation: str, ours: Any, theirs: Any) -> None:
    for pair in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        a, b = (array.astype(jnp.float32) for array in pair)
        if not np.asarray(jnp.linalg.norm(a - b) <= 1e-2 * jnp.linalg.norm(a)):
            raise SystemExit(f"{operation}: the results differ")


def microseconds(call: Callable[[], Any]) -> float:
    """Return the wall time of one call in a batch that is waited for once."""
    start = time.perf_counter()
    for _ in range(BATCH):
        result = call()
    jax.block_until_ready(result)
    return 1e6 * (time.perf_counter() - start) / BATCH


def main() -> None:
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}\n")
    cells: dict[str, list[str]] = {}
    for shape in SHAPES:
        for operation, calls in rivals(*shape).items():
            check(operation, *(call() for call in calls))
            samples = [[microseconds(call) for call in calls] for _ in range(REPEATS)]
            ours, theirs = map(statistics.median, zip(*samples, strict=True))
            cells.setdefault(operation, []).append(f"{ours:.0f} ({theirs:.0f})")
    titles = ["{} x {}, {} of {}".format(*shape) for shape in SHAPES]
    print("| µs: moeferry (jax.numpy)", *titles, sep=" | ", end=" |\n")
    print("| --- " * (len(SHAPES) + 1) + "|")
    for operation, row in cells.items():
        print(f"| {operation}", *row, sep=" | ", end=" |\n")


if __name__ == "__main__":
    main()

"""What the results must be, in plain NumPy, and the comparison with them."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
from backends import Backend

import moeferry

FLOATS = [np.dtype(np.float32), np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)]


class Routing(NamedTuple):
    counts: np.ndarray
    offsets: np.ndarray
    slots: np.ndarray


def route(ids: np.ndarray, experts: int, align: int = 1) -> Routing:
    flat = ids.ravel()
    counts = np.bincount(flat[flat >= 0], minlength=experts)
    offsets = np.concatenate([[0], np.cumsum(-(-counts // align) * align)])
    slots = np.full(flat.shape, -1)
    for expert in np.flatnonzero(counts):
        slots[flat == expert] = offsets[expert] + np.arange(counts[expert])
    return Routing(*(array.astype(np.int32) for array in (counts, offsets, slots.reshape(ids.shape))))


def dispatch(x: np.ndarray, slots: np.ndarray, num_rows: int) -> np.ndarray:
    rows = np.zeros((num_rows, x.shape[1]), x.dtype)
    tokens, choices = np.nonzero(slots >= 0)
    rows[slots[tokens, choices]] = x[tokens]
    return rows


def combine(rows: np.ndarray, slots: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    factors = np.ones(slots.shape, np.float32) if weights is None else weights.astype(np.float32)
    out = np.zeros((len(slots), rows.shape[1]), np.float32)
    with np.errstate(all="ignore"):
        for k in range(slots.shape[1]):
            kept = slots[:, k] >= 0
            out[kept] += rows[slots[kept, k]].astype(np.float32) * factors[kept, k, None]
        return out.astype(rows.dtype)


def normal(rng: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype = FLOATS[0]) -> np.ndarray:
    return rng.standard_normal(shape, dtype=np.float32).astype(dtype)


def assert_same_bits(actual: np.ndarray, expected: np.ndarray) -> None:
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    actual, expected = (np.ascontiguousarray(array).view(np.uint8) for array in (actual, expected))
    if not np.array_equal(actual, expected):  # Far quicker than the call that explains the difference.
        np.testing.assert_array_equal(actual, expected)


def assert_routes(backend: Backend, ids: np.ndarray, experts: int, align: int = 1) -> moeferry.Layout:
    layout = moeferry.route(backend.put(ids), experts, align)
    for name, expected in route(ids, experts, align)._asdict().items():
        assert_same_bits(backend.get(getattr(layout, name)), expected)
    assert backend.get(layout.invalid).tolist() == [0, -1]
    assert int(layout.offsets[-1]) <= layout.num_rows
    return layout


def assert_round_trip(
    backend: Backend, ids: np.ndarray, experts: int, align: int, hidden: int, dtype: np.dtype
) -> None:
    rng = np.random.default_rng(0)
    layout = assert_routes(backend, ids, experts, align)
    slots = backend.get(layout.slots)
    x, weights = normal(rng, (len(ids), hidden), dtype), normal(rng, ids.shape)
    # Noise in the outputs shows up anything that is left unwritten.
    noise = normal(rng, (layout.num_rows, hidden), dtype)

    rows = moeferry.dispatch(backend.put(x), layout, out=backend.put(noise))
    assert_same_bits(backend.get(rows), dispatch(x, slots, layout.num_rows))
    out = moeferry.combine(backend.put(noise), layout, backend.put(weights), out=backend.put(x))
    assert_same_bits(backend.get(out), combine(noise, slots, weights))

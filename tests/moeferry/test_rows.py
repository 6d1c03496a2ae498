"""dispatch and combine, on every back end."""

import ml_dtypes
import numpy as np
import pytest
import reference
from backends import Backend, CuPy
from hypothesis import given
from hypothesis import strategies as st
from reference import FLOATS, assert_same_bits, normal

import moeferry


@given(
    tokens=st.integers(0, 70),
    topk=st.integers(0, 20),
    experts=st.integers(1, 40),
    align=st.sampled_from([1, 3, 16]),
    hidden=st.integers(0, 300) | st.sampled_from([1024, 2056]),
    dtype=st.sampled_from(FLOATS),
)
def test_any_round_trip_matches_the_reference_bit_for_bit(
    backend: Backend, tokens: int, topk: int, experts: int, align: int, hidden: int, dtype: np.dtype
) -> None:
    ids = np.random.default_rng(tokens).integers(-1, experts, (tokens, topk))
    reference.assert_round_trip(backend, ids, experts, align, hidden, dtype)


@pytest.mark.parametrize(
    ("ids", "experts", "align", "hidden"),
    [
        pytest.param(np.zeros((0, 2), int), 4, 8, 16, id="no tokens"),
        pytest.param(np.full((50, 3), -1), 4, 8, 24, id="all dropped"),
        pytest.param(np.full((50, 3), 2), 4, 8, 24, id="one expert, repeated"),
        pytest.param(np.array([[4095, 0]]), 4096, 128, 40, id="one token, much padding"),
        pytest.param(np.arange(2400).reshape(-1, 4) % 7, 7, 1, 7169, id="odd rows, larger than the cache"),
        *(
            pytest.param(
                np.arange(1100 * k).reshape(-1, k) % 9 - 1,
                8,
                4,
                4104,
                id=f"many tokens, top-{k}",
                marks=() if k == 3 else pytest.mark.extended,
            )
            for k in (1, 2, 3, 5, 9)
        ),
        pytest.param(np.arange(70_000)[:, None] % 5, 5, 2, 131, id="more tokens than a grid is high"),
    ],
)
def test_edge_cases(backend: Backend, ids: np.ndarray, experts: int, align: int, hidden: int) -> None:
    reference.assert_round_trip(backend, ids, experts, align, hidden, np.dtype(ml_dtypes.bfloat16))


@pytest.mark.parametrize("name", ["uint8", "float8_e4m3fn", "float8_e5m2", "int16", "float64", "complex64"])
@pytest.mark.parametrize("hidden", [7, 64])
def test_dispatch_moves_any_element_type(backend: Backend, name: str, hidden: int) -> None:
    if isinstance(backend, CuPy) and name.startswith("float8"):
        pytest.skip("CuPy has no fp8")
    rng, dtype = np.random.default_rng(0), np.dtype(name)
    x = rng.integers(0, 256, (9, hidden * dtype.itemsize), np.uint8).view(dtype)
    layout = moeferry.route(backend.put(rng.integers(-1, 4, (9, 2))), 4)
    rows = moeferry.dispatch(backend.put(x), layout)
    assert_same_bits(backend.get(rows), reference.dispatch(x, backend.get(layout.slots), 18))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("weight_type", [*FLOATS, None], ids=str)
def test_weights_have_any_float_type_or_default_to_one(
    backend: Backend, dtype: np.dtype, weight_type: np.dtype | None
) -> None:
    rng = np.random.default_rng(0)
    layout = moeferry.route(backend.put(rng.integers(-1, 4, (9, 3))), 4)
    rows = normal(rng, (27, 40), dtype)
    weights = None if weight_type is None else normal(rng, (9, 3), weight_type)
    out = moeferry.combine(backend.put(rows), layout, None if weights is None else backend.put(weights))
    assert_same_bits(backend.get(out), reference.combine(rows, backend.get(layout.slots), weights))


@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
def test_every_16_bit_value_rounds_to_nearest_even(backend: Backend, dtype: np.dtype) -> None:
    # These weights make ties, subnormals, overflow and NaN.
    weights = np.array([[1], [0.5], [1.5], [1 + 2**-8], [1 + 2**-11], [1 / 3], [1e-4], [-3e4], [0]], "f4")
    rows = np.tile(np.arange(2**16, dtype=np.uint16).view(dtype), (len(weights), 1))
    layout = moeferry.route(backend.put(np.zeros(weights.shape, int)), 1)
    out = backend.get(moeferry.combine(backend.put(rows), layout, backend.put(weights)))
    expected = reference.combine(rows, backend.get(layout.slots), weights)
    nan = np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(out), nan)
    assert_same_bits(out[~nan], expected[~nan])


def test_a_dropped_choice_adds_nothing_even_with_a_nan_weight(backend: Backend) -> None:
    layout = moeferry.route(backend.put(np.array([[-1, 0]])), 1)
    rows, weights = np.array([[3], [np.nan]], "f4"), np.array([[np.nan, 2]], "f4")
    assert moeferry.combine(backend.put(rows), layout, backend.put(weights)).tolist() == [[6]]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("left", "right"), [(1, 7), (2, 6), (0, 3), (8, 8)])
def test_strided_and_misaligned_views_work_and_their_margins_are_untouched(
    backend: Backend, dtype: np.dtype, left: int, right: int
) -> None:
    rng, inner = np.random.default_rng(0), np.s_[:, left:-right]
    ids = rng.integers(-1, 5, (20, left + 3 + right))
    layout = moeferry.route(backend.put(ids)[inner], 5, align=2)
    slots = reference.route(ids[inner], 5, align=2).slots
    weights = normal(rng, ids.shape)
    x, rows = (normal(rng, (height, left + 64 + right), dtype) for height in (20, layout.num_rows))
    x_frame, rows_frame = backend.put(x), backend.put(rows)

    moeferry.dispatch(x_frame[inner], layout, out=rows_frame[inner])
    rows[inner] = reference.dispatch(x[inner], slots, layout.num_rows)
    assert_same_bits(backend.get(rows_frame), rows)
    moeferry.combine(rows_frame[inner], layout, backend.put(weights)[inner], out=x_frame[inner])
    x[inner] = reference.combine(rows[inner], slots, weights[inner])
    assert_same_bits(backend.get(x_frame), x)


@pytest.mark.parametrize("wild", [-(2**31), -2, 13, 2**31 - 1])
@pytest.mark.parametrize("field", ["slots", "counts", "offsets"])
def test_a_damaged_layout_touches_no_foreign_memory(backend: Backend, field: str, wild: int) -> None:
    layout = moeferry.route(backend.put(np.arange(8).reshape(4, 2) % 4), 4, align=2)
    getattr(layout, field)[1::3] = wild
    frame = backend.put(np.full((8 + layout.num_rows + 8, 4), np.nan, "f4"))
    x = backend.put(np.ones((4, 4), "f4"))

    moeferry.dispatch(x, layout, out=frame[8:-8])
    assert np.isnan(backend.get(frame)[np.r_[:8, -8:0]]).all()
    frame[8:-8] = 1
    assert np.isfinite(backend.get(moeferry.combine(frame[8:-8], layout))).all()

import numpy as np
import pytest
import reference
from backends import Backend
from hypothesis import given
from hypothesis import strategies as st

import moeferry


def test_rows_are_grouped_by_expert_in_token_order(backend: Backend) -> None:
    layout = moeferry.route(backend.put(np.array([[2, 0], [0, -1], [2, 2]])), 3, align=4)
    assert layout.counts.tolist() == [2, 0, 3]
    assert layout.offsets.tolist() == [0, 4, 4, 8]
    assert layout.slots.tolist() == [[4, 0], [1, -1], [5, 6]]
    layout.check()


@given(
    tokens=st.integers(0, 3000),
    topk=st.integers(0, 9),
    experts=st.integers(1, 70) | st.sampled_from([255, 256, 1023, 1024, 1025, 4095, 4096]),
    align=st.sampled_from([1, 2, 7, 128]),
    dtype=st.sampled_from([np.int32, np.int64]),
)
def test_any_routing_matches_the_reference(
    backend: Backend, tokens: int, topk: int, experts: int, align: int, dtype: type
) -> None:
    ids = np.random.default_rng(tokens).integers(-1, experts, (tokens, topk), dtype)
    reference.assert_routes(backend, ids, experts, align)


@pytest.mark.parametrize(
    "choices",
    [
        31,
        33,
        1024,
        1025,
        8192,
        8193,
        pytest.param(131_072, marks=pytest.mark.extended),
        131_073,
        pytest.param(300_001, marks=pytest.mark.extended),
    ],
)
@pytest.mark.parametrize("experts", [1, 8, 4096])
def test_order_holds_across_warps_and_blocks(backend: Backend, choices: int, experts: int) -> None:
    ids = np.random.default_rng(0).integers(-1, experts, (choices, 1), np.int32)
    reference.assert_routes(backend, ids, experts)


@given(choices=st.integers(0, 40), experts=st.integers(1, 20), align=st.integers(1, 9))
def test_num_rows_is_just_enough_for_the_worst_routing(choices: int, experts: int, align: int) -> None:
    # The most padding comes from giving all experts but one a single row.
    layout = moeferry.route(np.minimum(np.arange(choices), experts - 1)[:, None], experts, align)
    assert layout.num_rows == layout.offsets[-1]


def test_a_layout_can_be_reused(backend: Backend) -> None:
    first = moeferry.route(backend.put(np.array([[0], [0]])), 2, align=4)
    with pytest.raises(ValueError, match="out was made with align 4, not 1"):
        moeferry.route(backend.put(np.array([[1], [0]])), 2, out=first)
    second = moeferry.route(backend.put(np.array([[1], [0]])), 2, align=4, out=first)
    assert second.slots is first.slots
    assert (second.slots.tolist(), second.align, second.num_rows) == ([[4], [0]], 4, 8)


@pytest.mark.parametrize("bad", [4, -2, 2**32 + 1])
def test_an_id_out_of_range_raises_on_the_cpu(bad: int) -> None:
    with pytest.raises(ValueError, match=rf"topk_ids\[1, 0\] is {bad}; an id must be from 0 to 3"):
        moeferry.route(np.array([[0, 1], [bad, 3]]), 4)

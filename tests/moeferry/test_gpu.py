"""What only a GPU can show: streams, graphs, reports of bad ids, and full sizes."""

import numpy as np
import pytest
import reference
from backends import Backend
from reference import FLOATS, assert_same_bits, normal

import moeferry


def test_a_full_size_layer_matches_the_reference(gpu: Backend) -> None:
    ids = np.argsort(np.random.default_rng(0).random((4096, 256)))[:, :8]
    reference.assert_round_trip(gpu, ids, 256, 1, 7168, FLOATS[2])


def test_rows_beyond_4_gib_are_reached(gpu: Backend) -> None:
    tokens, hidden = 4100, 2**19
    last = normal(np.random.default_rng(0), (1, hidden), FLOATS[1])
    x = gpu.zeros(tokens, hidden)
    x[-1:] = gpu.put(last)
    layout = moeferry.route(gpu.put(np.zeros((tokens, 1), int)), 1)
    rows = moeferry.dispatch(x, layout)
    np.testing.assert_array_equal(gpu.get(rows[-1:]), last)
    x[-1:] = 0
    np.testing.assert_array_equal(gpu.get(moeferry.combine(rows, layout, out=x)[-1:]), last)


@pytest.mark.parametrize("tokens", [10, 9000])
def test_ids_out_of_range_are_dropped_and_reported(gpu: Backend, tokens: int) -> None:
    ids = np.random.default_rng(0).integers(0, 8, (tokens, 2))
    ids[tokens - 5, 1], ids[tokens - 3, 0], ids[-1, 1] = 8, -2, 2**32 + 1
    layout = moeferry.route(gpu.put(ids), 8)
    assert_same_bits(gpu.get(layout.slots), reference.route(np.where(ids < 8, ids.clip(-1), -1), 8).slots)
    with pytest.raises(ValueError, match=rf"topk_ids had 3 out of range, the first at \[{tokens - 5}, 1\]"):
        layout.check()


@pytest.mark.parametrize("tokens", [100, 5000])
def test_a_graph_captured_on_the_current_stream_replays_with_new_data(gpu: Backend, tokens: int) -> None:
    rng = np.random.default_rng(0)
    ids, x = gpu.put(np.zeros((tokens, 2), int)), gpu.put(np.zeros((tokens, 64), "f4"))
    out = gpu.put(np.zeros((tokens, 64), "f4"))

    def layer() -> None:
        layout = moeferry.route(ids, 8, align=4)
        moeferry.combine(moeferry.dispatch(x, layout), layout, out=out)

    replay = gpu.capture(gpu.new_stream(), layer)
    for _ in range(2):
        new_ids, new_x = rng.integers(-1, 8, (tokens, 2)), normal(rng, (tokens, 64))
        ids[:], x[:] = gpu.put(new_ids), gpu.put(new_x)
        replay()
        np.testing.assert_array_equal(gpu.get(out), new_x * (new_ids >= 0).sum(1, keepdims=True))


def test_a_given_stream_is_used_instead_of_the_current_one(gpu: Backend) -> None:
    x = normal(np.random.default_rng(0), (50, 64))
    ids, source = gpu.put(np.zeros((50, 2), int)), gpu.put(x)
    layout = moeferry.route(gpu.put(np.full((50, 2), -1)), 2)
    rows, out = moeferry.dispatch(source, layout), gpu.put(np.zeros_like(x))
    stream, other = gpu.new_stream(), gpu.new_stream()

    def layer() -> None:
        with other:
            moeferry.route(ids, 2, out=layout, stream=stream)
            moeferry.dispatch(source, layout, out=rows, stream=stream)
            moeferry.combine(rows, layout, out=out, stream=stream)

    # Work on a capturing stream is only recorded, so anything that runs early went to another.
    replay = gpu.capture(stream, layer)
    other.synchronize()
    assert (layout.counts.tolist(), gpu.get(rows).any(), gpu.get(out).any()) == ([0, 0], False, False)
    replay()
    assert_same_bits(gpu.get(out), 2 * x)


def test_a_layout_on_another_device_is_refused(gpu: Backend) -> None:
    layout = moeferry.route(np.zeros((2, 1), int), 1)
    with pytest.raises(ValueError, match=r"layout\.slots is on cpu, but x is on cuda:0"):
        moeferry.dispatch(gpu.zeros(2, 4), layout)

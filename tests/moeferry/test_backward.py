"""combine's backward pass, through the C API. torch's and JAX's tests cover it on a real GPU."""

import ctypes
from ctypes import c_int32, c_int64

import numpy as np
import pytest
import reference
from reference import FLOATS, assert_same_bits, normal

from moeferry import _arrays, _native


class Array(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", c_int32 * 2),
        ("dtype", c_int32 * 2),
        ("ndim", c_int32),
        ("shape", c_int64 * 2),
        ("strides", c_int64 * 2),
        ("read_only", c_int32),
    )


class Layout(ctypes.Structure):
    _fields_ = (("arrays", Array * 4), ("align", c_int64))


@pytest.mark.parametrize(
    ("tokens", "topk", "align", "hidden", "dtype"),
    [
        *((9, 3, 4, hidden, dtype) for hidden in (1, 33, 1000) for dtype in FLOATS),
        (1, 8, 1, 7168, FLOATS[2]),
        (1, 2, 64, 40, FLOATS[2]),
        # From 8 MiB of tokens on, a GPU's block takes several choices.
        (260, 2, 4, 16392, FLOATS[2]),
        *(pytest.param(260, topk, 4, 16392, FLOATS[2], marks=pytest.mark.extended) for topk in (1, 5)),
    ],
    ids=str,
)
def test_both_gradients_match_the_reference(in_host_memory, tokens, topk, align, hidden, dtype):
    rng = np.random.default_rng(0)
    layout = reference.assert_routes(in_host_memory, rng.integers(-1, 6, (tokens, topk)), 6, align)
    slots = in_host_memory.get(layout.slots)
    grad, rows = (normal(rng, (height, hidden), dtype) for height in (tokens, layout.num_rows))
    weights = normal(rng, slots.shape)
    rows_grad, weights_grad = np.full_like(rows, np.nan), np.full_like(weights, np.nan)

    def described(array):
        kind = _arrays._type_code(array.dtype), 8 * array.itemsize
        device = in_host_memory.device_type, 0
        return Array(array.ctypes.data, device, kind, array.ndim, array.shape, array.strides)

    arguments = [described(array) for array in (grad, rows, weights, rows_grad, weights_grad)]
    arguments.insert(2, Layout(tuple(map(described, layout[:4])), align))
    library = ctypes.CDLL(_native.library_path())
    assert library.moeferry_combine_backward(*map(ctypes.byref, arguments), None) == 0

    token, choice = np.nonzero(slots >= 0)
    scaled, dots = np.zeros_like(rows), np.zeros(slots.shape)
    scaled[slots[token, choice]] = grad[token].astype("f4") * weights[token, choice, None]
    dots[token, choice] = (grad[token].astype("f8") * rows[slots[token, choice]].astype("f8")).sum(1)
    assert_same_bits(rows_grad, scaled)
    np.testing.assert_allclose(weights_grad, dots, atol=1e-3)

"""What is accepted as an array, and errors that name the argument."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from moeferry import combine, dispatch, route

IDS = np.array([[0, 1], [1, 2], [2, -1]])
LAYOUT = route(IDS, 3)
X = np.arange(12, dtype="f4").reshape(3, 4)
ROWS = dispatch(X, LAYOUT)
WEIGHTS = np.ones((3, 2), "f4")
MISALIGNED = np.zeros(97, np.uint8)[1:].view("f4").reshape(6, 4)

WRONG_TYPES = {
    "topk_ids must be int32 or int64, but is float32": lambda: route(WEIGHTS, 3),
    "topk_ids cannot be used: it is a list": lambda: route([[0]], 3),
    "topk_ids cannot be used: its bytes are swapped": lambda: route(IDS.astype(IDS.dtype.newbyteorder()), 3),
    "num_experts must be an integer": lambda: route(IDS, 3.0),
    "out must be a Layout": lambda: route(IDS, 3, out=IDS),
    "stream is only for torch and CuPy": lambda: route(IDS, 3, stream=0),
    "x cannot be used: it holds Python objects": lambda: dispatch(X.astype(object), LAYOUT),
    "layout must be a Layout": lambda: dispatch(X, IDS),
    "layout.slots must be int32, but is int64": lambda: dispatch(X, LAYOUT._replace(slots=IDS)),
    "out must be float32 like x, but is int32": lambda: dispatch(X, LAYOUT, out=ROWS.astype("i4")),
    "rows must be float32, float16 or bfloat16, but is int16": lambda: combine(ROWS.astype("i2"), LAYOUT),
    "weights must be float32, float16 or bfloat16, but is int64": lambda: combine(ROWS, LAYOUT, IDS),
}
WRONG_VALUES = {
    "topk_ids must be 2-dimensional, but is 1": lambda: route(IDS[0], 3),
    "topk_ids of shape [2147483648, 2]": lambda: route(np.broadcast_to(IDS[0], (2**31, 2)), 3),
    "num_experts must be from 1 to 4096, but is 0": lambda: route(IDS, 0),
    "num_experts must be from 1 to 4096, but is 4097": lambda: route(IDS, 4097),
    "num_experts must fit in 64 bits": lambda: route(IDS, 2**70),
    "align must be from 1": lambda: route(IDS, 3, align=0),
    "split the batch or lower align": lambda: route(IDS, 3, align=2**30),
    "layout.counts must have shape [4]": lambda: route(IDS, 4, out=LAYOUT),
    "layout.slots overlaps topk_ids": lambda: route(LAYOUT.slots, 3, out=LAYOUT),
    "x must be 2-dimensional, but is 3": lambda: dispatch(X[None], LAYOUT),
    "x must have shape [3, 4]": lambda: dispatch(X[:2], LAYOUT),
    "x must have stride 1 in its last dimension": lambda: dispatch(X[:, ::2], LAYOUT),
    "x does not fit in the address space": lambda: dispatch(as_strided(X, strides=(2**62, 4)), LAYOUT),
    "layout.offsets must have shape [4]": lambda: dispatch(X, LAYOUT._replace(offsets=LAYOUT.counts)),
    "layout.slots must be contiguous": lambda: dispatch(X, LAYOUT._replace(slots=LAYOUT.slots[::-1])),
    "out must have shape [6, 4]": lambda: dispatch(X, LAYOUT, out=ROWS[:5]),
    "out is read-only": lambda: dispatch(X, LAYOUT, out=np.broadcast_to(ROWS, ROWS.shape)),
    "out has rows that overlap": lambda: dispatch(X, LAYOUT, out=as_strided(ROWS, strides=(4, 4))),
    "out overlaps x": lambda: dispatch(ROWS[3:], LAYOUT, out=ROWS),
    "rows must have shape [6, 4]": lambda: combine(ROWS[:5], LAYOUT),
    "rows is not aligned": lambda: combine(MISALIGNED, LAYOUT),
    "weights must have shape [3, 2]": lambda: combine(ROWS, LAYOUT, WEIGHTS[:, :1]),
    "out overlaps rows": lambda: combine(ROWS, LAYOUT, out=ROWS[:3]),
    "out overlaps weights": lambda: combine(ROWS, LAYOUT, X[:, :2], out=X),
}


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        pytest.param(error, message, call, id=message)
        for error, cases in ((TypeError, WRONG_TYPES), (ValueError, WRONG_VALUES))
        for message, call in cases.items()
    ],
)
def test_a_wrong_argument_is_named(error: type[Exception], message: str, call: Callable[[], object]) -> None:
    with pytest.raises(error) as raised:
        call()
    assert message in str(raised.value)


def test_inputs_may_be_read_only_broadcast_or_reversed() -> None:
    weights = np.broadcast_to(np.array([2, 3], "f4"), (3, 2))
    out = combine(dispatch(X[::-1], LAYOUT), LAYOUT, weights)
    np.testing.assert_array_equal(out, X[::-1] * [[5], [5], [2]])


def test_out_is_returned_and_no_reference_to_an_argument_is_kept() -> None:
    x, out = X.copy(), np.empty_like(ROWS)
    before = sys.getrefcount(x), sys.getrefcount(out)
    assert dispatch(x, LAYOUT, out=out) is out
    assert (sys.getrefcount(x), sys.getrefcount(out)) == before


class Foreign:
    """An array from a library that moeferry does not know."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __dlpack__(self, **options: Any) -> object:
        return self.array.__dlpack__(**options)


class OldForeign(Foreign):
    def __dlpack__(self) -> object:
        return self.array.__dlpack__()


@pytest.mark.parametrize("wrap", [Foreign, OldForeign])
def test_any_dlpack_array_works_with_out(wrap: type[Foreign]) -> None:
    out = np.ones_like(ROWS)
    dispatch(wrap(X), LAYOUT, out=wrap(out))
    np.testing.assert_array_equal(out, ROWS)
    with pytest.raises(TypeError, match="pass out="):
        dispatch(wrap(X), LAYOUT)


def test_a_torch_tensor_that_requires_grad_is_refused_unless_grad_is_off() -> None:
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, requires_grad=True)
    with pytest.raises(ValueError, match="x cannot be used: it requires grad"):
        dispatch(x, LAYOUT)
    with torch.no_grad():
        assert dispatch(x, LAYOUT).tolist() == ROWS.tolist()

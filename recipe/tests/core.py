"""Sends tokens to their experts and back through the installed package, and compares with NumPy."""

from importlib.metadata import version

import numpy as np

import moeferry

rng = np.random.default_rng(0)
ids = rng.integers(0, 8, (300, 2))
x = rng.standard_normal((300, 257), dtype=np.float32)
weights = rng.random((300, 2), dtype=np.float32)

layout = moeferry.route(ids, 8)
np.testing.assert_array_equal(layout.counts, np.bincount(ids.ravel()))
rows = moeferry.dispatch(x, layout)
np.testing.assert_array_equal(rows, x[np.argsort(ids, axis=None, kind="stable") // 2])
out = moeferry.combine(rows, layout, weights)
np.testing.assert_array_equal(out, x * weights[:, :1] + x * weights[:, 1:])

packaged = version("moeferry").partition("+")[0]  # a wheel's version ends with its variant
assert moeferry.__version__ == packaged, "libmoeferry and the Python package differ in version"

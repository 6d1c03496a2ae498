"""Sends tokens to their experts and back through the installed extension, and checks the gradients."""

import jax
import numpy as np

import moeferry.jax

rng = np.random.default_rng(0)
ids, x, weights = (
    rng.integers(0, 8, (30, 2)),
    rng.random((30, 17), np.float32),
    rng.random((30, 2), np.float32),
)


def total(x, weights):
    layout = moeferry.jax.route(ids, 8)
    return moeferry.jax.combine(moeferry.jax.dispatch(x, layout), layout, weights).sum()


of_x, of_weights = jax.jit(jax.grad(total, (0, 1)))(x, weights)
np.testing.assert_allclose(of_x, np.broadcast_to(weights.sum(1, keepdims=True), x.shape), rtol=1e-5)
np.testing.assert_allclose(of_weights, np.broadcast_to(x.sum(1, keepdims=True), weights.shape), rtol=1e-5)

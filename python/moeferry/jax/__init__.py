"""route, dispatch and combine for JAX, under jit, grad and vmap.

layout = moeferry.jax.route(topk_ids, num_experts)
rows = moeferry.jax.dispatch(x, layout)
out = moeferry.jax.combine(experts(rows), layout, weights)
"""

from moeferry.jax import _extension  # noqa: F401 (it explains a missing JAX)
from moeferry.jax._checked import combine, dispatch, route
from moeferry.jax._ops import Layout

__all__ = ["Layout", "combine", "dispatch", "route"]

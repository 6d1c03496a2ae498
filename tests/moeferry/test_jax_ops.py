from pathlib import Path

import numpy as np
import pytest
import reference
from reference import FLOATS, assert_same_bits, normal

jax = pytest.importorskip("jax")
pytest.importorskip("moeferry.jax", exc_type=ImportError)

import jax.numpy as jnp
from jax.test_util import check_grads

from moeferry.jax import combine, dispatch, route

EXPERTS = 6


@pytest.fixture(autouse=True, params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def platform(request):
    try:
        device = jax.devices(request.param)[0]
    except RuntimeError:
        pytest.skip("this JAX has no GPU")
    with jax.default_device(device):
        yield request.param


def problem(tokens=37, topk=3, hidden=40, dtype=FLOATS[0], seed=0):
    """ids with dropped and repeated choices, x and weights."""
    rng = np.random.default_rng(seed)
    ids = rng.integers(-1, EXPERTS, (tokens, topk), np.int32)
    return ids, normal(rng, (tokens, hidden), dtype), normal(rng, ids.shape)


def layer(ids, x, weights, align=4):
    layout = route(ids, EXPERTS, align)
    expert = jnp.searchsorted(layout.offsets, jnp.arange(layout.num_rows), side="right")
    return combine(jnp.sin(dispatch(x, layout) * expert[:, None]), layout, weights)


def plain_layer(ids, x, weights):
    return (jnp.sin(x[:, None] * (ids + 1)[..., None]) * (weights * (ids >= 0))[..., None]).sum(1)


def assert_close(ours, theirs):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4), ours, theirs)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("tokens", "hidden", "align"), [(37, 40, 1), (5000, 7, 16), (1, 1, 4), (0, 8, 4)])
def test_the_results_match_the_reference_bit_for_bit(platform, tokens, hidden, align, dtype):
    ids, x, weights = problem(tokens, hidden=hidden, dtype=dtype)
    layout = jax.jit(route, static_argnums=(1, 2))(ids, EXPERTS, align)
    expected = reference.route(ids, EXPERTS, align)
    for name, array in expected._asdict().items():
        assert_same_bits(np.asarray(getattr(layout, name)), array)
    rows = jax.jit(dispatch)(x, layout)
    assert_same_bits(np.asarray(rows), reference.dispatch(x, expected.slots, layout.num_rows))
    out = combine(rows, layout, weights)
    assert_same_bits(np.asarray(out), reference.combine(np.asarray(rows), expected.slots, weights))
    assert out.device.platform == platform


def test_a_jitted_layer_and_its_gradients_match_plain_jax():
    def step(function):
        return jax.jit(jax.value_and_grad(lambda *given: (function(*given) ** 2).sum(), (1, 2)))(*problem())

    assert_close(step(layer), step(plain_layer))


def test_gradients_hold_to_the_second_order():
    ids, x, weights = problem(tokens=5, hidden=3)
    check_grads(
        lambda *given: layer(ids, *given), (x / 10, weights), 2, ["rev"], atol=0.05, rtol=0.05, eps=1e-3
    )


@pytest.mark.parametrize(
    "axes",
    [
        (0, 0, 0),
        pytest.param((None, 0, None), marks=pytest.mark.extended),
        pytest.param((0, None, None), marks=pytest.mark.extended),
        (None, 2, 1),
    ],
)
def test_vmap_gives_each_samples_result_and_gradient(axes):
    samples = zip(*(problem(seed=seed) for seed in range(3)), strict=True)
    given = [
        each[0] if axis is None else np.stack(each, axis) for each, axis in zip(samples, axes, strict=True)
    ]

    def step(function):
        return jax.jit(jax.vmap(jax.value_and_grad(lambda *one: function(*one).sum(), (1, 2)), axes))(*given)

    assert_close(step(layer), step(plain_layer))


def test_the_ops_keep_their_place_among_xlas_own_in_a_loop():
    ids, x, weights = problem(tokens=3000, hidden=256)

    def repeat(function):
        return jax.jit(
            lambda x: jax.lax.fori_loop(0, 20, lambda _, x: x + function(ids, x, weights) / 500, x)
        )(x)

    assert_close(repeat(layer), repeat(plain_layer))


SHARDED = """
import jax, numpy as np
from jax.sharding import Mesh, PartitionSpec as P
from test_jax_ops import assert_close, layer, plain_layer, problem
if not (shard_map := getattr(jax, "shard_map", None)):
    from jax.experimental.shard_map import shard_map
    from functools import partial
    shard_map = partial(shard_map, check_rep=False)
ids, x, weights = problem(tokens=32)
def loss(function, scale, x, shared, ids):
    return (function(ids, x * scale, shared) * scale).sum()
mesh = Mesh(np.array(jax.devices("cpu")), "d")
specs = dict(mesh=mesh, in_specs=(P(), P("d"), P(), P("d")), out_specs=P())
sharded = shard_map(lambda *given: jax.lax.psum(loss(layer, *given), "d"), **specs)
whole = lambda scale, x, shared, ids: loss(plain_layer, scale, x, jax.numpy.tile(shared, (4, 1)), ids)
given = 0.5, x, weights[:8], ids
assert_close(*(jax.jit(jax.value_and_grad(loss, (0, 1, 2)))(*given) for loss in (sharded, whole)))
"""


@pytest.mark.parametrize("platform", ["cpu"], indirect=True)
def test_inside_shard_map_shared_arguments_get_the_sum_of_their_gradients(python, monkeypatch):
    monkeypatch.chdir(Path(__file__).parent)
    python("-c", SHARDED, JAX_PLATFORMS="cpu", XLA_FLAGS="--xla_force_host_platform_device_count=4")


def test_a_gradient_that_would_be_lost_is_refused():
    ids, x, _ = problem()
    with pytest.raises(TypeError, match="no gradient for complex"):
        jax.grad(lambda x: dispatch(x * 1j, route(ids, EXPERTS)).imag.sum())(x)


def test_an_id_out_of_range_is_reported():
    with pytest.raises(Exception, match=r"topk_ids.*\[0, 1\]"):
        jax.block_until_ready(route(np.array([[0, 9]], np.int32), EXPERTS)).check()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ids, x, layout: route(x, 6), "^topk_ids must be int32"),
        (lambda ids, x, layout: route(ids, 0), "^num_experts"),
        (lambda ids, x, layout: dispatch(x[None], layout), "^x must be 2-dimensional.*vmap"),
        (lambda ids, x, layout: dispatch(x[1:], layout), "^x must have 37 rows"),
        (lambda ids, x, layout: dispatch(x, ids), "^layout must come from"),
        (lambda ids, x, layout: combine(dispatch(ids, layout), layout), "^rows must be float32"),
        (lambda ids, x, layout: combine(dispatch(x, layout), layout, x), "^weights must have the shape"),
    ],
)
def test_a_wrong_argument_is_named_while_tracing(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jax.eval_shape(lambda ids, x: call(ids, x, route(ids, EXPERTS)), *problem()[:2])


# Its handlers leave their FFI version at 0.0, which is older than any that XLA takes.
REFUSED = """
import ctypes, sys, types
import jax, jaxlib.xla_client, moeferry

handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(lambda frame: None)
handlers = types.SimpleNamespace(**{f"moeferry_xla_{name}": handler for name in ("cpu", "cuda", "rocm")})
load = ctypes.CDLL
ctypes.CDLL = lambda path, *rest, **named: handlers if "moeferry" in str(path) else load(path, *rest, **named)
if sys.argv[1] != "fresh":
    jax.devices()
if sys.argv[1] == "renamed":
    sys.modules["jaxlib.xla_client"] = None
try:
    import moeferry.jax
except ImportError as error:
    print(error)
print("sum", jax.numpy.ones(3).sum())
"""


@pytest.mark.parametrize("state", ["fresh", "started", "renamed"])
def test_a_jax_that_refuses_the_ffi_version_is_explained_and_still_works(python, state):
    message, result = python("-c", REFUSED, state).splitlines()
    assert message.startswith(f"JAX {jax.__version__} refuses moeferry-jax")
    assert "Update moeferry-jax, or install" in message and "API version (0.0)" in message
    assert result == "sum 3.0"


def test_the_import_starts_no_back_end(python):
    code = "import jax, moeferry.jax; jax.config.update('jax_num_cpu_devices', 3); print(jax.devices('cpu'))"
    assert python("-c", code).count("CpuDevice") == 3

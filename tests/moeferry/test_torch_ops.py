import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("moeferry.torch", exc_type=ImportError)

import torch_reference as reference
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import moeferry
from moeferry.torch import combine, dispatch, route


def layer(ids, x, weights, align=1):
    layout = route(ids, 6, align)
    return combine(reference.run_experts(dispatch(x, layout), layout.offsets), layout, weights)


@pytest.mark.parametrize(
    ("tokens", "hidden", "align"), [(37, 40, 1), (300, 7, 16), (1, 1, 4), (0, 8, 4), (65, 4104, 1)]
)
def test_a_layer_and_its_gradients_match_plain_torch(device, tokens, hidden, align):
    ids, x, weights = reference.problem(device, tokens, hidden=hidden)
    ours, theirs = layer(ids, x, weights, align), reference.layer(ids, x, weights)
    grad = torch.randn_like(ours)
    assert_close(ours, theirs)
    assert_close(
        *(torch.autograd.grad(out, (x, weights), grad) for out in (ours, theirs)), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("weight_type", [None, torch.float32])
@pytest.mark.parametrize("hidden", [33, 7168])
def test_16_bit_gradients_are_summed_in_float32(device, dtype, weight_type, hidden):
    ids, grad, weights = reference.problem(device, topk=8, hidden=hidden, dtype=dtype)
    weights = weights.detach().to(weight_type or dtype).requires_grad_()
    layout = route(ids, 6, align=8)
    rows = torch.randn(layout.num_rows, hidden, device=device).to(dtype).requires_grad_()
    ours = torch.autograd.grad(combine(rows, layout, weights), (rows, weights), grad)
    exact = (rows.double()[layout.slots.long()] * (weights.double() * (ids >= 0))[:, :, None]).sum(1)
    theirs = torch.autograd.grad(exact, (rows, weights), grad.double())
    assert_close(ours[0], theirs[0])
    assert_close(ours[1], theirs[1], atol=1e-3, rtol=2 * torch.finfo(weights.dtype).eps)


@pytest.mark.parametrize(("tokens", "topk"), [(1, 8), (1100, 1), (1100, 2), (1100, 5)])
def test_both_gradients_in_one_pass_have_the_bits_of_each_alone(device, tokens, topk):
    ids, grad, weights = reference.problem(device, tokens, topk, hidden=4104, dtype=torch.bfloat16)
    layout = route(ids, 6, align=8)
    rows = torch.randn(layout.num_rows, 4104, device=device).bfloat16().requires_grad_()
    together = torch.autograd.grad(combine(rows, layout, weights), (rows, weights), grad)
    (of_rows,) = torch.autograd.grad(combine(rows, layout, weights.detach()), rows, grad)
    (of_weights,) = torch.autograd.grad(combine(rows.detach(), layout, weights), weights, grad)
    assert_close(together, (of_rows, of_weights), atol=0, rtol=0)
    exact = (rows.float()[layout.slots.long()] * grad.float()[:, None]).sum(2) * (ids >= 0)
    assert_close(of_weights, exact.bfloat16(), atol=1e-2, rtol=1e-2)


def test_gradcheck_passes_to_the_second_order():
    ids, x, weights = reference.problem("cpu", tokens=5, hidden=3, dtype=torch.float64)
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda x, weights: layer(ids, x, weights, align=2), (x, weights))


@pytest.mark.parametrize("align", [1, 4])
def test_opcheck_passes(device, align):
    ids, x, weights = reference.problem(device, tokens=9, hidden=8)
    layout = route(ids, 6, align)
    rows = torch.randn(layout.num_rows, 8, device=device, requires_grad=True)
    ops = torch.ops.moeferry
    cases = [(ops.dispatch, x, None), (ops.dispatch, x, weights), (ops.combine, rows, None)]
    cases += [(ops.combine, rows, weights), (ops.dot_rows, x, rows)]
    results = [torch.library.opcheck(op.default, (*arrays, *layout[:5])) for op, *arrays in cases]
    results.append(torch.library.opcheck(ops.route.default, (ids, 6, align)))
    assert {verdict for result in results for verdict in result.values()} == {"SUCCESS"}


@pytest.mark.parametrize(
    "dtype", [torch.float8_e4m3fn, torch.int8, torch.bool, torch.complex64, torch.bfloat16]
)
def test_the_ops_give_the_bits_of_the_array_api(device, dtype):
    ids = reference.problem(device)[0]
    x = torch.randn(37, 24, device=device).to(dtype)
    ours, theirs = route(ids, 6, 4), moeferry.route(ids, 6, 4)
    assert_close(tuple(ours), tuple(theirs))
    assert torch.equal(dispatch(x, ours).view(torch.uint8), moeferry.dispatch(x, theirs).view(torch.uint8))


def test_any_strides_work_as_in_the_gradient_of_a_sum(device):
    ids, x, weights = reference.problem(device)
    turned = [array.t().contiguous().t() for array in (ids, x, weights)]
    ours, theirs = layer(*turned).sum(), reference.layer(ids, x, weights).sum()
    assert_close(*(torch.autograd.grad(out, (x, weights)) for out in (ours, theirs)))


def test_autocast_experts_may_give_16_bit_rows_beside_float32_weights(device):
    ids, x, weights = reference.problem(device)
    matrix, layout = torch.randn(40, 40, device=device) / 6, route(ids, 6)
    with torch.autocast(device, torch.bfloat16):
        out = combine(dispatch(x, layout) @ matrix, layout, weights)
    exact = (x @ matrix) * (weights * (ids >= 0)).sum(1, keepdim=True)
    assert out.dtype == torch.bfloat16
    grads = [torch.autograd.grad(result.sum(), (x, weights)) for result in (out, exact)]
    assert_close((out.float(), grads[0]), (exact, grads[1]), atol=0.1, rtol=0.03)


def test_a_checkpoint_may_be_recomputed_outside_the_mode_that_it_ran_in(device):
    ids, x, weights = reference.problem(device)
    with FlopCounterMode(display=False):
        out = checkpoint(layer, ids, x, weights, use_reentrant=False)
    assert_close(
        *(torch.autograd.grad(result.sum(), (x, weights)) for result in (out, layer(ids, x, weights)))
    )


def test_activations_that_no_gradient_needs_are_not_kept(device):
    ids, x, weights = reference.problem(device)
    layout, kept = route(ids, 6), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: kept.append(tensor.shape) or tensor, lambda tensor: tensor
    ):
        combine(dispatch(x, layout), layout, weights.detach())
    assert weights.shape in kept and not [shape for shape in kept if shape[-1] == 40]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ids, x, layout: route(ids.float(), 6), "topk_ids"),
        (lambda ids, x, layout: route(ids, 2), r"topk_ids\[\d+, \d\] is"),
        (lambda ids, x, layout: route(ids, -3), "num_experts"),
        (lambda ids, x, layout: dispatch(x[None], layout), "^x must"),
        (lambda ids, x, layout: dispatch(x[1:], layout), "^x must"),
        (lambda ids, x, layout: dispatch(x.tolist(), layout), "^x must be a tensor"),
        (lambda ids, x, layout: route(ids.tolist(), 6), "^topk_ids must be a tensor"),
        (lambda ids, x, layout: dispatch(x, route(ids.to("meta"), 6)), "^counts is on meta"),
        (lambda ids, x, layout: dispatch(x, ids), "^layout must"),
        (lambda ids, x, layout: combine(dispatch(x, layout).int(), layout), "^rows"),
        (lambda ids, x, layout: combine(dispatch(x, layout), layout, x), "^weights"),
        (lambda ids, x, layout: combine(x, layout, group=object()), "pass the handle"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    ids, x, _ = reference.problem("cpu")
    with pytest.raises((TypeError, ValueError), match=message):
        call(ids, x, route(ids, 6))


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize("tokens", [37, 5000])
def test_a_captured_forward_and_backward_replays_with_new_data(device, tokens):
    ids, x, weights = reference.problem(device, tokens)

    def step(function):
        out = function(ids, x, weights)
        return out.detach(), *torch.autograd.grad(out.square().sum(), (x, weights))

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(layer)
    with torch.cuda.graph(graph, stream=stream):
        results = step(layer)
    for array, new in zip((ids, x, weights), reference.problem(device, tokens), strict=True):
        array.detach().copy_(new.detach())
    graph.replay()
    assert_close(results, step(reference.layer), atol=1e-4, rtol=1e-4)


def test_forward_mode_is_refused_instead_of_giving_zeros():
    ids, x, weights = reference.problem("cpu")
    with pytest.raises(RuntimeError, match="no forward mode"):
        torch.func.jvp(lambda x: layer(ids, x, weights.detach()), (x.detach(),), (x.detach(),))


def test_a_graph_traced_by_make_fx_can_be_trained():
    from torch.fx.experimental.proxy_tensor import make_fx

    ids, x, weights = reference.problem("cpu")
    traced = make_fx(lambda *arrays: layer(*arrays))(ids, x.detach(), weights.detach())
    assert_close(
        *(torch.autograd.grad(model(ids, x, weights).sum(), (x, weights)) for model in (traced, layer))
    )


def test_the_gradient_of_fp8_rows_is_summed_in_float32():
    x = torch.ones(1, 4, requires_grad=True)
    dispatch(x.to(torch.float8_e4m3fn), route(torch.tensor([[0, 1, 1]]), 2)).float().sum().backward()
    assert x.grad.tolist() == [[3] * 4]


CHANGED = "modified by an inplace operation"
WAYS = {
    "dispatch": lambda x, rows, weights, layout: dispatch(x, layout),
    "combine": lambda x, rows, weights, layout: combine(rows, layout),
    "weighted": lambda x, rows, weights, layout: combine(rows, layout, weights),
    "op": lambda x, rows, weights, layout: torch.ops.moeferry.combine(rows, weights, *layout[:5]),
    "checkpoint": lambda x, rows, weights, layout: checkpoint(
        combine, rows, layout, weights, use_reentrant=False
    ),
    "second order": lambda x, rows, weights, layout: torch.autograd.grad(
        combine(rows, layout, weights).sum(), rows, create_graph=True
    )[0],
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("part", ["counts", "offsets", "slots", "invalid", "out="])
def test_a_layout_that_is_changed_before_the_backward_pass_is_refused(device, way, part):
    ids, x, weights = reference.problem(device)
    layout = route(ids, 6, 4)
    rows = torch.randn(layout.num_rows, 40, device=device, requires_grad=True)
    loss = WAYS[way](x, rows, weights, layout).sum()
    loss.backward(retain_graph=True)
    if part == "out=":
        moeferry.route(ids.flip(0), 6, 4, out=layout)
    else:
        getattr(layout, part)[:1].zero_()
    with pytest.raises(RuntimeError, match=CHANGED):
        loss.backward()


def test_a_layout_can_be_reused_after_each_backward_pass(device):
    layout = route(reference.problem(device)[0], 6)
    for _ in range(2):
        ids, x, _ = reference.problem(device)
        moeferry.route(ids, 6, out=layout)
        dispatch(x, layout).sum().backward()
        assert_close(x.grad[:, 0], (ids >= 0).sum(1).float())


@pytest.mark.parametrize("writer", ["torch", "dispatch", "combine", "group"])
def test_a_saved_array_that_is_overwritten_is_refused(device, writer):
    ids, x, weights = reference.problem(device, topk=1)
    layout, rows, other = route(ids, 6), x.detach().clone(), torch.zeros_like(x)
    loss = combine(rows, layout, weights).sum()
    if writer == "torch":
        rows.zero_()
    elif writer == "group":
        with moeferry.Group(0, 1) as group:
            group.combine(*group.dispatch(other, ids, 6), out=rows)
    else:
        getattr(moeferry, writer)(other, layout, out=rows)
    with pytest.raises(RuntimeError, match=CHANGED):
        loss.backward()


def test_a_layout_from_inference_mode_serves_only_without_gradients():
    ids, x, _ = reference.problem("cpu")
    with torch.inference_mode():
        layout = moeferry.route(ids, 6, out=route(ids, 6))
    assert torch.equal(dispatch(x.detach(), layout), dispatch(x, route(ids, 6)))
    with pytest.raises(RuntimeError, match="call route outside"):
        dispatch(x, layout)


@pytest.mark.parametrize("align", [1, 8])
@pytest.mark.parametrize("with_grad", [False, True])
def test_a_jit_trace_is_right_on_other_inputs_and_can_be_trained(device, tmp_path, align, with_grad):
    def model(ids, x, weights):
        return layer(ids, x, weights, align), torch.zeros(route(ids, 6, align).num_rows)

    with torch.set_grad_enabled(with_grad):
        torch.jit.trace(model, reference.problem(device)).save(str(tmp_path / "model.pt"))
    traced = torch.jit.load(tmp_path / "model.pt")
    for tokens in (37, 90, 1, 0):  # One token makes fewer choices than there are experts.
        ids, x, weights = reference.problem(device, tokens)
        (ours, zeros), theirs = traced(ids, x, weights), reference.layer(ids, x, weights)
        grads = [torch.autograd.grad(out.square().sum(), (x, weights)) for out in (ours, theirs)]
        assert_close((ours, grads[0]), (theirs, grads[1]), atol=1e-4, rtol=1e-4)
        assert len(zeros) == route(ids, 6, align).num_rows


def test_a_jit_trace_may_take_the_number_of_experts_from_a_shape():
    def model(scores, x):
        return dispatch(x, route(scores.topk(2).indices, scores.shape[1], 4))

    traced = torch.jit.trace(model, (torch.randn(9, 6), torch.randn(9, 5)))
    others = torch.randn(20, 6), torch.randn(20, 5)
    assert torch.equal(traced(*others), model(*others))


def test_the_array_api_refuses_a_jit_trace_which_would_not_record_it():
    with pytest.raises(ValueError, match=r"use moeferry\.torch"):
        torch.jit.trace(lambda ids: moeferry.route(ids, 6).slots, reference.problem("cpu")[:1])

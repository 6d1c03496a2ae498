import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("moeferry.torch", exc_type=ImportError)

import torch_reference as reference

from moeferry.torch import combine, dispatch, route


@pytest.mark.parametrize(("align", "backend"), [(1, "inductor"), (8, "aot_eager")])
def test_one_compiled_graph_serves_every_token_count(device, align, backend):
    def layer(ids, x, weights):
        layout = route(ids, 6, align)
        return combine(reference.run_experts(dispatch(x, layout), layout.offsets), layout, weights)

    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend=backend)
    for tokens in (37, 64, 301):
        ids, x, weights = reference.problem(device, tokens)
        for array in (ids, x, weights):
            torch._dynamo.mark_dynamic(array, 0)
        with torch.compiler.set_stance("default" if tokens == 37 else "fail_on_recompile"):
            ours = compiled(ids, x, weights)
        theirs = reference.layer(ids, x, weights)
        grads = [torch.autograd.grad(out.square().sum(), (x, weights)) for out in (ours, theirs)]
        torch.testing.assert_close((ours, grads[0]), (theirs, grads[1]), atol=1e-4, rtol=1e-4)


def test_a_layout_can_enter_and_leave_a_compiled_function(device):
    ids, x, _ = reference.problem(device)
    layout = torch.compile(route, fullgraph=True, dynamic=True, backend="aot_eager")(ids, 6, 4)
    rows = torch.compile(dispatch, fullgraph=True, dynamic=True, backend="aot_eager")(x, layout)
    assert rows.shape[0] == layout.num_rows and torch.equal(rows, dispatch(x, route(ids, 6, 4)))


@pytest.mark.parametrize("inside", [False, True])
def test_a_compiled_function_refuses_a_layout_that_is_changed_before_the_backward_pass(device, inside):
    def loss_of(x, layout):
        loss = dispatch(x, layout).sum()
        if inside:
            layout.slots.fill_(-1)
        return loss

    torch.compiler.reset()
    ids, x, _ = reference.problem(device)
    layout = route(ids, 6)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss = torch.compile(loss_of, fullgraph=True, backend="aot_eager")(x, layout)
        if not inside:
            layout.slots.fill_(-1)
        loss.backward()

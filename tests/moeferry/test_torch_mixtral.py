import runpy
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("moeferry.torch", exc_type=ImportError)
pytest.importorskip("transformers", minversion="5")


@pytest.mark.parametrize("length", [2, 48])
def test_the_drop_in_gives_transformers_own_logits_and_gradients(device, length):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/mixtral.py"))
    model, tokens = example["small_model"]().to(device), torch.randint(256, (2, length), device=device)

    def step():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            result = model(tokens, labels=tokens)
            grads = torch.autograd.grad(result.loss, list(model.parameters()))
        return (result.logits, grads), {
            event.name for event in profile.events() if "moeferry::" in event.name
        }

    theirs, ops = step()
    assert not ops
    model.set_experts_implementation("moeferry")
    ours, ops = step()
    assert ops == {f"moeferry::{name}" for name in ("route", "dispatch", "combine", "dot_rows")}
    torch.testing.assert_close(ours, theirs, atol=1e-6, rtol=1e-4)


def test_a_dropped_choice_counts_as_one_of_weight_zero(device):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/mixtral.py"))
    experts = example["small_model"]().to(device).model.layers[0].mlp.experts
    x, ids = torch.randn(2, 64, device=device), torch.tensor([[0, 8], [-1, 3]], device=device)
    ours = example["experts_forward"](experts, x, ids, torch.ones(2, 2, device=device))
    torch.testing.assert_close(ours, experts(x, ids % 8, torch.eye(2, device=device)))

"""A drop-in replacement for the expert loop of a Mixtral block in Hugging Face transformers 5.

The original builds a one-hot mask, then searches, gathers and scatters for each expert in turn. This sorts
the choices once, and each expert gets a slice. Importing this file registers it:

    model.set_experts_implementation("moeferry")
"""

import torch
from torch import Tensor
from torch.nn.functional import linear
from transformers import MixtralConfig, MixtralForCausalLM
from transformers.integrations.moe import ExpertsInterface
from transformers.models.mixtral.modeling_mixtral import MixtralExperts

import moeferry.torch


def experts_forward(
    self: MixtralExperts, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    # Under expert parallelism, transformers drops a choice by giving it the id num_experts.
    ids = top_k_index.masked_fill(top_k_index == self.num_experts, -1)
    layout = moeferry.torch.route(ids, self.num_experts)
    rows = moeferry.torch.dispatch(hidden_states, layout)
    *slices, unused = rows.tensor_split(layout.offsets[1:].tolist())
    results = []
    for own, gate_up, down in zip(slices, self.gate_up_proj, self.down_proj, strict=True):
        gate, up = linear(own, gate_up).chunk(2, dim=-1)
        results.append(linear(self.act_fn(gate) * up, down))
    rows = torch.cat([*results, unused.to(results[0].dtype)])
    return moeferry.torch.combine(rows, layout, top_k_weights).to(hidden_states.dtype)


ExpertsInterface.register("moeferry", experts_forward)


def small_model() -> MixtralForCausalLM:
    """Random weights, and transformers' own loop."""
    sizes = {"vocab_size": 256, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    model = MixtralForCausalLM(MixtralConfig(**sizes, **heads, num_local_experts=8, num_experts_per_tok=2))
    model.set_experts_implementation("eager")
    return model


if __name__ == "__main__":
    model, tokens = small_model(), torch.randint(256, (2, 32))
    before = model(tokens).logits
    model.set_experts_implementation("moeferry")
    print(f"largest difference in the logits: {(model(tokens).logits - before).abs().max():.1e}")

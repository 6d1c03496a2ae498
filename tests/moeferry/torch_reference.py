"""dispatch and combine in plain torch, whose gradients come from autograd."""

import torch


def problem(device, tokens=37, topk=3, experts=6, hidden=40, dtype=torch.float32):
    """ids with dropped and repeated choices, x and weights."""
    ids = torch.randint(-1, experts, (tokens, topk), device=device)
    x = torch.randn(tokens, hidden, device=device).to(dtype).requires_grad_()
    weights = torch.rand(tokens, topk, device=device).to(dtype).requires_grad_()
    return ids, x, weights


def expert(rows, index):
    """Differs for each expert, so that a row sent to the wrong one shows."""
    return torch.tanh(rows * (index + 1) / 4)


def layer(ids, x, weights):
    """Uses no layout: each choice's expert runs on the token where it is."""
    results = expert(x[:, None, :], ids[:, :, None])
    return (results * (weights * (ids >= 0))[:, :, None]).sum(1)


def run_experts(rows, offsets, first=0):
    """With shapes that do not depend on the routing, as a grouped GEMM has them."""
    row = torch.arange(rows.shape[0], device=rows.device)
    return expert(rows, first + (row[:, None] >= offsets[None, 1:]).sum(1, keepdim=True))

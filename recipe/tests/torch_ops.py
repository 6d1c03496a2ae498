"""Sends tokens to their experts and back through the installed extension, and checks the gradients."""

import torch

import moeferry.torch

torch.manual_seed(0)
ids = torch.randint(8, (300, 2))
x = torch.randn(300, 257, requires_grad=True)
weights = torch.rand(300, 2, requires_grad=True)

layout = moeferry.torch.route(ids, 8)
assert layout.counts.tolist() == ids.flatten().bincount().tolist(), f"the counts are {layout.counts}"
rows = moeferry.torch.dispatch(x, layout)
torch.testing.assert_close(rows, x[ids.flatten().argsort(stable=True) // 2], rtol=0, atol=0)
out = moeferry.torch.combine(rows, layout, weights)
expected = x * weights.sum(1, keepdim=True)
torch.testing.assert_close(out, expected)

grad = torch.randn_like(out)
ours, theirs = (torch.autograd.grad(result, (x, weights), grad) for result in (out, expected))
torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)

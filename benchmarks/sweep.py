"""Times dispatch, combine and combine's backward pass on a GPU at many shapes, beside the best peer at each.

Run it in an environment with moeferry-torch and Triton.
"""

import argparse
import statistics
from functools import partial

import torch
import torch._functorch.config

import moeferry.torch
from benchmarks import kernels_triton
from benchmarks.kernels import OURS, Case, Shape, backward, check, gather, print_table, weighted_sum
from benchmarks.kernels_timing import Call, captured, on_gpu

TOKENS = (1, 16, 256, 2048, 16384, 65536)
HIDDEN = (1000, 2880, 5120, 7168)
MOST_BYTES = 4 << 30
SHAPES = [
    Shape(tokens, HIDDEN[(topk + index) % len(HIDDEN)], topk, 64)
    for topk in range(1, 17)
    for index, tokens in enumerate(TOKENS)
]
# torch.compile takes seconds for each shape, so the backward pass has a few.
BACKWARD_SHAPES = [
    Shape(32768, 5120, 1, 16),
    Shape(2048, 2880, 4, 32),
    Shape(1, 7168, 8, 256),
    Shape(1, 2880, 1, 32),
    Shape(256, 1000, 16, 64),
    Shape(16384, 4096, 2, 8),
    Shape(4096, 7168, 8, 256),
]


def calls_for(case: Case, with_backward: bool) -> dict[str, dict[str, Call]]:
    slots = case.layout.slots
    calls: dict[str, dict[str, Call]] = {
        "dispatch": {
            OURS: partial(moeferry.torch.dispatch, case.x, case.layout),
            "Triton": partial(kernels_triton.dispatch, case.x, slots),
            "torch": partial(gather, case.x, case.sources),
        },
        "combine": {
            OURS: partial(moeferry.torch.combine, case.rows, case.layout, case.weights),
            "Triton": partial(kernels_triton.combine, case.rows, slots, case.weights),
        },
    }
    if with_backward:
        torch.compiler.reset()
        calls["combine's backward"] = {
            OURS: backward(moeferry.torch.combine, case, case.layout),
            "torch.compile": backward(torch.compile(weighted_sum, dynamic=False), case, case.slots),
        }
    return calls


def measure(shape: Shape, repeats: int) -> dict[str, tuple[float, float]]:
    """Return our time and the best peer's for each operation, in microseconds."""
    results = {}
    for operation, calls in calls_for(Case(shape, "cuda"), shape in BACKWARD_SHAPES).items():
        check(operation, calls)
        times = on_gpu({name: captured(call) for name, call in calls.items()}, repeats)
        results[operation] = times.pop(OURS), min(times.values())
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=31)
    repeats = parser.parse_args().repeats
    torch.manual_seed(0)
    torch.cuda.set_stream(torch.cuda.Stream())
    torch._functorch.config.donated_buffer = False
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")

    ratios: dict[str, list[tuple[float, Shape]]] = {}
    for shape in (*BACKWARD_SHAPES, *SHAPES):
        if 2 * shape.tokens * shape.topk * shape.hidden > MOST_BYTES:
            continue
        results = measure(shape, repeats)
        print(shape, *(f"{name} {ours:.1f} / {best:.1f}" for name, (ours, best) in results.items()), sep="; ")
        for operation, (ours, best) in results.items():
            ratios.setdefault(operation, []).append((ours / best, shape))

    cells = {}
    for operation, measured in ratios.items():
        values, (worst, where) = [ratio for ratio, _ in measured], max(measured)
        cells[operation] = [
            str(len(values)),
            str(sum(ratio <= 1.02 for ratio in values)),
            f"{statistics.geometric_mean(values):.2f}",
            f"{worst:.2f} at {where}",
        ]
    print_table("Our time over the best peer's", ["shapes", "within 2% or first", "mean", "worst"], cells)


if __name__ == "__main__":
    main()

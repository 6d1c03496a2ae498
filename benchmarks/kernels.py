"""Times route, dispatch and combine beside their peers, checks that all agree, and prints Markdown tables.

Run it in an environment with moeferry-torch. On a GPU it also needs Triton.
"""

import argparse
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch._functorch.config
from torch import Tensor
from torch.nn.functional import embedding_bag

import moeferry
import moeferry.torch
from benchmarks.kernels_timing import Call, captured, on_gpu, on_host

OURS = "moeferry"


class Shape(NamedTuple):
    tokens: int
    hidden: int
    topk: int
    experts: int

    def __str__(self) -> str:
        return f"{self.tokens} x {self.hidden}, {self.topk} of {self.experts}"


GPU_SHAPES = (Shape(128, 7168, 8, 256), Shape(4096, 7168, 8, 256), Shape(16384, 4096, 2, 8))
CPU_SHAPES = (Shape(128, 7168, 8, 256), Shape(1024, 7168, 8, 256), Shape(4096, 4096, 2, 8))


class Case:
    """Random bfloat16 inputs. The peers get their indices ready made, as ours get the layout."""

    def __init__(self, shape: Shape, device: str) -> None:
        self.experts = shape.experts
        weights, self.ids = torch.rand(shape.tokens, shape.experts, device=device).topk(shape.topk)
        self.weights = weights.softmax(1).bfloat16()
        self.x = torch.randn(shape.tokens, shape.hidden, device=device, dtype=torch.bfloat16)
        self.rows = torch.randn(self.ids.numel(), shape.hidden, device=device, dtype=torch.bfloat16)
        self.layout = moeferry.torch.route(self.ids, shape.experts)
        self.slots = self.layout.slots.long()
        self.sources = self.slots.flatten().argsort() // shape.topk
        self.bytes = self.x.nbytes + self.rows.nbytes


def sort_route(ids: Tensor, experts: int) -> Tensor:
    """Compute counts, offsets and slots with torch. bincount is avoided, since it cannot be captured."""
    ordered, order = ids.flatten().sort(stable=True)
    torch.searchsorted(ordered, torch.arange(experts + 1, device=ids.device)).diff()
    return (
        torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=ids.device)).view_as(ids)
    )


def gather(x: Tensor, sources: Tensor) -> Tensor:
    return x.index_select(0, sources)


def weighted_sum(rows: Tensor, slots: Tensor, weights: Tensor) -> Tensor:
    return (rows[slots].float() * weights[..., None]).sum(1).to(rows.dtype)


def backward(combine: Callable[..., Tensor], case: Case, index: object) -> Call:
    """Return a call that computes the gradients of one combine for its rows and weights."""
    rows, weights = case.rows.detach().requires_grad_(), case.weights.detach().requires_grad_()
    return partial(
        torch.autograd.grad, combine(rows, index, weights), (rows, weights), case.x, retain_graph=True
    )


def gpu_calls(case: Case) -> dict[str, dict[str, Call]]:
    from benchmarks import kernels_triton

    torch.compiler.reset()
    compiled_sum = torch.compile(weighted_sum, dynamic=False)
    return {
        "route": {
            OURS: lambda: moeferry.torch.route(case.ids, case.experts).slots,
            "torch sort": partial(sort_route, case.ids, case.experts),
        },
        "dispatch": {
            OURS: partial(moeferry.torch.dispatch, case.x, case.layout),
            "torch": partial(gather, case.x, case.sources),
            "torch.compile": partial(torch.compile(gather, dynamic=False), case.x, case.sources),
            "Triton": partial(kernels_triton.dispatch, case.x, case.layout.slots),
        },
        "combine": {
            OURS: partial(moeferry.torch.combine, case.rows, case.layout, case.weights),
            "torch": partial(weighted_sum, case.rows, case.slots, case.weights),
            "torch.compile": partial(compiled_sum, case.rows, case.slots, case.weights),
            "embedding_bag": partial(
                embedding_bag, case.slots, case.rows, mode="sum", per_sample_weights=case.weights
            ),
            "Triton": partial(kernels_triton.combine, case.rows, case.layout.slots, case.weights),
        },
        "combine's backward": {
            OURS: backward(moeferry.torch.combine, case, case.layout),
            "torch": backward(weighted_sum, case, case.slots),
            "torch.compile": backward(compiled_sum, case, case.slots),
        },
    }


def cpu_calls(case: Case) -> dict[str, dict[str, Call]]:
    ours, theirs = torch.empty_like(case.rows), torch.empty_like(case.rows)
    return {
        "route": {
            OURS: lambda: moeferry.torch.route(case.ids, case.experts).slots,
            "torch sort": partial(sort_route, case.ids, case.experts),
        },
        "dispatch": {
            OURS: partial(moeferry.dispatch, case.x, case.layout, out=ours),
            "index_select": partial(torch.index_select, case.x, 0, case.sources, out=theirs),
        },
        "combine": {
            OURS: partial(moeferry.torch.combine, case.rows, case.layout, case.weights),
            "embedding_bag": partial(
                embedding_bag, case.slots, case.rows, mode="sum", per_sample_weights=case.weights
            ),
        },
    }


def check(operation: str, calls: Mapping[str, Call]) -> None:
    """Exit if a peer's result differs from ours.

    Sums may differ by bfloat16's rounding, and nothing else may.
    """
    tolerance = 1e-2 if operation.startswith("combine") else 0
    results = {name: out if isinstance(out := call(), tuple) else (out,) for name, call in calls.items()}
    for name, result in results.items():
        for ours, theirs in zip(
            map(torch.as_tensor, results[OURS]), map(torch.as_tensor, result), strict=True
        ):
            error = (ours.float() - theirs.float()).norm() / ours.float().norm()
            if not error <= tolerance:
                raise SystemExit(f"{operation}: {name} differs from {OURS} by {error:.2g} of its norm")


def print_table(title: str, columns: Sequence[object], cells: Mapping[str, Sequence[str]]) -> None:
    lines = [
        [title, *map(str, columns)],
        ["---"] * (len(columns) + 1),
        *([name, *row] for name, row in cells.items()),
    ]
    print("", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def copy_bandwidth(repeats: int) -> float:
    """Return the bytes that a copy reads and writes in a microsecond. A graph would run it more slowly."""
    source = torch.randn(1 << 28, device="cuda")
    copy = {"copy": partial(torch.empty_like(source).copy_, source)}
    return float(2 * source.nbytes / on_gpu(copy, repeats)["copy"])


def host_costs(repeats: int) -> None:
    """Print the host's time for each call. The inputs are tiny, so the host never waits for the GPU."""
    case = Case(Shape(16, 256, 8, 256), "cuda")
    cells: dict[str, list[str]] = {}
    for grad in (False, True):
        x, rows, weights = (
            tensor.detach().requires_grad_(grad) for tensor in (case.x, case.rows, case.weights)
        )
        calls: dict[str, Call] = {
            "route": partial(moeferry.torch.route, case.ids, case.experts),
            "dispatch": partial(moeferry.torch.dispatch, x, case.layout),
            "combine": partial(moeferry.torch.combine, rows, case.layout, weights),
            "index_select": partial(gather, x, case.sources),
        }
        for name, time in on_host(calls, repeats, batch=100, settle=torch.cuda.synchronize).items():
            cells.setdefault(name, []).append(f"{time:.1f}")
    print_table("µs on the host", ["no gradients", "requires_grad"], cells)


def run_gpu(repeats: int) -> None:
    # Backward runs on the stream of its forward, and the default stream cannot be captured.
    torch.cuda.set_stream(torch.cuda.Stream())
    # Donated buffers allow only one backward for each forward.
    torch._functorch.config.donated_buffer = False
    bandwidth = copy_bandwidth(repeats)
    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}; a copy moves {bandwidth / 1e3:.0f} GB/s"
    )
    cells: dict[str, list[str]] = {}
    for shape in GPU_SHAPES:
        case = Case(shape, "cuda")
        for operation, calls in gpu_calls(case).items():
            check(operation, calls)
            replayed = on_gpu({name: captured(call) for name, call in calls.items()}, repeats)
            eager = on_gpu(calls, repeats, idle=True)
            for name in calls:
                cells.setdefault(f"{operation}: {name}", []).append(
                    f"{replayed[name]:.1f} ({eager[name]:.0f})"
                )
            if operation in ("dispatch", "combine"):
                share = case.bytes / replayed[OURS] / bandwidth
                cells.setdefault(f"{operation}: {OURS}, of the copy's bandwidth", []).append(f"{share:.1%}")
    print_table("µs by replay (and eagerly)", GPU_SHAPES, cells)
    host_costs(repeats)


def run_cpu(repeats: int) -> None:
    print(f"{torch.get_num_threads()} threads, torch {torch.__version__}")
    cells: dict[str, list[str]] = {}
    for shape in CPU_SHAPES:
        for operation, calls in cpu_calls(Case(shape, "cpu")).items():
            check(operation, calls)
            for name, time in on_host(calls, repeats).items():
                cells.setdefault(f"{operation}: {name}", []).append(f"{time:.0f}")
    print_table("µs", CPU_SHAPES, cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--repeats", type=int, default=101)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    (run_cpu if arguments.device == "cpu" else run_gpu)(arguments.repeats)


if __name__ == "__main__":
    main()

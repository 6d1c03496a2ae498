"""Clocks for the kernels. Each returns median microseconds. Rivals take turns, so they share any drift."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch

Call = Callable[[], object]
FLUSH_BYTES = 256 << 20


def captured(call: Call) -> Call:
    """Return the replay of a graph that holds one call."""
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        call()
    replay: Call = graph.replay
    return replay


def on_gpu(calls: Mapping[str, Call], repeats: int, *, idle: bool = False) -> dict[str, float]:
    """Time each call between two events, with L2 flushed. With `idle`, the host's time counts too."""
    flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    events = {
        name: [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(repeats)]
        for name in calls
    }
    for repeat in range(repeats):
        for name, call in calls.items():
            start, end = events[name][repeat]
            flush.zero_()
            if idle:
                torch.cuda.synchronize()
            start.record()
            call()
            end.record()
    torch.cuda.synchronize()
    return {
        name: 1e3 * statistics.median(begun.elapsed_time(ended) for begun, ended in pairs)
        for name, pairs in events.items()
    }


def on_host(
    calls: Mapping[str, Call], repeats: int, *, batch: int = 1, settle: Call = lambda: None
) -> dict[str, float]:
    """Time each call by the wall clock, in batches. `settle` runs before each batch, untimed."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(repeats):
        for name, call in calls.items():
            settle()
            start = time.perf_counter()
            for _ in range(batch):
                call()
            samples[name].append(1e6 * (time.perf_counter() - start) / batch)
    return {name: statistics.median(values) for name, values in samples.items()}

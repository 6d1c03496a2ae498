"""Instruction sets, threads and fork."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
from backends import Backend

import moeferry

# Random bits hold NaNs, infinities and subnormals. The rows are odd, and enough to be streamed.
DIGEST = """
import zlib, ml_dtypes, numpy as np, moeferry
rng = np.random.default_rng(0)
layout = moeferry.route(rng.integers(-1, 9, (720, 4)), 9, align=3)
bits = np.frombuffer(rng.bytes(720 * 4 * 3001), np.uint8).reshape(720, -1)
weights = rng.standard_normal((720, 4), dtype=np.float32)
for dtype in np.float32, np.float16, ml_dtypes.bfloat16:
    rows = moeferry.dispatch(bits.view(dtype), layout)
    out = moeferry.combine(rows[::-1], layout, weights.astype(dtype))
    print(zlib.crc32(rows.view(np.uint8)), zlib.crc32(out.view(np.uint8)))
"""

FORK = """
import os, signal, numpy as np, moeferry
layout = moeferry.route(np.zeros((512, 2), int), 1)
x = np.ones((512, 1024), np.float32)
moeferry.dispatch(x, layout)
if os.fork() == 0:
    signal.alarm(20)
    os._exit(0 if (moeferry.combine(moeferry.dispatch(x, layout), layout) == 2).all() else 1)
print(os.wait()[1])
"""

REASON = "import moeferry; print(moeferry.plugins()['cpu'].reason)"


@pytest.mark.parametrize("isa", moeferry.plugins()["cpu"].architectures)
def test_results_are_the_same_on_every_instruction_set_and_thread_count(
    python: Callable[..., str], isa: str
) -> None:
    reason = python("-c", REASON, MOEFERRY_CPU_ISA=isa, OMP_NUM_THREADS="3")
    if "cannot run" in reason:
        pytest.skip(f"this processor has no {isa}")
    assert reason == f"runs on {isa}, threads: 3\n"
    expected = python("-c", DIGEST, OMP_NUM_THREADS="1")
    assert python("-c", DIGEST, MOEFERRY_CPU_ISA=isa, OMP_NUM_THREADS="3") == expected


def test_an_unknown_instruction_set_is_refused_with_the_choices(python: Callable[..., str]) -> None:
    reason = python("-c", REASON, MOEFERRY_CPU_ISA="mmx")
    assert reason.startswith("MOEFERRY_CPU_ISA is 'mmx'")
    assert reason.endswith(" baseline\n")


def test_a_forked_child_does_not_wait_for_its_parents_threads(python: Callable[..., str]) -> None:
    assert python("-c", FORK, OMP_NUM_THREADS="2") == "0\n"


def test_concurrent_callers_get_their_own_results_and_errors() -> None:
    def work(experts: int) -> None:
        ids = np.random.default_rng(experts).integers(0, experts, (200, 2))
        reference.assert_round_trip(Backend(), ids, experts, 1, 512, reference.FLOATS[0])
        for _ in range(50):
            with pytest.raises(ValueError, match=f"is {experts};"):
                moeferry.route(np.array([[experts]]), experts)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 13)))

"""No thread of py-rattler's is inside Python once a request has ended, so none can crash the exit."""

import asyncio
import os
import signal
import threading
import time

import pytest

from gpuforge import api
from gpuforge.conda import event_loop, gateway, solver
from gpuforge.errors import BadInput
from tests.server import Guarded, served


@pytest.fixture
def visits(monkeypatch, tmp_path):
    """Delay each tokio thread after it has woken the loop, as a busy machine does, and list their steps."""
    steps, main = [], threading.get_ident()
    wake = asyncio.SelectorEventLoop.call_soon_threadsafe

    def wake_and_linger(*arguments, **options):
        handle = wake(*arguments, **options)
        if threading.get_ident() != main:
            time.sleep(0.2)
            steps.append("left")
        return handle

    monkeypatch.setattr(asyncio.SelectorEventLoop, "call_soon_threadsafe", wake_and_linger)
    monkeypatch.setenv("RATTLER_CACHE_DIR", str(tmp_path / "cache"))
    return steps


@pytest.fixture
def cancellations(monkeypatch, tmp_path):
    """The same for a cancelled request, where the thread only asks the future for its state."""
    steps, cancelled = [], event_loop._Future.cancelled

    def answer_late(future):
        answer = cancelled(future)
        if threading.get_ident() != future._owner:
            time.sleep(0.2)
            steps.append("left")
        return answer

    monkeypatch.setattr(event_loop._Future, "cancelled", answer_late)
    monkeypatch.setenv("RATTLER_CACHE_DIR", str(tmp_path / "cache"))
    return steps


def test_a_request_that_succeeds_outlasts_its_thread(remote, visits):
    assert solver.Index([f"{remote}/open"]).query(["dep"])
    assert visits == ["left"]


def test_a_request_that_fails_outlasts_its_thread(tmp_path, visits):
    with pytest.raises(BadInput, match="cannot read"):
        solver.Index([(tmp_path / "nothing").as_uri()]).query(["dep"])
    assert visits == ["left"]


def test_a_request_that_stalls_outlasts_its_threads(remote, cancellations, monkeypatch):
    monkeypatch.setenv("GPUFORGE_TIMEOUT", "0.1")
    with pytest.raises(BadInput, match="sent nothing"):
        solver.Index([f"{remote}/silent"]).query(["dep"])
    assert cancellations == ["left"] * gateway.TRIES


@pytest.mark.parametrize(
    "request_of",
    [lambda url: solver.Index([url]).query(["dep"]), lambda url: api.verify("dep", gpu="none", channels=url)],
    ids=["here", "in a pool"],
)
def test_a_request_that_is_interrupted_outlasts_its_thread(tmp_path, cancellations, request_of):
    class Interrupting(Guarded):
        once = threading.Lock()

        def send_head(self):
            if self.once.acquire(blocking=False):
                os.kill(os.getpid(), signal.SIGINT)
            return super().send_head()

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background run ignores Ctrl-C
    try:
        with served(tmp_path, Interrupting) as url, pytest.raises(KeyboardInterrupt):
            request_of(f"{url}/silent")
    finally:
        signal.signal(signal.SIGINT, handler)
    assert cancellations == ["left"]

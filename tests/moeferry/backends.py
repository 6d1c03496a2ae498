"""Moves NumPy test data into each array library and back, so that one test covers them all."""

from collections.abc import Callable
from typing import Any

import numpy as np


class Backend:
    """NumPy itself."""

    device_type = 1  # DLPack's, for the back ends whose arrays are NumPy's

    def __init__(self, module: Any = np) -> None:
        self.module = module

    def put(self, array: np.ndarray) -> Any:
        return array.copy()

    def get(self, array: Any) -> np.ndarray:
        assert isinstance(array, np.ndarray)
        return array

    def zeros(self, *shape: int) -> Any:
        """float16, made on the device."""
        return self.module.zeros(shape, "float16")


class Torch(Backend):
    def __init__(self, module: Any, device: str) -> None:
        super().__init__(module)
        self.device = device

    # torch and NumPy share no bfloat16 or fp8, so data crosses as integers of the same size.
    def put(self, array: np.ndarray) -> Any:
        tensor = self.module.from_numpy(array.copy().view(f"i{array.itemsize}"))
        return tensor.view(getattr(self.module, array.dtype.name)).to(self.device)

    def get(self, array: Any) -> np.ndarray:
        assert array.device.type == self.device
        integers = array.cpu().view(getattr(self.module, f"int{8 * array.element_size()}"))
        return integers.numpy().view(str(array.dtype).removeprefix("torch."))

    def zeros(self, *shape: int) -> Any:
        return self.module.zeros(shape, dtype=self.module.float16, device=self.device)

    def new_stream(self) -> Any:
        self.module.cuda.synchronize()
        return self.module.cuda.Stream()

    def capture(self, stream: Any, work: Callable[[], object]) -> Callable[[], None]:
        """Records `work` with `stream` current, and returns a function that replays it and waits."""
        graph = self.module.cuda.CUDAGraph()
        with self.module.cuda.graph(graph, stream=stream):
            work()

        def replay() -> None:
            graph.replay()
            self.module.cuda.synchronize()

        return replay


class CuPy(Backend):
    def put(self, array: np.ndarray) -> Any:
        return self.module.asarray(array.copy())

    def get(self, array: Any) -> np.ndarray:
        return array.get()

    def new_stream(self) -> Any:
        self.module.cuda.Device().synchronize()
        return self.module.cuda.Stream(non_blocking=True)

    def capture(self, stream: Any, work: Callable[[], object]) -> Callable[[], None]:
        with stream:
            stream.begin_capture()
            try:
                work()
            finally:
                graph = stream.end_capture()

        def replay() -> None:
            graph.launch()
            self.module.cuda.Device().synchronize()

        return replay

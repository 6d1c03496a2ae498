import venv

import pytest

from gpuforge.machines import Machine
from gpuforge.machines.detect import Detected


@pytest.fixture
def environment(tmp_path, monkeypatch):
    """Give a function that makes a venv on a machine with no GPU, with a torch of these version.py values."""
    monkeypatch.setattr("gpuforge.toolchain.target.detect", lambda: Detected(Machine()))
    for name in ("TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)

    def make(*files, **torch):
        prefix = tmp_path / "my env"
        venv.create(prefix, symlinks=True)
        (site,) = prefix.glob("lib/python*/site-packages")
        contents = dict.fromkeys(files, "")
        if torch:
            values = {"__version__": "2.10.0", "cuda": None, "hip": None} | torch
            contents["torch/version.py"] = "".join(
                f"{name}: str = {text!r}\n" for name, text in values.items()
            )
            contents["torch/__init__.py"] = "raise SystemExit('torch was imported')"
        for name, text in contents.items():
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            (site / name).write_text(text)
        return prefix

    return make

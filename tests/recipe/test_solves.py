"""What the packages must not bring. variants/machines.toml has what each machine must get."""

import pytest

from gpuforge.conda.channel import Channel
from tests.support import DIST, create, extended

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("installer", [extended("conda"), "micromamba"])]


def test_the_plugins_bring_no_toolchain(tmp_path, installer):
    chosen = create(installer, tmp_path / "env", "moeferry", "moeferry-rocm", driver="13.0", dry=True)
    assert {"moeferry-cuda", "moeferry-core", "libmoeferry", "python"} <= chosen.keys()
    assert not [
        name for name in chosen if name.startswith(("gcc", "cuda-nvcc", "cuda-cudart", "clang", "numpy"))
    ]


def test_the_bound_on_the_gpu_keeps_no_solver_from_installing(tmp_path, installer):
    plugin = create(installer, tmp_path / "env", "moeferry", driver="13.0", dry=True)["moeferry-cuda"]
    index = (
        Channel(DIST).packages[f"linux-64/moeferry-cuda-{plugin['version']}-{plugin['build']}.conda"].index
    )
    assert index["constrains"] == ["__cuda_arch >=7.5"]


def test_the_extension_brings_no_torch_and_refuses_an_old_one(tmp_path, installer):
    chosen = create(installer, tmp_path / "env", "moeferry-torch-ext", driver="13.0", dry=True)
    assert [name for name in chosen if "torch" in name] == ["moeferry-torch-ext"]
    specs = ["moeferry-torch-ext", "pytorch=2.9"]
    assert "pytorch" in create(installer, tmp_path / "env", *specs, dry=True, status=1)

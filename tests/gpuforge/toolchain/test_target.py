import pytest

from gpuforge.errors import BadInput
from gpuforge.toolchain import read_target
from gpuforge.toolchain.needs import needs_of


@pytest.mark.parametrize(
    ("torch", "gpus", "driver", "release", "architectures"),
    [
        ({"cuda": "12.8"}, "a100,h100", None, (12, 8), "sm_80 sm_90"),
        ({"cuda": "12.8"}, "b300", None, (12, 8), "sm_100"),
        ({"cuda": "12.4"}, "b200", None, (12, 4), "compute_90"),
        ({"hip": "6.3.42131-fa1d09cbd"}, "mi300x", None, (6, 3), "gfx942"),
        ({"cuda": None}, "h100", "535", (12, 2), "sm_90"),
        ({}, "v100", "580", (12, 9), "sm_70"),
        ({}, "h100", "580", (13, 0), "sm_90"),
        ({}, "h100", None, (12, 9), "sm_90"),
        ({}, "none", None, None, ""),
    ],
)
def test_release_and_architectures_suit_torch_and_the_machine(
    environment, torch, gpus, driver, release, architectures
):
    target = read_target(environment(**torch), gpus, driver)
    target.check_builds_gpu_code()
    assert target.toolkit_release == release
    assert " ".join(map(str, target.architectures)) == architectures


@pytest.mark.parametrize(
    ("torch", "gpus", "driver", "message"),
    [
        ({"cuda": "13.0"}, None, None, "no GPU\n.*--gpu"),
        ({}, None, None, "no GPU\n.*--gpu"),
        ({"cuda": "13.0"}, "v100", None, "cannot compile for sm_70"),
        ({"cuda": "13.0"}, "h100", "535", "driver supports only 12.2"),
        ({"cuda": "13.0"}, "mi300x", None, "torch is for CUDA 13.0"),
    ],
)
def test_gpu_code_that_could_not_run_is_refused_only_when_asked_for(
    environment, torch, gpus, driver, message
):
    target = read_target(environment(**torch), gpus, driver)
    assert not target.architectures
    with pytest.raises(BadInput, match=message):
        target.check_builds_gpu_code()


def test_torchs_list_of_architectures_stands_for_the_gpus(environment, monkeypatch):
    prefix = environment(cuda="12.8")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0 9.0+PTX")
    assert [*map(str, read_target(prefix).architectures)] == ["sm_80", "sm_90", "compute_90"]
    assert [*map(str, read_target(prefix, "t4").architectures)] == ["sm_75"]
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "fast")
    with pytest.raises(BadInput, match="TORCH_CUDA_ARCH_LIST"):
        read_target(prefix)


def test_installed_runtime_gives_the_release_of_the_active_environment(environment, monkeypatch):
    prefix = environment("nvidia_cuda_runtime_cu12-12.6.77.dist-info/METADATA")
    monkeypatch.setenv("VIRTUAL_ENV", str(prefix))
    target = read_target(None, "h100", "580")
    assert (target.prefix, target.toolkit_release) == (prefix, (12, 6))


def test_folder_with_no_python_is_refused(tmp_path):
    with pytest.raises(BadInput, match="not a conda or virtual environment"):
        read_target(tmp_path)


def test_only_the_headers_that_the_environment_lacks_are_fetched(environment):
    prefix = environment("nvidia/cublas/include/cublas_v2.h", "nvidia/cu13/include/cusparse.h", cuda="12.6")
    needs = needs_of(read_target(prefix, "h100"), ["zlib"])
    assert "libcublas-dev" not in needs.libraries
    assert {"libcusparse-dev", "zlib"} <= set(needs.libraries)
    assert needs.releases[:2] == ((12, 6), (12, 5))
    assert {major for major, _ in needs.releases} == {12}

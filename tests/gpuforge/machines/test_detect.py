"""Detection, on made-up sysfs trees and on mocks of the driver's library."""

import resource

import pytest

from gpuforge import api
from gpuforge.gpu.nvidia import detection
from gpuforge.machines import detect
from tests.gpuforge.environments import MODULE, Environment, calling, defining, library

KFD = "class/kfd/kfd/topology/nodes"
DRIVER = """#include <unistd.h>
int cuDriverGetVersion(int* n) { *n = 12040; return 0; }
int cuInit(int flags) { INIT; }
int cuDeviceGetCount(int* n) { *n = 2; return 0; }
int cuDeviceGet(int* n, int index) { *n = index; return 0; }
int cuDeviceGetAttribute(int* n, int what, int device) { *n = what == 75 ? 8 + device : 6 * !device; return
0; }
"""


def sysfs(tmp_path, files=None, pci=()):
    files = dict(files or {})
    for index, device in enumerate(pci):
        files |= {
            f"bus/pci/devices/{index}/{name}": f"0x{value}\n"
            for name, value in zip(("vendor", "device", "class"), device.split(), strict=True)
        }
    for name, text in files.items():
        (tmp_path / "sys" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "sys" / name).write_text(text)
    return tmp_path / "sys"


@pytest.fixture
def no_nvidia(monkeypatch):
    monkeypatch.setattr(detection, "ask_driver", lambda without="": {})


def test_amd_gpus_come_from_the_kernels_topology(tmp_path, no_nvidia):
    nodes = {
        f"{KFD}/{node}/properties": f"simd_count 1\ngfx_target_version {number}\n"
        for node, number in enumerate((0, 90010, 90010, 110001))
    }
    found = detect.detect(sysfs(tmp_path, nodes))
    assert list(map(str, found.machine.gpus)) == ["gfx90a", "gfx1101"]
    assert "render group" in found.findings[0].fix


@pytest.mark.parametrize(
    ("device", "gpus"),
    [
        ("5696", ["intel_gpu_acm_g12"]),
        ("56b3", ["intel_gpu_acm_g12"]),
        ("56b1", ["intel_gpu_acm_g11"]),
        ("0be5", ["intel_gpu_pvc"]),
        ("e215", ["intel_gpu_bmg_g21"]),
        ("e223", ["intel_gpu_bmg_g31"]),
        ("64a0", []),  # integrated graphics
    ],
)
def test_intels_cards_are_told_apart_by_their_pci_device(tmp_path, no_nvidia, device, gpus):
    found = detect.detect(sysfs(tmp_path, pci=[f"8086 {device} 030000"]))
    assert list(map(str, found.machine.gpus)) == gpus


def test_other_accelerators_and_gpus_with_no_driver_are_named(tmp_path, no_nvidia):
    cards = [
        "8086 0bd5 038000",
        "19e5 d802 120000",
        "9999 4001 038000",
        "1ae0 0063 ff0000",
        "10de 2330 030200",
    ]
    found = detect.detect(sysfs(tmp_path, pci=cards))
    assert found.others == ["Ascend", "MetaX", "TPU"]
    assert list(map(str, found.machine.gpus)) == ["intel_gpu_pvc"]
    assert [finding.message for finding in found.findings[:2]] == [
        "there is an NVIDIA GPU, but no driver offers it",
        "no variant serves this accelerator",
    ]
    assert not detect.detect(
        sysfs(tmp_path / "network", pci=["8086 1572 020000", "1ae0 0042 020000"])
    ).findings


@pytest.mark.parametrize(
    ("rdma", "limit", "rules"),
    [(True, 8 << 20, ["memlock"]), (True, resource.RLIM_INFINITY, []), (False, 8 << 20, [])],
)
def test_a_low_memlock_limit_matters_only_with_rdma(tmp_path, monkeypatch, no_nvidia, rdma, limit, rules):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (limit, limit))
    found = detect.detect(sysfs(tmp_path, {"class/infiniband/mlx5_0/node_type": ""} if rdma else {}))
    assert [finding.rule for finding in found.findings] == rules and found.rdma == ["mlx5_0"] * rdma


@pytest.mark.slow
@pytest.mark.parametrize(
    ("init", "machine", "message"),
    [
        ("return 0", "sm_86 and sm_90, driver 12.4", None),
        ("return 803", "no GPU, driver 12.4", "cuInit gave error 803"),
        ("sleep(600)", "no GPU, glibc", "did not answer"),
        ("__builtin_trap()", "no GPU, glibc", "crashed"),
    ],
)
def test_a_driver_that_works_fails_hangs_or_crashes(tmp_path, monkeypatch, compilers, init, machine, message):
    (tmp_path / "libcuda.so.1").write_bytes(compilers.link(source=DRIVER.replace("INIT", init)).read_bytes())
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    found = detect.detect(sysfs(tmp_path))
    assert str(found.machine).startswith(machine)
    assert message in found.findings[0].message if message else not found.findings


@pytest.mark.slow
def test_a_variable_that_hides_every_gpu_is_named(tmp_path, monkeypatch, compilers):
    source = DRIVER.replace("INIT", 'return getenv("CUDA_VISIBLE_DEVICES") ? 100 : 0')
    driver = compilers.link(source=f"#include <stdlib.h>\n{source}")
    (tmp_path / "libcuda.so.1").write_bytes(driver.read_bytes())
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (finding,) = detect.detect(sysfs(tmp_path)).findings
    assert finding.remedies[0].shell == "unset CUDA_VISIBLE_DEVICES"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "uses_gpu", "ok"), [(803, True, False), (803, False, True), (100, True, True)]
)
def test_a_driver_that_fails_breaks_only_an_environment_that_needs_it(
    tmp_path, monkeypatch, status, uses_gpu, ok
):
    source = DRIVER.replace("INIT", f"return {status}") + calling("ioctl")  # or it would be taken for a stub
    library(tmp_path / "driver/libcuda.so.1", source)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "driver"))
    monkeypatch.setattr(detection, "has_pci_device", lambda *_: False)
    env, call = Environment(tmp_path / "env"), "nvrtcGetCUBIN" if uses_gpu else "add"
    core = library(env.site / "ops/libnvrtc.so.12", defining(call))
    library(env.site / "ops/m.so", MODULE + calling(call), core, runpath="$ORIGIN")
    env.pip("ops")
    result = api.doctor(prefix=env.prefix)
    assert [fault.summary for fault in result.faults] == ([] if ok else ["the GPU's driver does not work"])

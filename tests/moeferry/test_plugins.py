"""Finding, refusing and describing plugins."""

import json
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

import moeferry
from moeferry import _native

# Only the device field of the capsule is changed. Nothing reads the data, as no plugin is there to do it.
ROUTE_ON_DEVICE = """
import ctypes, sys, numpy as np, moeferry
class OnDevice:
    def __dlpack__(self):
        capsule = np.zeros((1, 1), int).__dlpack__()
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_int32.from_address(pointer + 8).value = int(sys.argv[1])
        return capsule
try:
    moeferry.route(OnDevice(), 1)
except moeferry.PluginError as error:
    print(error)
"""


@pytest.fixture(autouse=True)
def no_compiled_plugin(monkeypatch, tmp_path):
    """One in the user's cache would take the place of those that are refused here."""
    monkeypatch.setenv("MOEFERRY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("MOEFERRY_JIT", "0")


@pytest.fixture
def library() -> str:
    mapped = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    return next(path for path in mapped if "/libmoeferry.so" in path)


@pytest.fixture
def cuda_reason(python: Callable[..., str], tmp_path: Path) -> Callable[[], str]:
    code = "import moeferry; cuda = moeferry.plugins()['cuda']; assert not cuda.usable; print(cuda.reason)"
    return lambda: python("-c", code, MOEFERRY_PLUGIN_PATH=f"{tmp_path / 'absent'}:{tmp_path}")


@pytest.mark.parametrize(
    ("device_type", "package"), [("2", "moeferry-cuda"), ("10", "moeferry-rocm"), ("14", "moeferry-xpu")]
)
def test_a_gpu_array_with_no_plugin_says_what_to_install(
    python, library, advice, tmp_path, device_type, package
) -> None:
    folder = tmp_path.joinpath(*Path(library).parts[-3:-1])  # these names tell a wheel's library from conda's
    folder.mkdir(parents=True)
    alone = shutil.copy(library, folder)
    # The copy has lost its run path. A wheel's libgomp lies elsewhere, under a name of its own.
    runtimes = set(re.findall(r"(?m)/\S*/libgomp[^/]*$", Path("/proc/self/maps").read_text()))
    preloaded = " ".join([*runtimes, alone])
    message = python("-c", ROUTE_ON_DEVICE, device_type, LD_PRELOAD=preloaded, MOEFERRY_PLUGIN_PATH="")
    assert advice(package) in message


def test_a_damaged_plugin_is_reported(cuda_reason: Callable[[], str], tmp_path: Path) -> None:
    (tmp_path / "libmoeferry_cuda.so").write_text("not a library")
    assert f"{tmp_path}/libmoeferry_cuda.so does not load" in cuda_reason()


def test_another_library_is_not_taken_for_a_plugin(
    cuda_reason: Callable[[], str], library: str, tmp_path: Path
) -> None:
    (tmp_path / "libmoeferry_cuda.so").symlink_to(library)
    assert "is not a moeferry plugin" in cuda_reason()


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler to make the plugin with")
def test_a_plugin_with_another_abi_is_refused(cuda_reason: Callable[[], str], tmp_path: Path) -> None:
    source = "static unsigned abi = 999; void* moeferry_plugin_entry(void) { return &abi; }"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libmoeferry_cuda.so"]
    subprocess.run(command, input=source, text=True, check=True)
    assert "has plugin ABI 999, but libmoeferry needs" in cuda_reason()


def test_import_loads_no_plugin_driver_or_array_library(python: Callable[..., str]) -> None:
    mapped = python("-c", "import moeferry; print(open('/proc/self/maps').read())")
    assert "/libmoeferry.so" in mapped
    assert [name for name in ("/libmoeferry_", "/libcuda", "/libamdhip", "/numpy/") if name in mapped] == []


def test_the_library_is_found_by_its_real_path(library: str) -> None:
    assert _native.library_path() == library


def test_a_hip_runtime_that_is_not_there_is_refused(tmp_path: Path) -> None:
    with pytest.raises(ValueError, match=r"must name the file of a HIP runtime.*No such file"):
        _native.prefer_hip_runtime(str(tmp_path / "libamdhip64.so"))


def test_the_report_gives_the_version_and_each_plugins_state(python: Callable[..., str]) -> None:
    report = json.loads(python("-m", "moeferry", "--json"))
    assert (report["schema"], report["version"]) == (1, moeferry.__version__)
    assert [plugin["name"] for plugin in report["plugins"]] == [
        "cpu",
        "cuda",
        "rocm",
        "shm",
        "rpc",
        "rdma",
        "mpi",
        "xpu",
    ]
    assert report["plugins"][0]["usable"]

    text = python("-m", "moeferry")
    assert text.startswith(f"moeferry {moeferry.__version__}\n")
    for plugin in report["plugins"]:
        assert plugin["reason"] in text
        assert plugin["built_with"] in text

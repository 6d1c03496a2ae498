"""doctor beside what really happens on a GPU, in environments that are broken in different ways."""

import importlib.util
import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.gpuforge.environments import Environment, calling, defining, library
from tests.support import GPUFORGE, ROOT, run

pytestmark = pytest.mark.slow

KERNEL = """
{declarations}
__global__ void kernel_{name}(int* out) {{ *out = {value}; }}
extern "C" int {name}() {{
  int *device, value = 0;
  if (cudaMalloc(&device, sizeof value)) return -1;
  kernel_{name}<<<1, 1>>>(device);
  if (cudaGetLastError()) return -2;
  cudaMemcpy(&value, device, sizeof value, cudaMemcpyDeviceToHost);
  return value;
}}
"""
DRIVER_USER = "int cuInit(unsigned); int go(void) { return cuInit(0) ? -1 : 42; }"


def doctor(prefix, variables=None):
    done = run(*GPUFORGE, "doctor", "--json", "-p", prefix, cwd=ROOT, env=variables, status=None)
    return json.loads(done.stdout)


def static_runtime():
    """Return the flags with which gcc links what nvcc has compiled."""
    toolkit = Path(shutil.which("nvcc")).resolve().parent.parent
    return [f"-L{toolkit}/lib64", f"-L{toolkit}/lib", "-lcudart_static", "-lstdc++"]


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    gpus = doctor(Environment(tmp_path_factory.mktemp("empty")).prefix)["machine"]["gpus"]
    if len(gpus) != 1 or not gpus[0].startswith("sm_") or not shutil.which("nvcc"):
        pytest.skip("it needs one kind of NVIDIA GPU, and nvcc on PATH")
    return gpus[0]


class App:
    """A package named app, whose library's `go` returns 42 if all is well."""

    def __init__(self, gpu):
        self.env, self.gpu, self.other = Environment("env"), gpu, "sm_80" if gpu[3] != "8" else "sm_90"
        self.path, self.requires, self.variables, self.before = self.env.site / "app/libapp.so", [], {}, ""
        self.path.parent.mkdir()

    def unit(self, code=None, name="go", flags=(), value="42", declarations=""):
        code = code or self.gpu
        Path(f"{name}.cu").write_text(KERNEL.format(name=name, value=value, declarations=declarations))
        target = f"-gencode=arch=compute_{code.partition('_')[2]},code={code}"
        run("nvcc", "-c", "-Xcompiler=-fPIC", target, *flags, f"{name}.cu", "-o", f"{name}.o")
        return f"{name}.o"

    def link(self, *inputs):
        run("nvcc", "-shared", *inputs, "-o", self.path)

    def with_dependency(self, installed=("helper",), versions=None, rpath="$ORIGIN/../dep"):
        whole = library("whole/libdep.so.1", defining("helper"), versions=versions and "NEW { helper; };")
        declarations = 'extern "C" int helper(); static int number = helper();'
        self.link(
            self.unit(declarations=declarations),
            "-Xlinker",
            whole,
            f"-Xlinker=--enable-new-dtags,-rpath={rpath}",
        )
        self.requires = ["dep"]
        found = library(self.env.site / "dep/libdep.so.1", defining(*installed), versions=versions)
        self.env.pip("dep")
        return found

    def with_torch(self, symbol):
        if not (torch := importlib.util.find_spec("torch")):
            pytest.skip("it needs torch")
        (self.env.prefix / "lib64/python3").mkdir(parents=True)
        (self.env.prefix / "lib64/python3/site-packages").symlink_to(Path(torch.origin).parent.parent)
        source = f"void {symbol}(void); void* keep = {symbol};" + calling("launch")
        core = Path(torch.origin).with_name("lib") / "libc10.so"
        library(self.path, source, self.unit(name="launch"), core, *static_runtime())
        self.requires, self.before = ["torch"], "import torch; torch.ones(1).cuda();"

    def works(self, function="go"):
        code = f"{self.before}import ctypes; print(ctypes.CDLL({str(self.path)!r}).{function}())"
        return run(sys.executable, "-c", code, env=self.variables, status=None).stdout == "42\n"


def sound(app):
    app.with_dependency()


def sound_torch_extension(app):
    app.with_torch("_ZN3c106detail14torchCheckFailEPKcS2_jS2_")


def code_for_another_gpu(app):
    app.link(app.unit(app.other))


def ptx_for_a_later_gpu(app):
    if int(app.gpu[3:]) >= 120:
        pytest.skip("it needs a GPU before sm_120")
    app.link(app.unit("compute_120"))


def device_code_never_linked(app):
    unit = app.unit(flags=["-rdc=true"], declarations="extern __device__ int far();", value="far()")
    library(app.path, "", unit, *static_runtime())


def no_run_path(app):
    app.with_dependency(rpath="$ORIGIN")


def older_dependency(app):
    app.with_dependency(installed=["helper_old"])


def older_symbol_version(app):
    app.with_dependency(versions="OLD { helper; };")


def dependency_deleted(app):
    app.with_dependency().unlink()


def dependency_for_another_processor(app):
    data = (found := app.with_dependency()).read_bytes()
    found.write_bytes(data[:18] + b"\x15\0" + data[20:])


def older_copy_on_the_library_path(app):
    app.with_dependency()
    app.variables["LD_LIBRARY_PATH"] = str(library("old/libdep.so.1").resolve().parent)


def runtime_of_another_major(app):
    library(app.env.site / "rt/libcudart.so.13")
    app.env.pip("rt")
    library(app.path, calling("cudaFree"), library("old/libcudart.so.11.0", defining("cudaFree")))


def stub_as_the_driver(app):
    app.link(app.unit())
    stub = library("stubs/libcuda.so.1", "int cuInit(unsigned flags) { return 34; }")
    app.variables["LD_LIBRARY_PATH"] = str(stub.resolve().parent)


def driver_in_the_package(app):
    copy = library(app.env.site / "app/libcuda-5f3a9c21.so.1", "int cuInit(unsigned flags) { return 803; }")
    library(app.path, DRIVER_USER, copy, rpath="$ORIGIN")


def extension_for_another_torch(app):
    app.with_torch("_ZN3c106detail19maybe_wrap_dim_slowEllb")  # later a template


def extension_with_the_old_string_abi(app):
    app.with_torch("_ZN3c106detail14torchCheckFailEPKcS2_jRKSs")


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (sound, None),
        (sound_torch_extension, None),
        (code_for_another_gpu, "has no code for"),
        (ptx_for_a_later_gpu, "has no code for"),
        (device_code_never_linked, "link"),
        (no_run_path, "unreachable-library"),
        (older_dependency, "missing-symbol"),
        (older_symbol_version, "version NEW"),
        (dependency_deleted, "files-gone"),
        (dependency_for_another_processor, "wrong-processor"),
        (older_copy_on_the_library_path, "LD_LIBRARY_PATH"),
        (runtime_of_another_major, "runtime-version"),
        (stub_as_the_driver, "driver-stub"),
        (driver_in_the_package, "driver-shipped"),
        (extension_for_another_torch, "another torch"),
        (extension_with_the_old_string_abi, "string ABI"),
    ],
)
def test_doctor_finds_a_fault_exactly_when_the_kernel_does_not_run(
    gpu, tmp_path, monkeypatch, make, expected
):
    monkeypatch.chdir(tmp_path)
    make(app := App(gpu))
    app.env.pip("app", *app.requires)
    result = doctor(app.env.prefix, app.variables)
    # The packages that came with torch are not this test's to judge.
    faults = [
        finding
        for finding in result["findings"]
        if finding["severity"] == "error" and not finding["file"].startswith("..")
    ]
    faults += [
        package for package in result["packages"] if (package["name"], package["verdict"]) == ("app", "fails")
    ]
    assert app.works() == (expected is None) == (not faults), faults
    assert expected is None or expected in str(faults), faults


def test_a_library_is_partial_when_one_of_its_kernels_does_not_run(gpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = App(gpu)
    app.link(app.unit(), app.unit(app.other, "rare"))
    app.env.pip("app")
    assert app.works() and not app.works("rare")
    assert [package["verdict"] for package in doctor(app.env.prefix)["packages"]] == ["partial"]

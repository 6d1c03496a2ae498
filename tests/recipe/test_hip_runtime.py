"""A process holds one HIP runtime, though the plugin and pip's ROCm torch each come with their own.

The plugin's is conda-forge's 6.3. Torch's is conda-forge's 6.1, under a shim package that lays it out and
loads it as the wheels do: they are gigabytes, and nothing else of them matters here.
"""

import json
import shutil
from types import SimpleNamespace

import pytest

from tests.support import create, run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("hip")]

REPORT = """
import json
mapped = {line.split(maxsplit=5)[-1].strip() for line in open("/proc/self/maps")}
hip, hsa = ([path for path in mapped if name in path] for name in ("/libamdhip64", "/libhsa-runtime64"))
print(json.dumps({"hip": hip, "hsa": hsa, "plugin": globals().get("plugin")}))
"""
TORCH = "import torch"
PLUGIN = "import moeferry; plugin = moeferry.plugins()['rocm']._asdict()"
orders = pytest.mark.parametrize(
    "steps", [(TORCH, PLUGIN), (PLUGIN, TORCH)], ids=["torch first", "plugin first"]
)


@pytest.fixture(scope="module")
def envs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hip")
    create("micromamba", folder / "ours", "moeferry-rocm=*=rocm63*", "hip-runtime-amd=6.3")
    create("micromamba", folder / "theirs", "hip-runtime-amd=6.1")
    yield SimpleNamespace(ours=folder / "ours", theirs=folder / "theirs")
    shutil.rmtree(folder)


@pytest.fixture
def site(prefix):
    prefix.mkdir()
    return prefix


@pytest.fixture
def process(envs, site):
    def after(*steps):
        env = {"PYTHONPATH": str(site), "HIP_VISIBLE_DEVICES": "-1"}
        done = run(envs.ours / "bin/python", "-c", "\n".join([*steps, REPORT]), env=env, cwd=site)
        return SimpleNamespace(**json.loads(done.stdout))

    return after


@pytest.fixture
def wheel(envs, site):
    """Installs the shim, and returns the path of its runtime.

    PyTorch's wheels have it in torch/lib, under a bare file name and its usual soname. AMD's have it in
    _rocm_sdk_core/lib, under its soname, and load it by path before the rest of torch.
    """

    def bundle(source, target, *edits):
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(envs.theirs / "lib" / source, target)
        for edit in (*edits, ("--force-rpath", "--set-rpath", f"$ORIGIN:{envs.theirs}/lib")):
            run("patchelf", *edit, target)
        return target

    def install(package="torch", major=6):
        soname, hsa = f"libamdhip64.so.{major}", "libhsa-runtime64.so.1"
        hip_file, hsa_file = (
            ("libamdhip64.so", "libhsa-runtime64.so") if package == "torch" else (soname, hsa)
        )
        lib = site / package / "lib"
        bundle(hsa, lib / hsa_file)
        edits = [("--set-soname", soname), ("--replace-needed", hsa, hsa_file)]
        runtime = bundle("libamdhip64.so.6", lib / hip_file, *edits)
        # Any small library will do for the one that links the runtime.
        edits = [("--set-soname", "libtorch_hip.so"), ("--add-needed", hip_file)]
        user = bundle("libnuma.so.1", site / "torch/lib/libtorch_hip.so", *edits)
        files = [str(user)] if package == "torch" else [str(runtime), str(user)]
        (site / "torch/__init__.py").write_text(f"import ctypes\nfor file in {files}: ctypes.CDLL(file)\n")
        (site / package / "__init__.py").touch()
        return str(runtime)

    return install


def works(plugin):
    return plugin["built_with"].startswith("ROCm 6.3") and plugin["reason"].startswith("there is no device")


def test_the_dynamic_linker_alone_would_load_two(envs, wheel, process):
    wheel()
    plugin = envs.ours / "lib/moeferry/libmoeferry_rocm.so"
    assert len(process(f"import ctypes; ctypes.CDLL('{plugin}')", TORCH).hip) == 2


@orders
@pytest.mark.parametrize("package", ["torch", "_rocm_sdk_core"])
def test_the_plugin_uses_torchs_runtime(site, wheel, process, package, steps):
    runtime = wheel(package)
    loaded = process(*steps)
    assert loaded.hip == [runtime] and works(loaded.plugin), loaded
    assert len(loaded.hsa) == 1 and loaded.hsa[0].startswith(str(site))


@orders
@pytest.mark.parametrize("package", ["torch", "_rocm_sdk_core"])
def test_another_major_version_names_the_build_that_fits(wheel, process, package, steps):
    runtime = wheel(package, major=7)
    loaded = process(*steps)
    assert loaded.hip == [runtime] and not loaded.plugin["usable"]
    assert 'conda install "moeferry-rocm=*=rocm7*"' in loaded.plugin["reason"]
    assert "built for ROCm 6" in loaded.plugin["reason"] and runtime in loaded.plugin["reason"]


def test_import_loads_neither_torch_nor_a_runtime(wheel, process):
    wheel()
    assert process("import sys, moeferry; assert 'torch' not in sys.modules").hip == []


def test_a_runtime_that_is_already_loaded_wins(envs, wheel, process):
    wheel(major=7)
    packaged = (envs.ours / "lib/libamdhip64.so.6").resolve()
    loaded = process(f"import ctypes; ctypes.CDLL('{packaged}')", PLUGIN)
    assert loaded.hip == [str(packaged)] and works(loaded.plugin), loaded


def test_with_no_rocm_torch_the_plugin_uses_its_own(envs, site, wheel, process):
    wheel("_rocm_sdk_core", major=7)
    (site / "torch/lib/libtorch_hip.so").unlink()
    loaded = process(PLUGIN)
    assert loaded.hip == [str((envs.ours / "lib/libamdhip64.so.6").resolve())] and works(loaded.plugin), (
        loaded
    )


@pytest.mark.parametrize(
    ("damaged", "cause"), [("libamdhip64.so", "is damaged"), ("libhsa-runtime64.so", "does not load")]
)
def test_a_broken_runtime_in_torch_is_reported_and_not_replaced(site, wheel, process, damaged, cause):
    runtime = wheel()
    file = site / "torch/lib" / damaged
    file.write_bytes(file.read_bytes()[:100])
    loaded = process(PLUGIN)
    assert loaded.hip == [] and cause in loaded.plugin["reason"] and runtime in loaded.plugin["reason"], (
        loaded
    )

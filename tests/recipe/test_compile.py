"""On-demand plugins, from moeferry-src, with conda-forge's clang and nvcc.

What the loader does for a GPU is tested through a shim of the HIP runtime, which names GPUs and runs nothing.
tests/moeferry/test_compile.py runs the kernels, on a real GPU.
"""

import json
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gpuforge.facts.folders import read_path
from tests.support import create, extended, run, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("compile")]

# Routes one token on the AMD GPU whose number is given. No one reads the arrays, so they may be the host's.
ROUTE = """
import ctypes, sys, numpy as np, moeferry
from moeferry import _native
signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
pointer = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
def view(*shape):
    capsule = np.zeros(shape, "i4").__dlpack__()
    (ctypes.c_int32 * 2).from_address(pointer(capsule, b"dltensor") + 8)[:] = 10, int(sys.argv[1])
    return _native.view_capsule(capsule)
for _ in range(2):
    try:
        _native.route(view(1, 1), 1, (view(1), view(2), view(1, 1), view(2), 1), None, 0)
        print("launches", ctypes.c_int.in_dll(ctypes.CDLL(None), "launches").value)
    except moeferry.PluginError as error:
        print(error)
"""


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("compile") / "env"
    clang = [f"{name}=19" for name in ("clangxx", "clang-tools", "compiler-rt", "lld", "llvm-tools")]
    cuda = ["cuda-nvcc=12.9", "cuda-cudart-static", "gxx=14"]
    create("micromamba", prefix, "moeferry-src", "moeferry-rocm=*=rocm63*", "numpy", *clang, *cuda)
    # Moved aside, so that each test can choose whether the machine has it.
    (prefix / "lib/moeferry").rename(prefix / "lib/packaged")
    for major in (6, 7):
        name, source = f"libamdhip64.so.{major}", Path(__file__).with_name("hip_shim.c")
        flags = ["-shared", "-fPIC", f"-DMAJOR={major}", f"-Wl,-soname,{name}"]
        run(prefix / "bin/gcc", *flags, source, "-o", prefix.with_name(name))
    yield prefix
    shutil.rmtree(prefix)


class Machine:
    def __init__(self, prefix, folder):
        self.prefix, self.python, self.cache = prefix, prefix / "bin/python", folder / "a cache"
        self.env = {"MOEFERRY_CACHE": str(self.cache), "PATH": f"{prefix}/bin:/usr/bin:/bin"}
        self.env |= dict.fromkeys(("CUDA_HOME", "ROCM_PATH", "MOEFERRY_JIT", "CXX"), "")
        self.env |= dict.fromkeys(("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"), "-1")

    def fit(self, gpus, rocm=6, packaged=True):
        self.env |= {"GPUS": gpus, "LD_PRELOAD": str(self.prefix.with_name(f"libamdhip64.so.{rocm}"))}
        self.env["MOEFERRY_PLUGIN_PATH"] = str(self.prefix / "lib/packaged") if packaged else ""

    def run(self, *arguments, status=0, **env):
        done = run(self.python, *arguments, cwd=self.prefix, env=self.env | env, status=status)
        assert "Traceback" not in done.stderr
        return done

    def compile(self, *arguments, **options):
        return self.run("-m", "moeferry", "compile", *arguments, **options)

    def route(self, device=0, **env):
        return self.run("-c", ROUTE, device, **env)

    def plugin(self, name):
        return next(
            plugin
            for plugin in json.loads(self.run("-m", "moeferry", "--json").stdout)["plugins"]
            if plugin["name"] == name
        )


@pytest.fixture
def machine(env, tmp_path):
    return Machine(env, tmp_path)


@pytest.mark.parametrize(
    ("backend", "listed", "codes"),
    [("rocm", "gfx942", ["gfx942"]), ("cuda", "9.0+PTX", ["sm_90", "compute_90"])],
)
def test_it_compiles_with_no_gpu_and_the_result_loads(machine, backend, listed, codes):
    first = machine.compile("--backend", backend, "--arch", listed)
    plugin, code = machine.plugin(backend), next(read_path(Path(first.stdout.strip()))).binaries[0].code
    assert [str(arch) for arch in (*code.gfx, *code.sass, *code.ptx)] == plugin["architectures"] == codes
    assert plugin["path"] == first.stdout.strip() and plugin["reason"].startswith("there is no d")
    again = machine.compile("--arch", ",".join(codes))
    assert (first.stderr.count("\n"), again.stderr, again.stdout) == (1, "", first.stdout)


def test_a_gpu_with_no_code_gets_an_error_then_a_compile_then_the_cache(machine):
    machine.fit("gfx906:sramecc+:xnack- gfx942")
    assert machine.route(1, MOEFERRY_JIT="1").stdout.endswith("launches 2\n") and not machine.cache.exists()
    error = machine.route().stdout
    assert "rocm:0 is gfx906" in error and "built for gfx908 gfx90a" in error
    assert "`python -m moeferry compile --backend rocm --arch gfx906`" in error

    with ThreadPoolExecutor(8) as pool:
        ranks = list(pool.map(lambda _: machine.route(MOEFERRY_JIT="1"), range(8)))
    assert all(rank.stdout.endswith("launches 2\n") for rank in ranks)
    assert "".join(rank.stderr for rank in ranks).count("moeferry: compiling") == 1
    later = machine.route(ROCM_PATH="/no/compiler", PATH="")
    assert later.stdout.endswith("launches 2\n") and "compiling" not in later.stderr


@pytest.mark.extended
def test_a_newer_runtime_gets_a_plugin_of_its_own(machine):
    machine.compile("--arch", "gfx942")
    machine.fit("gfx942", rocm=7)
    assert "built for ROCm 6, but" in (error := machine.route().stdout) and "gfx942 (for rocm 6.3)" in error
    machine.compile()
    assert machine.route().stdout.endswith("launches 2\n")
    assert machine.plugin("rocm")["built_with"].startswith("ROCm 7.0")


@pytest.mark.extended
def test_other_flags_another_compiler_or_other_sources_make_another_entry(machine, tmp_path):
    (wrapper := tmp_path / "bin/amdclang++").parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\nexec {machine.prefix}/bin/clang++ "$@"\n')
    wrapper.chmod(0o755)
    changes = [{}, {"HIPFLAGS": "-O1"}, {"PATH": f"{wrapper.parent}:{machine.env['PATH']}"}]
    assert len({machine.compile("--arch", "gfx942", **change).stdout for change in changes}) == 3

    package = next(machine.prefix.glob("lib/python3.*/site-packages/moeferry"))
    with (shutil.copytree(package, tmp_path / "moeferry") / "_sources/gpu/dot.cuh").open("a") as stream:
        stream.write("\n")
    assert machine.plugin("rocm")["path"]
    machine.env |= {"PYTHONPATH": str(tmp_path), "LD_LIBRARY_PATH": str(machine.prefix / "lib")}
    assert not machine.plugin("rocm")["path"]


def test_a_killed_compile_leaves_nothing_to_load_and_a_damaged_entry_is_rebuilt(machine):
    machine.fit("gfx942", packaged=False)
    command = [machine.python, "-m", "moeferry", "compile"]
    with subprocess.Popen(command, env=os.environ | machine.env, start_new_session=True) as process:
        wait_until(lambda: list(machine.cache.glob(".*/main.cu")), "it compiles")
        os.killpg(process.pid, signal.SIGKILL)
    assert "has none" in machine.route().stdout

    plugin = Path(machine.compile().stdout.strip())
    assert not list(machine.cache.glob(".*/"))
    plugin.write_bytes(plugin.read_bytes()[:5000])
    assert "damaged" in machine.route().stdout
    rebuilt = machine.route(MOEFERRY_JIT="1")
    assert "compiling" in rebuilt.stderr and rebuilt.stdout.endswith("launches 2\n")

    for path in (machine.cache, plugin):
        path.chmod(0o775)
        assert f"other users can write to {path}," in machine.route(MOEFERRY_JIT="1").stdout
        assert "chmod go-w" in machine.compile(status=1).stderr
        path.chmod(0o755)


@pytest.mark.extended
def test_an_entry_that_does_not_load_hides_no_other(machine, tmp_path):
    good = machine.compile("--arch", "gfx942").stdout.strip()
    run(machine.prefix / "bin/gcc", "-shared", "-xc", os.devnull, "-o", tmp_path / "libgone.so")
    machine.compile("--arch", "gfx942", HIPFLAGS=f"-Wl,--no-as-needed -L{tmp_path} -lgone")
    assert machine.plugin("rocm")["path"] == good


def test_a_compile_that_fails_is_tried_once_and_says_why(machine):
    machine.fit("gfx9999", packaged=False)
    done = machine.route(MOEFERRY_JIT="1")
    assert done.stderr.count("compiling") == 1 and done.stdout.count("clang++ failed") == 2
    assert "gfx9999" in (machine.cache / "rocm.log").read_text()


@pytest.mark.parametrize(
    ("arguments", "variables", "status", "message"),
    [
        ("", {}, 2, "there is no GPU to compile for"),
        ("--arch h100", {}, 2, "--arch has 'h100'"),
        ("--backend cuda --arch gfx942", {}, 2, "not for cuda"),
        (
            "--arch sm_90",
            {"CUDA_HOME": "/nowhere"},
            1,
            "no nvcc in CUDA_HOME (/nowhere); if it is missing, run `conda install",
        ),
        ("--arch gfx942", {"ROCM_PATH": "/nowhere"}, 1, "no HIP runtime"),
        # Not even root can write there.
        (
            "--arch gfx942",
            {"MOEFERRY_CACHE": "", "XDG_CACHE_HOME": "", "HOME": "/sys"},
            1,
            "set MOEFERRY_CACHE",
        ),
    ],
)
def test_what_is_wrong_is_named(machine, arguments, variables, status, message):
    assert message in machine.compile(*arguments.split(), status=status, **variables).stderr


@pytest.mark.parametrize("installer", [extended("conda"), "micromamba"])
def test_the_sources_alone_give_a_working_import(prefix, installer):
    assert "moeferry-core" in create(installer, prefix, "moeferry-src")
    assert "cpu: usable" in run(prefix / "bin/python", "-m", "moeferry", cwd=prefix).stdout

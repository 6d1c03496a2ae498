"""What doctor and audit say of installed environments, broken and sound."""

import sys
import time
from pathlib import Path

import pytest

from gpuforge import api
from gpuforge.doctor import diagnosis
from tests.gpuforge.binaries import cli
from tests.gpuforge.environments import MODULE, Environment, calling, defining, library
from tests.support import matching, run

pytestmark = pytest.mark.slow

GET_DEVICE = "_ZN3c104cuda9GetDeviceEPa"
OLD_STRING, NEW_STRING = "_ZN3c105ErrorC1ERKSs", "_ZN3c105ErrorC1ERKNSt7__cxx1112basic_stringIcEE"


def said(env, **machine):
    """Return doctor's findings as one line each. With no machine described, it is this one."""
    findings = api.doctor(prefix=env.prefix, **machine).findings
    ours = (
        finding
        for finding in findings
        if finding.rule not in ("driver", "accelerator", "memlock", "cpu-torch")
    )
    lines = (
        f"{finding.severity} {finding.rule}: {Path(finding.file).name}: {finding.message} | {finding.fix}"
        for finding in ours
    )
    return [line.replace(f"{env.prefix}/bin/python -m pip ", "ENV-pip ") for line in lines]


def loads(*paths):
    code = "import ctypes, sys; [ctypes.CDLL(path) for path in sys.argv[1:]]"
    return run(sys.executable, "-c", code, *paths, status=None).returncode == 0


def with_older_dependency(env, *requires, **paths):
    newer = library("build/libcomm.so.2", defining("commInit", "commResume"))
    library(env.site / "comm/libcomm.so.2", defining("commInit"))
    env.pip("comm", version="2.27")
    module = library(env.site / "fw/m.so", MODULE + calling("commResume"), newer, **paths)
    env.pip("fw", *requires)
    return module


def test_a_missing_symbol_names_the_package_that_was_found_and_the_version_to_install(env):
    assert not loads(with_older_dependency(env, "comm==2.30", runpath="$ORIGIN/../comm"))
    assert said(env) == [
        "error missing-symbol: m.so: it imports commResume, which libcomm.so.2 of comm-2.27 does not have"
        " | Run `ENV-pip install comm==2.30`, which fw requires."
    ]
    result = api.doctor(prefix=env.prefix, gpu="h100", driver="13.0")
    assert [(package.name, package.verdict) for package in result.packages] == [
        ("fw", "fails")
    ] and not result.ok
    assert "commResume" in cli("audit", env.prefix, status=1).stdout


@pytest.mark.parametrize("kind", ["runpath", "rpath"])
def test_the_library_path_hides_a_runpath_and_not_an_rpath(env, monkeypatch, kind):
    own = library(env.site / "comm/libcomm.so.2", defining("commInit", "commResume"))
    env.pip("comm")
    module = library(env.site / "fw/m.so", MODULE + calling("commResume"), own, **{kind: "$ORIGIN/../comm"})
    env.pip("fw", "comm")
    system = library(Path("system/libcomm.so.2").resolve(), defining("commInit"))
    assert not said(env)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(system.parent))
    expected = [
        f"error missing-symbol: m.so: it imports commResume, which {system}, found through LD_LIBRARY_PATH, "
        "does not have | Run `unset LD_LIBRARY_PATH`: it hides libcomm.so.2 of comm-1.0."
    ]
    assert (said(env), loads(module)) == ((expected, False) if kind == "runpath" else ([], True))
    assert said(env, gpu="none") == said(env)
    assert not said(env, gpu="none", glibc="2.99")  # another system has other folders


def test_a_missing_version_is_named(env):
    newer = library("build/libstdc++.so.6", defining("f"), versions="CXXABI_1.3.15 { f; };")
    library(env.prefix / "lib/libstdc++.so.6", defining("g"), versions="CXXABI_1.3.13 { g; };")
    env.conda("libstdcxx", env.prefix / "lib/libstdc++.so.6")
    library(env.site / "fw/m.so", MODULE + calling("f"), newer, rpath="$ORIGIN/../../..")
    env.pip("fw")
    assert said(env) == [
        "error missing-symbol: m.so: it needs version CXXABI_1.3.15, which libstdc++.so.6 of "
        f"libstdcxx-1.0-h0_0 does not have | Run `conda update -p {env.prefix} libstdcxx`."
    ]
    (env.prefix / "conda-meta/libstdcxx-1.0-h0_0.json").unlink()
    (env.prefix / "lib/libstdc++.so.6").unlink()
    (warning,) = said(env, gpu="none", glibc="2.28")
    assert "CXXABI_1.3.15, and a system with glibc 2.28 may have only 1.3.11" in warning
    assert not said(env, gpu="none", glibc="2.39")


def test_an_unreachable_library_gets_a_command_that_works_unless_python_opens_it(env):
    rtc = library(env.site / "rtc/librtc.so.13", defining("compile"))
    env.pip("rtc")
    module = library(env.site / "grid/m.so", MODULE + calling("compile"), rtc)
    env.pip("grid", "rtc")
    (error,) = said(env)
    assert error.startswith("error unreachable-library: m.so: it needs librtc.so.13, and no run path")
    assert not loads(module)
    run(
        "bash", "-c", f"{error.split('`')[1]}; {sys.executable} -c 'import ctypes; ctypes.CDLL(\"{module}\")'"
    )
    (env.site / "grid/__init__.py").write_text("import ctypes\nctypes.CDLL('../rtc/librtc.so.13')\n")
    env.pip("grid", "rtc")
    assert not said(env)


def test_a_library_from_an_extra_is_declared_and_a_lacking_one_is_named(env):
    runtime = library("build/libruntime.so.13", defining("start"))
    library(env.site / "fw/m.so", MODULE + calling("start"), runtime, rpath="$ORIGIN/../rt")
    env.pip("fw", "toolkit[runtime]")
    (env.site / "toolkit").mkdir()
    env.pip("toolkit", 'rt==13.0; extra == "runtime"', 'blas; extra == "blas"', 'win; os_name == "nt"')
    assert said(env) == [
        "error missing-library: m.so: it needs libruntime.so.13, and rt==13.0 is required but not installed"
        " | Run `ENV-pip install rt==13.0`."
    ]
    library(env.site / "rt/libruntime.so.13", defining("start"))
    env.pip("rt", version="13.0")
    assert not said(env) and not [
        finding for package in api.audit(env.prefix).packages for finding in package.findings
    ]


def test_plugins_whose_libraries_are_absent_get_one_warning(env):
    library(env.site / "net/libnet.so", defining("send"))
    for name in ("mpi", "ucx"):
        library(env.site / f"net/{name}.so", calling("f"), library(f"build/lib{name}x.so.1", defining("f")))
    env.pip("net")
    (warning,) = said(env)
    assert warning.startswith("warning missing-library: mpi.so: ") and "libmpix.so.1, libucxx.so.1" in warning
    assert api.audit(env.prefix).ok


def test_of_builds_for_several_toolkits_only_one_must_load(env):
    library(env.site / "rt/libcudart.so.13", defining("cudaFree"))
    env.pip("rt")
    old = library("build/libcudart.so.12", defining("cudaFree"))
    library(env.site / "ops/ops_cuda121.so", calling("cudaFree"), old, rpath="$ORIGIN/../rt")
    env.pip("ops", "rt")
    (error,) = said(env, gpu="none")
    assert "error runtime-version: ops_cuda121.so: it needs libcudart.so.12, but" in error
    library(env.site / "ops/ops_cuda130.so", "", env.site / "rt/libcudart.so.13", rpath="$ORIGIN/../rt")
    env.pip("ops", "rt")
    assert not said(env, gpu="none")


def with_torch(env, *needs):
    core = library(env.site / "torch/lib/libc10.so", defining(NEW_STRING), *needs, rpath="$ORIGIN")
    library(env.site / "torch/_C.so", MODULE + calling(NEW_STRING), core, rpath="$ORIGIN/lib")
    env.pip("torch", version="2.9.0")
    return core


def test_a_bridge_to_torch_need_not_link_it_and_may_be_optional(env):
    library(env.site / "core/m.so", MODULE)
    library(env.site / "core/bridge.so", MODULE + calling(NEW_STRING))
    env.pip("core")
    (warning,) = said(env)
    assert warning.startswith("warning missing-symbol: bridge.so: ") and "torch is not installed" in warning
    with_torch(env)
    assert not said(env)


def test_an_extension_gets_torchs_libraries_with_no_run_path(env):
    extension = library(env.site / "ext/ops.so", calling(NEW_STRING), with_torch(env))
    env.pip("ext")
    assert not loads(extension) and loads(env.site / "torch/_C.so", extension)
    assert not said(env)


@pytest.mark.parametrize(
    ("symbol", "requires", "expected"),
    [
        (
            GET_DEVICE,
            "torch==2.8.*",
            "another torch: torch-2.9.0 does not have c10::cuda::GetDevice(signed char*)",
        ),
        (GET_DEVICE, "torch==2.8.*", "Run `ENV-pip install 'torch==2.8.*'`"),
        (OLD_STRING, "torch", "a torch with the pre-cxx11 string ABI"),
        (OLD_STRING, "torch", "`gpuforge install ext -p "),
    ],
)
def test_an_extension_for_another_torch_is_named(env, symbol, requires, expected):
    extension = library(env.site / "ext/ops.so", calling(symbol), with_torch(env))
    env.pip("ext", requires)
    assert not loads(env.site / "torch/_C.so", extension)
    (error,) = said(env)
    assert error.startswith("error torch-mismatch: ops.so: it was built for ") and expected in error


@pytest.mark.parametrize(
    ("torchs", "own", "expected"),
    [
        ("libamdhip64.so.7", "libamdhip64-1a2b3c4d.so.7", ["error two-runtimes"]),
        ("libamdhip64.so.7", "libamdhip64.so.7", []),  # the one that is loaded serves both
        ("libcudart.so.13", "libcudart-1a2b3c4d.so.12", ["warning runtime-version"]),
        ("libcudart.so.13", "libcudart.1a2b3c4d.so.13", []),
    ],
)
def test_a_second_runtime_matters_if_its_state_or_its_major_differs(env, torchs, own, expected):
    with_torch(env, library(env.site / "torch/lib" / torchs))
    library(env.site / "ext/m.so", MODULE, library(env.site / "ext" / own), rpath="$ORIGIN")
    env.pip("ext", "torch")
    assert [line.partition(":")[0] for line in said(env)] == expected


def test_a_wheel_takes_rocm_from_the_machine_unless_the_environment_has_one(env, monkeypatch):
    rocm = Path("rocm").resolve()
    library(env.site / "ext/m.so", MODULE, library(rocm / "lib/libamdhip64.so.7"))
    env.pip("ext")
    assert not said(env, gpu="mi355x")
    monkeypatch.setenv("ROCM_PATH", str(rocm))
    (error,) = said(env)
    assert f"which is in {rocm}/lib" in error and f"export LD_LIBRARY_PATH={rocm}/lib" in error
    library(env.site / "runtime/libamdhip64.so.6")
    env.pip("runtime")
    (error,) = said(env, gpu="mi355x")
    assert error.startswith("error runtime-version: ")


def test_a_stub_on_the_library_path_is_named_and_a_driver_is_not(env, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder := Path("toolkit").resolve()))
    library(folder / "libcuda.so.1", calling("ioctl", caller="cuInit"))
    assert not said(env)
    library(folder / "libcuda.so.1", defining("cuInit"))
    (error,) = said(env)
    assert error.startswith("error driver-stub: ") and error.endswith(
        f"Take {folder} out of LD_LIBRARY_PATH."
    )


def test_an_executable_stack_matters_from_glibc_2_41(env):
    library(env.site / "mt/libmt.so", flags=["-Wl,-z,execstack"])
    env.pip("mt")
    assert not said(env, gpu="none", glibc="2.40")
    assert said(env, gpu="none", glibc="2.41")[0].startswith("error executable-stack: libmt.so")


def test_a_library_that_is_gone_is_an_error_and_a_header_is_not(env):
    needed = library(env.site / "comm/libcomm.so.2", defining("f"))
    (env.site / "comm/comm.h").touch()
    env.pip("comm")
    library(env.site / "fw/m.so", MODULE + calling("f"), needed, rpath="$ORIGIN/../comm")
    env.pip("fw", "comm")
    (env.site / "comm/comm.h").unlink()
    assert not said(env)
    needed.unlink()
    lines = said(env)
    assert sorted(line.partition(":")[0] for line in lines) == ["error files-gone", "error missing-library"]
    assert all(line.endswith("`ENV-pip install --force-reinstall --no-deps comm==1.0`.") for line in lines)


def test_two_wheels_may_share_a_file_but_not_a_library_with_other_content(env):
    library(env.site / "comm/libcomm.so.2", defining("old"))
    env.pip("comm-cu12", folder="comm")
    env.pip("comm-same", folder="comm")
    assert not said(env)
    library(env.site / "comm/libcomm.so.2", defining("new"))
    env.pip("comm-cu13", folder="comm")
    (warning,) = said(env)
    assert warning.startswith("warning overwritten: libcomm.so.2: comm-cu12-1.0 installs other content")


def test_pip_over_conda_is_seen_at_the_same_version(env):
    library(env.site / "audio/libaudio.so")
    info = env.pip("audio")
    env.conda("audio", env.site / "audio", info)
    assert not said(env)  # some conda packages keep the INSTALLER file that pip wrote in their build
    (info / "INSTALLER").write_text("conda\n")
    env.conda("audio", env.site / "audio", info)
    env.pip("audio")
    (warning,) = said(env)
    assert warning.startswith(
        "warning pip-over-conda: libaudio.so: pip's audio-1.0 and conda's audio-1.0-h0_0"
    )


def test_a_virtual_environment_may_take_packages_from_its_base(env):
    base = Environment("base")
    library(env.site / "ext/ops.so", calling(NEW_STRING), with_torch(base))
    env.pip("ext", "torch")
    assert "torch is required but not installed" in said(env)[0]
    (env.prefix / "pyvenv.cfg").write_text(f"home = {base.prefix}/bin\ninclude-system-site-packages = true\n")
    assert not said(env)


def test_a_result_is_cached_until_a_file_changes(env, monkeypatch):
    with_older_dependency(env, "comm", runpath="$ORIGIN/../first:$ORIGIN/../comm")
    time.sleep(0.1)  # a file that has only just changed may change again within one tick of the clock
    first = said(env)
    with monkeypatch.context() as patch:
        patch.delattr(diagnosis, "importable_packages")
        assert said(env) == first and len(first) == 1
    library(env.site / "comm/libcomm.so.2", defining("commResume"))
    time.sleep(0.1)
    assert not said(env)
    library(env.site / "first/libcomm.so.2")  # of no package, and where the loader looks first
    assert "first/libcomm.so.2 does not have" in said(env)[0]


def test_a_plugin_that_needs_its_packages_own_library_is_still_optional(env):
    core = library(env.site / "io/libcore.so", defining("read"))
    library(env.site / "io/libplug.so", "", core, library("build/libabsent.so.1"), rpath="$ORIGIN")
    env.pip("io")
    assert [line.partition(":")[0] for line in said(env)] == ["warning missing-library"]


def test_files_that_are_links_into_a_cache_are_read_and_commands_use_their_installer(monkeypatch, env):
    with_older_dependency(env, "comm==2.30", runpath="$ORIGIN/../comm")
    (env.site / "comm-2.27.dist-info/INSTALLER").write_text("uv")
    for path in matching(env.site, "*/*.so*"):
        path.symlink_to(path.rename(f"cached-{path.name}").resolve())
    monkeypatch.setenv("PATH", str(Path.cwd()))
    (error,) = said(env)
    assert "commResume" in error and "Run `ENV-pip install comm==2.30`" in error  # there is no uv
    Path("uv").touch(0o755)
    assert f"Run `uv pip install -p {env.prefix} comm==2.30`" in said(env)[0]


@pytest.mark.parametrize("size", [0, 2000])
def test_a_library_that_is_cut_short_is_an_error_with_a_command(env, size):
    file = library(env.site / "comm/libcomm.so.2.1", defining("f"), flags=["-Wl,-soname,libcomm.so.2"])
    (env.site / "comm/placeholder.so").touch()
    env.pip("comm")
    file.with_name("libcomm.so.2").symlink_to(file.name)
    library(env.site / "fw/m.so", MODULE + calling("f"), file, rpath="$ORIGIN/../comm")
    env.pip("fw", "comm")
    assert not said(env)
    file.write_bytes(file.read_bytes()[:size])
    lines = said(env)
    assert sorted(line.partition(":")[0] for line in lines) == [
        "error files-damaged",
        "error missing-library",
    ]
    assert all(line.endswith("--force-reinstall --no-deps comm==1.0`.") for line in lines)


def test_a_record_of_zeros_is_reported(env):
    (env.pip("comm") / "RECORD").write_bytes(bytes(100))
    (warning,) = said(env)
    assert warning.startswith("warning unreadable: comm-1.0: its record cannot be read")


def test_modules_for_another_python_are_an_error_unless_one_fits(env):
    source = MODULE + calling("PyList_New")
    library(env.site / "num/m.cpython-38-x86_64-linux-gnu.so", source)
    info = env.pip("num")
    assert said(env)[0].startswith("warning wrong-python")
    (info / "WHEEL").write_text("Tag: cp38-cp38-manylinux_2_28_x86_64\n")
    assert said(env)[0].startswith(
        "error wrong-python: m.cpython-38-x86_64-linux-gnu.so: it loads only in cp38"
    )
    library(env.site / f"num/m.cpython-3{sys.version_info.minor}-x86_64-linux-gnu.so", source)
    env.pip("num")
    assert not said(env)


def test_a_python_that_is_gone_is_an_error(env):
    (env.prefix / "bin").mkdir()
    (env.prefix / "bin/python").symlink_to(env.prefix / "removed/python3")
    assert said(env)[0].startswith(f"error files-gone: python: it leads to {env.prefix}/removed/python3")

"""What to install, from the real solver and real compilers' code."""

import pytest

from gpuforge import api
from gpuforge.advice.adviser import Adviser
from gpuforge.advice.solves import SolveChecker, built_for
from gpuforge.conda.channel import Channel
from gpuforge.machines import describe
from gpuforge.machines.table import Case
from tests.gpuforge.binaries import conda
from tests.gpuforge.library_channel import make_channels
from tests.support import create

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def channels(tmp_path_factory, compilers):
    return [
        channel.folder.as_uri() for channel in make_channels(tmp_path_factory.mktemp("channels"), compilers)
    ]


def advise(channels, names, gpu, driver=None):
    machine = describe(gpu, driver, None)
    case = Case("", machine, machine.driver, tuple(names.split()))
    return Adviser(SolveChecker(channels), machine.platform).advise(case)


def channel_of(folder, *packages):
    channel = Channel(folder / "channel")
    for files, name, depends, index in packages:
        channel.add(conda(files, name, depends, folder, **index))
    channel.sync()
    return [channel.folder.as_uri()]


@pytest.mark.parametrize(
    ("names", "gpu", "driver", "specs", "kind"),
    [
        ("lib", "h100", "13.0", "lib", "native"),
        ("lib", "v100", "12.4", "lib", "native"),
        ("lib", "v100", "13.0", "lib=*=cuda129_*", "native"),
        ("lib", "none", None, "lib=*=cpu_*", "cpu"),
        ("lib", "mi300x", None, "lib lib-rocm", "native"),
        ("lib-cuda", "mi300x", None, "lib-rocm", "native"),
        ("lib-frame-ext", "v100", "13.0", "lib-frame-ext lib-cuda=*=cuda129_*", "native"),
        ("lib lib-frame", "h100", "13.0", "lib=*=cuda129_* lib-frame=*=cuda129_*", "native"),
        ("lib-rpc lib-frame", "h100", "13.0", "lib-rpc lib-frame=*=cuda129_*", "native"),
        ("tool", "h100", "13.0", "tool", "cpu"),
    ],
)
def test_a_build_is_named_only_where_a_solver_could_go_wrong(channels, names, gpu, driver, specs, kind):
    advice = advise(channels, names, gpu, driver)
    assert (" ".join(advice.specs), advice.outcome.verdict.kind, advice.problem) == (specs, kind, "")


@pytest.mark.parametrize(
    ("names", "gpu", "driver", "specs", "step"),
    [
        ("lib", "mi355x", None, "lib=*=cpu_* lib-src", "from the sources in lib-src"),
        ("lib-frame", "mi300x", None, "lib-frame-ext lib-rocm", "Install a ROCm build of frame"),
        ("lib-frame", "mi355x", None, "lib-frame-ext lib-src", "Install a ROCm build of frame"),
        ("lib", "v100", "11.8", "lib=*=cpu_*", "driver to one for CUDA 12.0 or later"),
        ("lib-cuda", "p100", "12.4", "", "Build it from source for sm_60"),
        ("lib-rocm", "none", None, "", "Choose a package that suits"),
        ("lib", "orin", "12.6", "", "build lib for linux-aarch64"),
    ],
)
def test_an_answer_that_falls_short_has_a_next_step(channels, names, gpu, driver, specs, step):
    advice = advise(channels, names, gpu, driver)
    assert " ".join(advice.specs) == specs and advice.problem and step in " ".join(advice.steps)


@pytest.mark.parametrize("installer", ["conda", "micromamba"])
def test_solvers_that_do_not_see_the_gpu_install_the_packages_and_follow_the_advice(
    channels, installer, tmp_path
):
    def builds(*specs):
        chosen = create(installer, tmp_path / "env", *specs, channels=channels, driver="13.0", dry=True)
        return {name: record["build"].partition("_")[0] for name, record in chosen.items()}

    assert builds("lib")["lib-cuda"] == "cuda130"
    assert builds(*advise(channels, "lib", "v100", "13.0").specs)["lib-cuda"] == "cuda129"
    assert builds(*advise(channels, "lib-rpc lib-frame", "h100", "13.0").specs)["frame"] == "cuda129"
    assert "lib-cuda" not in builds(*advise(channels, "lib", "none").specs)


def test_a_solver_that_sees_the_oldest_gpu_steps_down_by_itself(channels):
    (result,) = api.verify("lib", gpu="h100,v100", driver="13.0", channels=channels).results
    assert result.verdict == "native" and {package.build[:7] for package in result.packages} >= {"cuda129"}
    assert result.reason.endswith("in a solver that does not know __cuda_arch, ask for lib=*=cuda129_*")


def test_verify_and_doctor_give_the_same_specs(channels):
    (result,) = api.verify("lib", gpu="mi300x", channels=channels).results
    assert result.verdict == "cpu" and result.reason.endswith("ask for lib lib-rocm")
    assert api.doctor("lib", gpu="mi300x", channels=channels).install.endswith(" lib lib-rocm")


def test_verify_names_a_cpu_build_beside_gpu_code_and_the_override_for_a_login_node(channels, tmp_path):
    machine = '[[machine]]\ngpu = "h100"\ndriver = "13.0"\n'
    rows = ['specs = ["lib", "frame=2"]\n', 'specs = ["lib"]\nsolve_driver = "none"\n']
    rows.append('specs = ["lib"]\nsolvers = "conda"\n')
    (tmp_path / "m.toml").write_text("".join(machine + row for row in rows))
    found = api.verify(machines=tmp_path / "m.toml", channels=channels)
    (mixed, login), (skipped,) = found.results, found.skipped
    assert skipped.endswith("it is for --solver conda")
    assert mixed.verdict == "native" and "CPU builds, which do not use the GPU: frame" in mixed.reason
    assert login.verdict == "cpu" and login.reason.endswith("set CONDA_OVERRIDE_CUDA=13.0")


@pytest.mark.parametrize("solver", ["rattler", "conda", "micromamba"])
def test_each_solver_is_told_the_processor(tmp_path, solver):
    channel = channel_of(
        tmp_path,
        ({}, "fast", [], {"build": "plain"}),
        ({}, "fast", ["__archspec 1.* x86_64_v3"], {"build": "v3", "build_number": 1}),
    )
    for archspec, build in ((None, "plain"), ("x86_64_v3", "v3")):
        (result,) = api.verify("fast", gpu="none", archspec=archspec, channels=channel, solver=solver).results
        assert result.packages[0].build == build


def test_a_jetson_is_an_arm_machine_that_needs_its_own_machine_code(tmp_path, compilers):
    def build(code, number):
        index = {"subdir": "linux-aarch64", "build": f"{code}_h0123456_{number}", "build_number": number}
        return {"lib/libk.so": compilers.cuda_for_arm(code)}, "lib", [], index

    channel = channel_of(tmp_path, build("sm_87", 1), build("sm_80", 2))
    (result,) = api.verify("lib", gpu="sm_87", driver="12.6", channels=channel).results
    assert result.machine.endswith("linux-aarch64") and result.verdict == "fails"
    assert result.reason.endswith("ask for lib=*=sm_87_*")


def test_a_build_that_runs_in_part_is_a_last_resort(tmp_path, compilers):
    whole = {"lib/liba.so": compilers.cuda("sm_70", "sm_90")}
    part = whole | {"lib/libb.so": compilers.cuda("sm_90")}
    newest = (part, "lib", [], {"build": "part_h0123456_2", "build_number": 2})
    advice = advise(channel_of(tmp_path, newest), "lib", "v100", "12.9")
    assert (advice.specs, advice.outcome.verdict.kind) == (("lib",), "partial") and advice.steps
    both = channel_of(tmp_path, (whole, "lib", [], {"build": "whole_h0123456_1", "build_number": 1}))
    assert advise(both, "lib", "v100", "12.9").specs == ("lib=*=whole_*",)


@pytest.mark.parametrize(
    ("build", "backend"),
    [
        ("cuda129_h0123456_0", "cuda"),
        ("mpi_mpich_norpc_rocm72_py313h0123456_0", "rocm"),
        ("nordma_cpu_h0123456_0", "cpu"),
        ("mpi_openmpi_h0123456_0", None),
        ("h0123456_9_cpu", None),
    ],
)
def test_a_build_string_names_its_back_end_after_any_optional_parts(build, backend):
    assert built_for(build) == backend

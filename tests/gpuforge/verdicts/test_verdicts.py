import pytest

from gpuforge.errors import BadInput
from gpuforge.facts import Artifact, Binary
from gpuforge.gpu.code import GpuCode
from gpuforge.gpu.nvidia.archs import CudaArch
from gpuforge.gpu.registry import parse_mixed, project_hardware
from gpuforge.gpu.verdict import Verdict
from gpuforge.machines import describe
from gpuforge.verdicts.packages import code_findings, judge


def library(code, isa=(8, 8), path="lib/a.so", **facts):
    found = parse_mixed(code)
    cuda = [arch for arch in found if isinstance(arch, CudaArch)]
    sass, ptx = {arch for arch in cuda if not arch.ptx}, {arch: isa for arch in cuda if arch.ptx}
    return Binary(path, "linked", GpuCode(sass, ptx, set(found) - set(cuda)), **facts)


def verdict(gpu, driver, *binaries):
    return judge([Artifact("pkg", "conda", binaries=list(binaries))], describe(gpu, driver, None))


@pytest.mark.parametrize(
    ("binary", "gpu", "driver", "kind", "reason"),
    [
        (library("sm_80"), "sm_89", "12.0", "native", "has sm_80"),
        (library("sm_86"), "a100", "12.4", "fails", "no code for sm_80, only sm_86"),
        (library("sm_80"), "h100", "12.4", "fails", "no code for sm_90"),
        (library("sm_100a"), "b300", "13.0", "fails", "no code for sm_103"),
        (library("sm_100f"), "b300", "13.0", "native", "has sm_100f"),
        (library("compute_100f"), "rtx5090", "13.0", "fails", "no code for sm_120"),
        (library("compute_90a"), "b200", "13.0", "fails", "no code for sm_100"),
        (library("compute_80"), "b200", "12.9", "ptx", "compiles for sm_100"),
        (library("compute_80"), "h100", "570.1", "fails", "ISA 8.8 needs driver 12.9, not 12.8"),
        (library("compute_80", (8, 5)), "h100", "12.5", "ptx", "has compute_80"),
        (library("9.0+PTX", (9, 0)), "h100", "12.9", "fails", "built with CUDA 13"),
        (library("sm_90", needed=["libcudart.so.13"]), "h100", "12.9", "fails", "built with CUDA 13"),
        (library("sm_90"), "h100", "none", "fails", "needs NVIDIA's driver"),
        (library("sm_90"), "none", None, "fails", "the machine has no GPU"),
        (library("sm_90"), "mi300x", None, "fails", "has sm_90, and the machine has gfx942"),
        (library("sm_90"), "h100,mi300x", "13.0", "fails", "and the machine has gfx942"),
        (library("sm_80"), "sm_87", "12.6", "fails", "no code for sm_87"),
        (library("gfx90a"), "gfx1030", None, "fails", "no code for gfx1030, only gfx90a"),
        (library("gfx90a:xnack+"), "mi250", None, "fails", "only gfx90a:xnack+"),
        (library("gfx90a:xnack+"), "gfx90a:xnack+", None, "native", "has gfx90a:xnack+"),
        (library("gfx11-generic"), "rx7900xtx", None, "native", "has gfx11-generic"),
        (
            library("gfx942", versions={"GLIBC": (2, 38)}),
            "mi300x",
            None,
            "fails",
            "needs glibc 2.38, not 2.28",
        ),
        (library("sm_80"), "sm_87", "13.2", "unknown", "does not promise to run on Tegra's sm_87"),
        (library("sm_87"), "sm_87", "12.6", "native", "has sm_87"),
        (library("8.0+PTX", (8, 0)), "sm_87", "12.6", "ptx", "has compute_80"),
        (library("sm_87"), "sm_89", "12.6", "fails", "no code for sm_89, only sm_87"),
        (library("gfx11-generic"), "gfx1199", None, "unknown", "not known whether that serves gfx1199"),
        (library("gfx11-generic"), "gfx1299", None, "fails", "no code for gfx1299"),
        (Binary("lib/a.so", "linked"), "h100", "12.4", "cpu", "no GPU code"),
    ],
)
def test_code_runs_where_the_vendors_say(binary, gpu, driver, kind, reason):
    found = verdict(gpu, driver, binary)
    assert found.kind == kind and reason in found.reason, found


def test_one_library_for_each_toolkit_is_fine_if_one_fits():
    builds = [
        library("sm_70", path="libq_cuda126.so"),
        library("sm_100", path="libq_cuda130.so"),
        library("gfx942", path="libq_rocm64.so"),
    ]
    machines = [("v100", "12.4"), ("b200", "13.0"), ("mi300x", None), ("b200", "12.9")]
    assert [verdict(*machine, *builds).kind for machine in machines] == ["native"] * 3 + ["fails"]


def test_a_package_is_partial_if_only_some_of_its_libraries_fit():
    package = Artifact("pkg", "conda", binaries=[library("sm_90"), library("sm_80", path="lib/b.so")])
    h100, v100 = describe("h100", "12.4", None), describe("v100", "12.4", None)
    assert judge([package], h100) == Verdict("partial", "pkg: b.so has no code for sm_90, only sm_80")
    assert [(finding.rule, finding.severity, finding.file) for finding in code_findings(package, h100)] == [
        ("partial-code", "warning", "lib/b.so")
    ]
    assert (judge([package], v100).kind, code_findings(package, v100)) == ("fails", [])


def test_a_library_that_a_project_calls_opaque_is_unknown(tmp_path):
    (settings := tmp_path / "gpuforge.toml").write_text('[hardware.nvidia.opaque_libraries]\na = "Packed."')
    with project_hardware(settings):
        assert verdict("h100", "13.0", library("sm_75")).kind == "unknown"


def test_kernel_files_among_a_packages_tests_do_not_count():
    kinds = [
        verdict("h100", "12.4", Binary(path, "kernel", library("sm_70").code)).kind
        for path in ("a/kernels/k.cubin", "a/tests/data/k.cubin")
    ]
    assert kinds == ["fails", "cpu"]


def test_a_helper_that_needs_a_newer_glibc_does_not_fail_a_module_that_loads():
    assert (
        verdict("none", None, host("a/m.so", 17, python_abi="abi3"), host("a/helper.so", 38)).kind
        == "partial"
    )


def host(path, minor, **facts):
    return Binary(path, "linked", versions={"GLIBC": (2, minor)}, **facts)


@pytest.mark.parametrize(
    ("others", "kind"),
    [
        ([host("lib/b.so", 38), host("lib/c.so", 38)], "fails"),
        ([host("lib/b.so", 17), host("m.so", 38, python_abi="abi3")], "fails"),
        ([host("lib/b.so", 17, needed=["c.so"]), host("lib/c.so", 38)], "fails"),
        ([host("lib/b.so", 17), host("bin/tool", 38)], "partial"),
        ([host("lib/b_cuda12.so", 17), host("lib/b_cuda13.so", 38)], "native"),
        ([library("gfx942", path="lib/amd.so", versions={"GLIBC": (2, 38)})], "native"),
        ([host("x86_64-conda-linux-gnu/sysroot/lib64/libm.so.6", 34)], "native"),
    ],
)
def test_one_binary_that_meets_the_glibc_does_not_answer_for_the_others(others, kind):
    found = verdict("h100", "12.4", library("sm_90", versions={"GLIBC": (2, 17)}), *others)
    assert found.kind == kind and ("needs glibc 2.38, not 2.28" in found.reason) == (kind != "native")


@pytest.mark.parametrize(
    ("words", "machine"),
    [
        (("NVIDIA H100 80GB HBM3", "550.54.15", None), "sm_90, driver 12.4, glibc 2.28"),
        (("GeForce RTX 4090", "12.10", "2.35"), "sm_89, driver 12.10, glibc 2.35"),
        (("9.0a, MI300X", "13", None), "sm_90 and gfx942, driver 13.0, glibc 2.28"),
        (
            ("h100 v100; sm_80 8.6", "12.4", None),
            "sm_90 and sm_70 and sm_80 and sm_86, driver 12.4, glibc 2.28",
        ),
        (("GH200", "12.4", None), "sm_90, driver 12.4, glibc 2.28, linux-aarch64"),
        (("None", None, None), "no GPU, glibc 2.28"),
    ],
)
def test_machines_are_read_as_people_name_them(words, machine):
    assert str(describe(*words)) == machine


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("h1000", "12.4", None), "Did you mean h100"),
        (("h100", None, None), "no driver is given"),
        (("h100", "twelve", None), "not a driver"),
        (("h100", "99.4", None), "not a driver"),
        (("none", None, None, "linux-arm64"), "Choose from: linux-64, linux-aarch64"),
        (("b200", "12.4", None), "cannot drive sm_100"),
        (("none", None, "28"), "not a version of glibc"),
    ],
)
def test_an_impossible_machine_is_refused(words, message):
    with pytest.raises(BadInput, match=message):
        describe(*words)


@pytest.mark.parametrize(
    "facts", [{"depends": ["cuda-version >=13,<14"]}, {"build": "cuda130_0"}, {"version": "2.9+cu130"}]
)
def test_a_package_with_only_cubins_is_dated_by_its_metadata(facts):
    package = Artifact("pkg", "conda", binaries=[library("sm_90")], **facts)
    assert [judge([package], describe("h100", driver, None)).kind for driver in ("12.9", "13.0")] == [
        "fails",
        "native",
    ]


@pytest.mark.parametrize(
    ("words", "gpus"),
    [
        ("sm_70 h100", "sm_70 sm_90"),
        ("mi300x 8.0 gfx90a:xnack-", "gfx942 sm_80 gfx90a:xnack-"),
        ("2x NVIDIA A100-SXM4-80GB", "sm_80"),
        ("NVIDIA RTX 6000 Ada Generation", "sm_89"),
    ],
)
def test_every_gpu_that_is_named_is_kept(words, gpus):
    assert " ".join(map(str, describe(words, "12.9", None).gpus)) == gpus


def test_an_unknown_card_beside_a_known_one_is_refused():
    with pytest.raises(BadInput, match="'z900' is not a known GPU"):
        describe("h100 z900", "12.9", None)

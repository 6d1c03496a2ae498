"""For each rule, inputs that trip it (with part of the message) and near misses that do not (None)."""

import json
import shutil
from pathlib import Path

import pytest

from gpuforge.audit import load_rules
from gpuforge.audit.report import RULES
from gpuforge.conda.channel import Channel
from tests.gpuforge.binaries import KERNEL, audit, cli, conda, wheel

pytestmark = pytest.mark.slow

LIB, MODULE = "lib/liba.so", "pkg/_c.cpython-310-x86_64-linux-gnu.so"
UNSTABLE, OLD_STRING = "_ZN3c104cuda11getDeviceEv", "_ZN3c105ErrorC1ERKSs"
NEW_STRING = "_ZN3c105ErrorC1ERKNSt7__cxx1112basic_stringIcEE"
RDC = ["-rdc=true"]
ABI3 = "cp310-abi3-manylinux_2_28_x86_64"


def expecting(archs, data):
    return [conda({LIB: data}), "--expect-arch", archs]


def two_units(c, first, second):
    return c.joined(c.cuda_object(*first), c.cuda_object(*second, source=KERNEL.replace("kernel", "other")))


def with_kernels(c, *archs):
    kernels = {f"lib/kernels/{arch}/k.cubin": c.cuda_file("cubin", arch).read_bytes() for arch in archs}
    return [conda({LIB: c.cuda("sm_80", "sm_90a"), **kernels}), "--expect-arch", "8.0;9.0a"]


def with_budget(lines):
    Path("limits.toml").write_text(f"[size_budget]\n{lines}\n")
    return [conda({}), "--allow", "limits.toml"]


def with_sdk(c, *libraries):
    need = {"name": "npu", "version": "8.1", "libraries": libraries}
    return [conda({LIB: c.importing(library="libnpu.so")}, info={"sdk": need})]


def with_text(c, text):
    return {LIB: c.link(source=f'const char text[] = "{text}";').read_bytes()}


def device_linked(c):
    relocatable = shutil.copy(c.cuda_object("sm_80", flags=RDC), Path("unit.o").resolve())
    return c.joined(relocatable, c.device_link(relocatable, "sm_80"))


def glibc(c, version):
    return {LIB: c.importing(library="libc.so.6", version=f"GLIBC_{version}")}


def newer_hip(c, major):
    return {LIB: c.importing("hipMemGetHandleForAddressRange", f"libamdhip64.so.{major}")}


def libstdcxx(c, version):
    return {LIB: c.importing(library="libstdc++.so.6", version=version)}


def runpath(c, path, *flags):
    return [wheel({LIB: c.link(f"-Wl,-rpath={path}", *flags).read_bytes()})]


def needing(c, *depends, own=()):
    channel = Channel(Path("upstream").resolve())
    channel.sync()
    for package in (
        conda({"lib/libz.so.1": b""}, "zlib"),
        conda({"a": b""}, "png", ["zlib"]),
        conda({}, "meta", ["zlib"]),
    ):
        channel.add(package)
    files = {LIB: c.importing(library="libz.so.1"), **dict.fromkeys(own, b"")}
    return [conda(files, depends=depends), "-c", channel.folder]


def pair(first=(), second=(), **options):
    files = {"bin/tool": b""}
    return [conda(files, "one", first), conda(files, **{"name": "two", "depends": second, **options})]


CASES = {
    "arch-missing": [
        ("no code for sm_90a; it has sm_80", lambda c: expecting("8.0;9.0a", c.cuda("sm_80"))),
        ("no code for compute_80", lambda c: expecting("8.0+PTX", c.cuda("sm_80"))),
        ("no code for gfx90a;", lambda c: expecting("gfx90a", c.hip("gfx90a:xnack+"))),
        ("no AMD code at all", lambda c: expecting("gfx90a", c.cuda("sm_80"))),
        (
            "warning: it has no code for sm_80 in 1 of its 2 compilation units",
            lambda c: expecting("8.0;9.0a", two_units(c, ["sm_80", "sm_90a"], ["sm_90a"])),
        ),
        ("warning: its folder of kernel files has no code for sm_90a", lambda c: with_kernels(c, "sm_80")),
        (
            "error: it has no code for sm_90",
            lambda c: expecting("9.0", c.holding(c.cuda_file("cubin", "sm_80"))),
        ),
        (None, lambda c: with_kernels(c, "sm_80", "sm_90a")),
        (None, lambda c: expecting("80,9.0a", c.cuda("sm_80", "sm_90a", "compute_80"))),
        (None, lambda c: expecting("gfx90a", c.hip("gfx90a:xnack+", "gfx90a:xnack-"))),
        (None, lambda c: expecting("gfx1101", c.hip("gfx11-generic", flags=["-mcode-object-version=6"]))),
    ],
    "ptx-gap": [
        ("after sm_80 get no PTX", lambda c: [conda({LIB: c.cuda("sm_80")})]),
        (
            "after sm_90 get only compute_80",
            lambda c: [conda({LIB: c.cuda("sm_80", "sm_90a", "compute_80")})],
        ),
        (None, lambda c: [conda({LIB: c.cuda("sm_80", "compute_80")})]),
    ],
    "device-link-missing": [
        ("nothing defines __cudaRegisterLinkedBinary", lambda c: [conda({LIB: c.cuda("sm_80", flags=RDC)})]),
        (None, lambda c: [conda({LIB: device_linked(c)})]),
    ],
    "runtime-too-old": [
        ("which needs ROCm 7.0 or later, but it is for libamdhip64.so.6", lambda c: [conda(newer_hip(c, 6))]),
        ("but it is for ROCm 6.3", lambda c: [conda(newer_hip(c, 7), depends=["hip-runtime-amd >=6.3"])]),
        (None, lambda c: [conda(newer_hip(c, 7), depends=["hip-runtime-amd >=7,<8"])]),
        (None, lambda c: [conda({LIB: c.importing("hipMalloc", "libamdhip64.so.6")})]),
    ],
    "glibc-floor": [
        ("GLIBC_2.38", lambda c: [conda(glibc(c, "2.38"), depends=["__glibc >=2.28,<3.0.a0"])]),
        ("installs on glibc 2.28", lambda c: [wheel(glibc(c, "2.38"))]),
        ("installs on glibc 2.17", lambda c: [wheel(glibc(c, "2.28"), "py3-none-manylinux2014_x86_64")]),
        (None, lambda c: [conda(glibc(c, "2.28"), depends=["__glibc >=2.28,<3.0.a0"])]),
        (None, lambda c: [wheel(glibc(c, "2.28"))]),
    ],
    "libstdcxx-floor": [
        ("from gcc 13", lambda c: [conda(libstdcxx(c, "GLIBCXX_3.4.32"), depends=["libstdcxx-ng >=12"])]),
        ("CXXABI_1.3.15", lambda c: [conda(libstdcxx(c, "CXXABI_1.3.15"), depends=["libstdcxx >=13"])]),
        ("only 3.4.24", lambda c: [wheel(libstdcxx(c, "GLIBCXX_3.4.32"))]),
        (None, lambda c: [conda(libstdcxx(c, "GLIBCXX_3.4.32"), depends=["libstdcxx >=13"])]),
        (None, lambda c: [wheel(libstdcxx(c, "GLIBCXX_3.4.24"))]),
        ("GCC_12.0.0", lambda c: [wheel({LIB: c.importing("f", "libgcc_s.so.1", "GCC_12.0.0")})]),
        ("ZLIB_1.2.12", lambda c: [wheel({LIB: c.importing("f", "libz.so.1", "ZLIB_1.2.12")})]),
        (None, lambda c: [wheel({LIB: c.importing("f", "libgcc_s.so.1", "GCC_7.0.0")})]),
    ],
    "host-path": [
        ("from /opt/rocm/lib,", lambda c: runpath(c, "$ORIGIN:/opt/rocm/lib")),
        ("from lib,", lambda c: runpath(c, "lib", "-Wl,--enable-new-dtags")),
        ("from .,", lambda c: runpath(c, "$ORIGIN::$ORIGIN/..")),
        (None, lambda c: runpath(c, "$ORIGIN:${ORIGIN}/../lib")),
    ],
    "undeclared-library": [
        ("error: it needs libz.so.1, which no dependency has", needing),
        ("warning: it needs libz.so.1, which only an indirect", lambda c: needing(c, "png")),
        ("no dependency has", lambda c: needing(c, own=["lib/stubs/libz.so.1"])),
        (None, lambda c: needing(c, "zlib 1|1.*")),
        (None, lambda c: needing(c, "meta")),
        (None, lambda c: needing(c, own=["lib/libz.so.1"])),
    ],
    "driver-linked": [
        ("libcuda.so.1", lambda c: [conda({LIB: c.importing(library="libcuda.so.1")})]),
        (None, lambda c: [conda({LIB: c.importing(library="libcudart.so.12")})]),
    ],
    "driver-unbounded": [
        ("any driver", lambda c: [conda({LIB: c.cuda("sm_80")}, depends=["__cuda"])]),
        (None, lambda c: [conda({LIB: c.cuda("sm_80")}, depends=["cuda-version >=12,<13"])]),
    ],
    "python-abi": [
        ("only in cp310", lambda c: [wheel({MODULE: c.importing("PyList_New")}, ABI3)]),
        ("only in cp310", lambda c: [conda({MODULE: c.importing("PyList_New")}, noarch="python")]),
        (
            "is for cp310t",
            lambda c: [wheel({MODULE: c.importing("PyList_New")}, "cp310-cp310t-linux_x86_64")],
        ),
        (None, lambda c: [wheel({MODULE: c.importing()}, ABI3)]),
        (None, lambda c: [wheel({"pkg/_c.abi3.so": c.importing("PyList_New")}, ABI3)]),
    ],
    "torch-abi": [
        ("any later torch", lambda c: [wheel({LIB: c.importing(UNSTABLE)}, requires=["torch>=2.4"])]),
        ("any later torch", lambda c: [wheel({LIB: c.importing(UNSTABLE)}, requires=["torch>=2.7,<3"])]),
        ("has the pre-cxx11", lambda c: [wheel({LIB: c.importing(OLD_STRING)}, requires=["torch==2.9.*"])]),
        (
            "has the cxx11",
            lambda c: [wheel({LIB: c.importing(NEW_STRING)}, requires=["torch (>= 2.4, < 2.5)"])],
        ),
        (None, lambda c: [conda({LIB: c.importing(NEW_STRING)}, depends=["pytorch >=2.9,<2.10.0a0"])]),
        (None, lambda c: [wheel({LIB: c.importing("aoti_torch_get_dim")}, requires=["torch>=2.10"])]),
    ],
    "clobber": [
        ("two-1-0 installs this path too", lambda c: pair()),
        (None, lambda c: pair(constrains=["one <0a0"])),
        (None, lambda c: pair(["mpi 1.0 mpich"], ["mpi 1.0 openmpi"])),
        ("two-1-0", lambda c: pair(["cuda-version >=12,<13.0a0"], ["cuda-version 12.9.*"])),
        (None, lambda c: pair(["cuda-version >=12,<13.0a0"], ["cuda-version >=13,<14.0a0"])),
        (None, lambda c: pair(["cuda-version 13.0.*"], ["cuda-version 12.*"])),
        (None, lambda c: pair(name="one", build="1")),
    ],
    "file-mode": [
        ("0700, so other users cannot read", lambda c: [conda({"bin/tool": b""}, mode=0o700)]),
        ("cannot run", lambda c: [conda({"bin/tool": b""}, mode=0o744)]),
        (None, lambda c: [conda({"bin/tool": b""}, mode=0o755)]),
    ],
    "sdk-needed": [
        ("libnpu.so from the SDK of npu (version 8.1)", lambda c: with_sdk(c, "libnpu.so")),
        (None, lambda c: with_sdk(c)),
    ],
    "jax-undeclared": [
        ("allows any JAX", lambda c: [conda(with_text(c, "XLA_FFI_CallFrame"))]),
        (None, lambda c: [conda(with_text(c, "XLA_FFI_CallFrame"), constrains=["jaxlib >=0.5"])]),
        (None, lambda c: [conda(with_text(c, "XLA"))]),
    ],
    "missing-header": [
        ('includes "a.cuh"', lambda c: [conda({"share/k.cu": b'#include "a.cuh"'})]),
        (None, lambda c: [conda({"share/k.cu": b'#include "a.cuh"', "share/a.cuh": b""})]),
    ],
    "size-budget": [
        ("its budget is 100", lambda c: with_budget('"p*" = "100 B"')),
        (None, lambda c: with_budget('pkg = "1 MB"\nother = "100 B"')),
    ],
}


@pytest.mark.parametrize(
    ("rule", "message", "make"), [(rule, *case) for rule in CASES for case in CASES[rule]]
)
def test_a_rule_trips_on_its_fault_and_not_on_a_near_miss(compilers, rule, message, make):
    artifact = audit(*make(compilers), *["--offline"] * (rule != "undeclared-library"))[0]
    found = [
        f"{finding['severity']}: {finding['message']}"
        for finding in artifact["findings"]
        if finding["rule"] == rule
    ]
    assert rule not in [skipped["rule"] for skipped in artifact["not_checked"]]
    assert len(found) == 1 and message in found[0] if message else not found, artifact


def test_every_rule_has_cases():
    # Only a build checks the first two; see test_mending.py and test_part_rules.py. See also loader/.
    assert CASES.keys() == RULES.keys() - {
        "uninstallable",
        "unused-requirement",
        *(rule.id for rule in load_rules.RULES),
    }


def test_only_the_library_that_lacks_an_architecture_is_named(compilers):
    package = conda({"lib/good.so": compilers.hip("gfx90a"), "lib/bad.so": compilers.hip("gfx90a:xnack+")})
    (artifact,) = audit(package, "--expect-arch=gfx90a", status=1)
    assert [finding["file"] for finding in artifact["findings"]] == ["lib/bad.so"]


def test_offline_a_rule_that_needs_the_network_is_listed_as_not_checked(compilers):
    assert (
        "not checked: undeclared-library"
        in cli("audit", *needing(compilers, "png"), "--offline", status=0).stdout
    )


def test_a_finding_is_allowed_only_with_a_reason(compilers):
    (package,) = runpath(compilers, "/opt/rocm/lib")
    Path("gpuforge.toml").write_text('\ufeff\r\n[[allow]]\r\nrule = "host-path"\r\nfile = "lib/*"\r\n')
    assert "gpuforge.toml:2: it has no reason" in cli("audit", package, status=2).stderr
    with Path("gpuforge.toml").open("a") as stream:
        stream.write('reason = "ROCm is always there"\n')
    (artifact,) = audit(package, status=0)
    assert not artifact["findings"] and artifact["allowed"][0]["reason"] == "ROCm is always there"


def test_an_environment_is_read_package_by_package(compilers):
    prefix, site = Path("env").resolve(), "lib/python3.12/site-packages"
    record = {"name": "zlib", "version": "1", "build": "0", "files": ["lib/libz.so.1"]}
    files = {
        "conda-meta/zlib-1-0.json": json.dumps(record).encode(),
        "lib/libz.so.1": compilers.link(f"-Wl,-rpath={prefix}/lib").read_bytes(),
        f"{site}/gpu.so": compilers.cuda("sm_80", "compute_80"),
        f"{site}/gpu-2.dist-info/METADATA": b"Name: gpu\nVersion: 2\n",
        f"{site}/gpu-2.dist-info/RECORD": b"gpu.so,,\n",
    }
    for name, data in files.items():
        (prefix / name).parent.mkdir(parents=True, exist_ok=True)
        (prefix / name).write_bytes(data)
    zlib, gpu = audit(prefix)
    assert (zlib["kind"], gpu["kind"], gpu["files"][0]["sass"]) == ("conda", "wheel", ["sm_80"])
    assert zlib["findings"] == []  # a run path into the environment itself is no host path


def test_a_folder_may_hold_cpu_packages_but_not_lack_a_vendor(compilers):
    conda({LIB: compilers.cuda("sm_80")}, "gpu")
    conda({"lib/b.so": compilers.importing()}, "cpu")
    cli("audit", ".", "--expect-arch=8.0", status=0)
    assert "no AMD code at all" in cli("audit", ".", "--expect-arch=8.0,gfx942", status=1).stdout


def test_a_damaged_member_hides_no_other_members_fault(compilers):
    package = wheel({"bad.so": b"\x7fELF", LIB: compilers.link("-Wl,-rpath=/opt").read_bytes()})
    assert [finding["rule"] for finding in audit(package, status=2)[0]["findings"]] == ["host-path"]


def test_what_cannot_be_read_is_not_said_to_lack_gpu_code():
    for path in (wheel({"bad.so": b"\x7fELF"}), "absent.whl", "."):
        (report,) = audit(path, "--expect-arch=8.0", status=2)
        assert not report["findings"] and [skipped["rule"] for skipped in report["not_checked"]] == [
            "arch-missing"
        ]


def test_invalid_metadata_leaves_a_rule_not_checked():
    (first, _) = audit(*pair(constrains=["one >>1"]), status=0)
    assert [skipped["rule"] for skipped in first["not_checked"]] == ["clobber"]


@pytest.mark.parametrize(
    ("rule", "make", "facts"),
    [
        ("arch-missing", lambda c: expecting("8.0;9.0a", c.cuda("sm_80")), {"archs": ["sm_90a"]}),
        ("runtime-too-old", lambda c: [conda(newer_hip(c, 6))], {"symbol": "hipMemGetHandleForAddressRange"}),
        ("undeclared-library", needing, {"library": "libz.so.1"}),
    ],
)
def test_a_finding_has_its_facts_as_fields(compilers, rule, make, facts):
    findings = audit(*make(compilers))[0]["findings"]
    (finding,) = (finding for finding in findings if finding["rule"] == rule)
    absent = {"library": None, "symbol": None, "requirement": None, "archs": []}
    absent |= {"cause": None, "remedies": [], "command": None}
    assert {key: finding[key] for key in absent} == absent | facts

"""The rule missing-header, on toy packages."""

import zipfile
from pathlib import Path

import pytest

from gpuforge import api
from gpuforge.audit import source_rules
from gpuforge.conda.channel import Channel
from tests.gpuforge.binaries import conda, wheel

GONE = '#include "gone.h"\n'
KERNEL = "pkg/csrc/k.cu"


def packed(files, pack=conda, **metadata):
    return pack({name: text.encode() for name, text in files.items()}, **metadata)


def audited(path, offline=True):
    """Return the rule's findings, its reasons for not checking, and whether the audit passes."""
    result = api.audit(
        [path], offline=offline, channels=[] if offline else [Path("channel").resolve().as_uri()]
    )
    findings = [found for package in result.packages for found in package.findings]
    skipped = [entry for package in result.packages for entry in package.not_checked]
    return (
        [finding for finding in findings if finding.rule == "missing-header"],
        [entry.reason for entry in skipped if entry.rule == "missing-header"],
        result.ok,
    )


@pytest.mark.parametrize("pack", [conda, wheel])
@pytest.mark.parametrize(
    ("includer", "files"),
    [
        (KERNEL, {KERNEL: "\ufeff" + GONE.replace("\n", "\r\n")}),
        (KERNEL, {KERNEL: f'char* glob = "a/*";\n#if A\n#endif\n{GONE}'}),
        ("pkg/inc/lib/a.h", {KERNEL: "#include <lib/a.h>", "pkg/inc/lib/a.h": f'#include "a.h"\n{GONE}'}),
        ("pkg/a.h", {KERNEL: '#include "../a.h"', "pkg/a.h": f"#ifndef A\n#define A\n{GONE}#endif"}),
        ("pkg/a.cpp", {"pkg/k.hip": '#include "a.cpp"', "pkg/a.cpp": GONE}),
        ("pkg/a.cuh", {"pkg/jit.py": "code = '#include <a.cuh>'", "pkg/a.cuh": GONE}),
        (KERNEL, {KERNEL: GONE, "pkg/jit.py": f"code = '''{GONE}'''\nheader = f'{{name}}.h'"}),
        (KERNEL, {KERNEL: GONE, "pkg/b.cu": "", "pkg/jit.py": "'b.cu'", "pkg/all.json": '["csrc/k.cu"]'}),
    ],
)
def test_a_missing_header_is_a_warning_that_names_its_includer(pack, includer, files):
    (finding,), skipped, ok = audited(packed(files, pack))
    assert (finding.file, finding.severity, skipped, ok) == (includer, "warning", [], True)
    assert '"gone.h"' in finding.message


@pytest.mark.parametrize(
    "files",
    [
        {KERNEL: f"#ifdef A\n{GONE}#else\n{GONE}#endif"},
        {KERNEL: f"#ifndef A\n{GONE}#endif"},
        {KERNEL: f'/*\n{GONE}*/\n// {GONE}auto code = R"(\n{GONE})";'},
        {KERNEL: "#include <gone.h>"},
        {KERNEL: '#include "string.h"\n#include "cuda_fp8.h"\n#include "hip/hip_runtime.h"'},
        {KERNEL: GONE, "pkg/jit.py": 'write(folder / "gone.h")'},
        {KERNEL: '#include "a_config.h"', "pkg/jit.py": 'write(f"{folder}/{name}_config.h")'},
        {KERNEL: GONE, "pkg/gone.h.in": ""},
        {KERNEL: "", "pkg/unused.cuh": GONE, "pkg/tests/a.cu": GONE, "pkg/third_party/b/b.cu": GONE},
        {KERNEL: "", "pkg/dead.cu": GONE, "pkg/jit.py": 'compile("k")'},
        {KERNEL: '#include "a.h"', "pkg/csrc/a.h": "", "pkg/other/a.h": GONE},
    ],
)
def test_a_header_that_may_not_be_needed_or_is_made_later_is_not_reported(files):
    assert audited(packed(files)) == ([], [], True)


def test_a_submodule_that_was_left_out_is_one_finding():
    files = {KERNEL: '#include "cutlass/a.h"', "pkg/b.cu": '#include "cutlass/gemm/b.h"'}
    (finding,), _, _ = audited(packed(files))
    assert "cutlass/a.h" in finding.message and "cutlass/gemm/b.h" in finding.message


def test_a_wheel_leaves_unchecked_only_what_a_requirement_could_have():
    files = {KERNEL: '#include "other/api.h"\n#include "pkg/gone.h"'}
    (finding,), (reason,), _ = audited(packed(files, wheel, requires=["other"]))
    assert "pkg/gone.h" in finding.message and "other/api.h" in reason


@pytest.mark.parametrize(("header", "count"), [("include/other/api.h", 0), ("include/other/else.h", 1)])
def test_a_requirement_from_a_channel_may_have_the_header(header, count):
    channel = Channel(Path("channel").resolve())
    channel.add(packed({header: ""}, name="other"))
    channel.sync()
    findings, skipped, _ = audited(packed({KERNEL: '#include "other/api.h"'}, depends=["other"]), False)
    assert (len(findings), skipped) == (count, [])


def test_an_installed_package_is_read_from_its_environment():
    site = Path("env/lib/python3.12/site-packages")
    files = {
        "pkg/k.cu": f'#include "other/api.h"\n{GONE}',
        "pkg-1.dist-info/METADATA": "Name: pkg\nVersion: 1\nRequires-Dist: other\n",
        "pkg-1.dist-info/RECORD": "pkg/k.cu,,\n",
        "other/api.h": "",
        "other-1.dist-info/METADATA": "Name: other\nVersion: 1\n",
        "other-1.dist-info/RECORD": "other/api.h,,\n",
    }
    for name, text in files.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    Path("env/pyvenv.cfg").touch()
    (finding,), skipped, _ = audited(Path("env"))
    assert '"gone.h"' in finding.message and not skipped


def test_a_package_with_no_kernel_sources_is_not_read_again(monkeypatch):
    monkeypatch.delattr(source_rules, "Texts")
    assert audited(packed({"pkg/a.h": GONE, "pkg/a.py": ""})) == ([], [], True)


def test_a_damaged_source_leaves_the_rule_not_checked():
    path = wheel({})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(KERNEL, " " * 100_000 + "sound")
    path.write_bytes(path.read_bytes().replace(b"sound", b"wrong"))
    findings, (reason,), _ = audited(path)
    assert not findings and "Bad CRC" in reason


@pytest.mark.slow
@pytest.mark.parametrize("pack", [conda, wheel])
def test_a_header_that_only_a_binarys_generated_code_includes_is_followed(pack, compilers):
    module = compilers.link(source=r'const char code[] = "#include \"a.cuh\"\n";').read_bytes()
    files = {"pkg/__init__.py": b"", "pkg/dead.cuh": GONE.encode(), "pkg/a.cuh": GONE.encode()}
    (finding,), _, _ = audited(pack({**files, "pkg/libcore.so": module}))
    assert finding.file == "pkg/a.cuh"

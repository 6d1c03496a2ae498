"""SYCL images, in sections as Intel's compiler names them. tests/recipe/test_xpu.py has a real one."""

import json
from pathlib import Path

import pytest

from gpuforge.conda.channel import Channel
from tests.gpuforge.binaries import audit, cli, conda

pytestmark = pytest.mark.slow
SPIRV = b"\x03\x02\x23\x07" + bytes(60)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_image(compilers, target):
    image = Path("image").resolve()
    image.write_bytes(SPIRV)
    lines = f'.section \\"__CLANG_OFFLOAD_BUNDLE__sycl-{target}\\",\\"a\\"\\n.incbin \\"{image}\\"\\n.text'
    return conda({"lib/liba.so": compilers.link(source=f'__asm__("{lines}");').read_bytes()})


def test_the_audit_lists_the_image(compilers):
    (package,) = audit(with_image(compilers, "spir64"))
    assert [file["sycl"] for file in package["files"]] == [["spir64"]]


@pytest.mark.parametrize(
    ("target", "gpu", "verdict"),
    [
        ("spir64", "Arc B580", "ptx"),
        ("spir64", "max 1550", "ptx"),
        ("spir64", "mi300x", "fails"),
        ("spir64_gen", "Arc B580", "unknown"),
    ],
)
def test_portable_code_runs_on_intels_cards_and_machine_code_is_not_judged(compilers, target, gpu, verdict):
    channel = Channel(Path("dist").resolve())
    channel.add(with_image(compilers, target))
    channel.sync()
    done = cli("verify", "pkg", "-c", channel.folder, "--gpu", gpu, "--json")
    assert [result["verdict"] for result in json.loads(done.stdout)["results"]] == [verdict]


@pytest.mark.parametrize(("name", "unknown"), [("libsycl-bfloat16.spv", []), ("shader.spv", ["SPIR-V"])])
def test_the_runtimes_own_files_leave_no_doubt(name, unknown):
    (package,) = audit(conda({f"lib/{name}": SPIRV}))
    assert [what for file in package["files"] for what in file["unknown"]] == unknown

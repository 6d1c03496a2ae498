"""Wheels get the same loader check as conda packages, from `verify --solver uv` and on the page."""

import pytest

from gpuforge import api
from gpuforge.machines import describe
from gpuforge.page.wheels import wheel_answers
from gpuforge.pypi.index import FolderStorage, add_wheels
from gpuforge.pypi.records import IndexRecord
from gpuforge.util.digest import file_digest
from tests.gpuforge.binaries import wheel

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("run_path", "verdict"), [("$ORIGIN/libs", "native"), ("$ORIGIN/other", "fails")])
def test_a_wheel_is_native_only_if_it_loads(tmp_path, monkeypatch, compilers, run_path, verdict):
    monkeypatch.chdir(tmp_path)
    helper = compilers.link("-Wl,-soname=libhelper.so", source="void help(void) {}")
    module = compilers.link(
        *("-Xlinker", compilers.cuda_object("sm_90"), "-Xlinker", helper, f"-Wl,-rpath={run_path}"),
        source="void help(void); void PyInit_ops(void) { help(); }",
    )
    path = wheel({"pkg/ops.so": module.read_bytes(), "pkg/libs/libhelper.so": helper.read_bytes()})
    record = IndexRecord("", 0, {path.name: file_digest(path)}, {path.name: "pkg-1-0"}, {}, {})
    channel = tmp_path / "channel"
    add_wheels(FolderStorage(channel), "cuda", [path], record)

    index = str(channel / "wheels/cuda")
    (result,) = api.verify("pkg", channels=index, solver="uv", gpu="h100", driver="12.9").results
    (answers,) = wheel_answers(channel)
    on_page = answers.best_for(describe("h100", "12.9", None))
    assert (result.verdict, on_page["kind"]) == (verdict, verdict)
    assert ("libhelper.so" in result.reason) == (verdict == "fails")

"""The GPU kernels' own source on an emulator, so that their logic is tested where there is no GPU."""

from pathlib import Path

import pytest

from tests.support import ROOT, create, run, run_library_tests

pytestmark = pytest.mark.slow


def test_the_librarys_tests_pass_with_amds_64_wide_warps(tmp_path, prefix, monkeypatch):
    create("micromamba", prefix, "moeferry-core", "gxx=14", "pytest", "hypothesis", "ml_dtypes")
    flags = ["-std=c++17", "-O1", "-shared", "-fPIC", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE"]
    flags += ["-fsanitize=alignment,bounds,shift", "-fsanitize-trap=all"]
    flags += ["-D__HIP__", "-D__AMDGCN_WAVEFRONT_SIZE=64", f"-I{Path(__file__).with_name('emulated')}"]
    flags += [f'-DMOEFERRY_{name}="emulated"' for name in ("VERSION", "BUILT_WITH", "ARCHITECTURES")]
    source = [f"-I{ROOT}/src/include", "-xc++", ROOT / "src/gpu/plugin.cu"]
    run(prefix / "bin/g++", *flags, *source, "-o", tmp_path / "libmoeferry_rocm.so")
    monkeypatch.setenv("HIP_IS_EMULATED", "1")
    monkeypatch.setenv("MOEFERRY_PLUGIN_PATH", str(tmp_path))
    run_library_tests(
        prefix, tmp_path, "-k", "hip-on-cpu", "test_route.py", "test_rows.py", "test_backward.py"
    )

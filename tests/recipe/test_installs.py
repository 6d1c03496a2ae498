"""Installs from dist/ into fresh environments outside the checkout, and runs what was installed."""

import json

import pytest

from gpuforge.conda.channel import Channel
from tests.support import CORE_TESTS, DIST, create, extended, run, run_library_tests

pytestmark = pytest.mark.slow


def plugins(prefix):
    report = json.loads(run(prefix / "bin/python", "-m", "moeferry", "--json", cwd=prefix).stdout)
    return {plugin["name"]: plugin for plugin in report["plugins"]}


# Both get the same binaries.
@pytest.mark.parametrize(
    ("installer", "python", "files"),
    [extended("conda", "3.11", ["test_arguments.py", "test_plugins.py"]), ("micromamba", "3.14", [])],
)
def test_the_librarys_own_tests_pass(tmp_path, prefix, installer, python, files):
    tools = ["pytest", "numpy", "hypothesis", "ml_dtypes", "gcc=14"]
    create(installer, prefix, "moeferry", f"python={python}", *tools)
    # Python's own run path would hide a wrong one in the module, until another program embeds it.
    (module,) = prefix.glob(f"lib/python{python}/site-packages/moeferry/_native*.so")
    assert "not found" not in run("ldd", module).stdout
    run_library_tests(prefix, tmp_path, *CORE_TESTS, *files)


CDNA_AND_RDNA = {"gfx90a", "gfx942", "gfx1030", "gfx1100"}
AMPERE_AND_LATER = {"sm_80", "sm_90", "sm_100", "sm_120", "compute_120"}
ROCM63 = ("moeferry-rocm=*=rocm63*", "", "ROCm 6.3", {*CDNA_AND_RDNA, "gfx1201"})
CUDA129 = ("moeferry-cuda", "12.4", "CUDA 12.9", {"sm_70", *AMPERE_AND_LATER})


@pytest.mark.parametrize(
    ("installer", "spec", "driver", "toolkit", "code"),
    [
        ("micromamba", "moeferry-rocm=*=rocm61*", "", "ROCm 6.1", CDNA_AND_RDNA),
        ("micromamba", *ROCM63),
        extended("conda", *ROCM63),
        ("conda", *CUDA129),
        ("micromamba", "moeferry-cuda", "13.0", "CUDA 13.0", {"sm_75", *AMPERE_AND_LATER}),
    ],
)
def test_a_plugin_alone_installs_loads_and_says_that_there_is_no_device(
    prefix, monkeypatch, installer, spec, driver, toolkit, code
):
    for hidden in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
        monkeypatch.setenv(hidden, "-1")
    create(installer, prefix, spec, driver=driver)
    by_name = plugins(prefix)
    plugin, other = (by_name["cuda"], by_name["rocm"]) if driver else (by_name["rocm"], by_name["cuda"])
    assert by_name["cpu"]["usable"] and not plugin["usable"]
    assert plugin["built_with"].startswith(toolkit) and code <= set(plugin["architectures"])
    assert plugin["reason"].startswith(("there is no device", "there is no driver"))
    assert f"conda install {other['package']}" in other["reason"]


def test_a_program_that_was_linked_against_an_earlier_release_finds_its_soname():
    (package,) = (
        package for package in Channel(DIST).packages.values() if package.index["name"] == "libmoeferry"
    )
    assert "lib/libmoeferry.so.0.1" in package.files

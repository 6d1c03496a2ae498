"""Variants that take their compiler from a folder of the machine."""

import json

import pytest
import yaml

from gpuforge import api
from tests.gpuforge.binaries import KERNEL, audit
from tests.gpuforge.environments import MODULE, Environment, calling, defining, library
from tests.support import write_files


def name_sdk(toy, folder, *settings, **more):
    keys = {"variant_sdk": [str(folder)], **({"variant_sdk_env": list(settings)} if settings else {}), **more}
    toy.write("variants/site.yaml", yaml.safe_dump(keys))


@pytest.fixture
def sdk(tmp_path):
    files = {"version.txt": "release 8.1\n", "bin/npucc": '#!/bin/sh\necho "compiled for $CHIP"\n'}
    folder = write_files(tmp_path / "the vendor's/kit", files)
    (folder / "bin/npucc").chmod(0o755)
    return folder


@pytest.mark.parametrize("sandbox", ["true", "false"])
def test_a_build_and_its_tests_have_its_variables_and_a_sandbox_shows_nothing_beside_it(toy, sdk, sandbox):
    write_files(sdk.parent, {"neighbour": ""})
    toy.only('npucc; ls "$SDK/.."', tests=[{"script": "npucc | grep 910B"}])
    toy.write("gpuforge.toml", f"sandbox = {sandbox}")
    name_sdk(toy, sdk, "PATH=$SDK/bin:$PATH", "CHIP=910B; `id`")
    toy.build()
    assert toy.said().splitlines() == ["compiled for 910B; `id`", sdk.name] + ["neighbour"] * (
        sandbox == "false"
    )


def test_a_folder_whose_name_a_shell_would_expand_is_refused(toy, sdk):
    toy.only("true")
    name_sdk(toy, sdk.rename(sdk.with_name("kit`id`")))
    assert "plainer path" in toy.run("build", status=2).stderr


def test_its_version_is_an_input(toy, sdk):
    toy.only("true")
    name_sdk(toy, sdk)
    toy.build()
    assert toy.stale() == {}
    write_files(sdk, {"version.txt": "release 8.2\n"})
    assert toy.stale() == {"one/site": "changed: the SDK"}
    toy.build()
    write_files(sdk, {"include/acl/new.h": ""})
    assert toy.stale() == {"one/site": "changed: the SDK"}


def test_a_machine_without_it_publishes_the_package_unless_the_sources_have_changed(toy, sdk, tmp_path):
    toy.only("true")
    name_sdk(toy, "$KIT")
    toy.build(env={"KIT": str(sdk)})
    assert "Published 1" in toy.run("publish", tmp_path / "out", env={"KIT": ""}).stdout
    toy.write("src/new.txt", "")
    assert (
        "is not published: this machine has no SDK"
        in toy.run("publish", tmp_path / "later", env={"KIT": ""}, status=None).stderr
    )


def test_where_it_is_absent_the_variant_is_unavailable_and_asking_for_it_is_an_error(toy, tmp_path):
    toy.only("true")
    name_sdk(toy, tmp_path / "absent")
    row = toy.report("build")["one/site"]
    assert row["result"] == "unavailable" and f"no SDK at {tmp_path}/absent" in json.dumps(row)
    assert "Build it where the SDK is" in toy.run("build", "site", status=1).stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("variant_sdk: [sdk]", "is not one whole path"),
        ("variant_sdk: [/a, /b]", "is not one whole path"),
        ("variant_sdk: [/a]\nvariant_sdk_env: [source set_env.sh]", "sets no variable"),
        ("variant_sdk_env: [A=1]", "does nothing without variant_sdk"),
    ],
)
def test_a_bad_setting_is_named_with_its_place(toy, text, message):
    toy.write("variants/cpu.yaml", text)
    said = toy.run("matrix", status=2).stderr
    assert message in said and "variants/cpu.yaml" in said


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "verdict"), [("-arch=sm_90", "native"), ("-x c++", "unknown")])
def test_a_real_toolkit_gives_a_package_that_says_what_it_needs(toy, compilers, tmp_path, flags, verdict):
    (tmp_path / "kit-12").symlink_to(compilers.bin.parent)
    source = f"#include <cuda_runtime.h>\nint wait() {{ return cudaDeviceSynchronize(); }}\n{KERNEL}"
    toy.write("src/k.cu", source)
    flags += " --cudart=shared -shared -Xcompiler=-fPIC,-static-libstdc++,-static-libgcc"
    toy.only(f"mkdir $PREFIX/lib; nvcc {flags} k.cu -o $PREFIX/lib/libk.so")
    toy.write("gpuforge.toml", "sandbox = true")
    name_sdk(toy, tmp_path / "kit-12", "PATH=$SDK/bin:$SDK/nvvm/bin:$PATH")
    toy.build()
    (package,) = audit(toy.dist, "--offline")
    assert "it needs libcudart.so.12 from the SDK of site" in json.dumps(package["findings"])
    done = toy.run("verify", "one", "-c", "dist", "--gpu", "h100", "--driver", "12.9", "--json", status=None)
    (result,) = json.loads(done.stdout)["results"]
    assert result["verdict"] == verdict and "the SDK of site" in result["reason"]


def test_a_described_machine_is_taken_to_have_the_sdk_and_this_one_is_not(tmp_path):
    environment, runtime = Environment(tmp_path / "env"), library(tmp_path / "libnpu.so.1", defining("run"))
    library(environment.site / "fast/m.so", calling("run") + MODULE, runtime)
    need = {"name": "site", "version": "8.1", "libraries": [runtime.name]}
    (environment.pip("fast") / "sdk.json").write_text(json.dumps(need))
    assert api.doctor(prefix=environment.prefix, gpu="mi355x").ok
    assert "from the SDK of site" in str(api.doctor(prefix=environment.prefix).findings)

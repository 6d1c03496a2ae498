"""What audit says of packages that are not installed, with and without their requirements."""

from pathlib import Path

import pytest

from gpuforge import api
from gpuforge.conda.channel import Channel
from tests.gpuforge.binaries import cli, conda, wheel
from tests.gpuforge.environments import MODULE, calling, defining, library

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("env")]

WHEEL_FILE = "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-manylinux_2_28_x86_64\n"
ARM = "py3-none-manylinux_2_28_aarch64"


def said(*paths, **options):
    findings = api.audit(paths, **options).packages[0].findings
    return [f"{finding.severity} {finding.rule}: {finding.message}" for finding in findings]


def installable(name, files, requires=()):
    info = f"{name}-1.dist-info"
    return wheel(files | {f"{info}/WHEEL": WHEEL_FILE, f"{info}/RECORD": ""}, requires=requires, name=name)


def user_and_dependency(exported, rpath):
    whole = library("whole/libjit.so.12", defining("jit_old", "jit_new"))
    user = library("m.so", MODULE + calling("jit_new"), whole, rpath=rpath)
    return user.read_bytes(), library("libjit.so.12", defining(exported)).read_bytes()


@pytest.mark.parametrize(("exported", "count"), [("jit_old", 1), ("jit_new", 0)])
def test_a_wheel_is_loaded_beside_its_requirements_given_or_fetched(monkeypatch, exported, count):
    user, dependency = user_and_dependency(exported, "$ORIGIN/../jit")
    wheels = (
        installable("user", {"user/m.so": user}, ["jit"]),
        installable("jit", {"jit/libjit.so.12": dependency}),
    )
    expected = ["error missing-symbol: it imports jit_new, which libjit.so.12 of jit-1 does not have"] * count
    assert said(*wheels) == expected
    assert (
        "missing-symbol: the symbols of libjit.so.12 are read only with --deep"
        in cli("audit", wheels[0]).stdout
    )
    Path("uv.toml").write_text("no-index = true\nno-cache = true\n")
    assert said(*wheels, deep=True) == expected
    Path("uv.toml").write_text('no-index = true\nno-cache = true\nfind-links = ["."]\n')
    assert said(wheels[0], deep=True) == expected
    wheels[1].unlink()
    assert (
        "the requirements of user-1 cannot be installed" in cli("audit", "--deep", wheels[0], status=1).stderr
    )


@pytest.mark.parametrize(
    ("exported", "rpath", "expected"),
    [
        ("jit_old", "$ORIGIN/../../..", ["error missing-symbol"]),
        ("jit_new", "$ORIGIN", ["error unreachable-library"]),
        ("jit_new", "$ORIGIN/../../..", []),
    ],
)
def test_a_conda_package_is_loaded_beside_what_the_solver_gives_it(exported, rpath, expected):
    user, dependency = user_and_dependency(exported, rpath)
    channel = Channel(Path("upstream").resolve())
    channel.sync()
    channel.add(conda({"lib/libjit.so.12": dependency}, "jit"))
    package = conda({"lib/python3.12/site-packages/user/m.so": user}, "user", ["jit"])
    assert [
        line.partition(":")[0] for line in said(package, channels=[channel.folder], deep=True)
    ] == expected


@pytest.mark.parametrize(("needed", "build"), [("libtorch_cpu.so", "cpu"), ("libtorch_cuda.so", "cuda")])
def test_an_extension_that_only_constrains_torch_is_loaded_beside_one(needed, build):
    channel = Channel(Path("upstream").resolve())
    channel.sync()
    torch = library(needed, defining("aoti_torch_old"))
    files = {f"lib/{needed}": torch.read_bytes()}
    channel.add(conda(files if build == "cpu" else {}, "pytorch", build="cpu"))
    channel.add(conda(files, "pytorch", ["__cuda"], build="cuda", build_number=1))

    def audited(symbol):
        extension = library("ops.so", calling(symbol), torch, rpath="$ORIGIN").read_bytes()
        package = conda({"lib/ops.so": extension}, "ext", constrains=["pytorch >=1"])
        return said(package, channels=[channel.folder], deep=True)

    assert not audited("aoti_torch_old")
    assert audited("aoti_torch_new") == [
        "error torch-mismatch: it was built for another torch: "
        f"pytorch-1-{build} does not have aoti_torch_new"
    ]


def test_a_library_of_the_package_itself_must_be_reachable():
    user, dependency = user_and_dependency("jit_new", "$ORIGIN")
    assert not said(wheel({"a/m.so": user, "a/libjit.so.12": dependency}))
    (error,) = said(wheel({"a/m.so": user, "b/libjit.so.12": dependency}))
    assert error.startswith("error unreachable-library: it needs libjit.so.12")


def test_a_function_of_the_system_is_not_missing_though_its_library_was_not_named():
    def importing(symbol):
        module = library("m.so", MODULE + calling(symbol), flags=["-nostdlib", "-fno-builtin"])
        return wheel({"a/m.so": module.read_bytes()})

    assert not said(importing("getpid")) and not said(importing("PyList_New"))
    assert said(importing("absent")) == [
        "error missing-symbol: it imports absent, which none of its libraries has"
    ]


def test_a_copy_of_the_driver_is_an_error_but_a_stub_to_link_against_is_not():
    driver = library("libcuda-5f3a9c21.so.1", defining("cuInit"))
    user = library("libllm.so", calling("cuInit"), driver, rpath="$ORIGIN")
    (error,) = said(wheel({f"a/{file.name}": file.read_bytes() for file in (driver, user)}))
    assert error.startswith("error driver-shipped: it is a copy of the driver's libcuda.so.1")
    stub = library("libcuda.so.1", defining("cuInit")).read_bytes()
    assert not said(conda({"lib/stubs/libcuda.so": stub, "cuda-compat/libcuda.so.1": stub}))


def for_arm(page):
    """Return a library with no code, marked as one for Arm."""
    flags = ["-nostdlib", f"-Wl,-z,max-page-size={page},-z,noseparate-code"]
    data = library("libarm.so", "int table[4] = {1};", flags=flags).read_bytes()
    return data[:18] + b"\xb7\0" + data[20:]


def test_segments_must_fit_the_large_pages_of_arm():
    assert not said(wheel({"a/libarm.so": for_arm(65536)}, ARM))
    assert said(wheel({"a/libarm.so": for_arm(4096)}, ARM)) == [
        "error page-size: its segments cannot be mapped by a kernel with 64 KiB pages"
    ]


def test_some_binary_must_be_for_the_packages_processor():
    files = {"a/libx.so": library("libx.so").read_bytes()}
    assert said(wheel(files, ARM)) == [
        "error wrong-processor: it is for x86_64, but the package is for manylinux_2_28_aarch64"
    ]
    assert said(wheel(files, "py3-none-any"))[0].startswith("warning wrong-processor: ")
    assert not said(wheel(files | {"a/libarm.so": for_arm(65536)}, ARM))


def test_an_executable_stack_is_a_warning():
    files = {"a/libmt.so": library("libmt.so", flags=["-Wl,-z,execstack"]).read_bytes()}
    assert said(wheel(files))[0].startswith("warning executable-stack: ")


def test_verify_fails_a_package_that_cannot_load_beside_what_the_solver_chooses():
    user, dependency = user_and_dependency("jit_old", "$ORIGIN")
    channel = Channel(Path("upstream").resolve())
    channel.sync()
    channel.add(conda({"lib/libjit.so.12": dependency}, "jit"))
    channel.add(conda({"lib/m.so": user}, "user", ["jit"]))
    (result,) = api.verify("user", gpu="none", channels=[channel.folder], deep=True).results
    assert result.verdict == "fails" and "it imports jit_new, which libjit.so.12 of jit-1-0" in result.reason

"""Where real compilers' code is found, and the verdicts on it."""

import struct
from pathlib import Path

import pytest

from gpuforge.facts.archives import read_archive
from gpuforge.machines import describe
from gpuforge.verdicts.packages import code_findings, judge
from tests.gpuforge.binaries import KERNEL, conda
from tests.support import run

pytestmark = pytest.mark.slow

OTHER = KERNEL.replace("kernel", "other")
DEVICE_ONLY = ["--cuda-device-only"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def package(files, **index):
    artifact = read_archive(conda(files, **index))
    assert artifact.errors == []
    return artifact


def archs(data):
    (binary,) = package({"a": data}).binaries
    return [*map(str, binary.code.archs), *sorted(binary.code.unknown)]


def said(files, gpu, driver="12.9", beside=()):
    """Return the verdict with its reason, and the files that warnings name."""
    artifact, machine = package(files), describe(gpu, driver, None)
    verdict = judge([artifact], machine, beside=beside)
    named = [finding.file for finding in code_findings(artifact, machine, beside)]
    return f"{verdict.kind}: {verdict.reason.removeprefix('pkg-1-0: ')}", named


def without_sections(data):
    return data[:40] + bytes(8) + data[48:60] + bytes(4) + data[64:]


def written(name, data):
    Path(name).write_bytes(data)
    return Path(name).resolve()


@pytest.mark.parametrize("section", [".rodata", ".ldata", ".cask_resource"])
def test_every_form_of_code_is_found_among_a_librarys_data(compilers, section):
    files = [
        compilers.cuda_file("fatbin", "sm_86"),
        compilers.cuda_file("cubin", "sm_90a"),
        compilers.cuda_file("ptx", "sm_75"),
        compilers.hip_object("gfx90a", flags=DEVICE_ONLY),
        compilers.hip_object("gfx1100", flags=[*DEVICE_ONLY, "--offload-compress"]),
        compilers.hip_object("gfx942", flags=[*DEVICE_ONLY, "--no-gpu-bundle-output"]),
    ]
    found = archs(compilers.holding(*files, section=section))
    assert found == ["sm_86", "sm_90a", "compute_75", "compute_86", "gfx1100", "gfx90a", "gfx942"]


@pytest.mark.parametrize("before", [-9, -5, -3, -2, 0])
def test_code_is_found_across_the_blocks_that_are_searched(compilers, before):
    padding = written("padding", b"x" * ((1 << 18) + before))
    assert archs(compilers.holding(padding, compilers.cuda_file("cubin", "sm_80"))) == ["sm_80"]


def test_bytes_that_only_start_like_code_are_not_code(compilers):
    starts = [b"\x50\xed\x55\xba\x01\x00\x10\x00", b"\x7fELF\x02\x01\x01", b"__CLANG_OFFLOAD_BUNDLE__"]
    starts += [b"CCOB\x02\x00\x01\x00" + struct.pack("<II", 40, 99), b"\n.target sm_%d"]
    decoys = b"".join(start + fill * 80 for start in starts for fill in (b"\0", b"\xff", b"a"))
    assert archs(compilers.holding(written("decoys", decoys))) == []


def test_a_file_with_no_section_table_is_judged_by_what_it_holds(compilers):
    assert said({"a.so": without_sections(compilers.importing())}, "h100")[0] == "cpu: there is no GPU code"
    assert said({"a.so": without_sections(compilers.cuda("sm_90"))}, "h100")[0] == "native: a.so has sm_90"


def test_a_unit_with_no_code_for_the_gpu_makes_its_library_partial(compilers):
    data = compilers.joined(
        compilers.cuda_object("sm_75", "sm_80"), compilers.cuda_object("sm_80", source=OTHER)
    )
    assert said({"lib/a.so": data}, "t4") == (
        "partial: a.so has no code for sm_75, only sm_80, in 1 of its 2 compilation units",
        ["lib/a.so"],
    )
    assert said({"lib/a.so": data}, "a100") == ("native: a.so has sm_80", [])
    assert said({"lib/libcublas.so": data}, "t4") == ("native: libcublas.so has sm_75", [])


def test_amd_code_is_judged_by_unit_too(compilers):
    objects = compilers.hip_object("gfx90a", "gfx942"), compilers.hip_object("gfx942", name="other")
    files = {"a.so": compilers.joined(*objects)}
    assert [said(files, gpu)[0].split(":")[0] for gpu in ("mi250", "mi300x")] == ["partial", "native"]


@pytest.mark.parametrize("mode", ["none", "speed", "size"])
def test_a_unit_with_no_kernels_neither_serves_a_gpu_nor_lacks_one(compilers, mode):
    flags = [f"--compress-mode={mode}", *([] if mode == "none" else ["-Xfatbin=-compress-all"])]
    empty = compilers.cuda_object("sm_75", flags=flags, source="int unused;")
    files = {"a.so": compilers.joined(compilers.cuda_object("sm_90", flags=flags), empty)}
    assert archs(files["a.so"]) == ["sm_75", "sm_90"]
    assert [said(files, gpu)[0].split(":")[0] for gpu in ("h100", "t4")] == ["native", "fails"]


def test_zstd_code_needs_driver_12_4(compilers):
    files = {"a.so": compilers.cuda("sm_86", flags=["--compress-mode=size", "-Xfatbin=-compress-all"])}
    assert said(files, "sm_86", "535")[0].startswith(
        "fails: a.so has its code for sm_86 compressed with zstd"
    )
    assert said(files, "sm_86", "12.4")[0] == "native: a.so has sm_86"
    lz4 = {"a.so": compilers.cuda("sm_86", flags=["--compress-mode=speed", "-Xfatbin=-compress-all"])}
    assert said(lz4, "sm_86", "535")[0] == "native: a.so has sm_86"


def test_a_program_picks_among_the_cubins_in_its_data(compilers):
    files = {"a.so": compilers.holding(*(compilers.cuda_file("cubin", arch) for arch in ("sm_80", "sm_90a")))}
    kinds = [said(files, gpu)[0].split(":")[0] for gpu in ("a100", "h100", "t4", "mi300x")]
    assert kinds == ["native", "native", "fails", "unknown"]


def test_code_for_a_linker_or_in_data_does_not_lower_a_native_verdict(compilers):
    lto = compilers.make("nvcc", "-fatbin", "-rdc=true", "-arch=lto_90", source=KERNEL, suffix=".cu")
    files = {"device.fatbin": lto.read_bytes()}
    assert said(files, "h100")[0] == "unknown: device.fatbin has code that cannot be read: LTO-IR"
    text = 'const char ptx[] = ".version 6.0\\n.target sm_50\\n";'
    files["a.so"] = compilers.link("-Xlinker", compilers.cuda_object("sm_90"), source=text).read_bytes()
    assert archs(files["a.so"]) == ["sm_90", "compute_50"]
    assert said(files, "h100") == ("native: a.so has sm_90", [])
    assert said(files, "a100")[0].startswith("fails: a.so has no code for sm_80")


def test_each_folder_of_kernel_files_must_serve_the_gpu(compilers):
    old, new = (compilers.cuda_file("cubin", arch).read_bytes() for arch in ("sm_80", "sm_90a"))
    files = {"gemm/sm_80/k.cubin": old, "gemm/sm_90a/k.cubin": new, "attention/k.cubin": new}
    assert said(files, "h100") == ("native: k.cubin has sm_90a", [])
    assert said(files, "a100") == (
        "partial: k.cubin has no code for sm_80, only sm_90a",
        ["attention/k.cubin"],
    )
    files["attention/k.ptx"] = compilers.cuda_file("ptx", "sm_75").read_bytes()
    assert said(files, "a100")[0].startswith("ptx: k.ptx has compute_75")


def test_an_entry_of_an_unknown_kind_is_unknown_unless_other_code_fits(compilers):
    data = bytearray(compilers.cuda("sm_80", "sm_90"))
    struct.pack_into("<H", data, data.index(b"\x50\xed\x55\xba") + 16, 0x100)
    assert said({"a.so": bytes(data)}, "a100") == (
        "unknown: a.so has code that cannot be read: CUDA fat binary entry of kind 256",
        ["a.so"],
    )
    assert said({"a.so": bytes(data)}, "h100")[0] == "native: a.so has sm_90"


def test_spirv_is_unknown_unless_the_package_has_code_for_the_gpus_vendor(compilers):
    module = struct.pack("<5I", 0x07230203, 0x10000, 0, 1, 0)
    sycl = compilers.holding(written("module", module), section="__CLANG_OFFLOAD_BUNDLE__sycl_spir64")
    for name, data in {"k.spv": module, "sycl.so": sycl}.items():
        assert said({name: data}, "h100") == (
            f"unknown: {name} has code that cannot be judged: SPIR-V",
            [name],
        )
        assert said({name: data, "a.so": compilers.cuda("sm_90")}, "h100") == ("native: a.so has sm_90", [])


def test_amds_spirv_is_compiled_as_it_loads(compilers):
    target = "hip-spirv64-amd-amdhsa--amdgcnspirv"
    flags = ["--type=o", f"--targets={target}", f"--input={written('module', b'code')}", "--output=bundle"]
    run(compilers.bin / "clang-offload-bundler", *flags)
    library = compilers.holding(Path("bundle").resolve())
    assert said({"a.so": library}, "mi300x")[0].startswith("ptx: a.so has amdgcnspirv")


def test_objects_for_a_later_device_link_are_read_or_unknown(compilers):
    relocatable = compilers.hip_object("gfx90a", "gfx942", flags=["-fgpu-rdc"])
    assert archs(relocatable.read_bytes()) == ["gfx90a", "gfx942"]
    new_driver = compilers.hip_object("gfx90a", flags=["-fgpu-rdc", "--offload-new-driver"])
    assert archs(new_driver.read_bytes()) == ["LLVM offloading section"]


def test_device_code_that_was_never_linked_fails(compilers):
    files = {"a.so": compilers.cuda("sm_90", flags=["-rdc=true"]), "b.so": compilers.cuda("sm_90")}
    assert (
        said(files, "h100")[0] == "fails: a.so has device code that was never linked, so it cannot be loaded"
    )


def packed(key, strings):
    """A MessagePack map with one list of strings."""
    items = b"".join(b"\xd9" + bytes([len(text)]) + text for text in strings)
    return b"\x81" + bytes([0xA0 | len(key)]) + key + bytes([0x90 | len(strings)]) + items


def kpack(target):
    return b"KPAK" + struct.pack("<IQ", 1, 64).ljust(60, b"\0") + packed(b"gfx_arches", [target.encode()])


def test_a_kpack_library_is_judged_by_the_archives_that_it_points_to(compilers):
    reference = written("reference", packed(b"kpack_search_paths", [b"../.kpack/blas_@GFXARCH@.kpack"]))
    files = {"lib/a.so": compilers.holding(reference, section=".rocm_kpack_ref")}
    archives = [package({f".kpack/blas_{gfx}.kpack": kpack(gfx)}, name=gfx) for gfx in ("gfx942", "gfx1100")]
    assert said(files, "mi300x")[0].startswith("unknown: a.so has code that cannot be read")
    assert said(files, "mi300x", beside=archives)[0].startswith("native: a.so keeps its kernels in archives")
    assert said(files, "mi250", beside=archives)[0].endswith("no code for gfx90a, only gfx1100 gfx942")
    assert judge(archives, describe("mi300x", None, None)).kind == "native"


@pytest.mark.parametrize(
    ("function", "nvrtc", "gpu", "driver", "expected"),
    [
        ("nvrtcGetPTX", "12.9.86", "h100", "12.2", "fails: a.so compiles PTX at run time with NVRTC 12.9, "),
        ("nvrtcGetPTX", "12.9.86", "h100", "12.9", "ptx: a.so compiles PTX at run time with NVRTC 12.9"),
        ("nvrtcGetCUBIN", "12.9.86", "h100", "12.2", "ptx: a.so compiles its kernels at run time"),
        ("nvrtcGetCUBIN", "12.9.86", "h100", "11.8", "fails: a.so compiles its kernels at run time"),
        ("nvrtcGetCUBIN", "12.9.86", "k80", "12.2", "fails: a.so compiles its kernels at run time"),
        ("nvrtcGetPTX", "2024.1", "h100", "12.2", "unknown: a.so compiles PTX at run time, with an NVRTC of"),
        ("nvrtcGetPTX", "2024.1", "h100", "11.8", "fails: a.so compiles PTX at run time with NVRTC 12.0"),
    ],
)
def test_what_nvrtc_makes_must_suit_the_driver(compilers, function, nvrtc, gpu, driver, expected):
    files = {"a.so": compilers.importing(function, "libnvrtc.so.12")}
    beside = [package({"lib/libnvrtc.so.12": b""}, name="compiler", version=nvrtc)]
    assert said(files, gpu, driver, beside)[0].startswith(expected)


def test_a_bundled_nvrtc_is_dated_by_its_builtins(compilers):
    files = {"a.so": compilers.importing("nvrtcGetPTX", "libnvrtc.so.12"), "b.so": compilers.cuda("sm_90")}
    files |= {"libnvrtc.so.12": b"", "libnvrtc-builtins.so.12.6": b""}
    assert said(files, "h100", "12.4") == (
        "partial: a.so compiles PTX at run time with NVRTC 12.6, which needs driver 12.6, not 12.4",
        ["a.so"],
    )
    assert said(files, "h100", "12.6") == ("native: b.so has sm_90", [])
    assert said(files, "a100", "12.6")[0] == "fails: b.so has no code for sm_80, only sm_90"


def test_a_library_that_opens_a_compiler_by_name_is_not_cpu(compilers):
    files = {"a.so": compilers.link(source='const char name[] = "libnvrtc.so.12";').read_bytes()}
    assert said(files, "h100")[0] == "ptx: a.so compiles its kernels at run time, with NVRTC"
    assert said(files, "none", None)[0].startswith("unknown: ")

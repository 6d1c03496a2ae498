"""The variants that `init` chooses, and the machines that it expects them to serve."""

import pytest

from gpuforge.errors import BadInput
from gpuforge.gpu.registry import parse_mixed, vendor_of
from gpuforge.init.conclusions import _least_demanding
from gpuforge.init.matrix import allowed_backends, choose_variants, fit_architectures, machine_rows
from gpuforge.init.options import checked_options
from tests.gpuforge.drafts import call, observation


def options(backends=None, **lists):
    return checked_options(backends, None, {}, {}, (), (), **{key: [text] for key, text in lists.items()})


def chosen(torch=False, **lists):
    asked = options(**lists)
    return choose_variants(allowed_backends(asked) or ["cpu", "cuda"], asked, torch, [])


def archs(variants):
    return {
        name: settings.get("cuda_archs") or settings.get("rocm_archs") for name, settings in variants.items()
    }


def rows(variants, backend="cuda"):
    return [
        f"{row.gpu} {row.driver} {row.expect} {row.build}"
        for row in machine_rows(variants, vendor_of(backend))
    ]


def test_gpus_choose_the_back_ends_the_variants_and_their_architectures():
    variants = chosen(gpus="RTX 4090, v100, gfx950")
    assert archs(variants) == {"rocm72": "gfx950", "cpu": None, "cuda129": "70-real;89", "cuda130": "89"}
    assert rows(variants) == [
        "sm_89 12.9 native cuda129_*",
        "sm_70 12.9 native cuda129_*",
        "sm_89 13.0 native cuda130_*",
    ]
    assert rows(variants, "rocm") == ["gfx950  native rocm*"]


def test_a_gpu_that_is_served_by_portable_code_keeps_that_code():
    variants = chosen(gpus="arc b580")
    assert variants["xpu"]["xpu_archs"] == "spir64"
    assert rows(variants, "xpu") == ["intel_gpu_bmg_g21  ptx xpu*"]


def test_each_cuda_release_gets_a_rank_and_the_architectures_and_gcc_that_it_accepts():
    variants = chosen(cudas="13.1,12.6,12.9")
    assert list(variants) == ["cpu", "cuda126", "cuda129", "cuda131"]
    assert [int(settings["variant_rank"]) for settings in variants.values()] == [3, 4, 5, 6]
    assert variants["cuda126"]["cuda_archs"] == "70-real;80-real;90"
    assert variants["cuda126"]["cxx_compiler_version"] == "13"
    assert rows(variants) == ["A100 12.9 native cuda129_*", "H100 13.1 native cuda131_*"]


def test_no_machine_depends_on_an_optional_variant():
    assert rows(chosen(torch=True)) == ["A100 12.9 native cuda129_*"]


@pytest.mark.parametrize(
    ("compiled", "links", "cuda129", "card"),
    [
        ("80 89 90 100 120 compute_120", False, "80-real;89-real;90-real;100-real;120", "A100"),
        ("100 120 compute_120", False, "100-real;120", "B100"),
        ("90a 100 120 compute_120", True, "90-real;100-real;120-real", "H100"),
        ("90a", False, "90a-real", "H100"),
    ],
)
def test_lists_and_machines_follow_what_the_project_compiles(compiled, links, cuda129, card):
    notes = []
    variants = fit_architectures(chosen(), "cuda", parse_mixed(compiled), links, notes)
    assert variants["cuda129"]["cuda_archs"] == variants["cuda130"]["cuda_archs"] == cuda129
    assert rows(variants)[0] == f"{card} 12.9 native cuda129_*"
    assert any("cuda129 is for" in note for note in notes)


@pytest.mark.parametrize(
    ("compiled", "lists"),
    [
        ("gfx942", {"rocm63": "gfx942", "rocm72": "gfx942;gfx950"}),
        ("gfx1200 gfx1201", {"rocm63": "gfx1200;gfx1201", "rocm72": "gfx1200;gfx1201"}),
        ("gfx942 gfx1201", {"rocm63": "gfx1201;gfx942", "rocm72": "gfx1201;gfx942;gfx950"}),
        ("gfx950:xnack-", {"rocm72": "gfx950"}),
    ],
)
def test_rocm_lists_keep_only_the_lines_of_gpus_that_the_project_compiles_for(compiled, lists):
    variants = choose_variants(["rocm"], options(), False, [])
    assert archs(fit_architectures(variants, "rocm", parse_mixed(compiled), False, [])) == lists


def test_a_variant_or_a_gpu_that_is_too_old_for_the_project_is_named():
    notes, compiled = [], parse_mixed("100")
    variants = fit_architectures(chosen(cudas="12.6,12.9", gpus="h100,b200"), "cuda", compiled, False, notes)
    assert archs(variants) == {"cpu": None, "cuda129": "100"}
    assert "cuda126 is left out" in notes[0] and "sm_90, which no variant serves" in notes[-1]
    with pytest.raises(BadInput, match="no variant can serve sm_90"):
        fit_architectures(chosen(gpus="h100"), "cuda", compiled, False, [])
    with pytest.raises(BadInput) as typo:
        fit_architectures(chosen(gpus="gfx905"), "rocm", parse_mixed("gfx942"), False, [])
    assert "does not know gfx905" in typo.value.fix


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"gpus": "h1000"}, "not a known GPU"),
        ({"gpus": "none"}, "names no GPU"),
        ({"gpus": "b200", "cudas": "12.6"}, "no variant can serve sm_100"),
        ({"gpus": "mi300x", "cudas": "12.6"}, "no GPU that uses CUDA"),
        ({"gpus": "h100", "backends": "rocm"}, "--backends leaves out"),
        ({"cudas": "126"}, "not MAJOR.MINOR"),
        ({"cudas": "11.8"}, "no nvcc for 11.8"),
        ({"torches": ""}, "not MAJOR.MINOR"),
    ],
)
def test_bad_flags_are_refused(flags, cause):
    with pytest.raises(BadInput, match=cause):
        chosen(**flags)


def test_sources_for_different_lines_of_gpus_are_all_served():
    commands = [f"clang++ --offload-arch={target} -c {target}.hip" for target in ("gfx942", "gfx1100")]
    served = _least_demanding(observation(calls=list(map(call, commands))), "rocm")
    assert sorted(map(str, served)) == ["gfx1100", "gfx942"]


def test_a_probe_of_the_newer_rocm_changes_no_list():
    notes, variants = [], choose_variants(["rocm"], options(), False, [])
    compiled = parse_mixed(variants["rocm72"]["rocm_archs"])
    assert fit_architectures(variants, "rocm", compiled, False, notes) == variants and not notes


@pytest.mark.parametrize("target", ["gfx950", "gfx9-4-generic"])
def test_a_target_that_clang_19_rejects_goes_only_to_rocm_7(target):
    assert archs(choose_variants(["rocm"], options(gpus=target), False, [])) == {"rocm72": target}

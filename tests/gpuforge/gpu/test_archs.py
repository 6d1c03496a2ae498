import pytest

from gpuforge.errors import BadInput
from gpuforge.gpu.amd import VENDOR as AMD
from gpuforge.gpu.amd.archs import GfxArch, parse_gfx
from gpuforge.gpu.nvidia.archs import cuda_for_cmake, parse_cuda


@pytest.mark.parametrize(
    ("text", "cmake"),
    [
        ("8.0;9.0a+PTX", "80-real;90a"),
        ("80-real;90", "80-real;90"),
        ("sm_90", "90-real"),
        ("sm_90, compute_90", "90"),
        ("12.0 +PTX  10.0f,7.5;", "75-real;100f-real;120"),
        ("SM80 90-virtual 8.0", "80-real;90-virtual"),
    ],
)
def test_cuda_lists_are_read_as_people_write_them(text, cmake):
    assert cuda_for_cmake(parse_cuda(text)) == cmake
    assert parse_cuda(cmake) == parse_cuda(text)


@pytest.mark.parametrize(
    ("target", "before", "first"), [("gfx9-4-generic", (6, 3), (6, 4)), ("gfx1250", (7, 1), (7, 2))]
)
def test_an_amd_target_compiles_from_its_first_release_on(target, before, first):
    span = GfxArch(target).span
    assert [release in span for release in (before, first, (10, 1))] == [False, True, True]


def test_gfx_lists_keep_their_order_and_features():
    parsed = parse_gfx("gfx942:xnack-:sramecc+, GFX90A gfx1100;gfx90a")
    assert AMD.for_cmake(parsed) == "gfx942:sramecc+:xnack-;gfx90a;gfx1100"


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (parse_cuda, "sm_8000", "not a CUDA architecture"),
        (parse_cuda, "gfx942", "not a CUDA architecture"),
        (parse_cuda, "80;$(reboot)", "not a CUDA architecture"),
        (parse_cuda, "8.0a", "starts at sm_90"),
        (parse_cuda, "90f", "starts at sm_100"),
        (parse_cuda, "native", "build machine"),
        (parse_cuda, " ; ", "empty"),
        (parse_gfx, "gfx94200", "Did you mean gfx942"),
        (parse_gfx, "gfx942:xnack", "bad feature"),
        (parse_gfx, "gfx942:", "bad feature"),
        (parse_gfx, "gfx1100:xnack+", "has no xnack"),
        (parse_gfx, "gfx90a gfx90a:xnack+", "cannot share a binary"),
    ],
)
def test_a_bad_list_is_refused_with_its_cause(parse, text, message):
    with pytest.raises(BadInput, match=message):
        parse(text)


@pytest.mark.parametrize(
    ("generic", "gpu", "runs"),
    [
        ("gfx11-generic", "gfx1154", True),
        ("gfx11-generic", "gfx1170", False),
        ("gfx11-7-generic", "gfx1172", True),
        ("gfx12-generic", "gfx1250", False),
        ("gfx12-5-generic", "gfx1251", True),
        ("gfx13-generic", "gfx1310", True),
    ],
)
def test_generic_code_runs_on_the_members_of_its_family_alone(generic, gpu, runs):
    assert GfxArch(generic).runs_on(GfxArch(gpu)) == runs

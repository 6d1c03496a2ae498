"""The choice among a back end's toolkits."""

import pytest

from gpuforge.builders.shims import write_package
from gpuforge.conda.channel import Channel
from gpuforge.init.requirements import Requirement
from gpuforge.init.toolkits import variants_to_probe, without_unsupplied
from tests.gpuforge.drafts import draft_of

ROCM_7 = ("hip-clang_linux-64", "hip-runtime-amd", "hip-devel", "hipcc", "rocm-device-libs", "rocm-core")


def channel_with(folder, packages):
    """Return a channel of empty packages, each given as its name, version and requirements."""
    channel = Channel(folder / "channel")
    channel.sync()
    for name, version, *depends in packages:
        index = {"name": name, "version": version, "build": "0", "build_number": 0, "subdir": "linux-64"}
        write_package(path := folder / f"{name}-{version}-0.tar.bz2", index | {"depends": depends}, {})
        channel.add(path)
    return [channel.folder.as_uri()]


@pytest.mark.parametrize(("names", "probed"), [(ROCM_7, "rocm72"), (ROCM_7[1:], "rocm63")])
def test_the_newest_rocm_that_the_channels_have_whole_is_probed(tmp_path, names, probed):
    channels = channel_with(tmp_path, [(name, "7.2.1") for name in names])
    variants = draft_of(tmp_path, ["cpu", "cuda", "rocm"]).variants
    assert list(variants_to_probe(variants, channels)) == [probed, "cpu", "cuda129"]


@pytest.mark.parametrize(("library", "kept"), [("rccl", ["rocm72"]), ("rocprim", ["rocm63", "rocm72"])])
def test_a_rocm_for_which_a_library_is_not_packaged_gets_no_variant(tmp_path, library, kept):
    runtimes = [("hip-runtime-amd", "6.3.3"), ("hip-runtime-amd", "7.2.1")]
    libraries = [("rccl", "7.2.1", "hip-runtime-amd 7.*"), ("rocprim", "7.2.1")]
    channels, notes = channel_with(tmp_path, runtimes + libraries), []
    draft = draft_of(tmp_path, ["rocm"], requirements={"": [Requirement(library, "rocm")]})
    variants = without_unsupplied(draft, {"rocm72": draft.variants["rocm72"]}, channels, notes).variants
    assert list(variants) == kept
    assert ("variant_optional" in variants["rocm72"]) == (not notes) == (len(kept) == 2)

import json

import pytest
import yaml

from gpuforge.conda.channel import Channel
from gpuforge.conda.package import read_info
from gpuforge.util.cache import download_cache
from tests.support import DIST, GPUFORGE, ROOT, copy_checkout, matching, run


@pytest.mark.slow
@pytest.mark.extended
def test_another_checkout_with_no_compiler_cache_gives_the_same_bytes(tmp_path):
    """dist/ is the first build."""
    checkout = copy_checkout(tmp_path / "another/checkout")
    env = {
        "GPUFORGE_CACHE": str(tmp_path / "cache"),
        "RATTLER_CACHE_DIR": str(download_cache()),
        "CCACHE_DIR": str(tmp_path / "empty"),
        "TZ": "Asia/Tokyo",
    }
    (plugin,) = DIST.glob("*/moeferry-cuda-*-cuda130_*.conda")
    run(*GPUFORGE, "build", plugin.stem, "gpuforge", "-C", checkout, cwd=ROOT, env=env)

    again = Channel(checkout / "dist").packages
    assert {package.index["name"] for package in again.values()} == {
        "libmoeferry",
        "moeferry-core",
        "moeferry-cuda",
        "gpuforge",
    }
    for key, package in again.items():
        assert package.path.read_bytes() == (DIST / key).read_bytes(), key


@pytest.mark.slow
def test_every_package_holds_the_licence_itself_and_not_a_link():
    for package in matching(DIST, "*/*.conda"):
        assert read_info(package, ["licenses/LICENSE"]) == {
            "licenses/LICENSE": (ROOT / "LICENSE").read_bytes()
        }


@pytest.mark.slow
def test_a_package_records_its_sources_and_exact_build_dependencies():
    package = next(DIST.glob("*/moeferry-cuda-*-cuda130_*"))
    info = read_info(package, ["about.json", "recipe/rendered_recipe.yaml"])
    assert "src/gpu/plugin.cu" in json.loads(json.loads(info["about.json"])["extra"]["gpuforge"])["sources"]
    resolved = yaml.safe_load(info["recipe/rendered_recipe.yaml"])["finalized_dependencies"]["build"][
        "resolved"
    ]
    nvcc = next(record for record in resolved if record["name"] == "cuda-nvcc-tools")
    assert str(nvcc["version"]).startswith("13.0.") and len(nvcc["sha256"]) == 64

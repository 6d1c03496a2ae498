import yaml

from tests.support import GPUFORGE, ROOT, run


def test_the_version_is_that_of_the_package():
    version = yaml.safe_load((ROOT / "recipe/recipe.yaml").read_text())["context"]["version"]
    assert run(*GPUFORGE, "--version", cwd=ROOT).stdout == f"gpuforge {version}\n"

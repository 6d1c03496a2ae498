import pytest

from gpuforge.audit.budgets import load_budgets
from gpuforge.conda.channel import Channel
from gpuforge.errors import BadInput


def budgets(tmp_path, text):
    (tmp_path / "gpuforge.toml").write_text(text)
    return load_budgets(tmp_path / "gpuforge.toml")


@pytest.mark.parametrize(("size", "count"), [("200 MB", 200_000_000), ("1.5GiB", 3 << 29), ("7 b", 7)])
def test_a_size_has_a_unit(tmp_path, size, count):
    assert budgets(tmp_path, f'[size_budget]\n"lib*" = "{size}"') == {"lib*": count}


@pytest.mark.parametrize(
    "text", ['size_budget = "1 MB"', "[size_budget]\na = 200", '[size_budget]\na = "1,5 GB"']
)
def test_what_is_no_size_is_refused(tmp_path, text):
    with pytest.raises(BadInput, match="budget"):
        budgets(tmp_path, text)


def test_the_gate_holds_the_budget(toy):
    toy.write("gpuforge.toml", '[size_budget]\n"toy-*" = "1 MB"\ntoy-tool = "1 kB"\n')
    assert "error size-budget" in toy.run("build", "toy-tool", status=1).stderr
    assert [package.index["name"] for package in Channel(toy.dist).packages.values()] == ["toy-base"]


def test_the_budget_counts_what_finalizing_adds(toy):
    toy.run("build", "toy-base")
    (package,) = Channel(toy.dist).packages.values()
    toy.write("gpuforge.toml", f'[size_budget]\ntoy-base = "{package.path.stat().st_size - 100} B"\n')
    assert "error size-budget" in toy.run("build", "toy-base", "--force", status=1).stderr

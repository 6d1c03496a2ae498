import pytest

from gpuforge import api
from gpuforge.util.nesting import MAX_DEPTH, check_yaml, load_json
from gpuforge.util.toml import read_toml


def nested(depth):
    return "[" * depth + "]" * depth


def aliases(levels, width):
    lines = (f"a{level + 1}: &a{level + 1} [{f'*a{level}, ' * width}]" for level in range(levels))
    return "\n".join(["a0: &a0 x", *lines])


YAML = {
    "brackets": f"k: {nested(100_000)}",
    "dashes": "k:\n" + "- " * 3000 + "x",
    "bomb": aliases(12, 9),
    "chain": aliases(3000, 1),
    "loop": "k: &k [*k]",
}
TOML = {
    "arrays": f"k = {nested(100_000)}",
    "fewer": f"k = {nested(150)}",
    "tables": "k = " + "{a=" * 3000 + "1" + "}" * 3000,
    "key": "a." * 200_000 + "a = 1",
    "heading": "[" + "'a'." * 200_000 + "a]",
}


@pytest.mark.parametrize("kind", YAML)
@pytest.mark.parametrize(
    "name", ["variants/cpu.yaml", "recipe/conda_build_config.yaml", "recipe/recipe.yaml", "recipe/meta.yaml"]
)
def test_yaml_past_a_limit_is_refused(toy, name, kind):
    toy.write(name, ('{% set a = [\n"b"] %}\nname: {{ a }}-{{ a }}\n' if "meta" in name else "") + YAML[kind])
    recipes = [toy.root / name] if "meta" in name else []
    with pytest.raises(api.BadInput, match=rf"{name}:\d+: .* over the limit"):
        api.matrix(toy.root, recipes=recipes)


@pytest.mark.parametrize("kind", TOML)
@pytest.mark.parametrize("name", ["gpuforge.toml", "variants/machines.toml", "pyproject.toml"])
def test_toml_past_the_limit_is_refused(toy, name, kind):
    toy.write(name, TOML[kind])
    with pytest.raises(api.BadInput, match=f"{name}: it is nested over the limit"):
        api.init(toy.root) if name == "pyproject.toml" else api.verify(project=toy.root)


def test_each_format_has_the_same_limit(tmp_path):
    def read_as_toml(text):
        (tmp_path / "a.toml").write_text(f"k = {text[1:-1]}")
        return read_toml(tmp_path / "a.toml", "a.toml")

    for read in (lambda text: check_yaml(text, "a.yaml"), load_json, read_as_toml):
        read(nested(MAX_DEPTH))
        with pytest.raises((api.BadInput, ValueError), match="over the limit of 100 levels"):
            read(nested(MAX_DEPTH + 1))

from gpuforge.conda.channel import Channel
from tests.gpuforge.binaries import conda
from tests.support import indexed


def versions(toy):
    return sorted("-".join(name.split("-")[1:3]) for name in indexed(toy.dist))


def test_an_old_version_stays_while_a_package_that_stays_needs_it(toy):
    pin = "- ${{ pin_subpackage('toy-base', upper_bound='x.x') }}"
    toy.edit("recipe/recipe.yaml", "- toy-base\n        - __cuda", pin)
    toy.build()
    toy.edit("recipe/recipe.yaml", '"1.0"', '"1.1"')
    toy.build("cuda129")
    assert versions(toy) == ["base-1.0", "base-1.1", "gpu-1.0", "gpu-1.1", "tool-1.1"]
    toy.build("cuda130")
    assert versions(toy) == ["base-1.1", "gpu-1.1", "gpu-1.1", "tool-1.1"]


def test_another_projects_packages_in_a_shared_channel_stay(built):
    before = indexed(built.dist)
    built.write("recipe/recipe.yaml", "package: {name: other, version: '1'}")
    assert built.build() == {"other": "built"}
    assert set(before) < set(indexed(built.dist))


def test_matrix_says_what_a_build_would_remove(built):
    (built.root / "variants/cuda130.yaml").unlink()
    assert "will remove linux-64/toy-gpu-1.0-cuda130" in built.run("matrix").stdout


def test_a_project_with_a_package_of_the_same_name_removes_nothing_of_anothers(built):
    before = indexed(built.dist)
    built.write("recipe/recipe.yaml", "package: {name: toy-base, version: '2'}")
    built.build()
    assert set(before) < set(indexed(built.dist))


def test_another_projects_file_of_the_same_name_is_replaced_only_by_force(built):
    build = built.report("matrix")["toy-base"]["build"]
    built.write(
        "recipe/recipe.yaml", f"package: {{name: toy-base, version: '1.0'}}\nbuild: {{string: {build}}}"
    )
    assert "from another project, toy" in built.run("build", status=1).stderr
    assert built.build("--force") == {"toy-base": "built"}


def test_a_full_build_keeps_a_dropped_variant_that_another_package_needs(built, tmp_path):
    Channel(built.dist).add(conda({}, "app", ["toy-gpu * cuda130*"], folder=tmp_path))
    before = indexed(built.dist)
    (built.root / "variants/cuda130.yaml").unlink()
    assert "will remove" not in built.run("matrix").stdout
    built.build()
    assert indexed(built.dist) == before


def test_a_dropped_output_is_still_known_as_the_projects_own(built):
    text = (built.root / "recipe/recipe.yaml").read_text()
    built.write("recipe/recipe.yaml", text[: text.index("  - package:\n      name: toy-gpu")])
    built.build()
    assert versions(built) == ["base-1.0", "tool-1.0"]


def test_two_projects_whose_names_come_from_one_expression_are_told_apart(toy):
    recipe = """
context: {name: NAME}
recipe: {name: '${{ "proj-" ~ name | lower }}', version: '1'}
outputs:
  - package: {name: '${{ name }}'}
    requirements: {run: [__unix]}
"""
    for name in ("first", "second"):
        toy.write("recipe/recipe.yaml", recipe.replace("NAME", name))
        toy.build()
    assert sorted(package.build_record.project for package in Channel(toy.dist).packages.values()) == [
        "proj-first",
        "proj-second",
    ]


def test_force_replaces_another_projects_file_only_where_it_is_selected(built):
    text = (built.root / "recipe/recipe.yaml").read_text()
    text = text[: text.index("  - package:\n      name: toy-gpu")].replace("name: toy\n", "name: other\n")
    built.write("recipe/recipe.yaml", text)
    assert "toy-base" in built.run("build", "--force", "toy-tool", status=1).stderr

"""An edit adds its own lines to a recipe, and changes no other."""

import pytest
import yaml

from gpuforge.recipes.recipe_edits import RecipeText
from gpuforge.recipes.yaml_text import CannotEdit, with_added

OUTPUTS = """context:
  name: x
outputs:
  - staging:
      name: compiled
  - package:
      name: ${{ name }}
    requirements:
      host:
        - a  # why
        - if: backend == "cuda"
          then:
            - b

      # What users get.
      run:
      - c
  - package:
      name: ${{ name }}-tools
    inherit: compiled
    build:
      script: |
        make

"""
META = """{% set name = "x" %}
package:
  name: {{ name }}-split
requirements:
  host:
    - a {{ version }}  # [linux]
outputs:
  - name: {{ name|lower }}
    script: install.sh
  - name: lib{{ name }}
"""
CONDITIONAL = "requirements:\n  host:\n    {% if gpu %}\n    - a\n    {% endif %}\n"


def after(text, line, added):
    assert text.count(line) == 1
    return text.replace(line, line + added)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("text", "package", "change", "line", "added"),
    [
        (OUTPUTS, "x", ("host", "new"), "- b\n", "        - new\n"),
        (OUTPUTS, "x", ("host", "new", "cuda", False), "- b\n", "            - new\n"),
        (OUTPUTS, "x", ("run", "new 1.*"), "- c\n", "      - new 1.*\n"),
        (OUTPUTS, "x", ("build", "new"), "- c\n", "      build:\n        - new\n"),
        (
            OUTPUTS,
            "x",
            ("run", "new", "rocm", False),
            "- c\n",
            '      - if: rocm_version != "None"\n        then:\n          - new\n',
        ),
        (OUTPUTS, "x-tools", ("run", "new"), "make\n", "    requirements:\n      run:\n        - new\n"),
        (
            OUTPUTS,
            "x-tools",
            ("host", "new"),
            "name: compiled\n",
            "    requirements:\n      host:\n        - new\n",
        ),
        (
            "requirements:\n  build: &same\n    - a\n  host: *same\n",
            "x",
            ("host", "new"),
            "- a\n",
            "    - new\n",
        ),
        (CONDITIONAL, "x", ("host", "new"), "host:\n", "    - new\n"),
        ("requirements:\n  host:  # none yet\n", "x", ("host", "new"), "yet\n", "    - new\n"),
        (
            META,
            "libx",
            ("host", "new", "cuda", False),
            "[linux]\n",
            '    - new  # [cuda_compiler_version != "None"]\n',
        ),
        (META, "x", ("host", "new"), "install.sh\n", "    requirements:\n      host:\n        - new\n"),
    ],
)
def test_a_requirement_goes_where_it_belongs(text, package, change, line, added, newline):
    recipe = RecipeText(text.replace("\n", newline), package, "{%" in text)
    assert recipe.with_requirement(*change) == after(text, line, added).replace("\n", newline)


@pytest.mark.parametrize(
    ("text", "host"),
    [
        ("requirements: {host: [a, b,]}", ["a", "b", "new"]),
        ("requirements: {host: []}", ["new"]),
        ("{about: {}}", ["new"]),
    ],
)
def test_flow_style_stays_flow_style(text, host):
    edited = RecipeText(text, "x", False).with_requirement("host", "new")
    assert yaml.safe_load(edited)["requirements"]["host"] == host and "\n" not in edited


def test_a_variable_is_added_and_extended_but_never_replaced():
    text = RecipeText("build:\n  script:\n    file: b.sh\n", "x", False).with_word_added("FLAGS", "-a")
    text = RecipeText(text, "x", False).with_word_added("FLAGS", "-b")
    assert yaml.safe_load(text)["build"]["script"] == {"file": "b.sh", "env": {"FLAGS": "-a -b"}}
    with pytest.raises(CannotEdit):
        RecipeText(text, "x", False).with_variable("FLAGS", "other")


def test_a_package_is_renamed_only_in_requirements():
    text = 'about: {summary: a-b}\nrequirements:\n  run: ["a-b >=1", a-bc]\n'
    assert RecipeText(text, "x", False).with_package_renamed("a-b", "a_b") == text.replace('"a-b', '"a_b')


@pytest.mark.parametrize(
    ("text", "edited"),
    [
        ("", "env:\n  # why\n  B: b\n"),
        ("env:\n    A:   a  # mine\n# end\n", "env:\n    A:   a  # mine\n    # why\n    B: b\n# end\n"),
        ("env: {A:   a}  # mine\n", 'env: {A:   a, "B": "b"}  # mine\n'),
    ],
)
def test_an_addition_takes_the_style_of_its_place(text, edited):
    assert with_added(text, ["env"], "# why\nB: b\n") == edited


@pytest.mark.parametrize("text", ["requirements: {host: [a]}", "requirements:\n  host: a\n", "[", "- a"])
def test_a_recipe_with_no_place_for_a_selector_is_refused(text):
    with pytest.raises(CannotEdit):
        RecipeText(text, "x", True).with_requirement("host", "new", "cuda", everywhere=False)


def test_a_variable_that_looks_like_a_number_stays_text():
    text = RecipeText("about: {}\n", "x", False).with_variable("RELEASE", "6.10")
    assert yaml.safe_load(text)["build"]["script"]["env"] == {"RELEASE": "6.10"}


def test_a_toolkits_package_goes_only_to_the_variants_that_have_no_sdk():
    recipe = OUTPUTS.replace('backend == "cuda"', 'backend == "rocm" and not sdk')
    edited = RecipeText(recipe, "x", False).with_requirement("host", "rccl", "rocm", everywhere=False)
    assert edited == recipe.replace("            - b\n", "            - b\n            - rccl\n")

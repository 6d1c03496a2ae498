"""`init --override`, which moves the project's pins or leaves requirements out."""

import pytest

from gpuforge import api
from gpuforge.errors import BadInput
from gpuforge.init.options import InitOptions
from gpuforge.init.overrides import overridden, parse_overrides, unused_overrides
from gpuforge.init.pypi import build_specs, conda_specs, parse_requirements
from gpuforge.init.python import PythonPackage
from gpuforge.init.record import InitRecord, laid_over, read_record
from gpuforge.init.requirements import Requirement
from gpuforge.plan.builds import make_plan
from gpuforge.project import Project
from tests.gpuforge.drafts import draft_of
from tests.support import write_files

ONLY_OLD = '${{{{ "{}" if match(python, "3.11.*") }}}}'


@pytest.mark.parametrize(
    ("flag", "before", "after"),
    [
        ("frob 1.10.*", ["frob ==1.3", "frobnicate ==1"], ["frob 1.10.*", "frobnicate ==1"]),
        ("frob>=2,<3", ["frob"], ["frob >=2,<3"]),
        ("frob=2", ["frob ==1"], ["frob 2.*"]),
        ("frob", ["frob ==1", "frob <2"], ["frob"]),
        ("Pip_Only=none", ["pip-only ==1", "numpy"], ["numpy"]),
        ("nlohmann_json 3.11.*", ["nlohmann_json"], ["nlohmann_json 3.11.*"]),
        ("torch>=2.4", ["pytorch ==2.1", "pytorch * cuda*"], ["pytorch >=2.4", "pytorch * cuda*"]),
        ("frob>=2", [ONLY_OLD.format("frob ==1")], [ONLY_OLD.format("frob >=2")]),
        ("frob == None", [ONLY_OLD.format("frob ==1")], []),
        ("mpi=none", ["${{ mpi }}"], []),
    ],
)
def test_a_requirement_gets_the_new_bounds_or_goes(flag, before, after):
    assert overridden(before, parse_overrides([flag])) == after


@pytest.mark.parametrize(
    "flag", ["", ">=2", "frob numpy", "frob,numpy", "frob=non", "frob >=1,", "python=3.9"]
)
def test_what_is_no_requirement_is_refused(flag, tmp_path):
    with pytest.raises(BadInput, match="--override"):
        api.init(tmp_path, overrides=[flag])


def test_it_reaches_every_section_of_the_recipe(tmp_path):
    draft = draft_of(
        tmp_path,
        python=PythonPackage(constraints=["extra ==1"]),
        requirements={"": [Requirement("python"), Requirement("frob ==1"), Requirement("gone ==1")]},
        run={"": ["frob ==1"], "cpu": ["gone ==1"]},
        overrides=parse_overrides(["frob 2.*", "gone=none", "extra>=1", "cmake<4", "typo=none"]),
    )
    write_files(tmp_path, draft.files())
    output = make_plan(Project(tmp_path, tmp_path / "dist")).builds[0].output
    assert "cmake <4" in output.build_specs and "frob 2.*" in output.host_specs
    assert list(output.run_requirements) == ["frob 2.*"]
    assert output.recipe["requirements"]["run_constraints"] == ["extra >=1"]
    assert "gone" not in (tmp_path / "recipe/recipe.yaml").read_text()
    assert unused_overrides(draft.asked_specs, draft.overrides) == ["typo"]


def test_an_update_keeps_earlier_overrides_under_the_new_ones(tmp_path):
    record = InitRecord("recipe", InitOptions(overrides=parse_overrides(["frob 2.*", "gone=none"])))
    write_files(tmp_path, {record.path: record.dumps()})
    options = laid_over(read_record(tmp_path, "recipe").options, InitOptions(overrides={"frob": ""}))
    assert overridden(["frob ==1", "gone"], options.overrides) == ["frob"]


def test_a_build_tool_is_no_host_package_but_stays_a_run_requirement():
    assert build_specs(["ninja", "cmake>=3", "cython"], ["3.13"], []) == ["cython"]
    assert conda_specs(parse_requirements(["ninja"], []), ["3.13"], []) == ["ninja"]

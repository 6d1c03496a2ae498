"""Each verb, as a program calls it."""

import dataclasses
import inspect
import pickle
import shutil
import sys
import typing

import pytest

from gpuforge import api
from tests.support import ROOT, indexed, run


@pytest.fixture
def project(toy, monkeypatch, capfd):
    """Give the toy to call the API on, and check afterwards that nothing was printed."""
    for name in ("GPUFORGE_CACHE", "RATTLER_CACHE_DIR"):
        monkeypatch.setenv(name, toy.env[name])
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    yield toy
    assert capfd.readouterr() == ("", "")


def assert_frozen(value):
    """Check that nothing in a result can be changed, at any depth."""
    assert not isinstance(value, list | dict | set)
    if dataclasses.is_dataclass(value):
        assert type(value).__name__ in api.__all__ and value.__dataclass_params__.frozen
        for field in dataclasses.fields(value):
            assert_frozen(getattr(value, field.name))
    elif isinstance(value, tuple):
        for item in value:
            assert_frozen(item)


def test_a_verb_is_imported_only_when_it_is_used():
    code = "import sys; from gpuforge import api; print(*sys.modules); from gpuforge.api import *"
    loaded = run(sys.executable, "-c", code, cwd=ROOT).stdout.split()
    assert "gpuforge.api" in loaded and not {"gpuforge.build", "gpuforge.audit", "rattler"} & set(loaded)


def test_the_annotations_of_every_function_can_be_resolved():
    code = "import inspect, typing; from gpuforge import api\n"
    code += "for _, f in inspect.getmembers(api, inspect.isfunction): typing.get_type_hints(f)"
    run(sys.executable, "-c", code, cwd=ROOT)
    assert typing.get_type_hints(api.audit)["return"] is api.Audit


def test_a_project_goes_from_stale_to_published(project, tmp_path):
    upstream = project.upstream
    before = api.matrix(project.root, channels=upstream)
    assert {row.state for row in before.builds} == {"stale"}

    events = []
    report = api.build(project.root, channels=upstream, on_event=events.append)
    assert report.ok and [build.id for build in report.builds] == [row.id for row in before.builds]
    assert events[0] == api.Planned(stale=4)
    assert sum(isinstance(event, api.Finished) for event in events) == 4

    audit = api.audit(project.dist, offline=True)
    assert audit.ok and {package.name for package in audit.packages} == {"toy-base", "toy-tool", "toy-gpu"}

    # The solver must not answer from what it read of the channel while the packages were still arriving.
    assert api.verify("toy-gpu=*=cuda130*", gpu="h100", driver=13.0, channels=project.dist.as_uri()).ok
    assert api.verify(
        "toy-gpu=*=cuda129*", gpu=["h100", "v100"], driver="12.9", channels=project.dist.as_uri()
    ).ok

    release = api.publish(tmp_path / "channel", project=project.root, channels=upstream)
    assert [package.new for package in release.packages] == [True] * 4
    assert indexed(tmp_path / "channel") == indexed(project.dist)

    for result in (before, report, audit, release, *events):
        assert_frozen(result)
        assert pickle.loads(pickle.dumps(result)) == result and dataclasses.asdict(result)


def test_an_audit_of_nothing_is_no_pass():
    with pytest.raises(api.BadInput, match="nothing to audit"):
        api.audit([])


def test_a_failed_build_is_a_result_and_bad_input_an_exception(project):
    project.edit("recipe/base.sh", "echo", "echo 'it went wrong'; exit 1\necho")
    report = api.build(project.root, "toy-base", channels=str(project.upstream))
    assert not report.ok and "it went wrong" in report.builds[0].log.read_text()
    with pytest.raises(api.BadInput, match="toy-bsae"):
        api.build(project.root, "toy-bsae", channels=str(project.upstream))


@pytest.mark.slow
def test_init_says_what_it_wrote(tmp_path, capfd):
    root = shutil.copytree(ROOT / "examples/heat", tmp_path / "heat")
    result = api.init(root, backends="cuda", defines={"FAST": "ON"})
    assert (result.found.name, result.found.backends) == ("heat", ("cuda",))
    assert "-DFAST=ON" in (root / "recipe/build.sh").read_text()
    assert api.init(root).written == ()
    assert_frozen(result)
    assert capfd.readouterr() == ("", "")


def test_ci_says_what_it_wrote(project):
    workflow = api.ci(project.root, check=True)
    assert (workflow.ok, workflow.state) == (False, "missing")
    assert api.ci(project.root).written and api.ci(project.root, check=True).ok
    jobs = api.ci_jobs(project.root, channels=str(project.upstream))
    assert jobs == api.CiJobs(shared=("toy-base", "toy-tool"), variants=("cpu", "cuda129", "cuda130"))
    for value in (workflow, jobs):
        assert_frozen(value)


def test_verify_and_doctor_take_a_described_machine(project, built):
    channels = built.dist.as_uri()
    solved = api.verify("toy-gpu", gpu="h100", driver="12.9", channels=channels)
    assert solved.ok and "toy-base" in {package.name for package in solved.results[0].packages}
    unsolved = api.verify("toy-gpu", gpu="none", channels=channels)
    assert (unsolved.ok, unsolved.results[0].verdict) == (False, "unsolvable")

    diagnosis = api.doctor(gpu="h100", driver="550.54")
    assert (diagnosis.machine.gpus, diagnosis.machine.driver) == (("sm_90",), "12.4")
    for result in (solved, diagnosis):
        assert_frozen(result)


def test_every_function_has_a_docstring_for_the_reference():
    assert all(inspect.getdoc(getattr(api, name)) for name in api.__all__ if name.islower())

"""`init --update` and `init --new`."""

import json
import re

import pytest

from gpuforge import api
from gpuforge.errors import BadInput
from gpuforge.init.drafting import _given_settings
from gpuforge.init.merge import is_broken, merge
from gpuforge.init.options import InitOptions
from gpuforge.init.record import InitRecord, channels_laid_over, laid_over, read_record
from gpuforge.init.update import merged_changes
from gpuforge.plan.recipe_files import outdated_helpers
from gpuforge.project import Project, open_project
from gpuforge.util import secrets
from gpuforge.util.settings import read_settings
from tests.gpuforge.drafts import draft_of
from tests.support import GPUFORGE, ROOT, extended, run, write_files

RECORD = "variants/.init-recipe.json"


def release(folder, version, requirements=()):
    setup = (
        f"setup(name='twice', version='{version}', packages=['twice'], install_requires={[*requirements]})"
    )
    return write_files(
        folder, {"setup.py": f"from setuptools import setup\n{setup}", "twice/__init__.py": ""}
    )


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.slow
def test_an_update_follows_the_release_and_keeps_flags_edits_and_secrets(tmp_path):
    recipe = release(tmp_path, "1.0") / "recipe/recipe.yaml"
    api.init(tmp_path, name="double", environment={"MY_TOKEN": "it's hunter2"})
    assert "--update" in api.init(tmp_path).notes[-1]
    edit(recipe, "        - ccache\n", "        - ccache\n        - bison\n")
    release(tmp_path, "1.1", ["attrs"])
    result = api.init(tmp_path, update=True, host=["zlib"])
    assert result.ok and '-  version: "1.0"\n+  version: "1.1"\n' in result.diff
    assert all(word in recipe.read_text() for word in ("double", "bison", "attrs", "zlib"))
    assert "hunter2" in (tmp_path / "recipe/build.sh").read_text()
    assert "hunter2" not in (tmp_path / RECORD).read_text()

    edit(recipe, '"1.1"', '"1.1.post1"')
    release(tmp_path, "1.2", ["attrs"])
    report = json.loads(run(*GPUFORGE, "init", "--update", "--json", "-C", tmp_path, status=1).stdout)
    assert report["conflicts"] == ["recipe/recipe.yaml"]
    assert all(word in recipe.read_text() for word in ("1.1.post1", '"1.2"', "zlib"))


@pytest.mark.slow
def test_a_draft_with_no_record_gets_new_helpers_and_loses_nothing(tmp_path):
    api.init(release(tmp_path, "1.0"))
    (tmp_path / RECORD).unlink()
    project, wrapper = Project(tmp_path, tmp_path / "dist"), tmp_path / "recipe/compiler.sh"
    current = wrapper.read_text()
    wrapper.write_text(f"{current}# mine\n")
    assert not [*outdated_helpers(project)]
    earlier = re.sub(r"# Helper version.*", "# mine", current)
    wrapper.write_text(earlier)
    assert "gpuforge init --update" in next(outdated_helpers(project))
    edit(tmp_path / "recipe/recipe.yaml", "- ccache", "- ccache  # mine")

    assert api.init(release(tmp_path, "1.1"), update=True).ok
    assert wrapper.read_text() == current and wrapper.with_suffix(".sh.old").read_text() == earlier
    assert all(word in (tmp_path / "recipe/recipe.yaml").read_text() for word in ('"1.1"', "# mine"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("own", "folder"), [extended("conda/twice", "recipe"), ("recipe", "gpuforge-recipe")]
)
def test_a_new_draft_goes_beside_the_projects_recipe(tmp_path, own, folder):
    mine = {f"{own}/meta.yaml": "package: {name: mine, version: '1'}\n", f"{own}/build.sh": "true\n"}
    write_files(release(tmp_path, "1.0"), mine)
    with pytest.raises(BadInput, match="init --new"):
        api.init(tmp_path, update=True)
    result = api.init(tmp_path, new=True)
    assert f"{folder}/recipe.yaml" in result.written
    assert all((tmp_path / name).read_text() == text for name, text in mine.items())
    options = result.build_command.split()[3:]
    listed = run(*GPUFORGE, "matrix", "--json", *options, cwd=tmp_path, env={"PYTHONPATH": ROOT}).stdout
    assert '"twice"' in listed and '"mine"' not in listed


def test_only_unedited_files_are_removed_and_deleted_ones_stay_so(tmp_path):
    record = InitRecord("recipe", files={"plain": "a", "edited": "a", "deleted": "a"})
    write_files(tmp_path, {"plain": "a", "edited": "b", "own": "b"})
    changes = merged_changes(tmp_path, {"deleted": "c", "own": "c", "added": "c"}, record)
    assert changes.texts == {"plain": None, "added": "c"} and "edited" in changes.notes[0]


@pytest.mark.parametrize(
    ("edited", "new", "merged"),
    [
        ("a b", "a c", "a b c"),
        ("a b", "a>1", "b a>1"),
        ("a b c", "a c d", "a b c d"),
        ("a>1", "a>2", None),
        ("a b>1", "a b>2", None),
        ("", "a>2", None),
    ],
)
def test_requirements_conflict_only_over_the_same_package(edited, new, merged):
    def listed(items):
        return "host:\n" + "".join(f"  - {item}\n" for item in items.split())

    result = merge(listed(edited), listed("a"), listed(new))
    assert is_broken("recipe.yaml", result) if merged is None else result == listed(merged)


def test_a_clean_merge_that_repeats_a_key_is_a_conflict():
    base = "a: 1\nb: 2\nc: 3\n"
    assert is_broken("recipe.yaml", merge(f"run: x\n{base}", base, f"{base}run: y\n"))


def test_new_flags_are_laid_over_the_recorded_ones(tmp_path):
    record = InitRecord("recipe", InitOptions(name="x", defines={"A": "1", "B": "1"}, host=("zlib",)))
    write_files(tmp_path, {RECORD: record.dumps()})
    options = laid_over(
        read_record(tmp_path, "recipe").options, InitOptions(defines={"B": "2"}, host=("fmt",))
    )
    assert options == InitOptions(name="x", defines={"A": "1", "B": "2"}, host=("zlib", "fmt"))


@pytest.mark.parametrize(
    ("text", "message"), [("[]", "damaged"), ("{", "damaged"), ('{"schema": 9}', "newer")]
)
def test_a_record_that_cannot_be_read_is_refused(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        read_record(write_files(tmp_path, {RECORD: text}), "recipe")


@pytest.fixture
def probed_channels(tmp_path, monkeypatch):
    """Make project/, have `init` draft it with no probe, and give the channels that each draft got."""
    probed = []

    def draft_recipe(root, pyproject, options, channels, notes, project):
        probed.append(channels)
        return draft_of(root, settings=_given_settings(options, ["cmake"]))

    write_files(tmp_path, {"project/CMakeLists.txt": ""})
    monkeypatch.setattr("gpuforge.init.files.draft_recipe", draft_recipe)
    monkeypatch.setattr(secrets, "_replacements", {})
    return probed


def test_an_update_keeps_the_channels_and_puts_new_ones_first(tmp_path, probed_channels, monkeypatch):
    write_files(tmp_path, {"old/dist/noarch/repodata.json": "{}"})
    monkeypatch.chdir(tmp_path)
    api.init("project", channels=["old/dist"])
    monkeypatch.chdir(tmp_path / "old")
    result = api.init("../project", update=True)
    assert probed_channels == [((tmp_path / "old/dist").as_uri(), "conda-forge")] * 2
    assert result.build_command == "gpuforge build --fix"
    assert open_project(tmp_path / "project", None, None, None).channels == probed_channels[0]
    assert open_project(tmp_path / "project", None, ["other"], None).channels == ("other",)
    for _ in range(2):
        api.init("../project", update=True, channels=["http://me:hunter22@127.0.0.1/t/token-123/more"])
        assert probed_channels[-1][0].startswith("http://me:hunter22@")
    recorded = read_record(tmp_path / "project", "recipe").channels
    assert recorded == ("http://127.0.0.1/more", "../old/dist", "conda-forge")
    assert "hunter22" not in (tmp_path / "project" / RECORD).read_text()
    assert read_settings(tmp_path / "project/gpuforge.toml")["channels"] == list(recorded)


def test_an_update_takes_the_channels_as_the_user_has_corrected_them(tmp_path, probed_channels):
    write_files(tmp_path, {"old/noarch/repodata.json": "{}"})
    api.init(tmp_path / "project", channels=[str(tmp_path / "old")])
    (tmp_path / "old").rename(tmp_path / "new")
    settings = tmp_path / "project/gpuforge.toml"
    settings.write_text(settings.read_text().replace("../old", "../new"))
    assert not api.init(tmp_path / "project", update=True).conflicts
    assert probed_channels[-1] == ((tmp_path / "new").as_uri(), "conda-forge")


def test_a_channel_far_from_the_project_keeps_its_whole_path(tmp_path):
    write_files(tmp_path, {"site/noarch/repodata.json": "{}"})
    site = str(tmp_path / "site")
    assert channels_laid_over((), [site], tmp_path / "home/project") == (site, "conda-forge")


def test_channels_that_the_settings_do_not_list_are_in_the_build_command(tmp_path, probed_channels):
    write_files(tmp_path, {"old/noarch/repodata.json": "{}", "project/gpuforge.toml": "sandbox = true\n"})
    result = api.init(tmp_path / "project", channels=[str(tmp_path / "old")])
    assert result.build_command.endswith("--channel=../old --channel=conda-forge")


@pytest.mark.parametrize(
    ("listed", "cause"),
    [('["../gone"]', "is not a conda channel"), ("[1]", "channels is"), ('"conda-forge"', "channels")],
)
def test_bad_channels_in_the_settings_are_named(tmp_path, listed, cause):
    write_files(tmp_path, {"recipe/recipe.yaml": "", "gpuforge.toml": f"channels = {listed}\n"})
    with pytest.raises(BadInput, match=rf"gpuforge\.toml.*{cause}"):
        open_project(tmp_path, None, None, None)


@pytest.mark.parametrize(
    ("flag", "name", "value"),
    [
        ("environment", "MY_TOKEN", "it's {}"),
        ("defines", "cpu:API_KEY", "{}"),
        ("environment", "MIRROR", "https://127.0.0.1/files?token={}"),
    ],
)
def test_no_secret_is_shown_and_a_note_says_where_it_is(tmp_path, probed_channels, flag, name, value):
    project = tmp_path / "project"
    first = api.init(project, **{flag: {name: value.format("hunter2-old")}})
    assert any("build.sh, which gets committed" in note and name[4:] in note for note in first.notes)
    assert "hunter2" not in secrets.redact(f"+ echo {value.format('hunter2-old')}")  # as -v would show it
    for given in ({"OTHER": "1"}, {name: value.format("hunter2-new")}):
        secrets._replacements.clear()  # as in a new process
        result = api.init(project, update=True, **{flag: given})
        assert secrets.MASK in result.diff and "hunter2" not in repr(result)
        assert "hunter2" not in (project / RECORD).read_text()
    assert "hunter2-new" in (project / "recipe/build.sh").read_text()


def test_a_secret_under_a_bad_name_is_not_shown(tmp_path):
    with pytest.raises(BadInput, match=r"'gpu:MY_TOKEN=\*+' is not"):
        api.init(tmp_path, environment={"gpu:MY_TOKEN": "hunter2"})

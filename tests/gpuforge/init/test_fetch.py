"""`init --from`, with releases that are served from this machine."""

import io
import shutil
import tarfile
from pathlib import Path

import pytest
import yaml

from gpuforge import api
from gpuforge.errors import BadInput
from gpuforge.init.record import InitRecord
from gpuforge.init.upstream import Upstream
from gpuforge.pypi.fetch import absolute_spec, fetched, short_name
from gpuforge.recipes.rust import Rust
from gpuforge.util.digest import file_digest
from tests.gpuforge.drafts import draft_of
from tests.server import served
from tests.support import commit_all, create, git, run, write_files

PROJECT = {
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.25)\nproject(twice C)\n"
    "add_library(twice SHARED lib/twice.c)\ninstall(TARGETS twice)\n",
    "LICENSE": "MIT License\n\nPermission is hereby granted, free of charge, to any person\n",
}
LIBRARY = {"twice.c": "int twice(int x) { return 2 * x; }\n"}


@pytest.fixture
def site(tmp_path):
    """Give the folder and the address of a server."""
    (tmp_path / "site").mkdir()
    with served(tmp_path / "site") as url:
        yield tmp_path / "site", url


@pytest.fixture
def repository(tmp_path, site):
    """Give the address of a repository with a submodule, a tag and a later commit."""
    folder, url = site
    library, main = write_files(tmp_path / "library", LIBRARY), write_files(tmp_path / "main", PROJECT)

    def publish(checkout, name):
        git(folder, "clone", "--bare", checkout, name)
        git(folder / name, "update-server-info")

    commit_all(library)
    publish(library, "library.git")
    git(main, "init")
    git(main, "submodule", "add", f"{url}/library.git", "lib")
    commit_all(main)
    git(main, "tag", "-a", "-m", "release", "v1.2")
    git(main, "commit", "--allow-empty", "-m", "later")
    publish(main, "twice.git")
    return f"{url}/twice.git"


def archive(folder, version, kind="gztar"):
    top = write_files(folder / f"twice-{version}", PROJECT)
    write_files(top / "lib", LIBRARY)
    return Path(shutil.make_archive(str(top), kind, folder, top.name))


def source_of(project):
    return yaml.safe_load((project / "recipe/recipe.yaml").read_text())["outputs"][0]["source"]


@pytest.mark.parametrize("kind", ["gztar", "zip"])
def test_an_archive_gets_a_checksum_and_a_url_that_follows_the_version(site, kind):
    folder, url = site
    path = archive(folder, "0.1", kind)  # the server's address has 0.1 too
    with fetched(f"{url}/{path.name}") as release:
        assert release.folder.name == "twice" and (release.folder / "lib/twice.c").exists()
        source = Upstream(**vars(release)).source(release.version)
        assert {key: yaml.safe_load(value) for key, value in source.items()} == {
            "url": f"{url}/{path.name.replace('0.1', '${{ version }}')}",
            "sha256": file_digest(path),
        }
    assert not release.folder.exists()


@pytest.mark.parametrize("form", ["git+{}@v1.2", "{}#v1.2", "twice @ git+{}@v1.2", "{}/releases/tag/v1.2"])
def test_a_tag_is_cloned_with_its_submodules(repository, form):
    with fetched(absolute_spec(form.format(repository))) as release:
        assert (release.url, release.tag, release.version) == (repository, "v1.2", "1.2")
        assert (release.folder / "lib/twice.c").exists()


def test_a_submodule_comes_without_its_history(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    library, main = write_files(tmp_path / "library", LIBRARY), write_files(tmp_path / "main", PROJECT)
    commit_all(library)
    git(library, "commit", "--allow-empty", "-m", "the one that is used")
    git(main, "init")
    git(main, "submodule", "add", library.as_uri(), "lib")
    commit_all(main)
    git(library, "commit", "--allow-empty", "-m", "later")
    with fetched(f"git+{main.as_uri()}") as release:
        assert git(release.folder / "lib", "log", "--format=%s").stdout == "the one that is used\n"


def test_a_message_names_an_archive_by_its_file():
    assert short_name("https://example.com/ab/cd/toy-1%2Bx.tar.gz#sha256=00") == "toy-1+x.tar.gz"
    assert short_name("git+https://me:secret@example.com/toy@v1") == "git+https://example.com/toy@v1"


def test_a_branch_is_pinned_to_its_commit_and_a_wrong_tag_is_refused(repository, tmp_path):
    commit = git(tmp_path / "main", "rev-parse", "HEAD").stdout.strip()
    with fetched(f"git+{repository}#subdirectory=lib") as release:
        assert Upstream(**vars(release)).source("1.2")["rev"] == f'"{commit}"'
        assert release.folder.name == "lib"
    with pytest.raises(BadInput, match=r"latest tags are v1\.2"), fetched(f"{repository}@v3"):
        pass


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["PIP_INDEX_URL", "UV_DEFAULT_INDEX"])
def test_a_requirement_takes_its_sdist_from_the_configured_index(site, monkeypatch, variable):
    folder, url = site
    paths = [archive(folder, version) for version in ("1.0", "1.1", "2.0")]
    links = "".join(f'<a href="/{path.name}#sha256={file_digest(path)}">{path.name}</a>' for path in paths)
    write_files(folder, {"simple/twice/index.html": links})
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    monkeypatch.setenv(variable, f"{url}/simple")
    with fetched("twice[fast]<2") as release:
        assert (release.url, release.version) == (f"{url}/twice-1.1.tar.gz", "1.1")
    with pytest.raises(BadInput, match="found no sdist"), fetched("twice>2"):
        pass


def test_unreadable_settings_of_pip_do_not_lead_to_the_public_index(tmp_path, monkeypatch):
    write_files(tmp_path, {"pip.conf": "index-url = https://example.com/private"})
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    with pytest.raises(BadInput, match=r"pip's settings in /.*pip\.conf"), fetched("twice"):
        pass


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("{}/absent.tar.gz", "404"),
        ("{}/page.tar.gz", "cannot unpack"),
        ("{}/escapes.tar", "outside the destination"),
        ("{}/twice-1.0.tar.gz#sha256=00", "SHA-256"),
        ("{}/twice-1.0.tar.gz#subdirectory=..", "no folder"),
        ("two words", "neither a requirement nor a URL"),
    ],
)
def test_a_bad_source_is_refused_and_nothing_is_written(site, tmp_path, spec, message):
    folder, url = site
    archive(write_files(folder, {"page.tar.gz": "<html>"}), "1.0")
    with tarfile.open(folder / "escapes.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo("../escaped"), io.BytesIO())
    with pytest.raises(BadInput, match=message):
        api.init(tmp_path, source=spec.format(url))
    assert [path.name for path in tmp_path.iterdir()] == ["site"]


@pytest.mark.slow
def test_a_tags_recipe_builds_with_its_submodule_and_follows_another_release(repository, site, tmp_path):
    (project := tmp_path / "packaging").mkdir()
    api.init(project, source=f"git+{repository}@v1.2")
    assert source_of(project)["tag"] == "v${{ version }}"
    assert api.build(project).ok and [*project.glob("dist/*/twice-1.2-*.conda")]
    path = archive(site[0], "1.3")
    assert api.init(project, source=f"{site[1]}/{path.name}", update=True).ok
    assert source_of(project)["sha256"] == file_digest(path)
    assert api.build(project).ok and [*project.glob("dist/*/twice-1.3-*.conda")]


def test_a_release_with_crates_gets_a_source_for_fetched_before_that_is_filled(site, tmp_path):
    with fetched(f"{site[1]}/{archive(site[0], '1.0').name}") as release:
        draft = draft_of(release.folder, rust=Rust(["Cargo.toml"]))
        write_files(tmp_path, draft.files("recipe", Upstream(**vars(release))))
    download, folder = source_of(tmp_path)
    assert "sha256" in download and folder["filter"] == {"include": ["fetched/"]}


@pytest.mark.slow
@pytest.mark.extended
def test_the_probe_and_the_build_of_a_release_get_the_projects_fetched(site, tmp_path):
    download = "include(FetchContent)\nFetchContent_Declare(frob URL http://127.0.0.1:9/frob.zip)\n"
    cmake = f"{PROJECT['CMakeLists.txt']}{download}FetchContent_MakeAvailable(frob)\n"
    top = write_files(site[0] / "twice-1.0", {"LICENSE": PROJECT["LICENSE"], "c/CMakeLists.txt": cmake})
    write_files(top / "c/lib", LIBRARY)
    shutil.make_archive(str(top), "gztar", site[0], top.name)
    project = write_files(tmp_path / "packaging", {"fetched/frob/CMakeLists.txt": "project(frob NONE)"})
    result = api.init(project, source=f"{site[1]}/twice-1.0.tar.gz#subdirectory=c")
    assert not [note for note in result.notes if "frob" in note]
    assert api.build(project).ok


@pytest.mark.slow
@pytest.mark.extended
def test_the_recipes_pass_conda_smithys_linter(repository, site, tmp_path):
    create("micromamba", tmp_path / "linter", "conda-smithy", channels=["conda-forge"])
    setup = "from setuptools import setup\nsetup(name='twice', version='1.0', py_modules=['twice'])\n"
    top = write_files(site[0] / "twice-1.0", {"setup.py": setup, "twice.py": "", "LICENSE": "Ours."})
    sdist = Path(shutil.make_archive(str(top), "gztar", site[0], top.name))
    for name, spec in {"cmake": f"{repository}@v1.2", "python": f"{site[1]}/{sdist.name}"}.items():
        (tmp_path / name).mkdir()
        api.init(tmp_path / name, source=spec)
        run(tmp_path / "linter/bin/conda-smithy", "recipe-lint", tmp_path / name / "recipe")


@pytest.mark.slow
def test_an_sdists_url_has_no_hash_if_the_server_allows_that(site, monkeypatch):
    folder, url = site
    hashed, named = f"packages/ab/cd/{'e' * 60}", "packages/source/t/twice"
    path = archive(folder / hashed, "1.0")
    write_files(folder, {"simple/twice/index.html": f'<a href="/{hashed}/{path.name}">{path.name}</a>'})
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{url}/simple")
    with fetched("twice") as release:
        assert release.url == f"{url}/{hashed}/{path.name}"
    shutil.copytree(folder / hashed, folder / named)
    with fetched("twice") as release:
        assert release.url == f"{url}/{named}/{path.name}"


def test_a_login_or_a_token_is_in_neither_the_recipe_nor_the_record(site):
    folder, url = site
    name = archive(folder, "1.0").name
    spec = f"{url.replace('://', '://me:Pass4Source@')}/{name}?token=Token4Source"
    with fetched(spec) as release:
        assert release.url == f"{url}/{name}"
    assert "4Source" not in InitRecord("recipe", source=spec).dumps()

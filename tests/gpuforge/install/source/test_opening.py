"""What is read from sources before anything is built."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from gpuforge.errors import BadInput
from gpuforge.install.source import open_source
from gpuforge.install.source.metadata import static_metadata
from gpuforge.install.source.needs import Needs, first_needs
from gpuforge.install.source.progress import count_units
from tests.gpuforge.install.built_wheels import new_target
from tests.support import commit_all, git, write_files

COMPILES = {"setup.py": "setup(ext_modules=extensions)"}


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return new_target(tmp_path_factory.mktemp("environment"))


def opened(folder):
    with open_source(str(folder)) as source:
        return source


def test_a_folders_identity_follows_its_sources_and_not_its_products(tmp_path):
    commit_all(write_files(tmp_path, {"setup.py": "", "k.cu": "", ".gitignore": "*.pt\nsiteconf.py\n"}))
    first = opened(tmp_path).identity
    write_files(
        tmp_path, {"build/k.o": "", "weights.pt": "", "env/pyvenv.cfg": "", "a.egg-info/PKG-INFO": ""}
    )
    assert opened(tmp_path).identity == first
    source = opened(write_files(tmp_path, {"siteconf.py": ""}))
    assert Path("siteconf.py") in source.files
    assert len({first, source.identity, opened(write_files(tmp_path, {"k.cu": "//"})).identity}) == 3


def test_a_builds_copy_has_no_login_of_the_repository(tmp_path):
    commit_all(project := write_files(tmp_path / "project", {"setup.py": ""}))
    git(project, "remote", "add", "origin", "https://Token4Repository@example.com/toy")
    copy = opened(project).copy_to(tmp_path / "copy")
    assert git(copy, "remote", "get-url", "origin").stdout == "https://example.com/toy\n"


def test_a_folder_with_no_project_names_those_below_it(tmp_path):
    with pytest.raises(BadInput, match="#subdirectory=python"):
        opened(write_files(tmp_path, {"python/setup.py": ""}))


@pytest.mark.parametrize(
    ("files", "needs"),
    [
        (COMPILES | {"examples/k.cu": ""}, Needs("none")),
        ({"setup.py": "setup(packages=['a'])", "a/for_run_time.cu": ""}, Needs("none")),
        (COMPILES | {"a.c": ""}, Needs("host")),
        (COMPILES | {"a.cpp": "#include <cuda.h>\n#include <curand.h>"}, Needs("gpu", ("libcurand-dev",))),
        (COMPILES | {"k.cu": "", "third_party/a.h": "#include <cudnn.h>"}, Needs("gpu")),
    ],
)
def test_only_the_compilers_that_the_sources_need_are_fetched(tmp_path, target, files, needs):
    assert first_needs(opened(write_files(tmp_path, files)), target) == needs


@pytest.mark.parametrize(
    ("fields", "is_trusted"),
    [("2.1", False), ("2.4\nDynamic: Requires-Dist", False), ("2.4\nDynamic: author", True)],
)
def test_an_sdists_metadata_counts_only_if_it_is_promised(tmp_path, fields, is_trusted):
    text = f"Metadata-Version: {fields}\nName: toy\nVersion: 1\nRequires-Dist: einops\n"
    write_files(tmp_path / "toy-1", {"setup.py": "", "PKG-INFO": text})
    with open_source(shutil.make_archive(str(tmp_path / "toy-1"), "gztar", tmp_path, "toy-1")) as source:
        metadata = static_metadata(source)
        assert (metadata and metadata.requires) == (("einops",) if is_trusted else None)
        assert not static_metadata(replace(source, sha256=""))  # a folder may have been edited since


def test_the_extras_in_pyproject_toml_get_their_markers(tmp_path):
    text = """[project]\nname = "toy"\nversion = "1"\noptional-dependencies.a = ["b; os_name == 'nt'"]"""
    metadata = static_metadata(opened(write_files(tmp_path, {"pyproject.toml": text})))
    assert metadata.requires == ('b; os_name == "nt" and extra == "a"',)


@pytest.mark.parametrize(
    ("log", "counts"),
    [
        (b"gpuforge: 9 units to compile\n[1/2] nvcc", (3, 9)),
        (b"gpuforge: 0 units to compile\n[1/7] nvcc\n[2/7] nvcc", (2, 7)),
        (b"make: nvcc", (3, None)),
    ],
)
def test_units_are_counted_by_the_best_source_there_is(log, counts):
    assert count_units(log, 3) == counts

"""A build into a folder that `publish` has filled."""

import json

import pytest

from gpuforge.conda.channel import PUBLISHED, Channel
from gpuforge.errors import GpuforgeError
from tests.gpuforge.binaries import conda
from tests.support import indexed, matching


@pytest.fixture
def public(built, tmp_path):
    packages = Channel(built.dist).packages
    Channel(tmp_path / "public").release(list(packages.values()), packages)
    return tmp_path / "public"


def test_a_build_keeps_the_release_and_names_what_it_removes(toy, tmp_path):
    def build(version):
        toy.only("true", package={"name": "one", "version": version})
        done = toy.run("build", "-o", public, "--json")
        return json.loads(done.stdout)["removed"], done.stderr

    public = tmp_path / "public"
    build("1")
    Channel(public).release([], Channel(public).packages)
    assert build("2")[0] == []
    (key,), said = build("3")
    assert key.startswith("linux-64/one-2-") and f"removed {key}" in said
    assert [name.split("-")[1] for name in indexed(public)] == ["1", "3"]


@pytest.mark.parametrize("flags", [[], ["--force"]])
def test_a_published_package_is_not_built_over(built, public, flags):
    before = {path: path.read_bytes() for path in public.glob("*/*")}
    if not flags:
        built.edit("src/tool/main.txt", "one", "two")
    said = built.run("build", "-o", public, *flags, status=1).stderr
    assert "is published" in said and "Raise the build number" in said and "building" not in said
    assert {path: path.read_bytes() for path in public.glob("*/*")} == before


def test_a_release_is_known_by_its_bills_of_materials_where_it_has_no_record(built, public):
    (public / PUBLISHED).unlink()
    (path,) = public.glob("*/toy-gpu*cuda130*.conda")
    path.with_name(f"{path.name}.cdx.json").write_text("{}")
    for variant in matching(built.root, "variants/cuda*.yaml"):
        variant.unlink()
    built.build("-o", public)
    assert list(public.glob("*/toy-gpu*.conda")) == [path]
    with pytest.raises(GpuforgeError, match="is published"):
        Channel(public).add(built.dist / "linux-64" / path.name)


def test_a_patched_entry_of_a_release_stays(public):
    path = public / "linux-64/repodata.json"
    path.write_text(patched := path.read_text().replace('"__cuda"', '"__cuda >=12"'))
    Channel(public).sync()
    assert path.read_text() == patched and ">=12" in patched


def test_a_file_that_is_copied_in_with_the_same_size_and_metadata_gets_its_own_checksum(tmp_path):
    channel = Channel(tmp_path / "channel")
    path = channel.add(conda({"file": b"a"}, folder=tmp_path, timestamp=1)).path
    old = path.read_bytes()
    path.write_bytes(old.replace(b'version": 2}', b'version":2 }'))
    assert path.read_bytes() != old and path.stat().st_size == len(old)
    Channel(channel.folder).sync()
    assert indexed(channel.folder) == [path.name]

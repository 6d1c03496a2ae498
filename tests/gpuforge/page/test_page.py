import errno
import json
import os
import sys
import zipfile

import pytest

from gpuforge import page
from gpuforge.conda.channel import Channel
from gpuforge.conda.solver import Index
from gpuforge.facts.archives import read_archive
from gpuforge.page.features import make_menu
from tests.browser import Page
from tests.gpuforge.binaries import conda, tar, zstd
from tests.server import served
from tests.support import ROOT, run

MARKUP = '</script><!--<script><img src=x onerror="document.body.remove()"> & <b>@DATA@</b>'


def add(folder, name, summary="", files=None, **index):
    """Into a channel whose path a shell would split."""
    path = conda(files or {}, name, folder=folder, **index)
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    record = {"name": name, "version": "1", "build": "0", "build_number": 0, "subdir": "linux-64"} | index
    info = {"info/index.json": record, "info/about.json": {"summary": summary}}
    members[f"info-{path.stem}.tar.zst"] = zstd(tar({k: json.dumps(v).encode() for k, v in info.items()}))
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in members.items():
            archive.writestr(member, data)
    channel = Channel(folder / "it's $HOME")
    channel.add(path)
    channel.sync()
    return channel


def test_the_page_is_written_again_only_when_what_it_shows_may_differ(tmp_path, monkeypatch):
    def rewritten(upstream="conda-forge"):
        os.utime(path, (0, 0))
        page.write_page(Channel(path.parent), [upstream])
        return path.stat().st_mtime > 0

    path = add(tmp_path, "one").folder / "index.html"
    path.touch()
    assert rewritten() and not rewritten()
    add(tmp_path, "one", "another summary under the same file name")
    assert rewritten() and "another summary" in path.read_text()
    (tmp_path / "template").write_text("@DATA@")
    monkeypatch.setattr(page, "TEMPLATE", tmp_path / "template")
    assert rewritten() and rewritten("other") and not rewritten("other")


def test_a_failed_write_keeps_the_old_page(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "the disk is full")

    channel = add(tmp_path, "one")
    page.write_page(channel, [])
    before = (channel.folder / "index.html").read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="full"):
        page.write_page(channel, ["other"])
    assert [path.read_bytes() for path in channel.folder.glob("*index.html*")] == [before]


def test_the_page_gives_away_no_password_or_folder(tmp_path):
    channel = add(tmp_path, "one")
    page.write_page(channel, ["https://me:secret@example.invalid/t/secret/main"])
    text = (channel.folder / "index.html").read_text()
    assert '"https://example.invalid/main"' in text and "secret" not in text and str(tmp_path) not in text


def test_a_partly_failed_build_writes_the_page_and_an_idle_one_loads_nothing_for_it(toy):
    toy.write("src/kernels/kernel.txt", "broken")
    toy.build("--keep-going", status=1)
    text = (toy.dist / "index.html").read_text()
    assert '"summary":"The base"' in text and "toy-gpu" not in text
    imports = toy.run("build", "toy-base", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "gpuforge.page\n" in imports and "gpuforge.page.data" not in imports


@pytest.mark.slow
def test_text_from_a_package_stays_text_and_the_address_is_quoted(tmp_path):
    files = {"share/<b>file</b>": b""}
    add(tmp_path, "two", files=files)
    channel = add(tmp_path, "one", MARKUP, files)
    page.write_page(channel, ["conda-forge"])
    address = f"file://{channel.folder}".replace(" ", "%20")
    shown = Page(f"{address}/index.html#gpu=unknown&tool=mamba")
    assert MARKUP in shown.text["features"] and "img" not in shown.tags and shown.tags.count("script") == 2
    assert "error clobber" in shown.text["packages"] and "<b>file</b>" in shown.text["packages"]
    assert "Not checked: arch-missing" in shown.text["packages"]
    assert shown.words == ["mamba", "install", "-c", address, "-c", "conda-forge", "one"]
    assert "mamba refuses" in shown.text["notes"] and "“unknown” is not a GPU" in shown.text["notices"]


@pytest.mark.slow
def test_features_that_exclude_each_other_get_no_command(tmp_path):
    for build in "ab":
        add(tmp_path, "base", build=build)
        channel = add(tmp_path, build, depends=[f"base 1 {build}"])
    page.write_page(channel, [])
    with served(channel.folder) as address:
        assert Page(f"{address}/#with=b,base").words == ["conda", "install", "-c", address, "b", "base"]
        refused = Page(f"{address}/#with=a,b")
    assert not refused.words and "Install them in separate environments" in refused.text["notes"]


@pytest.mark.slow
def test_the_page_is_written_while_another_channel_is_down_and_again_once_it_is_back(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUFORGE_CACHE", str(tmp_path / "cache"))
    channel, upstream = add(tmp_path, "one", depends=["dep"]), Channel(tmp_path / "served/upstream")
    path = channel.folder / "index.html"
    (tmp_path / "served").mkdir()
    with served(tmp_path / "served") as address:
        page.write_page(channel, [f"{address}/upstream"])
        shown = Page(path.as_uri())
        assert shown.words[-1] == "one" and "upstream could not be read" in shown.text["notes"]

        upstream.add(conda({}, "dep", folder=tmp_path))
        upstream.sync()
        written = path.stat().st_mtime_ns
        page.write_page(channel, [f"{address}/upstream"])
        assert path.stat().st_mtime_ns == written  # an idle build does not ask again at once
        os.utime(path, (0, 0))
        program = (
            "from gpuforge.page import *; import sys; write_page(Channel(Path(sys.argv[1])), sys.argv[2:])"
        )
        run(sys.executable, "-c", program, channel.folder, f"{address}/upstream", cwd=ROOT)
    assert Page(path.as_uri()).text["notes"] == "Runs on the CPU: these builds hold no GPU code."


def test_a_rebuild_with_the_same_requirements_takes_no_new_solve(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUFORGE_CACHE", str(tmp_path / "cache"))
    solved, solve = [], Index.solve
    monkeypatch.setattr(Index, "solve", lambda *arguments: solved.append(arguments[1]) or solve(*arguments))
    page.write_page(add(tmp_path, "one"), [])
    assert solved == [("one",)]  # for every machine
    page.write_page(add(tmp_path, "one", "rebuilt"), [])
    assert solved == [("one",)]
    page.write_page(add(tmp_path, "one", depends=["__cuda >=12"]), [])
    assert len(solved) == 4  # with no driver, an older one and a newer one


@pytest.mark.slow
def test_a_package_that_no_solver_can_read_leaves_a_page_that_says_so(tmp_path):
    channel = add(tmp_path, "one", version="a b!")
    page.write_page(channel, [])
    assert "No solver could read" in Page((channel.folder / "index.html").as_uri()).text["notes"]


@pytest.mark.slow
def test_a_visitor_chooses_among_a_packages_builds(tmp_path):
    for number, mpi in enumerate(("mpich", "openmpi")):
        channel = add(tmp_path, "one", build=f"mpi_{mpi}_h0123456_{number}", build_number=number)
    page.write_page(channel, [])
    address = f"{channel.folder.as_uri()}/index.html"
    assert Page(address).text["builds"] == "Build of oneAnympi mpichmpi openmpi"
    (spec,) = Page(f"{address}#builds=one%3D*%3Dmpi_mpich_*").words[4:]
    (record,) = Index([channel.folder.as_uri()]).solve([spec])
    assert record.build == "mpi_mpich_h0123456_0"


def test_the_kinds_of_build_of_a_split_package_do_not_multiply_its_mixes(tmp_path):
    names = ["one-core", "one-mpi", "one-rdma", "one-rpc"]
    kinds = [f"{mpi}_{rpc}" for mpi in ("nompi", "mpi_mpich", "mpi_openmpi") for rpc in ("norpc", "rpc")]
    packages = [
        conda({}, name, names if name == "one" else [], tmp_path, build=f"{kind}_h0123456_0")
        for name in ("one", *names)
        for kind in kinds
    ]
    choices = make_menu(map(read_archive, packages)).choices
    assert ("one-core=*=mpi_mpich_rpc_*",) in choices and ("one-rdma", "one-rpc") in choices
    assert len(choices) == (2**5 - 1) + 5 * 6

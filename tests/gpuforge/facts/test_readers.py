"""The facts in real compilers' output, and what happens when it is damaged."""

import bz2
import json
import os
import struct
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpuforge import api
from gpuforge.conda import unpacking
from gpuforge.conda.package import Package, read_info
from gpuforge.facts import Artifact, archives
from gpuforge.facts.elf import read_binary
from gpuforge.facts.members import read_members
from gpuforge.util.region import Region, Unreadable
from tests.gpuforge.binaries import KERNEL, audit, cli, conda, tar, wheel
from tests.support import run

pytestmark = pytest.mark.slow
seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=300, suppress_health_check=list(HealthCheck)
)


def facts(data):
    Path("file").write_bytes(data)
    (file,) = audit("file")[0]["files"]
    return file


def read(data):
    with tempfile.TemporaryFile(buffering=0) as stream:
        stream.write(data)
        return read_binary("file", Region(stream.fileno(), 0, len(data)))


@pytest.mark.parametrize("flags", [(), ("-Xfatbin=-compress-all",)])
def test_suffixes_and_the_ptx_version_are_read(compilers, flags):
    file = facts(compilers.cuda("sm_90a", "sm_100f", "sm_120", "compute_80", flags=flags))
    assert (file["sass"], file["ptx_isa"]) == (["sm_90a", "sm_100f", "sm_120"], {"compute_80": "8.8"})


def test_relocatable_code_counts_in_a_static_library_and_not_once_linked(compilers):
    relocatable = compilers.cuda_object("sm_80", "compute_80", flags=["-rdc=true"])
    run(compilers.bin / "llvm-ar", "rc", "liba.a", relocatable, compilers.hip_object("gfx90a"))
    file = facts(Path("liba.a").read_bytes())
    assert (file["sass"], file["ptx"], file["gfx"]) == (["sm_80"], ["compute_80"], ["gfx90a"])
    assert facts(compilers.link("-Xlinker", relocatable).read_bytes())["ptx"] == []


@pytest.mark.parametrize("flags", [(), ("--offload-compress",)])
def test_every_bundle_in_a_section_is_read(compilers, flags):
    objects = (
        compilers.hip_object("gfx90a:xnack+", flags=flags),
        compilers.hip_object("gfx1100", flags=flags, name="other"),
    )
    library = compilers.link("-Xlinker", objects[0], "-Xlinker", objects[1]).read_bytes()
    assert (b"CCOB" in library) == bool(flags)
    assert facts(library)["gfx"] == ["gfx1100", "gfx90a:xnack+"]


def test_bare_kernels_are_read(compilers):
    cubin = compilers.make("nvcc", "-cubin", "-arch=sm_90a", source=KERNEL, suffix=".cu")
    code_object = compilers.hip_object(
        "gfx942:xnack-", flags=["--cuda-device-only", "--no-gpu-bundle-output"]
    )
    assert (facts(cubin.read_bytes())["sass"], facts(code_object.read_bytes())["gfx"]) == (
        ["sm_90a"],
        ["gfx942:xnack-"],
    )


def test_an_unknown_bundle_version_is_not_taken_for_no_code(compilers):
    data = compilers.hip("gfx90a", flags=["--offload-compress"])
    at = data.index(b"CCOB") + 4
    package = conda({"lib/a.so": data[:at] + struct.pack("<H", 9) + data[at + 2 :]})
    shown = cli("audit", package, "--expect-arch=gfx90a", status=0).stdout
    assert "unknown: compressed offload bundle version 9" in shown and "not checked: arch-missing" in shown


def test_damage_names_its_member_and_the_rest_is_still_read(compilers):
    good = compilers.cuda("sm_80")
    fatbin = good.index(struct.pack("<I", 0xBA55ED50))
    corrupt = good[: fatbin + 8] + b"\xff" * 8 + good[fatbin + 16 :]
    cut = conda({"lib/a.so": good}, "cut")
    cut.write_bytes(cut.read_bytes()[:-100])
    inputs = (
        conda({"lib/short.so": good[:-200], "lib/fat.so": corrupt, "lib/good.so": good}),
        cut,
        wheel({"a.so": good}),
    )
    done = cli("audit", "--json", *inputs, "missing.whl", status=2)
    assert all(f"{name}: " in done.stderr for name in ("lib/short.so", "lib/fat.so", cut.name, "missing.whl"))
    read_anyway = [
        file["path"] for artifact in json.loads(done.stdout)["artifacts"] for file in artifact["files"]
    ]
    assert read_anyway == ["lib/good.so", "a.so"]


def test_names_stay_text_and_nothing_is_written_where_they_point(compilers, tmp_path):
    names = [f"{tmp_path}/escaped", "../escaped", "lib/[red]\x1b[2J\n.so"]
    index = json.dumps({"name": "a", "version": "1", "build": "0"}).encode()
    members = {"info/index.json": index, **dict.fromkeys(names, compilers.cuda("sm_80"))}
    Path("a-1-0.tar.bz2").write_bytes(bz2.compress(tar(members)))
    assert [file["path"] for file in audit("a-1-0.tar.bz2")[0]["files"]] == names
    assert r"[red]\x1b[2J\n.so" in cli("audit", "a-1-0.tar.bz2").stdout
    assert not [*tmp_path.glob("escaped"), *tmp_path.parent.glob("escaped")]


@pytest.mark.parametrize(
    ("kind", "message"),
    [(tarfile.REGTYPE, "over the limit of 8 GiB"), (tarfile.XHDTYPE, "a tar header claims")],
)
def test_a_huge_member_is_refused_before_it_is_read(kind, message):
    header = tarfile.TarInfo("lib/huge.so")
    header.size, header.type = 9 << 30, kind
    package = conda({}, payload=header.tobuf(tarfile.GNU_FORMAT))
    assert message in cli("audit", package, status=2).stderr


@pytest.mark.parametrize(("limit", "message"), [("MAX_MEMBERS", "members"), ("MAX_TOTAL_BYTES", "GiB")])
def test_limits_hold_for_the_archive_as_a_whole(monkeypatch, limit, message):
    monkeypatch.setattr(unpacking, limit, 500)
    (error,) = archives.read_archive(conda({str(number): b"x" for number in range(600)})).errors
    assert "over the limit" in error and message in error


@pytest.mark.parametrize(("size", "message"), [(7 << 30, "over the limit of 100 times"), (9 << 30, "8 GiB")])
def test_a_wheel_is_refused_by_the_sizes_that_it_lists(size, message):
    with zipfile.ZipFile(name := "a-1-py3-none-any.whl", "w") as archive:
        for member in ("a/one", "a/two"):
            archive.writestr(member, b"")
            archive.getinfo(member).file_size = size
    assert message in archives.read_archive(Path(name)).errors[0]


def test_the_older_format_is_read_from_a_stream_that_cannot_seek():
    reading, writing = os.pipe()
    os.write(writing, bz2.compress(tar({"lib/a": b"a" * 2000, "info/index.json": b"{}"})))
    os.close(writing)
    with os.fdopen(reading, "rb") as stream:
        assert read_info(Path("a-1-0.tar.bz2"), ["index.json"], stream) == {"index.json": b"{}"}


def test_metadata_past_the_limits_is_refused_by_each_reader(monkeypatch):
    deep = conda({}, "deep", extra=json.loads("[" * 200 + "]" * 200))
    assert "over the limit of 100 levels" in archives.read_archive(deep).errors[0]
    assert Package.read(deep) is None
    monkeypatch.setattr(unpacking, "MAX_METADATA_BYTES", 1000)
    large = conda({}, info={"about": {"summary": "x" * 1000}})
    for read in (lambda: read_info(large, ["about.json"]), lambda: api.slim(large, "h100", output="out")):
        with pytest.raises(api.BadInput, match="MiB for metadata"):
            read()


@pytest.fixture(scope="module")
def samples(compilers):
    versioned = compilers.importing(library="libc.so.6", version="GLIBC_2.38", flags=["-Wl,-rpath=$ORIGIN"])
    return [
        compilers.cuda("sm_80"),
        compilers.hip("gfx90a"),
        compilers.hip("gfx90a", flags=["--offload-compress"]),
        versioned,
    ]


def mutate(data, draw):
    """Most of a file is padding, so changes go near its headers."""
    marks = [
        0,
        len(data) - 1500,
        *(data.find(mark) for mark in (b"\x50\xed\x55\xba", b"__CLANG", b"CCOB", b"GLIBC")),
    ]
    changed = bytearray(data)
    for _ in range(draw(st.integers(1, 4))):
        at = (draw(st.sampled_from(marks)) + draw(st.integers(0, 1500))) % len(data)
        patch = draw(st.sampled_from([b"\0" * 8, b"\xff" * 8, b"\x80"]) | st.binary(min_size=1, max_size=8))
        changed[at : at + len(patch)] = patch
    return bytes(changed)


def test_a_mutated_binary_is_read_or_refused_and_never_crashes_the_reader(samples):
    outcomes = set()

    @seeded
    @given(st.data())
    def mutate_one(data):
        sample = data.draw(st.sampled_from(samples))
        try:
            outcomes.add("same" if read(mutate(sample, data.draw)) == read(sample) else "different")
        except Unreadable:
            outcomes.add("refused")

    mutate_one()
    assert outcomes == {"same", "different", "refused"}, "the mutations miss what the reader reads"


@pytest.mark.parametrize(("index", "magic"), [(0, b"\x50\xed\x55\xba"), (1, b"__CLANG"), (2, b"CCOB")])
def test_gpu_code_with_a_damaged_header_is_not_taken_for_none(samples, index, magic):
    assert read(samples[index]).code.archs
    try:
        code = read(samples[index].replace(magic, b"?" * len(magic))).code
    except Unreadable as error:
        assert str(error)
    else:
        assert code.unknown and not code.archs


@seeded
@given(st.data())
def test_a_binary_that_is_cut_short_is_always_refused(samples, data):
    sample = data.draw(st.sampled_from(samples))
    with pytest.raises(Unreadable):
        read(sample[: data.draw(st.integers(4, len(sample) - 1))])


@seeded
@given(st.data())
def test_a_mutated_archive_gives_an_error_or_the_same_facts(samples, data):
    package = data.draw(st.sampled_from([conda, wheel]))({"lib/a.so": samples[0]})
    before = archives.read_archive(package)
    package.write_bytes(mutate(package.read_bytes(), data.draw))
    after = archives.read_archive(package)
    assert after.errors or after.binaries == before.binaries


def test_a_bare_fat_binary_is_read_and_link_time_code_is_not_taken_for_none(compilers):
    fatbin = compilers.make("nvcc", "-fatbin", "-arch=sm_86", source=KERNEL, suffix=".cu")
    assert facts(fatbin.read_bytes())["sass"] == ["sm_86"]
    assert facts(compilers.cuda_object("lto_90", flags=["-rdc=true"]).read_bytes())["unknown"] == ["LTO-IR"]


@pytest.mark.parametrize(
    ("offset", "message"), [(54, "segment table is cut short"), (58, "section table is corrupt")]
)
def test_a_table_of_many_empty_entries_is_refused_instead_of_walked(samples, offset, message):
    data = samples[0][:offset] + struct.pack("<HH", 0, 0xFEFF) + samples[0][offset + 4 :]
    with pytest.raises(Unreadable, match=message):
        read(data)


def test_code_that_is_read_lazily_is_the_same_and_is_unknown_if_the_file_has_gone(compilers):
    Path("libk.so").write_bytes(compilers.cuda("sm_80"))
    artifact = Artifact("folder", "file")
    for lazily in (False, True, True):
        read_members(artifact, Path.cwd(), ["libk.so"], lazily=lazily)
    eager, early, late = artifact.binaries
    assert early.code.archs and vars(eager).items() <= vars(early).items()
    Path("libk.so").unlink()
    assert late.needed == eager.needed and late.code.unknown and not late.code.archs

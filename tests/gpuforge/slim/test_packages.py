"""Slims wheels, conda packages and environments."""

import csv
import hashlib
import itertools
import json
import os
import shutil
import sys
import zipfile
from base64 import urlsafe_b64encode
from pathlib import Path

import pytest
from packaging.utils import parse_wheel_filename

from gpuforge import api
from gpuforge.conda import solver
from gpuforge.conda.channel import Channel
from tests.gpuforge.binaries import cli, conda, payload, wheel
from tests.gpuforge.environments import Environment
from tests.gpuforge.interruptions import contents, fails_on_a_full_disk, killed_at
from tests.support import run

pytestmark = pytest.mark.slow


@pytest.fixture
def library(compilers):
    return compilers.cuda("sm_80", "sm_90", "compute_90")


def archs(path):
    return [
        arch
        for package in api.audit(path, offline=True).packages
        for file in package.files
        for arch in file.archs
    ]


def test_a_wheel_gets_a_local_version_and_a_true_record(library):
    files = {"pkg/lib.so": library, "pkg/a,b.txt": b"text", "pkg-1.dist-info/RECORD": b"old"}
    files["pkg-1.dist-info/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: false\n"
    output = api.slim(wheel(files), "h100", output="out").output
    assert str(parse_wheel_filename(output.name)[1]) == "1+slim.sm90" and archs(output) == ["sm_90"]
    with zipfile.ZipFile(output) as copy:
        *rows, own = csv.reader(copy.read("pkg-1+slim.sm90.dist-info/RECORD").decode().splitlines())
        assert sorted(row[0] for row in (*rows, own)) == sorted(copy.namelist())
        for name, checksum, size in rows:
            digest = urlsafe_b64encode(hashlib.sha256(copy.read(name)).digest()).decode().rstrip("=")
            assert (checksum, int(size)) == (f"sha256={digest}", len(copy.read(name)))
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--no-index", "--find-links=out", "pkg==1")
    assert archs(next(Path("venv/lib").glob("*/site-packages/pkg/lib.so"))) == ["sm_90"]


def test_a_conda_package_gets_another_build_string_and_installs(library, tmp_path, monkeypatch):
    monkeypatch.setenv("RATTLER_CACHE_DIR", str(tmp_path / "cache"))
    original = conda({"lib/lib.so": library, "share/text": b"text"})
    output = api.slim(original, "h100", output="out").output
    assert output.name == "pkg-1-0_slim_sm90.conda" and payload(output)["share/text"] == b"text"
    entry = json.loads(payload(output, "info")["info/paths.json"])["paths"][0]
    assert entry["sha256"] == hashlib.sha256(payload(output)["lib/lib.so"]).hexdigest()

    channel = Channel(tmp_path / "channel")
    for package in (output, original):
        channel.add(package)
    channel.sync()
    assert [record.build for record in solver.Index([channel.folder.as_uri()]).solve(["pkg"])] == ["0"]
    solver.install([channel.folder.as_uri()], ["pkg=*=*slim*"], tmp_path / "env")
    assert archs(tmp_path / "env/lib/lib.so") == ["sm_90"]


@pytest.fixture
def environment(library):
    """It has a library that is a hard link into a cache, and one that is a symbolic link."""
    made = Environment("env")
    (made.site / "pkg").mkdir()
    Path("cached.so").write_bytes(library)
    os.link("cached.so", made.site / "pkg/libhard.so")
    (made.site / "pkg/libsoft.so").symlink_to(Path("cached.so").resolve())
    made.pip("pkg")
    return made


def test_an_environment_changes_and_its_cache_does_not(environment, library):
    result = json.loads(cli("slim", "env", "--gpu", "h100", "--json", status=0).stdout)
    assert result["disk"]["after"] <= result["disk"]["before"]
    assert archs("env") == ["sm_90", "sm_90"] and Path("cached.so").read_bytes() == library
    assert sorted(path.name for path in environment.site.glob("pkg/*")) == ["libhard.so", "libsoft.so"]
    assert "no GPU code could be removed" in cli("slim", "env", "--gpu", "h100", status=0).stderr
    assert "nothing in it has code for gfx906" in cli("slim", "env", "--gpu", "h100,gfx906", status=0).stderr


def test_a_copy_of_an_environment_leaves_the_original(environment):
    assert archs(api.slim("env", "a100", output="out").output) == ["sm_80", "sm_80"]
    assert archs("env") == ["sm_80", "sm_90", "compute_90"] * 2


def test_doctor_explains_a_slimmed_environment_on_another_gpu(environment):
    def reasons(gpu, driver):
        return [package.reason for package in api.doctor(prefix="env", gpu=gpu, driver=driver).packages]

    too_old = reasons("h100", "11.8")
    api.slim("env", "h100")
    assert "gpuforge slim has kept only its code for sm_90" in reasons("a100", "12.9")[0]
    assert "slim" not in reasons("h100", "12.9")[0]
    # Only the PTX, which has gone, showed which CUDA it was built with.
    assert reasons("h100", "11.8") == too_old and "built with CUDA 12" in too_old[0]


def test_a_package_is_not_named_for_a_gpu_that_it_has_no_code_for(compilers):
    package = conda({"lib/k.so": compilers.cuda("sm_90")})
    assert "has no code for sm_80" in cli("slim", package, "--gpu", "a100,h100", "-o", "out", status=2).stderr
    assert not Path("out").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")
def test_owners_and_modes_are_kept_in_place_and_in_copies(environment):
    def access(path):
        return path.stat().st_uid, path.stat().st_gid, path.stat().st_mode & 0o7777

    file = environment.site / "pkg/libhard.so"
    for path, mode in ((file, 0o640), (file.parent, 0o2750)):
        os.chown(path, 1234, 4321)
        path.chmod(mode)
    alone = api.slim(file, "h100", output="out").output
    copied = api.slim("env", "h100", output="out").output / os.path.relpath(file, "env")
    api.slim("env", "h100")
    assert archs(file) == ["sm_90"]
    assert {access(alone), access(copied), access(file)} == {(1234, 4321, 0o640)}
    assert access(copied.parent) == (1234, 4321, 0o2750)


@pytest.mark.parametrize(("path", "output"), [("env", None), ("env", "out"), ("lib.so", "out")])
def test_another_run_finishes_after_a_kill_or_a_full_disk(environment, library, tmp_path, path, output):
    def prepare(name):
        folder = tmp_path / name
        shutil.copytree("env", folder / "env", symlinks=True)
        (folder / "lib.so").write_bytes(library)
        (folder / "out").mkdir()
        return folder, lambda: api.slim(folder / path, "h100", output=output and folder / output)

    whole, slim = prepare("whole")
    before = contents(whole)
    assert fails_on_a_full_disk(len(library) // 2, slim) and contents(whole) == before
    slim()
    for step in itertools.count(step=5 if (path, output) == ("env", "out") else 1):
        folder, slim = prepare(str(step))
        if not killed_at(step, slim, folder):
            break
        try:
            slim()
        except api.BadInput as error:
            assert "is there already" in error.cause
        assert contents(folder) == contents(whole) != before
    assert step > 1 and Path("cached.so").read_bytes() == library

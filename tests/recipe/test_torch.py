"""One build of the extension, installed beside each torch, from conda-forge and from pip."""

import hashlib
import json
from pathlib import PurePath

import pytest
from conda_package_streaming.package_streaming import stream_conda_component

from tests.support import BRIEF, DIST, create, extended, install, run, run_library_tests, unavailable

pytestmark = pytest.mark.slow

TOOLS = ["pytest", "numpy", "hypothesis", "ml_dtypes"]
# The test files that take long, and what each needs.
EXTRAS = {"compile": ["gxx=14"], "group": [], "mixtral": ["transformers=5"]}
BINARIES = {"moeferry-torch-ext": "libmoeferry_torch.so", "moeferry-core": "_native.abi3.so"}
# Only CPU wheels have this local version, so pip cannot take a CUDA one, which is gigabytes, in its place.
PIP_TORCH = "2.13.0+cpu"

REPORT = """
import json, torch, moeferry.torch
mapped = [line.split(maxsplit=5)[-1].strip() for line in open("/proc/self/maps")]
print(json.dumps([torch.__version__, mapped]))
"""


def packaged_checksum(package, name):
    (archive,) = DIST.glob(f"*/{package}-[0-9]*.conda")
    (checksum,) = (
        hashlib.sha256(tar.extractfile(member).read()).hexdigest()
        for tar, member in stream_conda_component(archive)
        if PurePath(member.name).name == name
    )
    return checksum


def check_loaded_files(prefix, torch):
    """The files that a process really loads, beside this torch, are those of the one build."""
    version, mapped = json.loads(run(prefix / "bin/python", "-c", REPORT, cwd=prefix).stdout)
    assert version.startswith(torch)
    for package, name in BINARIES.items():
        (path,) = {path for path in mapped if path.startswith(str(prefix)) and path.endswith(f"/{name}")}
        assert hashlib.sha256((prefix / path).read_bytes()).hexdigest() == packaged_checksum(package, name)


def run_torch_tests(prefix, folder, extras):
    others = [f"--ignore=test_torch_{name}.py" for name in EXTRAS if name not in extras]
    report = run_library_tests(prefix, folder, "-k", "torch", *others)
    assert all(f"test_torch_{name}.py ." in report for name in ("ops", *extras)), report


def import_error(prefix, **env):
    done = run(prefix / "bin/python", "-c", "import moeferry.torch", cwd=prefix, env=env, status=1)
    last = done.stderr.splitlines()[-1]
    assert last.startswith(("ImportError: ", "ModuleNotFoundError: ")), done.stderr
    return last


@pytest.mark.parametrize(
    ("torch", "python", "extras"),
    [
        ("2.13", "3.11", ["group"] if BRIEF else ["group", "mixtral"]),
        extended("2.10", "3.11", ["compile"]),
        extended("2.14", "3.13", ["compile"]),
    ],
)
def test_the_ops_pass_beside_condas_torch(tmp_path, prefix, torch, python, extras):
    needs = [spec for name in extras for spec in EXTRAS[name]]
    create("micromamba", prefix, "moeferry-torch", f"pytorch={torch}", f"python={python}", *TOOLS, *needs)
    check_loaded_files(prefix, f"{torch}.")
    run_torch_tests(prefix, tmp_path, extras)


@pytest.mark.extended
def test_the_ops_pass_beside_pips_torch_which_is_left_alone(tmp_path, prefix):
    create("micromamba", prefix, "moeferry-core", "python=3.11", "pip", *TOOLS)
    pip = [prefix / "bin/python", "-m", "pip", "install", "--no-compile", "--only-binary=:all:"]
    done = run(*pip, f"torch=={PIP_TORCH}", status=None)
    if done.returncode:
        unavailable(f"set PIP_EXTRA_INDEX_URL to PyTorch's index of CPU wheels: {done.stderr[-300:]}")
    assert "conda install moeferry-torch-ext" in import_error(prefix)

    def torchs_files():
        files = prefix.glob("lib/python3.11/site-packages/torch*/**/*")
        return {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in files}

    before = torchs_files()
    assert install("conda", prefix, "moeferry-torch-ext").keys() == {"moeferry-torch-ext"}
    assert before and torchs_files() == before
    check_loaded_files(prefix, PIP_TORCH)
    run_torch_tests(prefix, tmp_path, [])


def test_a_missing_or_old_torch_gives_a_plain_message(tmp_path, prefix):
    create("micromamba", prefix, "moeferry-torch-ext")
    run(prefix / "bin/python", "-m", "moeferry", cwd=prefix)
    assert "conda install moeferry-torch" in import_error(prefix)

    (tmp_path / "old").mkdir()
    (tmp_path / "old/torch.py").write_text('__version__ = "2.9.1+cpu"')
    message = import_error(prefix, PYTHONPATH=str(tmp_path / "old"))
    assert "2.9.1" in message and "2.10" in message

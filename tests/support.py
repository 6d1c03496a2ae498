"""Helpers that the tool's tests and the packages' tests share."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from tests.forkserver import can_fork, run_forked

ROOT = Path(__file__).parent.parent
DIST = ROOT / "dist"
GPUFORGE = [sys.executable, "-m", "gpuforge"]
# Marks a parameter that repeats a route, such as `extended("conda")` beside "micromamba".
extended = partial(pytest.param, marks=pytest.mark.extended)
# `pixi run test` sets this. Tests then take fewer and smaller inputs along the same routes.
BRIEF = bool(os.environ.get("BRIEF_TESTS"))
# The library's tests that need no optional part.
CORE_TESTS = ["-k", "not (torch or grpc or rdma-folder or mpi-launcher)", "--ignore-glob=test_torch_*"]
CORE_TESTS += ["--ignore=test_group_mpi.py", "--ignore=test_group_rpc.py"]


def run(*command, status=0, env=None, cwd=None, timeout=1200):
    """Runs a command with `env` added to ours, and checks its exit status unless that is None."""
    words = list(map(str, command))
    env = os.environ | {name: str(value) for name, value in (env or {}).items()}
    cwd = Path(cwd or ".").absolute()
    if words[: len(GPUFORGE)] == GPUFORGE and can_fork(env, cwd):
        done = run_forked(words[len(GPUFORGE) :], env, cwd, timeout)
    else:
        done = subprocess.run(words, env=env, cwd=cwd, capture_output=True, text=True, timeout=timeout)
    assert status in (None, done.returncode), (
        f"{command} gave {done.returncode}\n{done.stdout}\n{done.stderr}"
    )
    return done


def matching(folder, pattern):
    """Return the paths that match a glob. There must be some, or a loop over them would check nothing."""
    paths = sorted(folder.glob(pattern))
    assert paths, f"{folder} has no {pattern}"
    return paths


def copy_checkout(folder):
    """The files that a commit of the working tree would hold."""
    for name in run("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT).stdout.split("\0")[:-1]:
        if os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    return folder


def git(folder, *arguments):
    return run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", *arguments, cwd=folder)


def commit_all(folder):
    """Makes the folder a git repository with one commit."""
    for command in ("init", "add .", "commit -m test"):
        git(folder, *command.split())


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def unavailable(reason):
    """Skips a test for want of something that .ci/run provides, where a skip would hide a fault."""
    (pytest.fail if os.environ.get("NO_SKIPS") else pytest.skip)(reason)


def create(installer, prefix, *specs, **options):
    """Makes an environment with conda or micromamba. Returns {name: record} of what it chose."""
    return transact(installer, "create", prefix, *specs, **options)


def install(installer, prefix, *specs, **options):
    """Adds to an environment. Returns {name: record} of what it added or replaced."""
    return transact(installer, "install", prefix, *specs, **options)


def transact(
    installer, verb, prefix, *specs, channels=(DIST, "conda-forge"), driver="", env=None, dry=False, status=0
):
    flags = [word for channel in channels for word in ("-c", channel)] + ["--dry-run"] * dry
    command = [
        installer,
        verb,
        "--yes",
        "--json",
        "--prefix",
        prefix,
        "--override-channels",
        *flags,
        *specs,
    ]
    settings = {"CONDA_OVERRIDE_CUDA": driver, "CONDA_REGISTER_ENVS": "false", **(env or {})}
    if installer == "conda":  # two condas that download one package into one cache spoil each other's file
        worker = os.environ.get("PYTEST_XDIST_WORKER", "main")
        settings.setdefault("CONDA_PKGS_DIRS", str(ROOT / ".pixi/conda-packages" / worker))
    settings["MAMBA_COMPILE_PYC"] = "false"  # a test imports a small part of what it installs
    if bundle := os.environ.get("SSL_CERT_FILE"):  # micromamba would trust only its own environment's bundle
        settings["MAMBA_SSL_VERIFY"] = bundle
    done = run(*command, env=settings, status=status)
    if done.returncode:
        return done.stdout + done.stderr
    # Post-link scripts, such as Open MPI's, may print before the JSON.
    linked = json.loads(done.stdout[re.search(r"(?m)^\{", done.stdout).start() :])["actions"]["LINK"]
    return {record["name"]: record | {"build": record["build_string"]} for record in linked}


def run_library_tests(prefix, folder, *arguments):
    """Runs a copy of tests/moeferry on what is installed. All that is chosen must pass, and may be skipped
    only for an instruction set that this processor lacks."""
    for name in ("tests/moeferry", "examples"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    env = {"PATH": f"{prefix}/bin:/usr/bin:/bin", "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor")}
    env["PYTEST_ADDOPTS"] = ""  # callers read the report, which -v would change
    command = [prefix / "bin/python", "-m", "pytest", "-ra"]
    command += (
        ["-m", "not gpu and not extended", "--hypothesis-profile=brief"] if BRIEF else ["-m", "not gpu"]
    )
    command += ["--ignore-glob=test_jax_*", *arguments]  # a file that is named is not ignored
    done = run(*command, cwd=folder / "tests/moeferry", env=env)
    skips = [line for line in done.stdout.splitlines() if line.startswith("SKIPPED")]
    assert " passed" in done.stdout.splitlines()[-1], done.stdout
    assert all("this processor has no " in line for line in skips), done.stdout
    return done.stdout


def indexed(channel):
    """The file names in a channel's index, after checking that each is there with its checksum."""
    assert (channel / "noarch/repodata.json").exists()
    names = []
    for index in channel.glob("*/repodata.json"):
        for name, record in json.loads(index.read_text())["packages.conda"].items():
            assert hashlib.sha256(index.with_name(name).read_bytes()).hexdigest() == record["sha256"], name
            names.append(name)
    return sorted(names)


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)

"""`install` with the real uv, on toy wheels and projects."""

import json
import os
import platform
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from gpuforge import api
from gpuforge.conda.tools import program
from gpuforge.facts import Artifact
from gpuforge.facts.members import read_members
from gpuforge.gpu.code import GpuCode
from gpuforge.install.specs import parse_request, read_wanted
from gpuforge.pypi.uv import run_uv
from tests.gpuforge.environments import calling, defining, library
from tests.gpuforge.install.toy_index import BOTH, LOADS, NATIVE, NEW, OLD, ToyIndex
from tests.server import served
from tests.support import GPUFORGE, ROOT, commit_all, git, run, wait_until


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(program('uv')).parent}{os.pathsep}{os.environ['PATH']}")
    settings = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "", "UV_NO_CONFIG": "1"}
    for name, value in (settings | {"UV_CACHE_DIR": str(tmp_path / "uv")}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("gpuforge.install.store.KEPT_WHEELS", tmp_path / "kept")
    return ToyIndex(tmp_path)


def reasons(result):
    return {file.file.rpartition("-py3")[0] or file.file: file.reason for file in result.skipped}


@pytest.mark.parametrize(
    ("text", "requirement", "address"),
    [
        ("Flash_Thing[a] >= 1 ; os_name == 'posix'", 'Flash_Thing[a]>=1; os_name == "posix"', ""),
        ("x[a] @ git+ssh://git@example.com/x.git@v1", "x[a]", "git+ssh://git@example.com/x.git@v1"),
        ("git+https://example.com/x#egg=x", "x", "git+https://example.com/x#egg=x"),
        (
            "https://example.com/x-1%2Bcu12-py3-none-any.whl",
            "x",
            "https://example.com/x-1%2Bcu12-py3-none-any.whl",
        ),
        ("/usr[dev]", "unnamed-project[dev]", "file:///usr"),
    ],
)
def test_specs_are_read_as_people_type_them(text, requirement, address):
    request = parse_request(text)
    assert (str(request.requirement), request.address) == (requirement, address)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x=1.0", "Write x==1.0"),
        ("./lost", "no file or folder"),
        ("-r r.txt", "includes itself"),
        ("--user", "--user"),
        ("requirements.txt", "write -r requirements.txt"),
        ("lib/setup.py", r"Give its folder: \./lib"),
    ],
)
def test_a_bad_line_is_named_with_its_place(tmp_path, line, message):
    (tmp_path / "r.txt").write_text(f"# first\n{line}\n")
    with pytest.raises(api.BadInput, match=f"(?s)r.txt, line 2: .*{message}"):
        read_wanted((), (), [tmp_path / "r.txt"], (), ())


def test_an_index_url_takes_the_place_of_the_one_in_pips_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "https://example.com/usual")
    wanted = read_wanted(["x"], (), (), (), ())
    wanted.use_index("https://example.com/own", no_index=False)
    defaults = [flag for flag in wanted.index_flags(tmp_path) if flag.startswith("--default-index")]
    assert defaults == ["--default-index=https://example.com/own"]


@pytest.mark.slow
class TestPrebuilt:
    @pytest.mark.extended
    def test_a_requirements_file_is_installed_with_ordinary_records(self, index):
        index.wheel("app", "1", "helper; extra == 'more'", extras=["more"])
        for version in "12":
            index.wheel("helper", version)
        (index.folder / "pins.txt").write_text("helper<2\n")
        (index.folder / "inner.txt").write_text(
            "-f 'the wheels'\napp[more] \\\n ==1  # why\nx; os_name=='nt'"
        )
        (index.folder / "r.txt").write_bytes(b"\xef\xbb\xbf-r inner.txt\r\n-c pins.txt\r\n")
        result = index.install(requirements=index.folder / "r.txt", find_links=())
        assert index.versions() == {"app-1", "helper-1"} and result.imported == ("app",)
        assert not list(index.site.glob("*/direct_url.json"))
        run(sys.executable, "-m", "pip", "--python", index.prefix, "uninstall", "-y", "app", "helper")
        assert not index.versions()

    def test_a_file_with_another_hash_is_refused(self, index):
        index.wheel("app", "1")
        (index.folder / "r.txt").write_text(f"app==1 \\\n  --hash=sha256:{'0' * 64}\n")
        with pytest.raises(api.GpuforgeError, match="its hash is not in the requirements file"):
            index.install(requirements=index.folder / "r.txt")

    @pytest.mark.parametrize("is_remote", [False, True])
    def test_of_one_versions_wheels_the_one_for_this_torch_is_taken(self, index, is_remote):
        index.given(index.torch("2.11.0"))
        index.extension("ext", "1+torch2.12", BOTH, "torch")
        index.extension("ext", "1", BOTH, "torch==2.10.*", build="4-")
        index.extension("ext", "1", BOTH, "torch>=2", build="3-")
        index.extension("ext", "1", OLD, "torch==2.11.*", build="2-")
        index.extension("ext", "1", NEW, "torch==2.11.*", build="1-")
        with served(index.files) as address:
            result = index.install("ext", find_links=address if is_remote else index.files)
        assert "Tag: 1-" in (index.site / "ext-1.dist-info/WHEEL").read_text()
        why = reasons(result)
        assert why["ext-1+torch2.12"] == "it was built for torch 2.12, and the environment has 2.11"
        assert why["ext-1-4"] == "it requires torch==2.10.*, and the environment has 2.11.0"
        assert "does not say for which release" in why["ext-1-3"]
        assert "does not have c10::old" in why["ext-1-2"]

    def test_a_healthy_package_stays_and_a_broken_one_is_replaced(self, index):
        index.given(index.torch("2.11.0"), index.wheel("app", "1"), index.extension("ext", "1", OLD, "torch"))
        index.wheel("app", "2")
        index.extension("ext", "2", NEW, "torch==2.11.0")
        app, ext = index.install("app", "ext").packages
        assert (app.action, ext.action) == ("leave", "replace") and "another torch" in ext.reason
        assert index.versions() == {"torch-2.11.0", "app-1", "ext-2"}

    def test_a_conflict_changes_nothing_and_its_command_works(self, index):
        index.given(index.torch("2.10.0"), index.extension("vision", "1", OLD, "torch==2.10.0"))
        index.torch("2.11.0")
        index.extension("vision", "2", NEW, "torch==2.11.0")
        index.extension("ext", "1", NEW, "torch==2.11.0")
        before, specs = index.snapshot(), ["ext"]
        for cause in ("it requires torch==2.11.0", "the installed vision 1 requires torch==2.10.0"):
            with pytest.raises(api.GpuforgeError, match=cause) as refusal:
                index.install(*specs)
            assert index.snapshot() == before
            words = shlex.split(refusal.value.fix.partition("gpuforge install ")[2])
            specs = words[: words.index("-p")]
        index.install(*specs)
        assert index.versions() == {"torch-2.11.0", "vision-2", "ext-1"}

    @pytest.mark.extended
    def test_a_conflict_further_down_names_the_package_in_the_way(self, index):
        index.given(index.wheel("base", "1"))
        index.wheel("base", "2")
        index.wheel("middle", "1", "base>=2")
        index.wheel("app", "1", "middle")
        with pytest.raises(api.GpuforgeError, match=r"(?s)requires base>=2.*install app 'base>=2'"):
            index.install("app")
        index.install("app", "base")
        assert index.versions() == {"app-1", "middle-1", "base-2"}

    def test_a_failed_import_brings_back_all_that_was_replaced(self, index):
        shared = {"shared/notes.txt": "first"}
        index.given(index.torch("2.10.0"), index.wheel("app", "1"), index.wheel("other", "1", files=shared))
        index.evaluate("app", "app")
        index.torch("2.11.0")
        files = {
            "shared/notes.txt": "second",
            "app-2.data/data/share/app/x": "",
            "app-2.data/scripts/app": "",
        }
        index.wheel("app", "2", code="raise ValueError('no')", files=files)
        before = index.snapshot()
        with pytest.raises(api.GpuforgeError, match=r"`import app` raises ValueError in .*: no"):
            index.install("torch==2.11.0", "app==2")
        assert index.snapshot() == before

    def test_ctrl_c_leaves_the_environment_as_it_was(self, index):
        index.given(index.wheel("app", "1"))
        mark = index.folder / "importing"
        index.wheel("app", "2", code=f"open({str(mark)!r}, 'w'); import time; time.sleep(100)")
        before = index.snapshot()
        command = [*GPUFORGE, "install", "app==2", "-p", index.prefix, "--gpu", "none", "-f", index.files]
        with subprocess.Popen(command) as process:
            wait_until(mark.exists, "the import starts")
            process.send_signal(signal.SIGTERM)
        assert process.returncode and index.snapshot() == before

    def test_after_a_kill_the_same_command_does_it_all_again(self, index):
        index.given(index.wheel("app", "1"))
        mark, again = index.folder / "importing", index.folder / "again"
        code = f"import os, time\nopen({str(mark)!r}, 'w')\n"
        code += f"for _ in range(900): os.path.exists({str(again)!r}) or time.sleep(0.1)\nraise KeyError"
        index.wheel("app", "2", "helper", code=code)
        index.wheel("helper", "1")
        before = index.snapshot()
        command = [*GPUFORGE, "install", "app==2", "-p", index.prefix, "--gpu", "none", "-f", index.files]
        with subprocess.Popen(command) as process:
            wait_until(mark.exists, "the import starts")
            process.kill()
        again.touch()
        assert "killed while it changed app" in index.install("helper").warnings[0]
        (own := index.site / "own.pth").touch()
        with pytest.raises(api.GpuforgeError, match="KeyError"):
            index.install("app==2")
        own.unlink()
        (index.prefix / ".lock").unlink(missing_ok=True)
        assert index.snapshot() == before

    @pytest.mark.parametrize("is_killed", [False, True])
    def test_an_undo_spares_what_the_user_has_installed_meanwhile(self, index, is_killed):
        def tool(version):
            wheel = index.wheel("tool", version, files={f"tool-{version}.data/scripts/tool": version})
            assert not run_uv("pip", "install", "--python", index.prefix, wheel).returncode

        tool("1")
        mark, again = index.folder / "importing", index.folder / "again"
        code = f"import os, time\nopen({str(mark)!r}, 'w')\n"
        code += f"for _ in range(900): os.path.exists({str(again)!r}) or time.sleep(0.1)\nraise KeyError"
        index.wheel("app", "1", code=code)
        command = [*GPUFORGE, "install", "app", "-p", index.prefix, "--gpu", "none", "-f", index.files]
        with subprocess.Popen(command) as process:
            wait_until(mark.exists, "the import starts")
            tool("2")
            if is_killed:
                process.kill()
            again.touch()
        if is_killed:
            with pytest.raises(api.GpuforgeError, match="KeyError"):
                index.install("app")
        assert index.versions() == {"tool-2"} and (index.site / "tool/__init__.py").exists()
        assert (index.prefix / "bin/tool").read_text() == "2"

    @pytest.mark.parametrize("order", [1, -1])
    def test_a_name_beside_its_address_does_not_fetch_the_indexs_release(self, index, order):
        index.given(index.wheel("app", "1"))
        own = shutil.move(index.wheel("app", "2"), index.folder)
        index.wheel("app", "3")
        index.install(*[own, "app"][::order])
        assert index.versions() == {"app-2"}

    def test_no_deps_installs_only_the_named_and_still_reads_their_binaries(self, index):
        index.given(index.torch("2.11.0"), index.wheel("base", "1"), index.wheel("old", "1", "helper"))
        index.wheel("helper", "1")
        index.wheel("app", "1", "helper", "base>=2", code="import helper")
        index.extension("ext", "1", NEW, "torch==2.11.*", "helper")
        index.extension("ext", "2", OLD, "torch==2.10.*")
        result = index.install("app", "ext", "old", no_deps=True)
        assert index.versions() == {"torch-2.11.0", "base-1", "old-1", "app-1", "ext-1"}
        assert result.warnings == ("app cannot be imported until helper is installed (--no-deps).",)

    def test_no_deps_takes_a_framework_only_with_all_its_parts_named(self, index):
        index.torch("2.11.0", "helper")
        index.wheel("helper", "1")
        with pytest.raises(api.BadInput, match="torch does not run without helper"):
            index.install("torch", no_deps=True)
        index.install("torch", "helper", no_deps=True)
        assert index.versions() == {"torch-2.11.0", "helper-1"}

    def test_a_command_line_written_for_pip_upgrades_only_what_is_behind(self, index, monkeypatch):
        index.given(index.wheel("app", "1"), index.wheel("other", "1"))
        index.wheel("app", "2", f"helper; python_full_version == '{platform.python_version()}'")
        index.wheel("helper", "1")
        monkeypatch.delenv("PIP_NO_INDEX")
        flags = ["-p", index.prefix, "-f", index.files, "--json", "-U", "--no-build-isolation", "--no-index"]
        result = json.loads(run(*GPUFORGE, "install", "app", "other", "--no-cache-dir", *flags).stdout)
        actions = {step["name"]: step["action"] for step in result["packages"]}
        assert actions == {"app": "replace", "other": "leave", "helper": "add"}

    def test_sources_that_an_installed_package_rules_out_are_not_opened(self, index):
        index.given(index.wheel("app", "1", "helper>=2"), index.wheel("helper", "2"))
        index.sdist("helper", "1").write_bytes(b"no archive")
        with pytest.raises(api.GpuforgeError, match="the installed app 1 requires helper>=2"):
            index.install("helper<2")

    def test_a_missing_driver_is_no_failure_on_a_machine_without_a_gpu(self, index):
        if api.doctor("", prefix=index.prefix).machine.gpus:
            pytest.skip("this machine has a GPU")
        index.wheel("app", "1", code="raise OSError('libcuda.so.1: cannot open shared object file')")
        assert "without a GPU's driver" in index.install("app", gpus="h100").warnings[0]

    def test_saved_wheels_install_when_the_index_is_out_of_reach(self, index, monkeypatch):
        index.wheel("app", "1")
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            monkeypatch.delenv("PIP_NO_INDEX")
            monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
            monkeypatch.setenv("UV_HTTP_RETRIES", "0")
            flags = ["-p", index.prefix, "--gpu", "none", "--find-links", index.files, "--json"]
            result = json.loads(run(*GPUFORGE, "install", "app", *flags).stdout)
            with pytest.raises(api.BadInput, match="an index cannot be reached"):
                index.install("other")
        assert result["packages"][0]["origin"] == "prebuilt" and "no network" in result["warnings"][0]

    def test_a_saved_wheel_comes_before_a_newer_release_elsewhere(self, index, monkeypatch):
        (saved := index.folder / "saved").mkdir()
        shutil.move(index.wheel("app", "1"), saved)
        index.wheel("app", "2")
        index.sdist("app", "3")
        monkeypatch.setenv("PIP_FIND_LINKS", index.files.as_uri())
        result = index.install("app[lost]", find_links=saved)
        assert index.versions() == {"app-1"} and result.warnings == ("app has no extra named lost.",)

    @pytest.mark.parametrize("listed", ["0.1", "1", "2"])
    def test_a_saved_wheel_that_does_not_fit_gives_way_only_to_its_own_version(
        self, index, monkeypatch, listed
    ):
        (saved := index.folder / "saved").mkdir()
        index.given(index.torch("2.11.0"))
        shutil.move(index.extension("kernels", "1+torch2.10", OLD), saved)
        index.wheel("kernels", listed)
        monkeypatch.setenv("PIP_FIND_LINKS", index.files.as_uri())
        if listed == "1":
            index.install("kernels", find_links=saved)
            assert "kernels-1" in index.versions()
        else:
            with pytest.raises(api.GpuforgeError, match="no release of kernels fits"):
                index.install("kernels", find_links=saved)

    def test_an_unknown_name_is_bad_input(self, index):
        with pytest.raises(api.BadInput, match="no index has lost==3 for Python"):
            index.install("lost==3")


@pytest.mark.slow
class TestSources:
    def test_torch_goes_first_and_a_source_only_requirement_is_built_against_it(self, index):
        index.torch("2.11.0")
        index.wheel("app", "1", "kernels<3")
        index.wheel("kernels", "1")
        for version in "23":
            index.sdist("kernels", version, "torch")
        assert index.install("app", "torch", dry_run=True).deferred == ("app",) and not index.versions()
        result = index.install("app", "torch", output=index.folder / "saved")
        assert index.versions() == {"torch-2.11.0", "app-1", "kernels-2"}
        assert index.evaluate("kernels", "kernels.BUILT_WITH") == "2.11.0"
        assert reasons(result) == {"kernels-1": "it is older than 2, which can be built"}
        assert {path.name.partition("-")[0] for path in result.saved} == {"torch", "app", "kernels"}

    def test_a_conflict_is_found_before_the_build(self, index):
        index.given(index.torch("2.11.0"))
        with pytest.raises(api.GpuforgeError, match=r"it requires torch>=3"):
            index.install(index.project("broken", "1", "torch>=3"))

    def test_a_folder_that_fails_is_to_be_corrected(self, index):
        folder = index.project("broken", "1")
        with pytest.raises(api.GpuforgeError) as failure:
            index.install(folder)
        assert failure.value.fix.startswith(f"Correct that in {folder}")

    @pytest.mark.extended
    def test_a_folder_is_built_without_its_requirements_and_blamed_for_its_import(self, index):
        index.given(index.torch("2.11.0"))
        folder = index.project("kernels", "1", "torch>=3", "lost")
        assert index.install(folder, no_deps=True).imported == ("kernels",)
        (backend := folder / "backend.py").write_text(backend.read_text().replace("BUILT_WITH =", "1 /"))
        with pytest.raises(api.GpuforgeError, match="raises TypeError") as failure:
            index.install(folder, no_deps=True)
        assert failure.value.fix.startswith(f"Correct that in {folder}")

    def test_sources_for_another_python_are_not_built(self, index):
        folder = index.project("broken", "1")
        with (folder / "pyproject.toml").open("a") as file:
            file.write('[project]\nname = "broken"\nversion = "1"\nrequires-python = "<3"\n')
        with pytest.raises(api.BadInput, match="broken 1 requires Python <3"):
            index.install(folder)

    def test_a_repository_is_recorded_and_its_wheel_is_kept(self, index):
        index.given(index.torch("2.11.0"))
        commit_all(folder := index.project("kernels", "1", "torch"))
        spec, commit = f"git+{folder.as_uri()}", git(folder, "rev-parse", "HEAD").stdout.strip()
        assert [index.install(spec).packages[0].origin for _ in range(2)] == ["built", "installed"]
        pip = [sys.executable, "-m", "pip", "--python", index.prefix]
        assert f"kernels @ {spec}@{commit}" in run(*pip, "freeze").stdout
        run(*pip, "uninstall", "-y", "kernels")
        assert not list(index.site.glob("kernels*"))
        assert index.install(spec).packages[0].origin == "kept"

    def test_doctor_has_extensions_built_again_after_a_torch_upgrade(self, index, monkeypatch):
        monkeypatch.delenv("GPUFORGE_DOCTOR_OFFLINE")
        monkeypatch.setenv("PYTHONPATH", str(ROOT))  # for the fix, where gpuforge is not installed
        index.given(index.torch("2.11.0"), index.extension("ext", "1", OLD, "torch"))
        folder = index.project("ext", "1", "torch")
        origin = {"url": folder.as_uri(), "dir_info": {}}
        (index.site / "ext-1.dist-info/direct_url.json").write_text(json.dumps(origin))
        (fault,) = api.doctor(prefix=index.prefix, gpu="none").faults
        assert shlex.split(fault.command) == ["gpuforge", "install", str(folder), "-p", str(index.prefix)]
        assert api.doctor(prefix=index.prefix, gpu="none", fix=True).ok
        assert index.evaluate("ext", "ext.BUILT_WITH") == "2.11.0"

    @pytest.mark.parametrize("stem", ["libcudart", "libcublas"])
    def test_doctor_does_not_ask_for_the_earlier_torchs_toolkit(self, index, monkeypatch, stem):
        monkeypatch.delenv("GPUFORGE_DOCTOR_OFFLINE")
        old, new = (library(index.folder / f"{stem}.so.{major}") for major in (12, 13))
        module = library(index.folder / "_C.so", calling(BOTH) + "void PyInit__C(void) {}", old)
        needs = ("torch==2.10.*", "toolkit-12")
        index.given(
            index.torch("2.11.0", "toolkit-13"),
            index.wheel("toolkit-13", "1", files={f"toolkit_13/{new.name}": new.read_bytes()}, tag=NATIVE),
            index.wheel("ext", "1", *needs, files={"ext/_C.so": module.read_bytes()}, tag=NATIVE),
        )
        origin = {"url": index.project("ext", "1", "torch").as_uri(), "dir_info": {}}
        (index.site / "ext-1.dist-info/direct_url.json").write_text(json.dumps(origin))
        (fault,) = api.doctor(prefix=index.prefix, gpu="none").faults
        assert fault.command.startswith("gpuforge install ")


def test_a_new_wheel_finds_an_installed_library_by_its_run_path_alone(index):
    helper = library(index.folder / "libhelper.so", defining("help"))
    user = library(
        index.folder / "_C.so",
        calling("help") + "void PyInit__C(void) {}",
        helper,
        runpath="$ORIGIN/../helper",
    )
    index.given(index.wheel("helper", "1", files={"helper/libhelper.so": helper.read_bytes()}, tag=NATIVE))
    index.wheel(
        "user", "1", "helper", code=LOADS.format("_C.so"), files={"user/_C.so": user.read_bytes()}, tag=NATIVE
    )
    assert index.install("user").imported == ("user",)


def test_a_binary_that_is_read_lazily_can_be_judged_unit_by_unit(tmp_path):
    library(tmp_path / "libtoy.so")
    eager, lazy = Artifact("", "file"), Artifact("", "file")
    read_members(eager, tmp_path, ["libtoy.so"])
    read_members(lazy, tmp_path, ["libtoy.so"], lazily=True)
    unit = GpuCode()
    copy = replace(lazy.binaries[0], code=unit)
    assert copy.code is unit and copy.needed == eager.binaries[0].needed

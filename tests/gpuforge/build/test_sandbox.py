"""Build scripts under bubblewrap."""

from pathlib import Path

import pytest

from gpuforge.conda.channel import Channel
from gpuforge.errors import BadInput
from gpuforge.project import Project
from tests.gpuforge.binaries import conda
from tests.support import GPUFORGE, commit_all, git, run, write_files

SHOWING = 'show_host_at = ["/usr/include", "/opt/rocm"]'


@pytest.fixture
def sandboxed(toy):
    toy.write("gpuforge.toml", "sandbox = true")
    return toy


def test_a_script_cannot_see_the_machines_headers_or_home_or_reach_the_network(toy, remote, tmp_path):
    write_files(tmp_path, {"home/key": ""})
    port = remote.rpartition(":")[2]
    probes = {
        "headers": "ls /usr/include/stdio.h",
        "toolkits": "ls -d /opt || ls -d /usr/local/*/",
        "home": f"ls {tmp_path}/home/key || ls -d {Path.home()}/.*rc",
        "project": f'ls "{toy.root}"',
        "network": f"exec 3<>/dev/tcp/127.0.0.1/{port}",
    }
    toy.only("; ".join(f"if ({probe}) >/dev/null; then echo {name}; fi" for name, probe in probes.items()))
    toy.build()
    assert set(toy.said().split()) >= {"home", "project", "network"}
    toy.write("gpuforge.toml", "sandbox = true")
    assert toy.stale() == {"one/default": "changed: the sandbox setting"}
    toy.build()
    assert toy.said() == ""


def test_it_has_its_sources_its_history_the_compiler_cache_and_somewhere_for_temporary_files(sandboxed):
    keys = {"env": {"CCACHE_DIR": '${{ env.get("CCACHE_DIR", default="") }}'}}
    script = "git describe --tags; cat src/base/header.txt $(mktemp); touch $CCACHE_DIR/was-here"
    sandboxed.only(script, source="..", script_keys=keys)
    commit_all(sandboxed.root)
    git(sandboxed.root, "tag", "v1")
    sandboxed.build(env={"CCACHE_DIR": ""})
    assert sandboxed.said() == "v1\nheader one"
    assert Path(sandboxed.env["GPUFORGE_CACHE"], "ccache/was-here").exists()


def test_a_build_that_wanted_the_network_is_told_so(sandboxed, remote):
    sandboxed.only(f"git clone {remote}/open/helper.git")
    advice = sandboxed.run("build", "--fix", status=1).stderr
    assert f"wanted the network, for {remote}/open/helper.git" in advice and "sandbox = false" in advice


def test_the_builders_banner_is_no_part_of_the_excerpt(sandboxed):
    sandboxed.only("echo my last words >&2; false")
    said = sandboxed.run("build", status=1).stderr
    assert "my last words" in said and "paths:" not in said and "Sandbox Configuration" not in said


def test_where_it_cannot_start_the_message_says_how_to_turn_it_off(sandboxed):
    # Inside this outer sandbox, the kernel really refuses new user namespaces.
    outer = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"]
    command = [*outer, *GPUFORGE, "build", "-c", sandboxed.upstream]
    done = run(*command, cwd=sandboxed.root, env=sandboxed.env, status=1)
    assert "Set sandbox = false in gpuforge.toml" in done.stderr


def test_a_setting_that_is_not_a_boolean_is_refused(toy):
    toy.write("gpuforge.toml", 'sandbox = "no"')
    assert "Write true or false" in toy.run("build", status=2).stderr


def test_a_read_only_build_folder_does_not_stop_a_user_who_is_not_root(toy):
    toy.only("mkdir -p locked/in && chmod -R a-w locked && test -e ok")
    powerless = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--uid", "1000", "--cap-drop", "ALL"]
    command = [*powerless, *GPUFORGE, "build", "-c", toy.upstream]
    run(*command, cwd=toy.root, env=toy.env, status=1)
    toy.write("src/ok", "")
    run(*command, cwd=toy.root, env=toy.env)


def test_it_shows_the_host_environment_where_a_project_looks(sandboxed):
    files = {"include/frob.h": b"frob\n", "lib/libamdhip64.so": b""}
    Channel(sandboxed.upstream).add(conda(files, "frob", folder=sandboxed.root.parent))
    script = "cat /usr/include/frob.h /opt/rocm/include/frob.h || true; ls /usr/include || true"
    sandboxed.only(script, requirements={"host": ["frob"]})
    sandboxed.build()
    assert sandboxed.said() == ""
    sandboxed.write("gpuforge.toml", f"sandbox = true\n{SHOWING}")
    assert sandboxed.stale() == {"one/default": "changed: the show_host_at setting"}
    sandboxed.build()
    assert sandboxed.said().split() == ["frob", "frob", "frob.h"]


def test_a_variant_without_a_toolkit_does_not_get_its_folder(sandboxed):
    sandboxed.write("gpuforge.toml", f"sandbox = true\n{SHOWING}")
    sandboxed.only("test -e /opt/rocm || echo absent")
    sandboxed.build()
    assert sandboxed.said() == "absent"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('sandbox = true\nshow_host_at = ["/home"]', "any of these folders"),
        ('sandbox = true\nshow_host_at = "/usr/include"', "Write a list"),
    ],
)
def test_only_known_folders_can_be_shown(tmp_path, settings, message):
    write_files(tmp_path, {"gpuforge.toml": settings})
    with pytest.raises(BadInput) as caught:
        _ = Project(tmp_path, tmp_path / "dist").show_host_at
    assert message in str(caught.value)

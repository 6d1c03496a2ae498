"""Every request honours the user's credentials, mirrors and proxies, and fails with a message."""

import asyncio
import json
from urllib.parse import urlsplit

import pytest

from gpuforge import api
from tests.server import Guarded, served
from tests.support import GPUFORGE, run, write_files


def gpuforge(toy, *arguments, env=None, status=0):
    """Run with a home of its own, and with no channel but those given."""
    home = {"HOME": str(toy.root.parent / "home"), "XDG_CONFIG_HOME": "", "RATTLER_CACHE_DIR": ""}
    done = run(*GPUFORGE, *arguments, cwd=toy.root, env=toy.env | home | (env or {}), status=status)
    assert "Traceback" not in done.stderr
    return done


def use_everywhere(toy, channel, env=None):
    toy.only("cat $PREFIX/share/dep", requirements={"host": ["dep"], "run": ["dep"]})
    toy.write("variants/machines.toml", '[[machine]]\nspecs = ["one"]')
    gpuforge(toy, "build", "-c", channel, env=env)
    gpuforge(toy, "verify", "dep", "--gpu", "none", "-c", channel, env=env)
    gpuforge(toy, "publish", toy.root.parent / "public", "-c", channel, env=env)
    assert toy.said() == "dep"


def test_the_file_of_credentials_is_used(toy, remote, tmp_path):
    refused = gpuforge(toy, "verify", "dep", "--gpu", "none", "-c", f"{remote}/bearer", status=2)
    assert "401" in refused.stderr and "RATTLER_AUTH_FILE" in refused.stderr
    (tmp_path / "auth.json").write_text(json.dumps({"127.0.0.1": {"BearerToken": Guarded.TOKEN}}))
    use_everywhere(toy, f"{remote}/bearer", {"RATTLER_AUTH_FILE": str(tmp_path / "auth.json")})


def test_netrc_is_used(toy, remote, tmp_path):
    write_files(tmp_path, {"home/.netrc": f"machine 127.0.0.1 login me password {Guarded.PASSWORD}\n"})
    use_everywhere(toy, f"{remote}/basic")


def test_pixis_mirrors_are_used_and_all_downloads_go_to_the_cache(toy, remote, tmp_path):
    mirrors = f'[mirrors]\n"{remote}/bearer" = ["{remote}/open"]\n'
    write_files(tmp_path, {"home/.pixi/config.toml": mirrors})
    use_everywhere(toy, f"{remote}/bearer")
    gpuforge(toy, "verify", "dep", "--gpu", "none", "-c", f"{remote}/bearer", "--solver", "micromamba")
    assert list(tmp_path.glob("cache/rattler/pkgs/dep-1-0*"))
    assert not list(tmp_path.glob("home/**/*repodata*")) and not list(tmp_path.glob("home/**/dep-1-0*"))


def test_pixis_proxy_is_used(toy, remote, tmp_path):
    class Proxy(Guarded):
        def send_head(self):
            self.path = urlsplit(self.path).path.replace("/bearer/", "/open/")
            return super().send_head()

    with served(tmp_path / "served", Proxy) as proxy:
        write_files(tmp_path, {"home/.pixi/config.toml": f'[proxy-config]\nhttp = "{proxy}"\n'})
        use_everywhere(toy, f"{remote}/bearer")


@pytest.mark.parametrize(
    ("mode", "message"),
    [
        ("package-404", "404"),
        ("package-500", "500"),
        ("silent", "sent nothing"),
        ("package-silent", "sent nothing"),
    ],
)
def test_a_server_that_fails_gives_a_message(toy, remote, mode, message):
    arguments = ("verify", "dep", "--gpu", "none", "-c", f"{remote}/{mode}")
    timeout = {"GPUFORGE_TIMEOUT": "1"} if "silent" in mode else {}
    assert message in gpuforge(toy, *arguments, env=timeout, status=2).stderr


def test_a_build_does_not_start_against_a_silent_server(toy, remote):
    toy.only("true", requirements={"host": ["dep"]})
    done = gpuforge(toy, "build", "-c", f"{remote}/silent", env={"GPUFORGE_TIMEOUT": "0.3"}, status=2)
    assert "sent nothing" in done.stderr


def test_a_bad_download_is_not_kept(toy, remote, tmp_path):
    arguments = ("verify", "dep", "--gpu", "none", "-c", f"{remote}/package-swapped")
    assert "checksum" in gpuforge(toy, *arguments, status=2).stderr
    (tmp_path / "served/healed").touch()
    assert "cpu" in gpuforge(toy, *arguments).stdout


def test_the_api_works_within_an_event_loop(built):
    async def verify():
        return api.verify("toy-base", gpu="none", channels=built.dist.as_uri())

    assert asyncio.run(verify()).ok

import io
import os
import re
import zipfile
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from gpuforge.errors import BadInput
from gpuforge.facts.archives import read_archive
from gpuforge.pypi.remote import open_remote
from tests.server import served
from tests.support import write_files

NAME = "big-1-py3-none-any.whl"


def with_ranges(sent):
    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            content = Path(self.directory, NAME).read_bytes()
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(content)}")
            self.end_headers()
            sent.append(last + 1 - first)
            return io.BytesIO(content[first : last + 1])

    return Handler


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_remote_wheel_is_read_with_or_without_ranges(tmp_path, has_ranges):
    with zipfile.ZipFile(tmp_path / NAME, "w") as wheel:
        wheel.writestr("big/data.json", os.urandom(20 << 20))
        wheel.writestr("big-1.dist-info/METADATA", "Name: big\nVersion: 1\n")
    sent = []
    handler = with_ranges(sent) if has_ranges else SimpleHTTPRequestHandler
    with served(tmp_path, handler) as url, open_remote(f"{url}/{NAME}") as stream:
        artifact = read_archive(Path(NAME), stream)
    assert (artifact.name, artifact.errors, len(artifact.members)) == ("big", [], 2)
    assert bool(sent) == has_ranges and sum(sent) < 1 << 20


def test_a_missing_wheel_is_named(tmp_path):
    with served(tmp_path) as url, pytest.raises(BadInput, match="404"), open_remote(f"{url}/{NAME}"):
        pass


@pytest.mark.parametrize(("host", "expected"), [("127.0.0.1", b"direct"), ("example.test", b"proxied")])
def test_pixis_proxy_is_used_except_for_its_non_proxy_hosts(tmp_path, monkeypatch, host, expected):
    class Proxy(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            return str(tmp_path / "proxied")

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    with served(tmp_path) as url, served(tmp_path, Proxy) as proxy:
        settings = f'[proxy-config]\nhttp = "{proxy}"\nnon-proxy-hosts = ["{host}"]\n'
        write_files(tmp_path, {".pixi/config.toml": settings, NAME: "direct", "proxied": "proxied"})
        with open_remote(f"{url}/{NAME}") as stream:
            stream.seek(0)
            assert stream.read() == expected

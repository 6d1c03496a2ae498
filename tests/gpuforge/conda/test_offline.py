"""With warm caches, `build` and `verify` work when a channel is out of reach, and say so."""

import hashlib
import json
import shutil
import socket
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import ThreadingHTTPServer

import msgpack
import pytest

from gpuforge import api
from gpuforge.conda.channel import Channel
from gpuforge.conda.offline import fall_back_to_cache
from gpuforge.conda.package import read_info
from gpuforge.pypi.uv import run_uv
from gpuforge.util.zstd import compress
from tests.gpuforge.binaries import conda
from tests.server import Guarded


class Upstream:
    """A channel on loopback that can be stopped, and then be replaced by a port that never answers."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.channel, self.status, self.headers = Channel(folder / "served"), None, {}
        self.add("dep", depends=["base"])
        self.add("base")
        self.add("checker")
        upstream = self

        class Handler(Guarded):
            def send_head(self):
                del self.headers["If-Modified-Since"]  # it counts in whole seconds
                return self.send_error(upstream.status) if upstream.status else super().send_head()

            def end_headers(self):
                for name, value in upstream.headers.items():
                    self.send_header(name, value)
                super().end_headers()

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=self.channel.folder))
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}/open"

    def add(self, name, **index):
        self.channel.add(
            conda({f"share/{name}": name.encode()}, name, folder=self.channel.folder.parent, **index)
        )
        self.channel.sync()

    def write_shards(self):
        """Also serve linux-64 as a sharded index, as conda-forge does."""
        folder, shards = self.channel.folder / "linux-64", {}
        records = json.loads((folder / "repodata.json").read_bytes())["packages.conda"]
        for record in records.values():
            record.update({key: bytes.fromhex(record[key]) for key in ("md5", "sha256")})
        for name in {record["name"] for record in records.values()}:
            own = {file: record for file, record in records.items() if record["name"] == name}
            shard = compress(msgpack.packb({"packages": {}, "packages.conda": own, "removed": []}))
            shards[name] = hashlib.sha256(shard).digest()
            (folder / f"{shards[name].hex()}.msgpack.zst").write_bytes(shard)
        info = {"subdir": "linux-64", "base_url": "", "shards_base_url": ""}
        path = folder / "repodata_shards.msgpack.zst"
        path.write_bytes(compress(msgpack.packb({"info": info, "shards": shards})))

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    @contextmanager
    def silent(self):
        """Give a function that counts the connections that were made."""
        self.stop()
        with socket.create_server(self._server.server_address) as listener:
            listener.setblocking(False)

            def count():
                try:
                    listener.accept()[0].close()
                except BlockingIOError:
                    return 0
                return 1 + count()

            yield count


@pytest.fixture
def upstream(toy, tmp_path, monkeypatch):
    for name, value in toy.env.items():
        monkeypatch.setenv(name, value)
    tests = [{"script": ["test -f $PREFIX/share/checker"], "requirements": {"run": ["checker"]}}]
    toy.only("cat $PREFIX/share/dep text", requirements={"host": ["dep"], "run": ["dep"]}, tests=tests)
    toy.write("src/text", " first")
    server = Upstream(tmp_path)
    yield server
    server.stop()


def build(toy, upstream, **options):
    return api.build(toy.root, channels=[upstream.url, toy.upstream], **options)


def verify(upstream, spec="dep", **options):
    return api.verify(spec, gpu="none", channels=upstream.url, **options)


def metadata(toy):
    (package,) = toy.dist.glob("*/one-*.conda")
    info = read_info(package, ["about.json", "recipe/rendered_recipe.yaml"])
    return info["about.json"], info["recipe/rendered_recipe.yaml"].partition(b"\nfinalized_dependencies:")[2]


def test_a_build_with_no_network_gives_the_package_of_one_with(toy, upstream):
    assert not build(toy, upstream).warnings
    online = metadata(toy)
    upstream.add("dep", version="2")  # it enters the cached index, and is never downloaded
    toy.run("verify", "base", "--gpu", "none", "-c", upstream.url)
    upstream.stop()

    toy.write("src/text", " second")
    done = toy.run("build", "--json", "-c", upstream.url)
    (warning,) = json.loads(done.stdout)["warnings"]
    assert f"{upstream.url} cannot be reached" in warning and "Not checked" in warning
    assert warning in done.stderr and toy.said() == "dep second"

    toy.write("src/text", " first")
    assert build(toy, upstream).ok
    assert metadata(toy) == online and f"{upstream.url}/".encode() in online[1]
    assert [row.state for row in api.matrix(toy.root, channels=[upstream.url, toy.upstream]).builds] == [
        "fresh"
    ]


def test_a_silent_server_is_waited_for_once_even_if_its_index_has_not_expired(toy, upstream, monkeypatch):
    upstream.headers["Cache-Control"] = "public, max-age=1000"
    assert build(toy, upstream).ok
    toy.write("src/text", " second")
    monkeypatch.setenv("GPUFORGE_TIMEOUT", "0.5")
    with upstream.silent() as connections:
        report = build(toy, upstream)
        assert connections() == 1
    assert report.ok and "sent nothing" in report.warnings[0] and toy.said() == "dep second"


@pytest.mark.parametrize("form", [f"me:{Guarded.PASSWORD}@HOST/basic", f"HOST/t/{Guarded.TOKEN}/channel"])
def test_a_channel_with_a_credential_is_found_in_the_cache(toy, upstream, tmp_path, form):
    upstream.url = "http://" + form.replace("HOST", upstream.url.split("/")[2])
    assert build(toy, upstream).ok
    upstream.status = 503
    report = build(toy, upstream, force=True)
    assert report.ok, report.builds[0].reason
    cached = [path.read_text() for path in tmp_path.glob("cache/records/*/*/*.json")]
    assert cached and "4Channel" not in "".join([*cached, *report.warnings])


def test_a_package_that_was_never_downloaded_is_named(toy, upstream):
    upstream.add("other")
    assert build(toy, upstream).ok
    upstream.status = 503
    toy.only("true", requirements={"host": ["other"]})
    (failed,) = build(toy, upstream).builds
    assert failed.outcome == "failed" and "the cache lacks" in failed.reason and "other" in failed.reason
    with pytest.raises(api.BadInput, match=r"other-1-0\.conda is not in the cache"):
        verify(upstream, "other")


@pytest.mark.parametrize("solver", ["rattler", "micromamba"])
def test_verify_answers_from_the_cached_index(upstream, solver):
    online = verify(upstream, solver=solver)
    upstream.stop()
    cached = verify(upstream, solver=solver)
    assert cached.results == online.results and online.ok and not online.warnings
    assert "cannot be reached (Connection refused" in cached.warnings[0]


@pytest.mark.parametrize("status", [401, 404])
def test_a_server_that_refuses_is_an_error_whatever_the_cache_has(toy, upstream, status):
    toy.run("verify", "dep", "--gpu", "none", "-c", upstream.url)
    upstream.status = status
    assert str(status) in toy.run("verify", "dep", "--gpu", "none", "-c", upstream.url, status=2).stderr


def test_a_cold_cache_is_an_error_and_so_is_an_update(toy, upstream):
    assert build(toy, upstream).ok
    upstream.stop()
    with pytest.raises(api.BadInput, match="the cache has no index of its linux-aarch64"):
        verify(upstream, target_platform="linux-aarch64")
    with pytest.raises(api.GpuforgeError, match="leave out --update"):
        api.matrix(toy.root, channels=[upstream.url, toy.upstream], update=True)


def test_a_source_with_a_checksum_is_downloaded_once(toy, upstream):
    archive = upstream.channel.folder / "source.tar"
    with tarfile.open(archive, "w") as tar:
        tar.add(toy.root / "src/text", "top/text")
    source = {"url": f"{upstream.url}/source.tar", "sha256": hashlib.sha256(archive.read_bytes()).hexdigest()}
    toy.only("cat text", source)
    assert build(toy, upstream).ok
    upstream.stop()
    assert build(toy, upstream, force=True).ok and toy.said() == "first"


def test_a_test_that_only_the_builder_can_run_is_reported(toy, upstream):
    tests = [{"script": ["test -f $PREFIX/share/checker  # PY3K"], "requirements": {"run": ["checker"]}}]
    toy.only("true", requirements={"host": ["dep"], "run": ["dep"]}, tests=tests)
    assert build(toy, upstream).ok
    upstream.stop()
    report = build(toy, upstream, force=True)
    assert report.ok and "Not checked: 1 of the tests of one-1" in report.warnings[1]
    toy.only("true", requirements={"host": ["dep"]}, tests=[*tests, {"script": ["false"]}])
    assert not build(toy, upstream).ok


def test_a_shard_that_has_changed_since_it_was_read_is_replaced_by_the_cached_records(toy, upstream):
    upstream.write_shards()
    assert build(toy, upstream).ok and verify(upstream).ok
    upstream.add("dep", version="2")
    upstream.write_shards()
    toy.run("verify", "base", "--gpu", "none", "-c", upstream.url)  # the new index, without dep's new shard
    upstream.stop()
    assert build(toy, upstream, force=True).ok
    assert [package.version for package in verify(upstream).results[0].packages] == ["1", "1"]
    with pytest.raises(api.BadInput, match="the cache lacks the index of dep"):
        verify(upstream, "dep>=2")


def test_uv_works_from_its_cache(upstream, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    for name in ("cached", "other"):
        folder = upstream.channel.folder / "simple" / name
        folder.mkdir(parents=True)
        with zipfile.ZipFile(folder / f"{name}-1-py3-none-any.whl", "w") as wheel:
            wheel.writestr(
                f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n"
            )
            wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{name}-1.dist-info/RECORD", "")

    def install(name, target):
        index = f"--default-index={upstream.url}/simple"
        return run_uv(
            "pip", "install", index, f"--target={tmp_path / target}", "--refresh-package=ours", name
        )

    with fall_back_to_cache() as warnings:
        assert not install("cached", "online").returncode and not warnings
        upstream.stop()
        assert not install("cached", "offline").returncode and "Not checked" in warnings[0]
        assert (tmp_path / "offline/cached-1.dist-info").is_dir()
        with pytest.raises(api.BadInput, match=r"uv's cache lacks .* other was not found"):
            install("other", "offline")


def test_a_channel_that_has_only_noarch_works_beside_one_that_can_be_reached(toy, upstream, tmp_path):
    other = Upstream(tmp_path / "other")
    other.add("top", depends=["extra"], subdir="noarch", noarch="generic")
    shutil.rmtree(other.channel.folder / "linux-64")
    upstream.add("extra")
    toy.only("true", requirements={"host": ["top"], "run": ["top"]})
    assert api.build(toy.root, channels=[other.url, upstream.url]).ok
    other.stop()
    report = api.build(toy.root, channels=[other.url, upstream.url], force=True)
    assert report.ok and [warning.split()[0] for warning in report.warnings] == [other.url]

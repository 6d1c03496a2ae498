"""Real boto3, against mocks of the ways in which S3 servers differ."""

import bz2
import json

import pytest

from gpuforge.errors import BadInput, GpuforgeError
from gpuforge.publish.s3 import Bucket
from tests.gpuforge.publish.mock_servers import S3, running
from tests.support import write_files

INDEX = "conda/linux-64/repodata.json"


@pytest.fixture(autouse=True)
def login(home, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tester")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "Secret4Bucket")


def bucket(url, *options):
    return Bucket(["--channel=s3://bucket/conda", f"--endpoint-url={url}", "--region=here", *options])


def listed(index):
    return sorted(record["name"] for record in json.loads(index)["packages.conda"].values())


@pytest.mark.parametrize("conditions", ["quoted", "unquoted"])
@pytest.mark.parametrize("moment", [INDEX, f"{INDEX}.bz2"])
def test_two_releases_at_once_are_both_listed(conditions, moment, make_package):
    rivals = []

    class Contested(S3):
        def put(self, key):
            if key == moment and rivals:
                bucket(self.url).ship([rivals.pop()])
            super().put(key)

    with running(Contested, conditions=conditions, files={f"{INDEX}.bz2": b""}) as server:
        bucket(server.url).ship([make_package("first")])
        rivals.append(make_package("rival"))
        bucket(server.url).ship([make_package("second")])
    assert listed(server.files[INDEX]) == ["first", "rival", "second"]
    assert bz2.decompress(server.files[f"{INDEX}.bz2"]) == server.files[INDEX]
    assert not [key for key in server.files if "probe" in key]


@pytest.mark.parametrize(
    ("conditions", "cause"),
    [("unsupported", "has no conditional writes"), ("ignored", "ignores"), ("If-Match ignored", "ignores")],
)
def test_a_server_without_conditional_writes_is_refused_before_any_change(conditions, cause, make_package):
    before = {INDEX: b"{}", "conda/linux-64/repodata_shards.msgpack.zst": b"shards"}
    with running(S3, conditions=conditions, files=dict(before)) as server:
        with pytest.raises(GpuforgeError, match=cause):
            bucket(server.url).ship([make_package("a")])
        with pytest.raises(GpuforgeError, match=cause), bucket(server.url).wheel_storage() as storage:
            storage.put("wheels/a.whl.metadata", b"")
    assert server.files == before and all("probe" in key for key in server.writes)


def test_the_checksum_decides_whether_a_file_is_there(make_package):
    package = make_package("a")
    with running(S3) as server:
        bucket(server.url).ship([package])
        server.writes.clear()
        assert bucket(server.url).ship([package]) == []
        with pytest.raises(GpuforgeError, match="differs in the mode of share/a"):
            bucket(server.url).ship([make_package("b"), make_package("a", mode=0o755)])
    assert not server.writes


def test_empty_variables_count_as_not_set(make_package, monkeypatch):
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "ADDRESSING_STYLE"):
        monkeypatch.setenv(f"S3_{name}", "")
    with running(S3) as server:
        bucket(server.url).ship([make_package("a")])
    assert listed(server.files[INDEX]) == ["a"]


@pytest.mark.parametrize(
    ("options", "by_path", "start"),
    [
        (["--addressing-style=virtual-host"], "true", "http://bucket.s3.test/"),
        (["--addressing-style=path"], "false", "http://s3.test/bucket"),
        ([], "false", "http://bucket.s3.test/"),
        ([], "true", "http://s3.test/bucket"),
    ],
)
def test_the_addressing_style_is_followed(options, by_path, start, home, make_package):
    with running(S3) as proxy:
        settings = f'[proxy-config]\nhttp = "{proxy.url}"\n[s3-options.bucket]\nregion = "here"\n'
        settings += f'endpoint-url = "http://s3.test"\nforce-path-style = {by_path}\n'
        write_files(home, {".pixi/config.toml": settings})
        Bucket(["--channel=s3://bucket/conda", *options]).ship([make_package("a")])
    assert listed(proxy.files[INDEX]) == ["a"]
    assert all(request.startswith(start) for request in proxy.requests)


def test_an_unknown_addressing_style_is_refused():
    with pytest.raises(BadInput, match="path or virtual-host"):
        bucket("http://127.0.0.1:1", "--addressing-style=virtual")


@pytest.mark.parametrize("hosts", ["127.0.0.1", "127.0.0.0/8", "*"])
def test_a_non_proxy_host_is_reached_directly(hosts, home, make_package):
    with running(S3) as server, running(S3) as proxy:
        settings = f'[proxy-config]\nhttp = "{proxy.url}"\nnon-proxy-hosts = ["{hosts}"]\n'
        write_files(home, {".pixi/config.toml": settings})
        bucket(server.url).ship([make_package("a")])
    assert INDEX in server.files and not proxy.requests

"""A channel in an S3 bucket. As in a folder, packages are copied first and listed last."""

import argparse
import logging
import os
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NoReturn

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from conda_package_streaming.s3 import conda_reader_for_s3
from rattler import Version

from gpuforge.conda import formats, gateway, repodata
from gpuforge.conda.package import Package
from gpuforge.conda.repodata import Records, Repodata
from gpuforge.conda.sbom import read_sbom, sbom_name
from gpuforge.errors import BadInput, GpuforgeError
from gpuforge.release.checks import refuse_taken, warn_of_withdrawn
from gpuforge.release.diff import Diff, changes_since
from gpuforge.release.s3_storage import INDEX_TRIES, LOST_RACE, BucketStorage
from gpuforge.util.digest import file_digest
from gpuforge.util.secrets import remember

_CREDENTIALS = ("access_key_id", "secret_access_key", "session_token")


class _Options(argparse.ArgumentParser):
    """The options and variables of `rattler-build upload s3`, so that one command line serves both."""

    def __init__(self) -> None:
        super().__init__(add_help=False)
        self.add_argument("-c", "--channel", default=os.environ.get("S3_CHANNEL", ""))
        for name in ("endpoint_url", "region", "addressing_style", *_CREDENTIALS):
            self.add_argument(f"--{name.replace('_', '-')}", default=os.environ.get(f"S3_{name.upper()}"))
        self.add_argument("--force", action="store_true")
        # These were for rattler-build's own output and settings.
        self.add_argument("-v", "--verbose", "-q", "--quiet", action="count")
        self.add_argument("--log-style", "--wrap-log-lines", "--color", "--config-file", nargs="?")

    def error(self, message: str) -> NoReturn:
        raise BadInput(f"publish s3: {message}", "Write: publish s3://BUCKET/PATH -- --endpoint-url URL")


class Bucket:
    addresses: Sequence[str] = ()

    def __init__(self, options: Sequence[str]) -> None:
        parser = _Options()
        given = parser.parse_args(options)
        self.name, self._force = given.channel.rstrip("/"), given.force
        self._bucket, _, path = self.name.removeprefix("s3://").partition("/")
        if not self.name.startswith("s3://") or not self._bucket:
            parser.error("it needs a channel, such as s3://bucket/path")
        self._prefix = f"{path}/" if path else ""
        with self._explained():
            self._client = _connect(given, self._bucket)

    def others(self, names: Collection[str]) -> list[Package]:
        """Only each package's latest upload is read, by range requests."""
        with self._explained():
            latest, keys = {}, self._keys()
            withdrawn = self._withdrawn(keys)
            for key in keys:
                if key.endswith(formats.SUFFIXES) and key.count("/") == 1 and key not in withdrawn:
                    subdir, _, file_name = key.partition("/")
                    latest[subdir, file_name.rsplit("-", 2)[0]] = key
            packages = [self._peek(key) for (_, name), key in latest.items() if name not in names]
        return [package for package in packages if package]

    def changes(self, packages: Sequence[Package]) -> Diff | None:
        versions: dict[tuple[str, str], dict[str, list[str]]] = {
            (one.index["subdir"], one.index["name"]): {} for one in packages
        }
        with self._explained(), tempfile.TemporaryDirectory() as folder:
            keys = self._keys()
            if {one.key for one in packages} <= set(keys):
                return None
            for key in sorted(set(keys) - self._withdrawn(keys)):
                found = re.fullmatch(r"([^/]+)/([^/]+)-([^-]+)-[^-]+", key)
                if found and key.endswith(formats.SUFFIXES) and (found[1], found[2]) in versions:
                    versions[found[1], found[2]].setdefault(found[3], []).append(key)
            newest = [key for own in versions.values() if own for key in own[max(own, key=Version)]]
            earlier = [self._download(key, Path(folder)) for key in newest]
            return changes_since([package for package in earlier if package], packages)

    @contextmanager
    def wheel_storage(self) -> Iterator[BucketStorage]:
        with self._explained():
            yield BucketStorage(self._client, self._bucket, self._prefix)

    def ship(self, packages: Sequence[Package]) -> list[Package]:
        with self._explained(), tempfile.TemporaryDirectory() as folder:
            keys = set(self._keys())
            warn_of_withdrawn(packages, self._withdrawn(keys))
            theirs = {one.key: self._counterpart(one, Path(folder)) for one in packages if one.key in keys}
            if not self._force:
                refuse_taken(self.name, [Path(key).name for key, same in theirs.items() if not same])
            new = [package for package in packages if not theirs.get(package.key)]
            for package in new:
                logging.getLogger(__name__).info("uploading %s", package.key)
                extra = {"Metadata": {"sha256": file_digest(package.path)}}
                self._client.upload_file(str(package.path), self._bucket, self._prefix + package.key, extra)

            shipped = [theirs.get(package.key) or package for package in packages]
            for package in shipped:
                name, sbom = sbom_name(package.key), read_sbom(package.path)
                if sbom and (package in new or name not in keys):
                    self._put(name, sbom)
            # noarch comes last: a client takes an address for a channel once it has that index.
            for subdir in sorted({"noarch", *(one.index["subdir"] for one in shipped)}, key="noarch".__eq__):
                records = {one.path.name: one.record() for one in shipped if one.index["subdir"] == subdir}
                self._add_to_index(subdir, records, Path(folder))
        return new

    def _withdrawn(self, keys: Collection[str]) -> set[str]:
        indexes = {}
        for key in keys:
            subdir, _, name = key.partition("/")
            if name == repodata.FILE:
                answer = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key)
                indexes[subdir] = answer["Body"].read()
        return repodata.withdrawn(self.name, indexes)

    def _counterpart(self, package: Package, folder: Path) -> Package | None:
        """Return the bucket's file of that name, if it differs at most in when and where it was built."""
        noted = self._client.head_object(Bucket=self._bucket, Key=self._prefix + package.key)["Metadata"]
        if {key.lower(): value for key, value in noted.items()}.get("sha256") == file_digest(package.path):
            return package
        theirs = self._download(package.key, folder)
        return theirs if theirs and theirs.same_as(package) and not theirs.is_damaged() else None

    def _add_to_index(self, subdir: str, ours: Records, folder: Path) -> None:
        """The write holds only if the index is still the one that was read, so no other release is lost."""
        key = f"{subdir}/{repodata.FILE}"
        for tries_left in reversed(range(INDEX_TRIES)):
            present = [one.partition("/")[2] for one in self._keys(f"{subdir}/")]
            text, condition = b"", {"IfNoneMatch": "*"}
            if repodata.FILE in present:
                answer = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key)
                text, condition = answer["Body"].read(), {"IfMatch": answer["ETag"]}
            index = Repodata.parse(subdir, text)
            records = (
                dict(index.records) if index else self._unlisted(subdir, set(present) - ours.keys(), folder)
            )
            for name, record in ours.items():
                is_listed = records.get(name, {}).get("sha256") == record["sha256"]
                if not is_listed and not (index and name in index.accounted_for):
                    records[name] = record
            try:
                if index is None or index.records != records:
                    self._delete(
                        [f"{subdir}/{one}" for one in present if one.startswith(repodata.OTHER_INDEXES)]
                    )
                    text = (index or Repodata(subdir)).dumps(records)
                    self._put(key, text, **condition)
                break
            except ClientError as error:
                if not tries_left or error.response["Error"]["Code"] not in LOST_RACE:
                    raise
        # Also where the index was complete, since an earlier run may have stopped just here.
        for name, pack in repodata.COMPRESSED.items():
            if name in present:
                self._put(f"{subdir}/{name}", pack(text))

    def _unlisted(self, subdir: str, names: Collection[str], folder: Path) -> Records:
        """Return the records of the packages in a subdir that has no index yet."""
        records = {}
        for name in names:
            if name.endswith(formats.SUFFIXES) and (package := self._download(f"{subdir}/{name}", folder)):
                records[name] = package.record()
                package.path.unlink()
        return records

    def _keys(self, below: str = "") -> list[str]:
        """Return the objects' names within the channel, the oldest first."""
        pages = self._client.get_paginator("list_objects_v2").paginate(
            Bucket=self._bucket, Prefix=self._prefix + below
        )
        objects = [one for page in pages for one in page.get("Contents", ())]
        objects.sort(key=lambda one: one["LastModified"])
        return [one["Key"].removeprefix(self._prefix) for one in objects]

    def _peek(self, key: str) -> Package | None:
        _, stream = conda_reader_for_s3(self._client, self._bucket, self._prefix + key)
        with closing(stream):
            return Package.read(Path(key), stream)

    def _download(self, key: str, folder: Path) -> Package | None:
        path = Path(tempfile.mkdtemp(dir=folder), Path(key).name)
        self._client.download_file(self._bucket, self._prefix + key, str(path))
        return Package.read(path)

    def _put(self, key: str, content: bytes, **condition: str) -> None:
        self._client.put_object(Bucket=self._bucket, Key=self._prefix + key, Body=content, **condition)

    def _delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + key)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (Boto3Error, BotoCoreError, ClientError, ValueError) as error:
            raise GpuforgeError(
                f"cannot publish to {self.name}: {error}",
                "Check the bucket, its endpoint and the credentials. Another run goes on from here.",
            ) from None


def _connect(given: argparse.Namespace, bucket: str) -> Any:
    """What the options leave open comes from pixi's settings and logins, and then from AWS's own."""
    settings = gateway.connection().config.s3_options.get(bucket, {})
    login = gateway.stored_login(given.channel.rstrip("/")) or gateway.stored_login(f"s3://{bucket}")
    credentials = vars(given) if given.access_key_id else login.get("S3Credentials", {})
    for name in _CREDENTIALS[1:]:
        remember(credentials.get(name) or "")
    by_path = given.addressing_style == "path" or settings.get("force-path-style")
    proxies = {
        name[:-6]: value for name, value in gateway.variables().items() if re.fullmatch("https?_proxy", name)
    }
    config = Config(
        s3={"addressing_style": "path" if by_path else "auto"},
        retries={"max_attempts": gateway.TRIES - 1},
        connect_timeout=gateway.patience(),
        read_timeout=gateway.patience(),
        proxies=proxies or None,
        request_checksum_calculation="when_required",  # many servers other than Amazon's refuse the rest
    )
    return boto3.Session().client(
        "s3",
        endpoint_url=given.endpoint_url or settings.get("endpoint-url"),
        region_name=given.region or settings.get("region"),
        config=config,
        **{f"aws_{name}": credentials.get(name) for name in _CREDENTIALS},
    )

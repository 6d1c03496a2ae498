"""Files in an S3 bucket, for an index of wheels."""

import hashlib
import mimetypes
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from botocore.exceptions import ClientError

from gpuforge.pypi.index import PAGE
from gpuforge.util.digest import file_digest

LOST_RACE = ("PreconditionFailed", "ConditionalRequestConflict")
INDEX_TRIES = 5
_ABSENT = ("404", "NoSuchKey")


@dataclass(frozen=True)
class BucketStorage:
    client: Any
    bucket: str
    prefix: str

    def checksum(self, key: str) -> str | None:
        if not (found := self._ask(self.client.head_object, key)):
            return None
        if noted := {name.lower(): value for name, value in found["Metadata"].items()}.get("sha256"):
            return str(noted)
        body = self.client.get_object(Bucket=self.bucket, Key=self.prefix + key)["Body"]
        return hashlib.file_digest(body, "sha256").hexdigest()

    def put(self, key: str, content: bytes | Path, **options: str) -> None:
        if isinstance(content, Path):
            extra = {"Metadata": {"sha256": file_digest(content)}}
            self.client.upload_file(str(content), self.bucket, self.prefix + key, extra)
        else:
            options.setdefault("ContentType", mimetypes.guess_type(key)[0] or "text/plain")
            self.client.put_object(Bucket=self.bucket, Key=self.prefix + key, Body=content, **options)

    def update(self, key: str, change: Callable[[bytes], bytes]) -> None:
        """The write holds only if the file is still the one that was read, so no other release is lost."""
        for tries_left in reversed(range(INDEX_TRIES)):
            found = self._ask(self.client.get_object, key)
            old = found["Body"].read() if found else b""
            try:
                if (new := change(old)) != old:
                    self.put(key, new, **({"IfMatch": found["ETag"]} if found else {"IfNoneMatch": "*"}))
                break
            except ClientError as error:
                if not tries_left or error.response["Error"]["Code"] not in LOST_RACE:
                    raise
        if key.endswith(f"/{PAGE}"):  # installers ask for the folder, and a bucket knows no default page
            self.put(key.removesuffix(PAGE), new, ContentType="text/html")

    def _ask(self, request: Callable[..., dict[str, Any]], key: str) -> dict[str, Any] | None:
        try:
            return request(Bucket=self.bucket, Key=self.prefix + key)
        except ClientError as error:
            if error.response["Error"]["Code"] not in _ABSENT:
                raise
            return None

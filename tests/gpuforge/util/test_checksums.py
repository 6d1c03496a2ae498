import hashlib
import os

from gpuforge.util import checksums


def test_a_large_file_is_hashed_again_only_after_a_write(tmp_path, monkeypatch):
    def counted(path):
        hashed.append(path)
        return real(path)

    real, hashed, path = checksums.file_digest, [], tmp_path / "large"
    monkeypatch.setenv("GPUFORGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(checksums, "file_digest", counted)
    monkeypatch.setattr(checksums, "_TICK_SECONDS", 0)
    for count, content in enumerate((b"a" * 2**20, b"b" * 2**20), 1):
        before = path.stat().st_ctime_ns if path.exists() else 0
        path.write_bytes(content)
        os.utime(path, (0, 0))
        while path.stat().st_ctime_ns == before:  # the file system's clock has not ticked yet
            os.utime(path, (0, 0))
        assert {checksums.cached_sha256(path) for _ in range(3)} == {hashlib.sha256(content).hexdigest()}
        assert len(hashed) == count

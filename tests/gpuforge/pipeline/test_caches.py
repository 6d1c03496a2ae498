"""The compiler cache, with the real builder, ccache, compiler and Redis."""

import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support import GPUFORGE, ROOT, run, wait_until, write_files

PASSWORD = "Hunter-2-Hunter"
PROJECT = {
    "Makefile": "sum: a.o b.o main.o\n\t$(CC) -o $@ $^\nmain.o: wait\nwait: a.o b.o\n\tsh wait.sh\n",
    "wait.sh": 'if [ -e "$CCACHE_DIR/hold" ]; then touch "$CCACHE_DIR/held"; sleep 600; fi\n',
    "main.c": "int a(void), b(void);\nint main(void) { return a() + b(); }\n",
    **{f"{name}.c": f"int {name}(void) {{ return 1; }}\n" for name in "ab"},
}


@pytest.fixture
def redis(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--requirepass", PASSWORD]
    with subprocess.Popen(
        [*command, "--save", ""], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert any("Ready to accept" in line for line in server.stdout)
            yield f"redis://{PASSWORD}@127.0.0.1:{port}/3"
        finally:
            server.terminate()


@pytest.mark.slow
def test_only_what_no_cache_has_is_compiled(tmp_path, redis):
    root = write_files(tmp_path / "sum", PROJECT)
    env = {"PYTHONPATH": str(ROOT), "CCACHE_DIR": str(tmp_path / "first")}
    run(*GPUFORGE, "init", cwd=root, env=env)

    def compiles(cache):
        settings = env | {"CCACHE_DIR": str(tmp_path / cache), "CCACHE_REMOTE_STORAGE": redis}
        done = run(*GPUFORGE, "build", "--force", "--json", cwd=root, env=settings)
        (row,) = json.loads(done.stdout)["builds"]
        assert PASSWORD not in done.stdout + done.stderr + Path(row["log"]).read_text()
        return row["compiles"]

    write_files(tmp_path, {"first/hold": ""})
    with subprocess.Popen([*GPUFORGE, "build"], cwd=root, env=os.environ | env) as killed:
        wait_until((tmp_path / "first/held").exists, "two units are compiled", 300)
        killed.kill()
    # The killed build's two objects are in this machine's cache. The third goes to Redis, from the sandbox.
    assert compiles("first") == {"hits": 2, "misses": 1}

    write_files(root, {"gpuforge.toml": "sandbox = false"})
    assert compiles("second") == {"hits": 1, "misses": 2}

    write_files(root, {"gpuforge.toml": "sandbox = true", "a.c": "int a(void) { return 2; }\n"})
    assert compiles("third") == {"hits": 2, "misses": 1}

    refused = env | {
        "CCACHE_DIR": str(tmp_path / "fourth"),
        "CCACHE_REMOTE_STORAGE": redis.replace(PASSWORD, "wrong-word"),
    }
    assert (
        "could not use ccache's remote storage"
        in run(*GPUFORGE, "build", "--force", cwd=root, env=refused).stderr
    )


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("http://127.0.0.1:9/cache", "uses http"),
        ("redis://h:port", "not an address"),
        ("127.0.0.1:9", "not an address"),
        ("file:here", "no whole path"),
    ],
)
def test_storage_that_the_sandbox_cannot_reach_is_refused(toy, address, message):
    toy.write("gpuforge.toml", "sandbox = true")
    assert message in toy.run("build", status=2, env={"CCACHE_REMOTE_STORAGE": address}).stderr

"""Shards, with the real builder, ccache and compiler."""

import json

import pytest

from gpuforge.build.shards.shares import divide
from tests.gpuforge.binaries import payload
from tests.support import GPUFORGE, ROOT, run, write_files

PARTS = ("a", "b", "c", "d e")
# It has a probe whose answer matters, and a program that writes one of its units.
PROJECT = {
    "CMakeLists.txt": """\
cmake_minimum_required(VERSION 3.25)
project(sum VERSION 1.0 LANGUAGES C)
include(CheckFunctionExists)
check_function_exists(absent_function HAS_ABSENT)
add_executable(write write.c)
add_custom_command(OUTPUT made.c COMMAND write > made.c DEPENDS write)
add_executable(sum main.c a.c b.c c.c "d e.c" ${CMAKE_BINARY_DIR}/made.c)
target_compile_definitions(sum PRIVATE PROBE=${HAS_ABSENT})
install(TARGETS sum)
""",
    "write.c": '#include <stdio.h>\nint main(void) { puts("int made(void) { return 10; }"); }\n',
    "main.c": "int a(void), b(void), c(void), d(void), made(void);\n"
    "int main(void) { return a() + b() + c() + d() + made(); }\n",
    **{f"{name}.c": f"int {name[0]}(void) {{ return 1; }}\n" for name in PARTS},
}


@pytest.mark.slow
def test_shards_spare_the_final_build_its_compiles_and_never_change_its_result(tmp_path):
    root = write_files(tmp_path / "sum", PROJECT)
    shards = root / "my shards"

    def gpuforge(*arguments):
        return json.loads(
            run(*GPUFORGE, *arguments, "--json", cwd=root, env={"PYTHONPATH": str(ROOT)}).stdout
        )

    def build(*arguments):
        (row,) = gpuforge("build", "--shards", shards, *arguments)["builds"]
        return row

    def program_gives(status):
        (package,) = root.glob("dist/*/sum-*.conda")
        (program := tmp_path / "program").write_bytes(payload(package)["bin/sum"])
        program.chmod(0o700)
        run(program, status=status)

    gpuforge("init")
    rows = [build("--shard", f"{index}/2") for index in (1, 2)]
    assert [(row["result"], row["reason"]) for row in rows] == [("sharded", "")] * 2
    assert all(0 < row["compiles"]["misses"] < 6 for row in rows) and not list(root.glob("dist/*/*.conda"))
    assert build()["compiles"] == {"hits": 7, "misses": 0}
    program_gives(14)
    (times,) = (path for path in shards.glob("times/*") if path.suffix != ".units")
    assert len(json.loads(times.read_text())) == 7

    write_files(root, {"a.c": "int a(void) { return 2; }\n"})
    stored = sorted(path for path in shards.glob("objects/*/*") if path.is_file())
    for path in stored[::2]:
        path.write_bytes(path.read_bytes()[:-3] + b"bad")
    assert build()["compiles"]["misses"] > 1
    program_gives(15)


def test_units_are_divided_by_their_times():
    costs = {"big": 9, "a": 3, "b": 3, "c": 2, "d": 1}
    assert divide(costs, 2) == {"big": 1, "a": 2, "b": 2, "c": 2, "d": 2}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--shard 0/2 --shards s", "is not a shard"),
        ("--shard 3/2 --shards s", "is not a shard"),
        ("--shard 1/2", "needs --shards"),
        ("--shards src", "has other files"),
        ("--shard 1/2 --shards s", "work through ccache"),
    ],
)
def test_bad_input_is_refused(toy, arguments, message):
    assert message in toy.run("build", *arguments.split(), status=2).stderr

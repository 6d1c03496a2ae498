"""Splits a package of real libraries, with the real builder. Its dependencies are tiny ones of our own."""

import json
import shutil
import sys

import pytest

from gpuforge.build.gate import listed
from gpuforge.conda import solver
from gpuforge.conda.channel import Channel
from gpuforge.conda.package import is_by_product
from gpuforge.page.features import make_menu
from tests.gpuforge.binaries import conda
from tests.support import GPUFORGE, run

pytestmark = pytest.mark.slow

SUPPLIERS = {
    "libgrpc": "libgrpc.so.53",
    "rdma-core": "libibverbs.so.1",
    "mpich": "libmpi.so.12",
    "openmpi": "libmpi.so.40",
}
RECIPE = """\
# A comment at the top.
package:
  name: one
  version: "1"

source:
  path: ../src

build:
  script: build.sh

requirements:
  host:
    - libgrpc  # for the server
    - rdma-core
  run: [libgrpc, rdma-core]

tests:
  - script: test -e $PREFIX/lib/libone_net.so
  - package_contents:
      files: [include/one.h, lib/libone_ib.so]

about:
  summary: One
"""
SCRIPT = "mkdir -p $PREFIX/lib $PREFIX/include\ncp *.so $PREFIX/lib\necho $RANDOM > $PREFIX/include/one.h\n"


@pytest.fixture
def one(toy, compilers, tmp_path):
    """A project that installs a core library, one that links gRPC and one that links ibverbs."""
    channel = Channel(toy.upstream)
    for name, soname in SUPPLIERS.items():
        library = compilers.link(f"-Wl,-soname={soname}", source="void f(void) {}").read_bytes()
        version = {"mpich": "4", "openmpi": "5"}.get(name, "1")
        channel.add(conda({f"lib/{soname}": library}, name, folder=tmp_path, version=version))
    # As a real one does, it reads the .pth files of its prefix.
    python = (
        f'#!/bin/sh\nPYTHONNOUSERSITE= PYTHONUSERBASE=${{0%/bin/*}} exec {sys.executable} "$@"\n'.encode()
    )
    members = {"bin/python": python, "lib/python3.13/site-packages/README.txt": b""}
    channel.add(conda(members, "python", folder=tmp_path, mode=0o755, version="3.13"))
    channel.sync()
    for folder in ("variants", "recipe"):
        shutil.rmtree(toy.root / folder)
    toy.write("recipe/recipe.yaml", RECIPE)
    toy.write("recipe/build.sh", SCRIPT)
    rpath = ["-Wl,-rpath,$ORIGIN"]
    toy.write("src/libone.so", compilers.link(*rpath, source="void own(void) {}").read_bytes())
    toy.write("src/libone_net.so", compilers.importing(library="libgrpc.so.53", flags=rpath))
    toy.write("src/libone_ib.so", compilers.importing(library="libibverbs.so.1", flags=rpath))
    return toy


def packages(toy):
    return {package.index["name"]: package for package in Channel(toy.dist).packages.values()}


def files(package):
    return tuple(path for path in package.files if not is_by_product(path))


def requirements(package):
    return sorted(spec.split()[0] for spec in package.index["depends"])


def split_with_probe(toy):
    # The toy channel's Python lies outside its package, so the probe can run it only with no sandbox.
    no_sandbox = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"]
    done = run(*no_sandbox, *GPUFORGE, "split", "--json", "-c", toy.upstream, cwd=toy.root, env=toy.env)
    return json.loads(done.stdout)


def test_each_output_gets_its_own_files_and_requirements(one):
    assert "Run gpuforge build first" in one.run("split", status=2).stderr
    one.build()
    plan = one.run("split", "--dry-run").stdout
    assert "lib/libone_net.so  links libgrpc.so.53" in plan
    assert (one.root / "recipe/recipe.yaml").read_text() == RECIPE

    one.run("split")
    assert not any(row["lost_files"] or row["findings"] for row in one.report("build").values())
    assert {name: (files(own), requirements(own)) for name, own in packages(one).items()} == {
        "one-core": (("include/one.h", "lib/libone.so"), []),
        "one-rpc": (("lib/libone_net.so",), ["libgrpc", "one-core"]),
        "one-rdma": (("lib/libone_ib.so",), ["one-core", "rdma-core"]),
        "one": ((), ["one-core", "one-rdma", "one-rpc"]),
    }
    recipe = (one.root / "recipe/recipe.yaml").read_text()
    for kept in ("# A comment at the top.", "# for the server", "test -e $PREFIX", "summary: One"):
        assert kept in recipe
    assert packages(one)["one-core"].index["constrains"] == ["one ==1"]
    menu = make_menu(map(listed, packages(one).values()))
    assert sorted(menu.features) == ["one", "one-core", "one-rdma", "one-rpc"]
    assert "is split already" in one.run("split", status=2).stderr


def test_a_new_file_or_a_new_need_fails_the_build(one):
    one.build()
    one.run("split")
    one.write("src/libone_new.so", (one.root / "src/libone.so").read_bytes())
    assert "lib/libone_new.so belongs to no output" in one.run("build", status=1).stderr

    (one.root / "src/libone_new.so").unlink()
    one.write("src/libone.so", (one.root / "src/libone_net.so").read_bytes())
    assert "one-core does not load by itself: lib/libone.so: libgrpc" in one.run("build", status=1).stderr


def test_a_part_that_drops_out_is_a_warning_and_after_a_split_an_error(one, compilers):
    opener = 'void *dlopen(const char *, int); void *own(void) { return dlopen("libibverbs.so.1", 1); }'
    plain = (one.root / "src/libone.so").read_bytes()
    one.write("src/libone.so", compilers.link("-Wl,-rpath,$ORIGIN", source=opener).read_bytes())
    for name in ("ib", "net"):
        one.write(f"src/libone_{name}.so", plain)
    warnings = one.run("build").stderr
    assert "libgrpc is in host, but no built file uses it" in warnings and "rdma-core is in" not in warnings

    one.run("split")
    one.write("src/libone.so", plain)
    failed = one.run("build", status=1).stderr
    assert "error unused-requirement" in failed and "one-rdma: rdma-core is in host" in failed


def test_a_file_that_needs_two_parts_stays_in_the_whole(one, compilers):
    parts = [word for name in ("net", "ib") for word in ("-Xlinker", f"-lone_{name}")]
    both = compilers.link(f"-Wl,-L{one.root}/src,-rpath,$ORIGIN", *parts)
    one.write("src/libone_both.so", both.read_bytes())
    one.build()
    one.run("split")
    one.build()
    assert files(packages(one)["one"]) == ("lib/libone_both.so",)


def test_a_switch_for_what_the_core_links_becomes_a_variant(one, compilers):
    for name in ("mpich", "openmpi"):
        one.write(f"src/{name}", compilers.importing(library=SUPPLIERS[name], flags=["-Wl,-rpath,$ORIGIN"]))
    one.write("src/setup.py", "import os\nprint(os.environ.get('ONE_WITH_MPI', '1'))\n")
    with_mpi = "if [ -e $PREFIX/lib/libmpi.so.12 ]; then cp mpich libone.so; else cp openmpi libone.so; fi"
    one.write("recipe/build.sh", f'if [ "$(python setup.py)" = 1 ]; then {with_mpi}; fi\n{SCRIPT}')
    one.edit("recipe/recipe.yaml", "    - rdma-core\n", "    - rdma-core\n    - mpich\n    - python\n")
    one.edit("recipe/recipe.yaml", "rdma-core]", "rdma-core, mpich]")
    one.build()

    (link,) = split_with_probe(one)["core_links"]
    assert (link["file"], link["switch"]) == ("lib/libone.so", "ONE_WITH_MPI")
    one.build("one-core")
    cores = [own for own in Channel(one.dist).packages.values() if own.index["name"] == "one-core"]
    assert {own.index["build"].partition("_h")[0]: requirements(own) for own in cores} == {
        "nompi": [],
        "mpi_mpich": ["mpich"],
        "mpi_openmpi": ["openmpi"],
    }
    (chosen,) = solver.Index([one.dist.as_uri(), one.upstream.as_uri()]).solve(["one-core"])
    assert chosen.build.startswith("nompi_")


@pytest.mark.extended
def test_a_core_without_grpc_does_not_require_protobuf(one, tmp_path):
    exports = {"run_exports": {"weak": ["libprotobuf"]}}
    Channel(one.upstream).add(conda({"lib/protobuf.txt": b""}, "libprotobuf", folder=tmp_path, info=exports))
    one.write("src/setup.py", "import os\nprint(os.environ.get('WITH_RPC', '1'))\n")
    (one.root / "src/libone_net.so").rename(one.root / "src/net")
    one.write("recipe/build.sh", f'if [ "$(python setup.py)" = 1 ]; then cp net libone.so; fi\n{SCRIPT}')
    one.edit("recipe/recipe.yaml", "    - rdma-core\n", "    - rdma-core\n    - libprotobuf\n    - python\n")
    one.edit("recipe/recipe.yaml", "libone_net.so", "libone.so")
    one.build()
    split_with_probe(one)
    one.build("one-core")
    cores = [own for own in Channel(one.dist).packages.values() if own.index["name"] == "one-core"]
    assert {own.index["build"].partition("_h")[0]: requirements(own) for own in cores} == {
        "norpc": [],
        "rpc": ["libgrpc", "libprotobuf"],
    }


def test_a_script_and_a_requirement_go_to_the_part_that_they_need(one, tmp_path):
    channel = Channel(one.upstream)
    channel.add(conda({"site-packages/grpc/__init__.py": b""}, "grpcio", folder=tmp_path))
    channel.add(conda({"site-packages/status/__init__.py": b""}, "grpcio-status", ["grpcio"], tmp_path))
    one.write("src/serve", "#!/bin/sh\n'''exec' /long/python \"$0\"\n' '''\nimport status\n")
    one.write("recipe/build.sh", f"{SCRIPT}install -D serve $PREFIX/bin/serve\n")
    one.edit("recipe/recipe.yaml", "rdma-core]", "rdma-core, grpcio-status]")
    one.build()
    outputs = {row["name"]: row for row in json.loads(one.run("split", "--json").stdout)["outputs"]}
    assert "grpcio-status" in outputs["one-rpc"]["requires"] and not outputs["one-core"]["requires"]
    assert "bin/serve" in [file["path"] for file in outputs["one-rpc"]["files"]]


def test_a_package_with_no_optional_part_is_left_alone(toy):
    toy.only("echo text")
    toy.build()
    before = (toy.root / "recipe/recipe.yaml").read_text()
    assert "no optional part" in toy.run("split").stdout
    assert (toy.root / "recipe/recipe.yaml").read_text() == before


def test_a_users_file_keeps_its_name_and_a_killed_split_is_finished(one):
    one.write("recipe/test_loads.py", "# my own")
    one.build()
    # A new process, since a fork of this one cannot solve. It is killed between its two renames in recipe/.
    program = f"""
from pathlib import Path
from gpuforge import api
from tests.gpuforge.interruptions import killed_at
assert killed_at(2, lambda: api.split(channels={str(one.upstream)!r}), Path("recipe").resolve())
"""
    run(sys.executable, "-c", program, cwd=one.root, env=one.env)
    assert (one.root / "recipe/recipe.yaml").read_text() == RECIPE
    assert (one.root / "recipe/test_loads_2.py").exists()
    assert "Finished writing" in one.run("split", status=2).stderr
    assert "python test_loads_2.py one-core" in (one.root / "recipe/recipe.yaml").read_text()
    assert (one.root / "recipe/test_loads.py").read_text() == "# my own"
    assert not list(one.root.rglob(".gpuforge-*"))

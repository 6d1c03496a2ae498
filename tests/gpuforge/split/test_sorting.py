"""Which output each file gets. The files are described here; test_splitting.py reads real ones."""

import pytest

from gpuforge.facts.file_uses import File
from gpuforge.facts.python_files import read_python
from gpuforge.split.file_lists import globs_for
from gpuforge.split.needs import Needs, PartDependency
from gpuforge.split.sorting import sort_files

CORE = File("lib/libpkg.so", is_binary=True)


def binary(path, links=(), **more):
    return File(path, is_binary=True, links=set(links), **more)


def module(name, imports=(), **more):
    path = name.replace(".", "/") + (".py" if "." in name else "/__init__.py")
    return File(f"site-packages/{path}", module=name, imports=set(imports), **more)


def sort(*files):
    return sort_files(Needs({file.path: file for file in files}, "pkg"))


def test_a_need_is_followed_through_other_files():
    link = File("lib/libnet.so.1", points_to={"lib/libnet.so.1.2"})
    net = binary("lib/libnet.so.1.2", ["libgrpc++.so.1.80", "libpkg.so"])
    sorting = sort(CORE, link, net, binary("bin/serve", ["libnet.so.1"]), File("lib/libpkg.a"))
    assert sorting.files_of("rpc") == ["bin/serve", "lib/libnet.so.1", "lib/libnet.so.1.2"]
    assert sorting.files_of("core") == ["lib/libpkg.a", "lib/libpkg.so"]
    assert sorting.reason["bin/serve"] == "links libnet.so.1, which needs gRPC"


def test_a_plugin_goes_with_what_it_opens_and_its_loader_stays():
    loader = binary("lib/libpkg.so", opens={"libib.so"})
    sorting = sort(loader, binary("lib/libib.so", opens={"libibverbs.so.1"}))
    assert sorting.output == {"lib/libpkg.so": "core", "lib/libib.so": "rdma"}


def test_a_core_that_opens_a_part_gets_an_output_with_no_files():
    sorting = sort(binary("lib/libpkg.so", opens={"libibverbs.so.1"}))
    assert sorting.requires[""] == ["core", "rdma"]
    assert not sorting.files_of("rdma") and not sorting.in_core


def test_a_part_that_the_core_links_is_named_and_not_split_off():
    comm = binary("lib/libcomm.so", ["libmpi.so.12"])
    sorting = sort(binary("lib/libpkg.so", ["libcomm.so"]), comm, binary("bin/ranks", ["libmpi.so.12"]))
    assert set(sorting.output.values()) == {"core"}
    assert (sorting.in_core["mpi"].origin, sorting.in_core["mpi"].reason) == (comm.path, "links libmpi.so.12")


def test_python_files_go_with_the_module_that_they_import():
    extension = binary("site-packages/pkg/_ffi.abi3.so", module="pkg._ffi", plugin_for={"jax"})
    files = [module("pkg", may_import={"pkg.nn"}), module("pkg.nn", ["torch"]), extension]
    sorting = sort(*files, module("pkg.layers", ["pkg.nn"]), module("pkg.xla", ["pkg._ffi"]))
    assert sorting.files_of("core") == ["site-packages/pkg/__init__.py"]
    assert sorting.files_of("torch") == ["site-packages/pkg/layers.py", "site-packages/pkg/nn.py"]
    assert sorting.files_of("jax") == [extension.path, "site-packages/pkg/xla.py"]


@pytest.mark.parametrize(
    ("links", "in_core"),
    [
        (["libamdhip64.so.7", "libmpi.so.12"], ["mpi"]),
        (["libmpi.so.12"], []),  # it does none of the GPU's work
        (["libamdhip64.so.7", "libc10.so"], []),
    ],
)
def test_the_gpu_library_of_most_submodules_is_the_core_of_a_lazy_package(links, in_core):
    native = binary("site-packages/pkg/_native.so", links, module="pkg._native")
    server = binary("site-packages/pkg/_rpc.so", ["libamdhip64.so.7", "libgrpc.so.31"], module="pkg._rpc")
    users = [module(f"pkg.{name}", ["pkg._native"]) for name in ("ops", "io")]
    sorting = sort(module("pkg"), native, server, *users, module("pkg.serve", ["pkg._rpc"]))
    assert list(sorting.in_core) == in_core
    assert (sorting.output[native.path] == "core") == bool(in_core)
    assert sorting.output[server.path] == "rpc"


def test_a_file_that_needs_two_parts_burdens_neither():
    torch, mpi = binary("lib/libop.so", ["libc10.so"]), binary("bin/ranks", ["libmpi.so.40"])
    both = binary("bin/train", ["libop.so", "libmpi.so.40"])
    assert sort(CORE, torch, mpi, both).output[both.path] == ""
    assert sort(CORE, torch, both).requires["mpi"] == ["core", "torch"]


@pytest.mark.parametrize(
    ("source", "is_needed"),
    [
        ("import torch", True),
        ("try:\n import torch\nexcept ImportError:\n raise SystemExit", True),
        ("try:\n import torch\nexcept ImportError:\n torch = None", False),
        ("try:\n import torch\nexcept ImportError:\n sys.exit('no torch')", True),
        ("with suppress(ImportError):\n import torch", False),
        ("if TYPE_CHECKING:\n import torch", False),
        ("def convert():\n import torch", False),
    ],
)
def test_only_an_import_that_must_succeed_is_a_need(source, is_needed):
    needed, possible = read_python(source.encode(), "pkg")
    assert ("torch" in needed.modules) == is_needed and "torch" in possible.modules


def test_globs_hold_for_other_versions_and_leave_shared_folders_open():
    places = dict.fromkeys(["lib/libpkg.so", "lib/libpkg.so.1.2", "include/pkg/a.h"], "core")
    places |= dict.fromkeys(["site-packages/pkg-1.2.dist-info/RECORD", "bin/a[1]"], "core")
    places["site-packages/pkg/_C.cpython-313-x86_64-linux-gnu.so"] = "core"
    assert globs_for("core", places) == [
        "bin/a[[]1[]]",
        "include/**",
        "lib/libpkg.so*",
        "lib/python*/site-packages/pkg-*.dist-info/**",
        "lib/python*/site-packages/pkg/_C.*.so",
    ]


def test_a_part_claims_no_folder_for_a_lone_file():
    places = dict.fromkeys(["share/x/ranks", "lib/cmake/x-1.2/a.cmake", "lib/cmake/x-1.2/b.cmake"], "mpi")
    assert globs_for("mpi", places | {"lib/cmake/core.cmake": "core"}) == [
        "lib/cmake/x-[0-9]*/**",
        "share/x/ranks",
    ]


@pytest.mark.parametrize(
    ("source", "is_needed"),
    [
        ("CDLL('libmpi.so.12')", True),
        ("path = join(here, 'libmpi.so.12')", True),
        ("print(os.path.exists('/usr/lib/libmpi.so.12'))", False),
        ("load = lambda: CDLL('libmpi.so.12')", False),
    ],
)
def test_only_a_library_that_is_opened_at_import_is_a_need(source, is_needed):
    assert bool(read_python(source.encode(), "pkg")[0].libraries) == is_needed


def test_a_file_needs_the_part_that_an_imported_package_installs():
    files = {file.path: file for file in (module("pkg"), module("pkg.fit", ["optax.losses"]))}
    sorting = sort_files(Needs(files, "pkg", [PartDependency("optax", "jax", frozenset({"optax"}))]))
    assert sorting.reason["site-packages/pkg/fit.py"] == "imports optax, which installs JAX"
    assert sorting.files_of("jax") == ["site-packages/pkg/fit.py"]


def test_an_optional_import_adds_no_requirement():
    needs = Needs({"site-packages/pkg/__init__.py": module("pkg", may_import={"torch"})}, "pkg")
    assert sort_files(needs).requires[""] == ["core"]
    assert sort_files(needs, ["pytorch"]).requires[""] == ["core", "torch"]

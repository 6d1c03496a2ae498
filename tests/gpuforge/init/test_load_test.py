"""The test that every draft gets, run on small environments of real libraries."""

import json
import os
import sys
from pathlib import Path

import pytest

from gpuforge.conda.tools import program
from tests.support import ROOT, run, write_files

pytestmark = pytest.mark.slow

SCRIPT = ROOT / "gpuforge/init/helpers/test_loads.py"
CALLS = "void {0}(void); void f(void) {{ {0}(); }}"


class Prefix:
    def __init__(self, root):
        self.root, self.files = root, []

    def compile(self, name, source, *flags, owned=True):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (self.root / "a.c").write_text(source)
        run("cc", "-shared", "-fPIC", self.root / "a.c", "-o", path, *flags)
        if owned:
            self.files.append(name)
        return path

    def record(self, name, files, **fields):
        write_files(
            self.root, {f"conda-meta/{name}.json": json.dumps({"name": name, "files": files} | fields)}
        )

    def test(self, status=0, flags=(), **fields):
        self.record("x", self.files, **fields)
        done = run(sys.executable, SCRIPT, "x", *flags, env={"PREFIX": str(self.root)}, status=status)
        return done.stdout + done.stderr

    def set_run_paths(self):
        """Run the build's last step, at which the package has no record yet."""
        (self.root / "conda-meta/x.json").unlink(missing_ok=True)
        path = f"{Path(program('patchelf')).parent}:{os.environ['PATH']}"
        env = {"PREFIX": str(self.root), "PATH": path}
        return run("bash", SCRIPT.with_name("set-run-paths.sh"), env=env).stdout


@pytest.fixture
def prefix(tmp_path):
    return Prefix(tmp_path)


def test_a_package_with_no_files_fails(prefix):
    assert "it has no files" in prefix.test(status=1)


def test_an_undefined_symbol_fails_a_library_unless_a_host_has_it(prefix):
    prefix.compile("lib/x/plugin.so", CALLS.format("lent"))
    prefix.compile("lib/libhost.so", "void lent(void) {}", owned=False)
    assert "needs the program that uses it" in prefix.test()
    prefix.compile("lib/libx.so.1", CALLS.format("absent"))
    assert "undefined symbol: absent" in prefix.test(status=1)
    prefix.compile("bin/host", "void absent(void) {}")
    assert "lib/libx.so.1 is not loaded" in prefix.test()


def test_a_plugin_fails_if_any_of_its_symbols_is_defined_nowhere(prefix):
    launch = "_Z13launch_kernelPf"
    source = f"void lent(void), {launch}(void); void f(void) {{ lent(); {launch}(); }}"
    prefix.compile("site-packages/x/_ops.so", source)
    prefix.compile("bin/host", f"void lent(void) {{}} {CALLS.format(launch)}", owned=False)
    assert f"_ops.so: undefined symbol: {launch}" in prefix.test(status=1)
    prefix.compile("bin/other", f"void {launch}(void) {{}}", owned=False)
    assert "needs the program that uses it" in prefix.test()


def test_a_plugin_must_link_its_own_runtime(prefix):
    prefix.compile("lib/x/plugin.so", CALLS.format("cudaMalloc"))
    assert "undefined symbol: cudaMalloc" in prefix.test(status=1)


def test_only_a_library_with_an_init_function_is_imported(prefix):
    needed = prefix.compile("lib/x/libhelp.so", "void help(void) {}", "-Wl,-soname,libhelp.so")
    prefix.compile("site-packages/x/ops.abi3.so", CALLS.format("help"), needed)
    write_files(prefix.root, {"site-packages/x/load.py": "CDLL(folder / 'libhelp.so')"})
    prefix.files.append("site-packages/x/load.py")
    assert "loaded site-packages/x/ops.abi3.so" in prefix.test()
    prefix.compile("site-packages/x/fast.so", "void PyInit_fast(void) {}")
    assert "x.fast: Traceback" in prefix.test(status=1)


def test_the_drivers_stub_shows_faults_that_a_missing_driver_would_hide(prefix):
    name = "targets/any/lib/stubs/libcuda.so"
    stub = prefix.compile(name, "void cuInit(void) {}", "-Wl,-soname,libcuda.so.0", owned=False)
    prefix.compile("lib/libx.so", CALLS.format("cuInit"), stub)
    assert "loaded lib/libx.so" in prefix.test()
    prefix.compile("lib/liby.so", CALLS.format("absent"), "-Wl,--no-as-needed", stub)
    assert "undefined symbol: absent" in prefix.test(status=1)
    stub.unlink()
    assert "lib/liby.so is not loaded, because it needs a GPU" in prefix.test()


def with_sibling(prefix, name, *flags, host="pkg/lib/libcore.so.0", source="void core(void) {}"):
    """Add a library with no run path, and the library that it links."""
    core = prefix.compile(host, source, "-Wl,-soname,libcore.so.0")
    return prefix.compile(name, CALLS.format("core"), core, *flags)


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        ("pkg/lib/libshim.so", "$ORIGIN"),
        ("pkg/libshim.so.1", "$ORIGIN/lib"),
        ("pkg/ops.so", "$ORIGIN/lib"),
        ("bin/tool", "$ORIGIN/../pkg/lib"),
    ],
)
def test_a_file_that_cannot_reach_its_sibling_fails_until_the_build_sets_its_run_path(prefix, name, entry):
    with_sibling(prefix, name)
    assert f"{name}: its run path does not lead to libcore.so.0. Add {entry} to it" in prefix.test(status=1)
    assert f"added {entry} to the run path of {name}" in prefix.set_run_paths()
    prefix.test()
    assert not prefix.set_run_paths()


def test_a_plugin_may_count_on_its_host_but_a_library_may_not(prefix):
    opener = 'void *dlopen(const char *, int); void core(void) { dlopen("x", 1); }'
    with_sibling(prefix, "pkg/plugins/libfast.so", source=opener)
    assert "loaded pkg/plugins/libfast.so" in prefix.test()
    with_sibling(prefix, "pkg/lib/libshim.so.0", source=opener)
    assert "libshim.so.0: its run path" in prefix.test(status=1)


def test_a_part_must_reach_the_core_that_it_pins_but_not_another_projects_library(prefix):
    with_sibling(prefix, "pkg/lib/libpart.so")
    prefix.record("core", [prefix.files.pop(0)], build="h1_0")
    assert "loaded pkg/lib/libpart.so" in prefix.test(depends=["core >=1"])
    assert "libpart.so: its run path" in prefix.test(status=1, depends=["core ==1 h1_0"])


def test_run_paths_leave_the_hosts_files_and_a_choice_of_libraries_alone(prefix):
    with_sibling(prefix, "pkg/ops.so", host="pkg/cu12/libcore.so.0")
    with_sibling(prefix, "pkg/cu13/libtheirs.so", host="pkg/cu13/libcore.so.0")
    prefix.record("host", ["pkg/cu13/libtheirs.so"])
    assert not prefix.set_run_paths()


def test_a_module_from_pip_excuses_only_the_import_that_lacks_it(prefix):
    prefix.compile("site-packages/x.so", "void PyInit_x(void) {}")  # which this Python does not find
    printed = prefix.test(flags=["--from-pip=x"])
    assert "needs x, which users install with pip" in printed and "loaded site-packages/x.so" in printed
    assert "No module named 'x'" in prefix.test(status=1, flags=["--from-pip=other"])

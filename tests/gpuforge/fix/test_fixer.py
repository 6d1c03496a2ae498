"""`build --fix` on the toy, with a local channel. Its script prints what a compiler would."""

import json

import pytest

from gpuforge.build.logs import excerpt
from gpuforge.conda.channel import Channel
from gpuforge.fix.causes import find_causes
from tests.gpuforge.binaries import conda
from tests.support import commit_all

RECIPE = "recipe/recipe.yaml"
HEADER = "k.c:1:10: fatal error: frob/frob.h: No such file or directory"


def offer(toy, name, *files, depends=()):
    Channel(toy.upstream).add(conda(dict.fromkeys(files, b"x"), name, depends, toy.root.parent))


def needs(toy, file, message):
    """Make toy-base fail with the message unless the file is in its build or host environment."""
    toy.write("recipe/message.txt", message + "\n")
    check = (
        f'[ -e $PREFIX/{file} -o -e $BUILD_PREFIX/{file} ] || {{ cat "$RECIPE_DIR/message.txt"; exit 1; }}\n'
    )
    toy.write("recipe/base.sh", check + (toy.root / "recipe/base.sh").read_text())
    return (toy.root / RECIPE).read_text()


@pytest.mark.parametrize(
    ("message", "package", "file", "section"),
    [
        (HEADER, "libfrob-dev", "include/frob/frob.h", "host"),
        ("ld: cannot find -lfrob2: No such file or directory", "libfrob", "lib/libfrob2.so", "host"),
        (
            'CMake Error at a:1:\n  Could not find a package configuration file\n  provided by "Frob"',
            "frob-cpp",
            "lib/cmake/FrobConfig.cmake",
            "host",
        ),
        (
            "CMake Error:\n  The following required packages were not found:\n\n   - frob>=2",
            "frob",
            "lib/pkgconfig/frob.pc",
            "host",
        ),
        ("build.sh: line 3: frob: command not found", "frob", "bin/frob", "build"),
        (
            "ModuleNotFoundError: No module named 'frob_it'",
            "frob-it",
            "lib/site-packages/frob_it/__init__.py",
            "host",
        ),
    ],
)
def test_what_is_missing_is_added_and_nothing_else_changes(toy, message, package, file, section):
    offer(toy, package, file)
    before = needs(toy, file, message)
    done = toy.run("build", "--fix", "toy-base")
    assert f"fix {RECIPE}: add {package} to {section}, which has {file}, because" in done.stderr
    added = f"    requirements:\n      {section}:\n        - {package}\n"
    assert (toy.root / RECIPE).read_text() == before.replace("The base\n", f"The base\n{added}")


def test_a_likely_name_counts_only_if_its_package_has_the_file(toy):
    offer(toy, "frob", "share/frob.txt")
    offer(toy, "frob-headers", "include/frob/frob.h")
    offer(toy, "frob-devel", "lib/libfrob.a", depends=["frob-headers"])
    needs(toy, "include/frob/frob.h", HEADER)
    (fix,) = json.loads(toy.run("build", "--fix", "--json", "toy-base").stdout)["fixes"]
    assert fix["action"].startswith("add frob-devel to host") and fix["file"] == RECIPE


def test_without_fix_it_is_only_advice(toy):
    offer(toy, "frob", "include/frob/frob.h")
    before = needs(toy, "include/frob/frob.h", HEADER)
    done = toy.run("build", "toy-base", status=1)
    assert "cause: the header frob/frob.h is missing" in done.stderr and "add frob to host" in done.stderr
    assert (toy.root / RECIPE).read_text() == before


def test_an_edit_that_does_not_help_is_undone(toy):
    offer(toy, "frob", "include/frob/frob.h")
    before = needs(toy, "never", HEADER)
    done = toy.run("build", "--fix", "toy-base", status=1)
    assert done.stderr.count("building toy-base") == 2 and f"undo {RECIPE}: add frob" in done.stderr
    assert (toy.root / RECIPE).read_text() == before


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        (HEADER, "no likely one"),
        (
            "CMake Error:\n  FetchContent would download Frob from https://me:secret@host/f.git at 'v1'",
            "git submodule add https://host/f.git fetched/frob",
        ),
    ],
)
def test_what_no_package_has_gets_advice(toy, message, advice):
    needs(toy, "never", message)
    assert advice in toy.report("build", "--fix", "toy-base", status=1)["toy-base"]["advice"][0]["action"]


@pytest.mark.parametrize(("tag", "spec"), [("v1.9.2", "frob 1.9.*"), ("v1.4.0", "frob"), ("main", "frob")])
def test_a_download_becomes_the_package_of_its_series(toy, tag, spec):
    file = "lib/cmake/FrobConfig.cmake"
    for version in ("1.9.1", "2.0"):
        Channel(toy.upstream).add(conda({file: b"x"}, "frob", folder=toy.root.parent, version=version))
    needs(toy, file, f"CMake Error:\n  FetchContent would download Frob from https://host/f.git at '{tag}'")
    assert f"add {spec} to host" in toy.run("build", "--fix", "toy-base").stderr


def test_a_tracked_header_that_is_ignored_is_named(toy):
    toy.write("include/frob/frob.h", "")
    commit_all(toy.root)
    toy.write(".gitignore", "frob.*\n")
    needs(toy, "never", HEADER)
    advice = toy.report("build", "toy-base", status=1)["toy-base"]["advice"]
    assert advice[0]["action"].startswith("stop .gitignore from matching include/frob/frob.h")


def test_what_cmake_does_without_is_no_cause(toy):
    offer(toy, "frob", "lib/cmake/FrobConfig.cmake")
    needs(toy, "never", "-- Could NOT find Frob\nk.c:1:1: error: expected ';'")
    assert toy.report("build", "--fix", "toy-base", status=1)["toy-base"]["advice"] == []


def test_what_a_test_lacks_becomes_a_run_requirement(toy):
    offer(toy, "frob", "lib/site-packages/frob.py")
    test = (
        """ls $PREFIX/lib/site-packages || { echo "ModuleNotFoundError: No module named 'frob'"; false; }"""
    )
    toy.edit(RECIPE, "grep -q kernel $PREFIX/share/gpu.txt", json.dumps(test))
    toy.run("build", "--fix", "cuda129")
    assert "        - __cuda\n        - frob\n" in (toy.root / RECIPE).read_text()


def test_a_package_that_cannot_be_installed_is_refused_until_its_requirement_has_condas_name(toy):
    offer(toy, "frob_it", "site-packages/frob_it-1.0.dist-info/METADATA")
    toy.edit(RECIPE, "    about:", "    requirements:\n      run: [frob-it]\n    about:")
    assert "run requirements do not solve" in toy.run("build", "toy-base", status=1).stderr
    assert not Channel(toy.dist).packages
    toy.run("build", "--fix", "toy-base")
    assert "run: [frob_it]" in (toy.root / RECIPE).read_text()


@pytest.mark.slow
def test_a_library_that_no_run_requirement_has_is_added(toy, compilers):
    offer(toy, "libfrob", "lib/libfrob.so.1")
    toy.write("src/base/user.so", compilers.importing(library="libfrob.so.1"))
    toy.edit("recipe/base.sh", "echo", "cp base/user.so $PREFIX\necho")
    assert "add libfrob 1.* to run" in toy.run("build", "--fix", "toy-base").stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shipped", "is_allowed"), [("k.cu jit.py", True), ("k.cu", False), ("jit.py", False)]
)
def test_a_library_that_runs_nvcc_on_its_own_kernels_needs_no_code(toy, compilers, shipped, is_allowed):
    files = {"k.cu": "", "tests/t.cu": "", "jit.py": "run('nvcc')", "host.so": compilers.link().read_bytes()}
    for name, content in files.items():
        toy.write(f"src/kernels/{name}", content)
    toy.edit("recipe/gpu.sh", "mkdir", f"(cd kernels && cp host.so {shipped} $PREFIX)\nmkdir")
    done = toy.run("build", "--fix", "cuda129", status=int(not is_allowed))
    assert ("ships its kernels' sources, and jit.py names nvcc" in done.stderr) == is_allowed
    assert is_allowed or "error arch-missing" in done.stderr


SHARED_COMPILE = """\
recipe: {name: jit, version: "1"}
build:
  variant: {use_keys: [cuda_archs, cuda_compiler_version]}
outputs:
  - staging: {name: jit-build}
    source: {path: ../src/kernels}
    build: {script: cp * $PREFIX}
  - package: {name: jit-core}
    inherit: jit-build
    build: {files: [k.cu, jit.py, host.so]}
  - package: {name: jit}
    inherit: jit-build
    build: {files: [notes.txt]}
    requirements:
      run: ["${{ pin_subpackage('jit-core', exact=True) }}"]
"""


@pytest.mark.slow
def test_the_kernels_sources_may_be_in_another_output_of_the_compile(toy, compilers):
    files = {"k.cu": "", "notes.txt": "", "jit.py": "run('nvcc')", "host.so": compilers.link().read_bytes()}
    for name, content in files.items():
        toy.write(f"src/kernels/{name}", content)
    toy.write(RECIPE, SHARED_COMPILE)
    assert "jit.py names nvcc" in toy.run("build", "--fix", "cuda129").stderr


@pytest.mark.slow
def test_a_variant_starts_with_its_oldest_file_and_a_later_file_is_allowed(toy, compilers):
    toy.edit("variants/cuda129.yaml", "70-real;90", "70-real;80-real;90-real")
    for name, codes in (("all.so", ("sm_80", "sm_90")), ("late.so", ("sm_90",))):
        toy.write(f"src/kernels/{name}", compilers.joined(compilers.cuda_object(*codes)))
    toy.edit("recipe/gpu.sh", "mkdir", "cp kernels/*.so $PREFIX\nmkdir")
    toy.run("build", "--fix", "cuda129")
    assert '"80-real;90-real"' in (toy.root / "variants/cuda129.yaml").read_text()
    settings = (toy.root / "gpuforge.toml").read_text()
    assert "It is written for sm_90 and later." in settings and "all.so" not in settings


def test_the_machines_follow_a_variant_that_is_narrowed(toy):
    toy.write("variants/machines.toml", '[[machine]]\ngpu = "v100"\nexpect = "native"\n')
    note = "note: this file compiles for the variant's other architectures, but not for 70"
    check = f'[[ $ARCHS != 70* ]] || {{ echo "{note}"; exit 1; }}'
    toy.edit("recipe/gpu.sh", "mkdir", f"{check}\nmkdir")
    assert "check H100 in place of" in toy.run("build", "--fix", "cuda129").stderr
    assert 'gpu = "h100"' in (toy.root / "variants/machines.toml").read_text()


def test_the_excerpt_of_a_long_traceback_ends_with_its_cause(tmp_path):
    frames = '    File "setup.py", line 1, in f\n      g()\n' * 20
    (log := tmp_path / "log").write_text(
        f"noise\n  Traceback (most recent call last):\n{frames}  OSError: no kit\n"
    )
    assert excerpt(log).splitlines()[-1] == "  OSError: no kit" and len(excerpt(log).splitlines()) < 15


def test_the_excerpt_has_the_last_words_of_a_command_that_python_ran(tmp_path):
    lines = ["make: *** No targets.  Stop.", "Traceback (most recent call last):", "  check_call(make)"]
    (log := tmp_path / "log").write_text("\n".join([*lines, "subprocess.CalledProcessError: status 2"]))
    assert excerpt(log).startswith("make: *** No targets.")


def test_errors_in_the_standard_library_under_an_old_standard_are_one_cause(tmp_path):
    line = 'gcc/14/include/c++/{}(16): error: "{}" is not a function or static data member\n'
    (log := tmp_path / "log").write_text(
        line.format("type_traits", "__a") + line.format("bits/pair.h", "__b")
    )
    assert [cause.kind for cause in find_causes(log)] == ["old-standard"]


def test_a_cmake_error_is_read_across_a_status_line(tmp_path):
    lines = [
        "CMake Error at a:1:",
        "-- Could NOT find Frob",
        "  Compatibility with CMake < 3.5 has been removed",
    ]
    (log := tmp_path / "log").write_text("\n".join(lines))
    assert [cause.kind for cause in find_causes(log)] == ["old-cmake"]

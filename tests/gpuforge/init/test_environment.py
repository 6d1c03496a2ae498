"""What `init` makes of the environment variables that a setup.py reads."""

import pytest

from gpuforge.init.environment import cmake_defines, plan_environment
from gpuforge.init.setup_py import SetupPy
from tests.support import write_files

FLAG = """
def flag(name, default="OFF"):
    return os.environ.get(name, default).strip().upper() in {"1", "ON"}
"""


@pytest.fixture
def read(tmp_path):
    def read(text, given=None, files=None):
        write_files(tmp_path, {"setup.py": text, **(files or {})})
        return SetupPy(tmp_path / "setup.py", given)

    return read


def listed(setup):
    others = plan_environment(setup, (), ["cpu"], {}).others
    return {file: {variable.name: variable.default for variable in own} for file, own in others.items()}


@pytest.mark.parametrize(
    ("text", "defaults"),
    [
        ('os.getenv("A", "1"); os.environ["B"]; "C" in os.environ', {"A": "1", "B": None, "C": None}),
        ('os.getenv("A", default=4); os.environ.setdefault("B", "x")', {"A": "4", "B": "x"}),
        (FLAG + 'flag("A"); flag("B", default="ON")', {"A": "OFF", "B": "ON"}),
        ('for name in ["A", "B"]:\n    os.getenv(f"HALVE_{name}")', {"HALVE_A": None, "HALVE_B": None}),
        ('if os.getenv("A"):\n    os.getenv("B", "2")', {"A": None, "B": "2"}),
        ('class Build(build_ext):\n    def run(self):\n        os.getenv("A", "0")', {"A": "0"}),
        ('os.getenv("A", probe())', {"A": None}),
        ('os.environ["A"] = "1"; os.getenv("A"); os.getenv("CXX"); os.getenv("CUDA_HOME")', {}),
        ('os.getenv("A\\nB"); os.getenv("$(id)"); os.getenv(3); os.getenv()', {}),
    ],
)
def test_each_variable_is_listed_with_its_default(read, text, defaults):
    assert listed(read(text)).get("setup.py", {}) == defaults


def test_the_projects_helper_modules_are_read_and_its_library_is_not(read):
    files = {
        "tools/options.py": FLAG + 'import halve\nDEBUG = flag("DEBUG")\ndef unused(): flag("UNUSED")',
        "halve/__init__.py": 'os.getenv("AT_RUN_TIME")',
    }
    setup = read('from tools import options\noptions.flag("FAST", "ON")', files=files)
    assert listed(setup) == {"tools/options.py": {"DEBUG": "OFF", "FAST": "ON"}}


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ('os.getenv("USE_CUDA", "0") == "1"', {"cpu": "0", "cuda": "1", "rocm": "0"}),
        (FLAG + 'flag("HALVE_WITH_ROCM")', {"cpu": "OFF", "cuda": "OFF", "rocm": "ON"}),
        ('if os.getenv("USE_CUDA"): pass', {"cuda": "1"}),  # 0 would turn it on
        (
            'os.getenv("TARGET", "auto") in ("cpu", "cuda", "hip")',
            {"cpu": "cpu", "cuda": "cuda", "rocm": "hip"},
        ),
    ],
)
def test_a_back_ends_switch_is_set_for_each_variant(read, text, values):
    found = plan_environment(read(text), (), ["cpu", "cuda", "rocm"], {})
    assert {backend: value for backend, own in found.values.items() for value in own.values()} == values
    assert not found.others


def test_a_list_of_architectures_is_spelt_as_the_project_reads_it(read):
    setup = read('os.getenv("HALVE_ROCM_ARCHS", "").split(","); os.getenv("HALVE_CUDA_ARCHS", "8.0;9.0")')
    assert plan_environment(setup, (), ["cuda", "rocm"], {}).architectures == {
        "cuda": {"HALVE_CUDA_ARCHS": '"$TORCH_CUDA_ARCH_LIST"'},
        "rocm": {"HALVE_ROCM_ARCHS": '''"$(tr ';' ',' <<<"$ROCM_ARCHS")"'''},
    }


def test_the_maintainers_value_stands(read):
    found = plan_environment(read('os.getenv("USE_CUDA", "0")'), (), ["cuda"], {"USE_CUDA": "2"})
    assert found.values == {"": {"USE_CUDA": "2"}, "cuda": {}}


def test_only_sure_cmake_options_count(read):
    text = """
mpi = "ON" if flag("MPI") else "OFF"
args = [f"-DWITH_MPI={mpi}", "-DFAST=ON", f"-DPROBED={probe()}"]
if probe():
    args.append("-DMAYBE=ON")
"""
    assert cmake_defines(read(FLAG + text)) == {"WITH_MPI": "OFF", "FAST": "ON"}
    assert cmake_defines(read(FLAG + text, {"MPI": "on"}))["WITH_MPI"] == "ON"


@pytest.mark.parametrize(
    "text",
    [
        "print 'Python 2'",
        "def f(): return [f(), f(), f(), f(), f(), f(), f(), f()]\nf()",
        "a = 'ab'\n" + "a = a + a\n" * 64,
        "a = " + " + ".join(["'x'"] * 3000),
        "from ...... import a\nfrom . import *\nimport setup",
        "'a'.split('', 1, 2); 'a'.lower(1); int('²'); x, y = [1]; 'a'.split('b', 'c')",
    ],
    ids=range(6),
)
def test_any_setup_py_is_read_to_its_end(read, text):
    setup = read(text)
    assert setup.environment == {} and not isinstance(setup.argument("name"), str)

"""What each kind of machine gets from dist/. Nothing is downloaded but the channel's index."""

import pytest

from tests.support import create

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("installer", ["conda", "micromamba"])]


def flavours(chosen):
    return {
        name: record["build"].split("_")[0]
        for name, record in chosen.items()
        if name.startswith("moeferry") and record["build"][0] != "h"
    }


@pytest.mark.parametrize(
    ("driver", "specs", "expected"),
    [
        ("", ["moeferry"], {"moeferry": "cpu"}),
        ("11.8", ["moeferry"], {"moeferry": "cpu"}),
        ("12.2", ["moeferry"], {"moeferry": "cuda129", "moeferry-cuda": "cuda129"}),
        ("13.0", ["moeferry"], {"moeferry": "cuda130", "moeferry-cuda": "cuda130"}),
        ("13.0", ["moeferry=*=cuda129*"], {"moeferry": "cuda129", "moeferry-cuda": "cuda129"}),
        ("13.0", ["moeferry", "cuda-version=12.8"], {"moeferry": "cuda129", "moeferry-cuda": "cuda129"}),
        ("", ["moeferry-rocm", "hip-runtime-amd<7"], {"moeferry-rocm": "rocm63"}),
        ("", ["moeferry-rocm", "hip-runtime-amd=6.1"], {"moeferry-rocm": "rocm61"}),
        (
            "13.0",
            ["moeferry-cuda", "moeferry-rocm=*=rocm63*"],
            {"moeferry-cuda": "cuda130", "moeferry-rocm": "rocm63"},
        ),
    ],
)
def test_a_machine_gets_the_best_build_that_it_can_run(tmp_path, installer, driver, specs, expected):
    chosen = create(installer, tmp_path / "env", *specs, driver=driver, dry=True)
    assert flavours(chosen) == expected
    assert {"moeferry-core", "libmoeferry", "python"} <= chosen.keys()
    assert not [
        name for name in chosen if name.startswith(("gcc", "cuda-nvcc", "cuda-cudart", "clang", "numpy"))
    ]


def test_the_cuda_plugin_is_refused_without_a_driver(tmp_path, installer):
    assert "__cuda" in create(installer, tmp_path / "env", "moeferry-cuda", dry=True, status=1)


# conda-forge has pytorch for CUDA 12.9 and Python 3.13, none for CUDA 13, and newer ones for the CPU alone.
@pytest.mark.parametrize(
    ("driver", "specs", "flavour"),
    [
        ("", ["moeferry-torch"], "cpu"),
        ("12.4", ["moeferry-torch"], "cuda129"),
        ("13.0", ["moeferry-torch"], "cuda129"),
        ("13.0", ["moeferry-torch", "python=3.13"], "cuda129"),
        ("13.0", ["moeferry-torch", "python=3.12"], "cpu"),
        ("13.0", ["moeferry-torch[build=cuda*]"], "cuda129"),
    ],
)
def test_torch_and_the_plugin_match_each_other(tmp_path, installer, driver, specs, flavour):
    chosen = create(installer, tmp_path / "env", *specs, driver=driver, dry=True)
    plugin = {} if flavour == "cpu" else {"moeferry-cuda": flavour}
    assert flavours(chosen) == {"moeferry-torch": flavour, **plugin}
    assert chosen["pytorch"]["build"].startswith(flavour) and "moeferry-torch-ext" in chosen


@pytest.mark.parametrize(
    ("driver", "python", "cause"), [("", "python=3.13", "__cuda"), ("13.0", "python=3.12", "pytorch")]
)
def test_insisting_on_cuda_never_gives_a_cpu_torch(tmp_path, installer, driver, python, cause):
    specs = ["moeferry-torch[build=cuda*]", python]
    assert cause in create(installer, tmp_path / "env", *specs, driver=driver, dry=True, status=1)


def test_the_extension_brings_no_torch_and_refuses_an_old_one(tmp_path, installer):
    chosen = create(installer, tmp_path / "env", "moeferry-torch-ext", driver="13.0", dry=True)
    assert [name for name in chosen if "torch" in name] == ["moeferry-torch-ext"]
    specs = ["moeferry-torch-ext", "pytorch=2.9"]
    assert "pytorch" in create(installer, tmp_path / "env", *specs, dry=True, status=1)

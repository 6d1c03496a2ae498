import pytest

from tests.gpuforge.binaries import KERNEL
from tests.support import indexed


@pytest.mark.slow
def test_a_build_that_drops_an_architecture_is_refused(built, compilers):
    flags = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=[sm_90,compute_90]"
    built.write("src/kernels/kernel.cu", KERNEL)
    built.edit(
        "recipe/gpu.sh",
        "{ cat",
        f"PATH={compilers.bin}:$PATH nvcc -c {flags} kernels/kernel.cu -o $PREFIX/k.o\n{{ cat",
    )
    assert built.build("cuda130")["toy-gpu/cuda130"] == "built"
    before = {path: path.read_bytes() for path in built.dist.glob("*/*")}

    built.edit("recipe/gpu.sh", "-gencode=arch=compute_80,code=sm_80", "")
    assert "k.o: it has no code for sm_80" in built.run("build", "cuda130", status=1).stderr
    assert {path: path.read_bytes() for path in built.dist.glob("*/*")} == before


def test_a_package_that_clobbers_another_in_the_channel_is_refused_unless_allowed(built):
    built.edit("recipe/gpu.sh", "{ cat", "touch $PREFIX/share/tool.txt\n{ cat")
    assert "share/tool.txt: toy-tool-1.0" in built.run("build", "cuda129", status=1).stderr
    built.write("gpuforge.toml", '[[allow]]\nrule = "clobber"\npackage = "toy-gpu"\nreason = "a test"\n')
    assert "allowed clobber" in built.run("build", "cuda129").stderr


def test_a_file_can_move_from_one_package_to_another(built):
    built.edit("recipe/base.sh", "echo", "touch $PREFIX/share/tool.txt\necho")
    built.edit("recipe/recipe.yaml", "share/tool.txt", "share/renamed.txt")
    assert built.build("cpu") == {"toy-base": "built", "toy-tool": "built"} and len(indexed(built.dist)) == 4

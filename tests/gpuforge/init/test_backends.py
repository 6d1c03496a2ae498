"""The GPU code that a project has."""

from gpuforge.init.backends import GpuSources


def test_kernels_in_any_folder_of_tests_are_not_the_projects_own(tmp_path):
    for folder in ("contest", "op_tests", "src", "tests", "unittests"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "halve.cu").write_text("__global__ void halve() {}\n")
    assert GpuSources(tmp_path, [tmp_path]).kernels == ["contest/halve.cu", "src/halve.cu"]

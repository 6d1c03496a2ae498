"""The programs that answer for the target's GPUs during a build."""

import pytest

from gpuforge.gpu.nvidia.toolkit import TOOLKIT
from tests.support import run, write_files


@pytest.mark.parametrize(
    ("arguments", "lines"),
    [
        ("--query-gpu=compute_cap --format=csv", ["compute_cap", "8.0", "12.0"]),
        ("--format csv,noheader --query-gpu index,name,compute_cap -i 1", ["1, sm_120, 12.0"]),
        ("--query-gpu=driver_version --format=csv", ["the machine's"]),
    ],
)
def test_nvidia_smi_lists_the_targets_gpus_and_passes_on_other_questions(tmp_path, arguments, lines):
    (script,) = TOOLKIT.program_shims
    write_files(
        tmp_path, {"a/nvidia-smi": script.read_text(), "b/nvidia-smi": "#!/bin/sh\necho the machine\\'s"}
    )
    for program in tmp_path.glob("*/nvidia-smi"):
        program.chmod(0o755)
    variables = {
        "PATH": f"{tmp_path}/a:{tmp_path}/b:/usr/bin:/bin",
        "CUDA_ARCHS": "120a-real;80-real;80-virtual",
    }
    assert run(tmp_path / "a/nvidia-smi", *arguments.split(), env=variables).stdout.splitlines() == lines

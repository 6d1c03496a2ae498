"""What is read from CMake's own trace of a project."""

import subprocess

from gpuforge.init.cmake import CMakeProject
from gpuforge.probe.cmake_trace import read_trace


def test_a_target_that_a_package_s_module_installs_counts_as_installed(tmp_path):
    sources = tmp_path / "project"
    sources.mkdir()
    (tmp_path / "Tools.cmake").write_text(
        "option(NOT_THE_PROJECTS off)\nfunction(tools_install)\n  install(TARGETS ${ARGN})\nendfunction()\n"
    )
    (sources / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(one NONE)\ninclude(../Tools.cmake)\n"
        "add_library(one INTERFACE)\ntools_install(one)\n"
    )
    trace = ["--trace-expand", "--trace-format=json-v1", f"--trace-redirect={tmp_path / 'one.trace'}"]
    subprocess.run(["cmake", "-S", sources, "-B", tmp_path / "build", *trace], check=True)
    project = CMakeProject(read_trace(tmp_path, sources, sources))
    assert project.installs_targets
    assert not project.named("option")

"""Which recipes ask for an optional part, and which files show that it was built."""

import pytest

from gpuforge.audit import AskedPart, Context, Provided
from gpuforge.audit.part_rules import unused_requirement
from gpuforge.build.asked_parts import parts_in_host
from gpuforge.builders import Output
from gpuforge.facts.archives import read_archive
from gpuforge.facts.parts import PART_NAMED
from tests.gpuforge.binaries import conda
from tests.support import run

MPI = AskedPart(PART_NAMED["mpi"], "mpich")


@pytest.mark.parametrize(
    ("host", "requirements", "asked"),
    [
        (["mpich 4.*", "rdma-core", "zlib", "pytorch"], {}, ["rdma-core", "mpich"]),
        (["openmpi"], {"ignore_run_exports": {"from_package": ["openmpi"]}}, []),
        (["libgrpc"], {"run_constraints": [{"pin_compatible": {"name": "libgrpc"}}]}, []),
        (["mpich", "hdf5 * mpi_mpich_*"], {}, []),
        (["mpi * mpich"], {}, []),
    ],
)
def test_a_library_in_host_asks_for_its_part_unless_it_is_a_pin(host, requirements, asked):
    recipe = {"requirements": requirements}
    output = Output("x", "1", "0", "linux-64", {}, recipe, {}, (), (), (), (), tuple(host), ())
    assert [package for _, package in parts_in_host(output)] == asked


def faults(files, asked=MPI, beside=None):
    others = [conda(beside, "other")] if beside else []
    context = Context(lambda _: Provided(), asked_parts=[asked], built_with=others)
    return list(unused_requirement.check(read_archive(conda(files)), context))


@pytest.mark.slow
def test_a_part_counts_as_built_however_a_file_uses_it(compilers, tmp_path):
    plain = {"lib/liba.so": compilers.link().read_bytes()}
    (fault,) = faults(plain)
    assert "mpich is in host" in fault.message and fault.severity is None

    linked = {"lib/libb.so": compilers.importing(library="libmpi.so.12")}
    static_copy = {"bin/b": compilers.link(source='const char text[] = "MPIR_CVAR_DEBUG";').read_bytes()}
    (tmp_path / "b.c").write_text("int MPI_Init(); int f(void) { return MPI_Init(); }")
    run("bash", "-c", "cc -c b.c && ar rc libb.a b.o", cwd=tmp_path)
    static_library = {"lib/libb.a": (tmp_path / "libb.a").read_bytes()}
    opened = {"site-packages/b.py": b"import ctypes\nctypes.CDLL('libmpi.so.12')"}
    for files in (linked, static_copy, static_library, opened):
        assert not faults(plain | files), files.keys()
    assert not faults(plain, beside=linked)
    assert not faults({"include/a.h": b"#include <mpi.h>"})  # nothing was compiled


@pytest.mark.slow
def test_a_python_import_does_not_stand_for_the_compiled_part(compilers):
    files = {"lib/liba.so": compilers.link().read_bytes(), "site-packages/b.py": b"import mpi4py"}
    assert not faults(files, AskedPart(MPI.part, "mpich", "x-mpi", sees_all_files=False))
    (fault,) = faults(files, AskedPart(MPI.part, "mpich", "x-mpi"))
    assert (fault.file, fault.severity) == ("x-mpi", "error")

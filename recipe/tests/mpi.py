"""Checks the installed MPI plugin with a job of two ranks, which this script starts and then is."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import moeferry


def launch() -> None:
    plugin = moeferry.plugins()["mpi"]
    print(plugin, flush=True)
    assert plugin.usable, plugin.reason
    assert plugin.version == moeferry.__version__, f"the plugin is {plugin.version}"
    flags = "-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1"
    if plugin.built_with.startswith("Open MPI"):
        flags = (
            "--allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,sm --mca plm_ssh_agent false"
        )
    command = [
        str(Path(sys.prefix, "bin/mpiexec")),
        *flags.split(),
        "-n",
        "2",
        sys.executable,
        __file__,
        "rank",
    ]
    local = {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm", "MOEFERRY_STORE": ""}
    subprocess.run(command, env=os.environ | local, check=True, timeout=300)


def be_a_rank() -> None:
    with moeferry.Group.from_env(timeout=120) as group:
        assert (group.transport, group.size) == ("mpi", 2), group
        x = np.full((1, 4), group.rank + 1, np.float32)
        rows, handle = group.dispatch(x, np.array([[0, 1]]), 2)
        assert rows[:, 0].tolist() == [1, 2], rows
        out = group.combine(rows * (group.rank + 1), handle)
        assert (out == 3 * x).all(), out


if sys.argv[1:] == ["rank"]:
    be_a_rank()
else:
    launch()

"""Starts ranks as a launcher would, on loopback, and ends whatever is left."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

SCRIPT = Path(__file__).with_name("group_ranks.py")
TIMEOUT = 600  # seconds; enough for an emulated machine
# Any user, more ranks than cores, no need of ssh, and nothing but shared memory and loopback.
OPEN_MPI_FLAGS = (
    "--allow-run-as-root --oversubscribe --bind-to none "
    "--mca plm_rsh_agent false --mca pml ob1 --mca btl self,vader"  # the names that 4 and 5 both know
)
MPICH_FLAGS = "-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1"


def program(name):
    """A conda environment has its own beside Python, and a virtual one uses the machine's."""
    return Path(shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name) or name)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Job:
    def __init__(self, folder):
        self.folder, self.logs = folder, {}
        self.env = {"MOEFERRY_STORE": f"file://{folder}/store", "OMP_NUM_THREADS": "1"}

    def spawn(self, *command, **env):
        log = self.folder / f"{len(self.logs)}.log"
        with log.open("w") as stream:
            process = subprocess.Popen(
                list(map(str, command)), env=os.environ | self.env | env, stdout=stream, stderr=stream
            )
        self.logs[process] = log
        return process

    def master(self):
        address = f"127.0.0.1:{free_port()}"
        self.env["MOEFERRY_STORE"] = f"grpc://{address}"
        return self.spawn(program("moeferry-master"), "--listen", address)

    def rank(self, rank, size, transport, *scenarios, **env):
        return self.spawn(
            sys.executable, SCRIPT, transport, size, *scenarios, RANK=str(rank), WORLD_SIZE=str(size), **env
        )

    def ranks(self, size, transport, *scenarios):
        """One process for each rank or, for MPI, the launcher alone."""
        if transport != "mpi":
            return [self.rank(rank, size, transport, *scenarios) for rank in range(size)]
        return [self.mpirun(size, sys.executable, SCRIPT, transport, size, *scenarios)]

    def mpirun(self, size, *command, launcher=None):
        launcher = launcher or program("mpiexec")
        flags = OPEN_MPI_FLAGS if launcher.with_name("ompi_info").exists() else MPICH_FLAGS
        local = {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}
        return self.spawn(launcher, *flags.split(), "-n", size, *command, MOEFERRY_STORE="", **local)

    def output(self, *processes):
        return "".join(self.logs[process].read_text() for process in processes or self.logs)

    def wait_for(self, pattern, count):
        """The matches, once the processes have printed so many."""
        deadline = time.monotonic() + TIMEOUT
        while len(found := re.findall(pattern, self.output())) < count:
            assert time.monotonic() < deadline and not any(process.poll() for process in self.logs), (
                self.output()
            )
            time.sleep(0.05)
        return found

    def finish(self, processes):
        """The exit statuses."""
        return [process.wait(TIMEOUT) for process in processes]

    def stop(self):
        for process in self.logs:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
            process.wait()

"""Checks the installed plugin and master: two ranks meet on loopback and exchange rows."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import moeferry


def exchange(store: str, rank: int) -> list[float]:
    with moeferry.Group(rank, 2, store=store, timeout=60) as group:
        rows, _ = group.dispatch(np.full((1, 1), 10.0 + rank, np.float32), np.array([[0, 1]]), 2)
        return rows[:, 0].tolist()


plugin = moeferry.plugins()["rpc"]
print(plugin)
assert plugin.usable, plugin.reason
assert plugin.version == moeferry.__version__, f"the plugin is {plugin.version}, not {moeferry.__version__}"

command = ["moeferry-master", "--listen", "127.0.0.1:0"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as master, ThreadPoolExecutor(2) as pool:
    try:
        store = "grpc://" + master.stdout.readline().split()[-1]
        received = list(pool.map(exchange, [store] * 2, range(2)))
    finally:
        master.terminate()
assert received == [[10, 11]] * 2, f"the ranks received {received}"
assert master.returncode == 0, f"SIGTERM ended the master with status {master.returncode}"

"""Runs a command in an emulated Linux machine that has soft-RoCE's modules and no network."""

import lzma
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from tests.support import unavailable

KERNEL = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuforge/guest-kernel"
PATH = "/usr/bin:/usr/sbin"
# In the order that they load. rdma_rxe needs crc32_generic without declaring it.
MODULES = (
    *("virtio_pci_modern_dev", "virtio_pci_legacy_dev", "virtio_ring", "virtio", "virtio_pci"),
    *("netfs", "fscache", "9pnet", "9pnet_virtio", "9p", "dummy", "crc32_generic"),
    *("ib_core", "ib_uverbs", "udp_tunnel", "ip6_udp_tunnel", "rdma_rxe"),
)
INIT = """#!/busybox sh
set -e
/busybox mkdir -p /proc /sys /dev /tmp
/busybox chmod 1777 /tmp
/busybox mount -t proc proc /proc
/busybox mount -t sysfs sysfs /sys
/busybox mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do /busybox insmod $module; done
tag=0
for folder in {folders}; do
  /busybox mkdir -p "$folder"
  /busybox mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 share$tag "$folder"
  tag=$((tag + 1))
done
for name in bin sbin lib lib64; do /busybox ln -s usr/$name /$name; done
PATH={path} {command} || true
/busybox poweroff -f
"""


def require():
    missing = [
        name for name in ("qemu-system-x86_64", "busybox", "ip", "rdma") if not shutil.which(name, path=PATH)
    ]
    if not any(KERNEL.glob("boot/vmlinuz-*")):
        missing.append(f"a kernel in {KERNEL}")
    if missing:
        unavailable(f"the guest needs {', '.join(missing)}; on Debian, run .ci/install-guest")


def make_initramfs(folder, shares, command):
    root = folder / "root"
    (root / "modules").mkdir(parents=True)
    busybox = shutil.copy(shutil.which("busybox", path=PATH), root)
    files = {path.name.partition(".")[0]: path for path in KERNEL.rglob("*.ko*")}
    for number, name in enumerate(MODULES):
        if path := files.get(name):  # The others are built in.
            code = path.read_bytes()
            (root / f"modules/{number:02}.ko").write_bytes(
                lzma.decompress(code) if path.suffix == ".xz" else code
            )
    words = {"folders": shlex.join(map(str, shares)), "command": shlex.join(map(str, command))}
    (root / "init").write_text(INIT.format(path=PATH, **words))
    (root / "init").chmod(0o755)
    names = "".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*")))
    with (folder / "initramfs").open("wb") as archive:
        subprocess.run(
            [busybox, "cpio", "-o", "-H", "newc"], input=names.encode(), stdout=archive, cwd=root, check=True
        )
    return folder / "initramfs"


def boot(folder, shares, *command, timeout=1500):
    """Returns the console's text. The guest can only read /usr and `shares` at their own paths."""
    shares = ["/usr", *shares]
    qemu = [
        shutil.which("qemu-system-x86_64", path=PATH),
        "-accel",
        "tcg",
        "-cpu",
        "max",
        "-smp",
        "2",
        "-m",
        "1024",
    ]
    qemu += ["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"]
    qemu += [
        "-kernel",
        next(KERNEL.glob("boot/vmlinuz-*")),
        "-initrd",
        make_initramfs(folder, shares, command),
    ]
    qemu += ["-append", "console=ttyS0 quiet panic=-1 mitigations=off", "-serial", f"file:{folder}/console"]
    for number, share in enumerate(shares):
        options = f"mount_tag=share{number},security_model=none,readonly=on,multidevs=remap"
        qemu += ["-virtfs", f"local,path={str(share).replace(',', ',,')},{options}"]
    ending = ""
    try:
        subprocess.run(qemu, stdin=subprocess.DEVNULL, check=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        ending = f"\nthe guest was stopped after {timeout} s"
    return (folder / "console").read_text(errors="replace") + ending

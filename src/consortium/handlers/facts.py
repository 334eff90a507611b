"""The host's half of `facts`."""

import asyncio
import socket
import threading
import time
from contextlib import suppress
from typing import Any

from consortium.agent import TaskContext, handler
from consortium.support.system.host import basic_facts, json_safe

DISK_TIMEOUT_SECONDS = 2.0


class _DiskProbe(threading.Thread):
    """Measures one disk. On a dead mount that call never returns, and cannot be cancelled."""

    def __init__(self, mount: str) -> None:
        super().__init__(name="disk-probe", daemon=True)
        self._mount = mount
        self.sizes: dict[str, int | None] = dict.fromkeys(("total", "used", "free"))

    def run(self) -> None:
        import psutil

        with suppress(OSError):
            usage = psutil.disk_usage(self._mount)
            self.sizes = {"total": usage.total, "used": usage.used, "free": usage.free}


# A probe that is still out is waited for again, so a dead mount costs one thread in all.
_probes: dict[str, _DiskProbe] = {}
_probes_lock = threading.Lock()


def collect_facts() -> dict[str, Any]:
    """Sizes are in bytes and `uptime` in seconds. A disk that does not answer has no sizes."""
    import psutil

    memory = psutil.virtual_memory()
    return basic_facts() | {
        "memory": {"total": memory.total, "available": memory.available},
        "disks": _disks(),
        "addresses": [
            {"interface": json_safe(interface), "address": json_safe(address.address)}
            for interface, addresses in psutil.net_if_addrs().items()
            for address in addresses
            if address.family in (socket.AF_INET, socket.AF_INET6)
        ],
        "uptime": max(0, round(time.time() - psutil.boot_time())),
    }


def _disks() -> list[dict[str, Any]]:
    import psutil

    # A container's root is on no device, so the list of real disks leaves it out.
    roots = [disk for disk in psutil.disk_partitions(all=True) if disk.mountpoint == "/"]
    disks = {disk.mountpoint: disk for disk in (*roots, *psutil.disk_partitions())}
    with _probes_lock:
        for mount in [mount for mount, probe in _probes.items() if not probe.is_alive()]:
            del _probes[mount]
        for mount in disks.keys() - _probes.keys():
            _probes[mount] = _DiskProbe(mount)
            _probes[mount].start()
        probes = {mount: _probes[mount] for mount in disks}
    deadline = time.monotonic() + DISK_TIMEOUT_SECONDS
    for probe in probes.values():
        probe.join(deadline - time.monotonic())
    return [
        {
            "mount": json_safe(mount),
            "device": json_safe(disk.device),
            "filesystem": json_safe(disk.fstype),
            **probes[mount].sizes,
        }
        for mount, disk in disks.items()
    ]


@handler("facts")
async def facts(task: TaskContext) -> None:
    await task.send(data=await asyncio.to_thread(collect_facts))

"""A relay between two network namespaces that holds every IP packet for a while.

It does what `tc netem` does, on kernels that lack it too. TCP runs end to end, so its windows and
its slow start feel the delay. Nothing is lost and there is no limit on the rate.
"""

import ctypes
import fcntl
import os
import select
import struct
import sys
import time
from collections import deque

DEVICE = "far"
# From linux/if_tun.h. With offloads one read holds many segments, which keeps the relay cheap.
_SET_INTERFACE, _SET_OFFLOAD = 0x400454CA, 0x400454D0
_TUN_WITH_OFFLOAD_HEADER = 0x0001 | 0x1000 | 0x4000
_CHECKSUMS_AND_SEGMENTS = 0x01 | 0x02
_LARGEST_PACKET = 65536 + 64


def open_tunnel():
    """A device in this process's namespace."""
    fd = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    request = struct.pack("16sH22x", DEVICE.encode(), _TUN_WITH_OFFLOAD_HEADER)
    fcntl.ioctl(fd, _SET_INTERFACE, request)
    fcntl.ioctl(fd, _SET_OFFLOAD, _CHECKSUMS_AND_SEGMENTS)
    return fd


def relay(one, other, seconds):
    held = deque()
    while True:
        wait = max(held[0][0] - time.monotonic(), 0) if held else None
        for fd in select.select([one, other], [], [], wait)[0]:
            try:
                while packet := os.read(fd, _LARGEST_PACKET):
                    held.append((time.monotonic() + seconds, other if fd == one else one, packet))
            except BlockingIOError:
                pass
        while held and held[0][0] <= time.monotonic():
            os.write(*held.popleft()[1:])


def main(namespace, round_trip_milliseconds):
    """Joins the namespace that it starts in to another."""
    here = open_tunnel()
    with open(namespace) as file:  # noqa: PTH123
        if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):
            raise OSError(ctypes.get_errno(), f"cannot enter {namespace}")
    there = open_tunnel()
    print("Ready.", flush=True)
    relay(here, there, float(round_trip_milliseconds) / 2000)


if __name__ == "__main__":
    main(*sys.argv[1:])

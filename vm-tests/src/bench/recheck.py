"""Asks the agent for that many rechecks, each when the one before has ended."""

import ctypes
import os
import socket
import struct
import sys
from collections.abc import Iterator

IN_CLOSE_WRITE, IN_OPEN = 0x8, 0x20
STAGES = 10


def stage_ends() -> Iterator[None]:
    """Each stage takes the lock. Its opening is watched too, or the kernel would merge the closings."""
    libc = ctypes.CDLL(None)
    watch = libc.inotify_init()
    libc.inotify_add_watch(watch, b"/run/joinagent/changes.lock", IN_CLOSE_WRITE | IN_OPEN)
    yield
    while True:
        events = struct.iter_unpack("iIII", os.read(watch, 4096))
        yield from (None for _, mask, _, _ in events if mask & IN_CLOSE_WRITE)


ends = stage_ends()
next(ends)
for _ in range(int(sys.argv[1])):
    with socket.socket(socket.AF_UNIX) as agent:
        agent.connect("/run/joinagent/socket")
        agent.sendall(b'"retry"')
        agent.shutdown(socket.SHUT_WR)
        agent.recv(100)
    for _ in range(STAGES):
        next(ends)

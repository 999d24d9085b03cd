"""Asks the agent under a root for that many rechecks, one after another, and prints what they cost it."""

import ctypes
import os
import signal
import socket
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

IN_CLOSE_WRITE, IN_OPEN = 0x8, 0x20
STAGES = 10
PASS_LIMIT_SECONDS = 30


def stage_ends(run_dir: Path) -> Iterator[None]:
    """Each stage takes the lock. Its opening is watched too, or the kernel would merge the closings."""
    libc = ctypes.CDLL(None)
    watch = libc.inotify_init()
    libc.inotify_add_watch(watch, bytes(run_dir / "changes.lock"), IN_CLOSE_WRITE | IN_OPEN)
    yield
    while True:
        events = struct.iter_unpack("iIII", os.read(watch, 4096))
        yield from (None for _, mask, _, _ in events if mask & IN_CLOSE_WRITE)


def ask(run_dir: Path, request: str) -> Path:
    """Gives the agent's folder under /proc."""
    with socket.socket(socket.AF_UNIX) as agent:
        agent.connect(str(run_dir / "socket"))
        agent.sendall(f'"{request}"'.encode())
        agent.shutdown(socket.SHUT_WR)
        agent.recv(100)
        return Path(f"/proc/{agent.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)}")


def reading(file: Path, key: str) -> int:
    return int(file.read_text().partition(key)[2].split()[0])


def counters(process: Path) -> tuple[int, int]:
    """Nanoseconds on a processor, and bytes sent to a disk."""
    return int((process / "schedstat").read_text().split()[0]), reading(process / "io", "\nwrite_bytes:")


def main(run_dir: Path, count: int) -> None:
    ends = stage_ends(run_dir)
    next(ends)
    process = ask(run_dir, "fresh")
    before = counters(process)
    for _ in range(count):
        signal.alarm(PASS_LIMIT_SECONDS)
        ask(run_dir, "sync")
        for _ in range(STAGES):
            next(ends)
    busy, written = (now - then for now, then in zip(counters(process), before))
    print(
        f"{busy / count / 1e6:.1f} ms of a core each, {written} bytes written,",
        f"{reading(process / 'status', 'RssAnon:')} KiB of own memory, {len(os.listdir(process / 'fd'))} open files",
    )


main(Path(sys.argv[1]) / "run/joinagent", int(sys.argv[2]))

"""Freezes the agent at planned moments of its join, for a kill or a power cut.

A stage may last a millisecond. This shares one processor with the agent and outranks it there, so the agent
cannot run on between a change of its status and the freeze.
"""

import fcntl
import json
import os
import signal
import sys
import time
from pathlib import Path

RUN_DIR = Path("/run/joinagent")
PLAN = Path("/var/lib/cut-plan")
PROCESSES = Path("/sys/fs/cgroup/system.slice/joinagent.service/cgroup.procs")


def status() -> tuple[str, str]:
    """The agent's run and its stage."""
    try:
        document = json.loads((RUN_DIR / "status.json").read_text())
    except FileNotFoundError:
        return "", ""
    return document["run"], document["stage"]


def next_cut() -> tuple[str, float] | None:
    """Strikes it from the plan at once: a flush at the cut would also save the agent's writes."""
    lines = PLAN.read_text().splitlines()
    if not lines:
        return None
    PLAN.write_text("".join(f"{line}\n" for line in lines[1:]))
    os.sync()
    stage, delay = lines[0].split()
    return stage, float(delay)


def await_moment(stage: str, delay: float, killed_run: str) -> str:
    """Returns `delay` seconds into the stage, or as the stage ends. Gives the run."""
    while (seen := status())[1] != stage or seen[0] == killed_run:
        signal.sigwait({signal.SIGIO})
    end = time.monotonic() + delay
    while status() == seen and (left := end - time.monotonic()) > 0:
        signal.sigtimedwait({signal.SIGIO}, left)
    return seen[0]


def agent() -> int:
    for pid in PROCESSES.read_text().split():
        if Path(f"/proc/{pid}/comm").read_text() == "joinagent\n":
            return int(pid)
    raise ProcessLookupError("the agent is not running")


def main(kills: bool) -> None:
    RUN_DIR.mkdir(exist_ok=True)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGIO})
    cut, run = next_cut(), ""
    if os.fork():
        return
    fcntl.fcntl(os.open(RUN_DIR, os.O_RDONLY), fcntl.F_NOTIFY, fcntl.DN_RENAME | fcntl.DN_MULTISHOT)
    while cut:
        run = await_moment(*cut, run)
        os.kill(agent(), signal.SIGKILL if kills else signal.SIGSTOP)
        Path("/dev/ttyS0").write_text(f"\ncut in {cut[0]}\n")
        cut = next_cut() if kills else None


main(sys.argv[1] == "kill")

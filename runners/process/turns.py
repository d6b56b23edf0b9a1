"""Runs two processes in turns. Each ends its turn by stopping its own process group, with SIGSTOP."""

import time
from contextlib import suppress

import psutil

from runners.process.limited import POLL_SECONDS, LimitedProcess

STOP_POLL_SECONDS = 0.002
IDLE_SECONDS, IDLE_SHARE = 5.0, 0.02  # a process is idle if it computes for less than this share of so long a time


def take_turn(process: LimitedProcess, step: str) -> bool:
    """Run the process until it stops itself or ends, and return whether it has more to do. Limits apply to each turn.

    One that stays idle fails, because it may be waiting for something that the other, stopped process holds.
    """
    tree, used = process.tree, _processor_seconds(process)
    checked = window_start = time.monotonic()
    process.begin_step(step)
    tree.resume()
    while tree.root.poll() is None:
        if tree.has_stopped():
            tree.track_detached()
            tree.pause()
            return True
        time.sleep(STOP_POLL_SECONDS)
        if time.monotonic() - checked > POLL_SECONDS:
            process.check_limits()
            checked = time.monotonic()
        if checked - window_start > IDLE_SECONDS:
            before, used, window_start = used, _processor_seconds(process), checked
            if abs(used - before) < IDLE_SHARE * IDLE_SECONDS:
                raise process.failure(f"Idle for {IDLE_SECONDS:g} s in {step}.")
    process.run_to_end(step)
    tree.kill()  # so that nothing that it started disturbs the other
    return False


def _processor_seconds(process: LimitedProcess) -> float:
    total = 0.0
    for member in process.tree.members():
        with suppress(psutil.Error):
            total += sum(member.cpu_times()[:2])
    return total

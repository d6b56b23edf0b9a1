"""Pacebot's end of the conversation with a worker, under limits on time and memory."""

import json
import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from selectors import EVENT_READ, DefaultSelector
from typing import Any, Self

from runners.errors import WorkerError
from runners.machine import total_memory
from runners.process_tree import ProcessTree

DEFAULT_SECONDS = 30 * 60
DEFAULT_MEMORY_SHARE = 0.75  # of the machine's, for one worker and all that it starts
WATCH_SECONDS = 0.1
MAX_REPLY_BYTES = 64 * 2**20
MAX_LOG_BYTES = 16 * 2**20
OUTPUT_TAIL_BYTES = 2000
MAX_MESSAGE_CHARACTERS = 2000


@dataclass(frozen=True)
class Limits:
    seconds: float  # for each request
    memory_bytes: int  # for a worker's whole process tree


def default_memory_limit() -> int:
    return int(total_memory() * DEFAULT_MEMORY_SHARE)


class Worker:
    """One fresh process. Leaving its `with` block ends it and everything that it started."""

    def __init__(
        self, side: str, script: Path, folder: Path, env: Mapping[str, str], limits: Limits, python: Path | None = None
    ) -> None:
        self.side = side
        self._limits = limits
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115 - closed in __exit__
        self._channel, theirs = socket.socketpair()
        with theirs:
            # -P keeps the script's own folder off sys.path; -u keeps its last words from dying in a buffer.
            command = [str(python or sys.executable), "-P", "-u", str(script), str(theirs.fileno())]
            self.tree = ProcessTree(command, folder, env, self._log, theirs.fileno())
        self._request = ""
        self._deadline = 0.0
        self._next_watch = time.monotonic() + WATCH_SECONDS
        self._received = bytearray()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.tree.kill()
        self._channel.close()
        self._log.close()

    def call(self, request: str, **arguments: object) -> Any:
        self.send(request, **arguments)
        return gather([self])[0]

    def send(self, request: str, **arguments: object) -> None:
        self._request = request
        self._deadline = time.monotonic() + self._limits.seconds
        self._received.clear()
        line = json.dumps({"call": request, "arguments": arguments}, default=str)  # paths go as text
        with suppress(ConnectionError):  # a dead worker is reported when its reply is awaited
            self._channel.sendall(line.encode() + b"\n")

    def fileno(self) -> int:
        return self._channel.fileno()

    def read(self) -> bool:
        """Take what has arrived, and say whether the reply is whole."""
        chunk = b""
        with suppress(ConnectionError):
            chunk = self._channel.recv(2**20)
        if not chunk:
            raise self._death()
        self._received += chunk
        if len(self._received) > MAX_REPLY_BYTES:
            raise self.failure(f"Its reply to {self._request} is over {MAX_REPLY_BYTES >> 20} MiB.")
        return chunk.endswith(b"\n")

    def reply(self) -> Any:
        try:
            reply = json.loads(self._received)
        except ValueError:
            raise self.failure(f"Something wrote to Pacebot's own socket during {self._request}.") from None
        if "error" in reply:
            raise self.failure(f"{reply['type']}: {reply['error']}".removesuffix(": "), reply["kind"])
        return reply["value"]

    def enforce_limits(self) -> None:
        if time.monotonic() < self._next_watch:
            return
        self._next_watch = time.monotonic() + WATCH_SECONDS
        if self.tree.root.poll() is not None:
            raise self._death()
        if time.monotonic() > self._deadline:
            raise self.failure(f"Timed out after {self._limits.seconds:g} s in {self._request} (setting: timeout).")
        if self.tree.memory_bytes() > self._limits.memory_bytes:
            limit = f"{self._limits.memory_bytes / 1e6:,.0f} MB"
            raise self.failure(f"Used more than {limit} of memory in {self._request} (setting: memory_limit).")
        if os.fstat(self._log.fileno()).st_size > MAX_LOG_BYTES:
            tail = self._output()
            self._log.truncate(0)
            self._log.write(tail.encode())

    def failure(self, message: str, kind: str = "crash") -> WorkerError:
        return WorkerError(message[:MAX_MESSAGE_CHARACTERS], side=self.side, kind=kind, output=self._output())

    def _death(self) -> WorkerError:
        status = self.tree.wait_briefly()
        if status is None:
            return self.failure(f"Closed Pacebot's socket in {self._request}.")
        if status >= 0:
            return self.failure(f"Exited with status {status} in {self._request}.")
        hint = " The machine may have run out of memory." if status == -signal.SIGKILL else ""
        return self.failure(f"Killed by signal {-status} ({signal.strsignal(-status)}) in {self._request}.{hint}")

    def _output(self) -> str:
        start = max(0, os.fstat(self._log.fileno()).st_size - OUTPUT_TAIL_BYTES)
        return os.pread(self._log.fileno(), OUTPUT_TAIL_BYTES, start).decode(errors="replace").strip()


def gather(workers: Sequence[Worker]) -> list[Any]:
    """Wait for every worker's reply, holding each to its limits meanwhile."""
    replies: dict[Worker, Any] = {}
    with DefaultSelector() as selector:
        for worker in workers:
            selector.register(worker, EVENT_READ, worker)
        while len(replies) < len(workers):
            ready = [key.data for key, _ in selector.select(WATCH_SECONDS)]
            for worker in ready:
                if worker.read():
                    replies[worker] = worker.reply()
                    worker.enforce_limits()  # or one that always answers quickly would never be watched
                    selector.unregister(worker)
            if not ready:
                for worker in set(workers) - replies.keys():
                    worker.enforce_limits()
    return [replies[worker] for worker in workers]

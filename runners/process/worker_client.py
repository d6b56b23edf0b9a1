"""Calls methods in a worker process, as JSON lines over a socket. The other end is `serve` in standalone/worker.py."""

import json
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from selectors import EVENT_READ, DefaultSelector
from typing import Any

from runners.errors import WorkerError
from runners.process.launch import Launch
from runners.process.limited import OUTPUT_TAIL_BYTES, POLL_SECONDS, LimitedProcess, Limits
from runners.standalone.worker import REPLY_MARK

MAX_REPLY_BYTES = 64 * 2**20
LAUNCHER = Path(__file__).parents[2] / "launcher" / "start.py"  # runs one of Pacebot's own modules, given its name


class Worker(LimitedProcess):
    def __init__(
        self, side: str, script: Sequence[str | Path], launch: Launch, limits: Limits, python: str | None = None
    ) -> None:
        self._channel, theirs = socket.socketpair()
        with theirs, ExitStack() as on_failure:
            on_failure.enter_context(self._channel)
            # -u keeps buffered output from being lost in a crash.
            command = [python or sys.executable, "-u", *map(str, script)]
            super().__init__(side, command, launch, limits, channel=theirs.fileno())
            on_failure.pop_all()
        self._next_watch = time.monotonic() + POLL_SECONDS
        self._received = bytearray()

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self._channel.close()

    def call(self, request: str, **arguments: object) -> Any:
        self.send(request, **arguments)
        return gather([self])[0]

    def send(self, request: str, **arguments: object) -> None:
        self.begin_step(request)
        with suppress(ConnectionError):  # a dead worker is reported when its reply is awaited
            self._channel.sendall(encode_request(request, **arguments))

    def fileno(self) -> int:
        return self._channel.fileno()

    def read(self) -> bool:
        """Reads what has arrived, and returns whether the reply is complete. Text before REPLY_MARK goes to the log."""
        chunk = b""
        with suppress(ConnectionError):
            chunk = self._channel.recv(2**20)
        if not chunk:
            raise self._lost_connection_error()
        printed, mark, reply = (self._received + chunk).partition(REPLY_MARK)
        self._log.write(printed)
        self._received = mark + reply
        if len(reply) > MAX_REPLY_BYTES:
            raise self.failure(f"Its reply to {self._step} is over {MAX_REPLY_BYTES >> 20} MiB.")
        return b"\n" in reply

    def reply(self) -> Any:
        line, _, printed = self._received.removeprefix(REPLY_MARK).partition(b"\n")
        self._log.write(printed)
        self._received.clear()
        try:
            reply = json.loads(line)
        except ValueError:
            raise self.failure(f"Something wrote to Pacebot's own socket during {self._step}.") from None
        if "error" in reply:
            raise self.failure(f"{reply['type']}: {reply['error']}".removesuffix(": "), reply["kind"])
        return reply["value"]

    def enforce_limits(self) -> None:
        if time.monotonic() < self._next_watch:
            return
        self._next_watch = time.monotonic() + POLL_SECONDS
        if self.tree.root.poll() is not None:
            raise self._lost_connection_error()
        self.check_limits()
        if self.output_bytes() > self._limits.output_bytes:
            tail = self.output(OUTPUT_TAIL_BYTES)
            self._log.truncate(0)
            self._log.write(tail.encode())

    def _lost_connection_error(self) -> WorkerError:
        status = self.tree.wait_briefly()
        return self.failure(f"Closed Pacebot's socket in {self._step}.") if status is None else self.exit_error(status)


def encode_request(request: str, **arguments: object) -> bytes:
    return json.dumps({"call": request, "arguments": arguments}, default=str).encode() + b"\n"  # paths go as text


def gather(workers: Sequence[Worker]) -> list[Any]:
    """Waits for every worker's reply, and enforces each worker's limits meanwhile."""
    replies: dict[Worker, Any] = {}
    with DefaultSelector() as selector:
        for worker in workers:
            selector.register(worker, EVENT_READ, worker)
        while len(replies) < len(workers):
            waiting = set(workers) - replies.keys()
            for key, _ in selector.select(POLL_SECONDS):
                if key.data.read():
                    replies[key.data] = key.data.reply()
                    selector.unregister(key.data)
            for worker in waiting:  # those that have answered too, or a quick one would never be watched
                worker.enforce_limits()
    return [replies[worker] for worker in workers]

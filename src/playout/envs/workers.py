"""Spreads slow environments over worker processes.

Workers are plain subprocesses, never forked from JAX and never importing the user's `__main__`.
They get their recipe through cloudpickle, over a private socket; nothing pickled is ever stored.
"""

import contextlib
import importlib.util
import itertools
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from playout.envs.host import Copies, EnvFault
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError, describe
from playout.runs.machine import cores

CLOSE_SECONDS = 2.0
SPIN_SECONDS = 500e-6  # waking a sleeping process costs as much as many cheap steps
MOST_LATE = 0.04  # the share of recent messages that may come after the spin
RESET, STEP, RECORDS, FAULT = b"R", b"S", b"O", b"F"
# If an environment calls JAX, each worker would otherwise claim three quarters of a GPU's memory.
SHARING_A_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


@contextlib.contextmanager
def launched(
    make: Callable[[], Any], spaces: Spaces, shares: Sequence[int]
) -> Iterator[list["Worker"]]:
    """Workers start while the block runs, and have built their shares by the time it is left."""
    spin = SPIN_SECONDS if len(shares) < cores() else 0.0
    workers = [Worker(share, spin) for share in shares]
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(_dismiss, workers)
        yield workers
        try:
            for worker in workers:
                worker.send(json.dumps(_module_files()).encode())
                worker.send(cloudpickle.dumps((make, spaces, _registered())))
            for worker in workers:
                worker.receive(0)
        except Exception as error:
            raise PlayoutError(
                f"Cannot build the environment in a worker process; use workers=0. {error}"
            ) from error
        on_failure.pop_all()


def _dismiss(workers: Sequence["Worker"]) -> None:
    for worker in workers:
        worker.connection.close()
    for worker in workers:
        worker.join()


class Pool:
    """This process steps the first share of the copies while each worker steps another."""

    about_to_skip = False

    def __init__(self, local: Copies, workers: Sequence["Worker"]) -> None:
        self.local, self.spaces, self.source_line = local, local.spaces, local.source_line
        edges = np.cumsum([local.count, *(worker.count for worker in workers)]).tolist()
        self.workers, self.count = workers, edges[-1]
        self.rows = list(itertools.starmap(slice, itertools.pairwise(edges)))

    def reset(self, seed: int) -> np.ndarray:
        for worker, rows in zip(self.workers, self.rows, strict=True):
            worker.send(RESET + b"%d" % (seed + rows.start))
        return self._gathered(self.local.reset(seed))

    def step(self, actions: np.ndarray) -> np.ndarray:
        for worker, rows in zip(self.workers, self.rows, strict=True):
            worker.send(STEP + actions[rows].tobytes())
        return self._gathered(self.local.step(actions[: self.local.count]))

    def close(self) -> None:
        _dismiss(self.workers)
        self.local.close()

    def _gathered(self, local: np.ndarray) -> np.ndarray:
        replies = [
            worker.receive(rows.start) for worker, rows in zip(self.workers, self.rows, strict=True)
        ]
        return np.frombuffer(b"".join([local.tobytes(), *replies]), local.dtype)


class Worker:
    def __init__(self, count: int, spin: float) -> None:
        self.count = count
        ours, theirs = socket.socketpair()
        setup = json.dumps([theirs.fileno(), count, spin])
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, setup],
                env={**SHARING_A_GPU, **os.environ, "PYTHONPATH": path},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the trainer, which saves first
            )
        self.connection = Connection(ours.detach())
        self.inbox = Inbox(self.connection, spin)

    def send(self, message: bytes) -> None:
        with contextlib.suppress(OSError):  # `receive` reports a dead worker
            self.connection.send_bytes(message)

    def receive(self, first_copy: int) -> bytes:
        try:
            message = self.inbox.receive()
        except (EOFError, OSError):
            self.join()
            raise EnvFault(
                f"an environment's worker process died (exit status {self.process.returncode}). "
                "To see why, keep the environments in this process with workers=0."
            ) from None
        if message.startswith(FAULT):
            text, copy, resetting = json.loads(message[1:])
            raise EnvFault(text, first_copy + copy, resetting)
        return message[1:]

    def join(self) -> None:
        try:
            self.process.wait(CLOSE_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


class Inbox:
    """Watches for a message before sleeping on it, unless that keeps failing, as on a busy CPU."""

    def __init__(self, connection: Connection, spin: float) -> None:
        self.connection, self.spin, self.late = connection, spin, 0.0
        self.poll = select.poll()
        self.poll.register(connection, select.POLLIN)

    def receive(self) -> bytes:
        deadline = time.perf_counter() + self.spin
        while self.late < MOST_LATE and time.perf_counter() < deadline and not self.poll.poll(0):
            pass
        message = self.connection.recv_bytes()
        self.late += 0.01 * ((time.perf_counter() > deadline) - self.late)
        return message


def _module_files() -> dict[str, str | None]:
    modules = {name: module for name, module in list(sys.modules.items()) if name != "__main__"}
    return {name: getattr(m, "__dict__", {}).get("__file__") for name, m in modules.items()}


def _registered() -> dict[str, Any]:
    """The ids that a worker would lack if the script itself registered or imported them."""
    return {
        name: spec
        for name, spec in gymnasium.registry.items()
        if getattr(spec.entry_point, "__module__", "__main__") == "__main__"
    }


class _TrainersModules:
    """A last resort for imports: modules that the trainer loaded from a path, not by name."""

    def __init__(self, files: dict[str, str | None]) -> None:
        self.files = files

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if file := self.files.get(name):
            return importlib.util.spec_from_file_location(name, file)
        return ModuleSpec(name, None, is_package=True) if name in self.files else None


def _serve(connection: Connection, count: int, spin: float) -> None:
    """Runs until the trainer hangs up, which it also does by dying."""
    sys.meta_path.append(_TrainersModules(json.loads(connection.recv_bytes())))
    recipe = connection.recv_bytes()
    try:
        make, spaces, registered = cloudpickle.loads(recipe)
        gymnasium.registry.update(registered)
        copies = Copies([make() for _ in range(count)], spaces)
    except Exception as error:
        raise EnvFault(describe(error), 0, resetting=True) from error
    with contextlib.closing(copies):
        inbox, reply = Inbox(connection, spin), b""
        while True:
            connection.send_bytes(RECORDS + reply)
            message = inbox.receive()
            if message.startswith(RESET):
                reply = copies.reset(int(message[1:])).tobytes()
            else:
                actions = np.frombuffer(message[1:], np.float32).reshape(count, -1)
                reply = copies.step(actions).tobytes()


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # schedulers send it to every process at once
    descriptor, *setup = json.loads(sys.argv[1])
    connection = Connection(descriptor)
    with contextlib.suppress(EOFError, ConnectionError):
        try:
            _serve(connection, *setup)
        except EnvFault as fault:
            report = json.dumps([str(fault), fault.copy, fault.resetting])
            connection.send_bytes(FAULT + report.encode())


if __name__ == "__main__":
    main()

"""`Simulators` whose environments are divided among worker processes."""

import contextlib
import itertools
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Iterable, Sequence

import cloudpickle
import numpy as np

from pgjax.envs import simulator_worker
from pgjax.envs.simulator_worker import encode_array
from pgjax.envs.simulators import Arrays, SimulatorFactory
from pgjax.errors import RemoteError, WorkerExitError

# A worker has one core, and must not reserve a GPU's memory if the user's module uses JAX.
_WORKER_VARIABLES = {"OMP_NUM_THREADS": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


class SimulatorProcesses:
    """Environment i has the same seed and results in any worker, so their number has no effect."""

    def __init__(self, factory: SimulatorFactory, count: int, worker_count: int) -> None:
        bounds = [count * index // worker_count for index in range(worker_count + 1)]
        self._rows = [slice(*pair) for pair in itertools.pairwise(bounds)]
        self._workers: list[_Worker] = []
        try:
            # By value, a class or function from a script or a notebook needs no import.
            pickled = cloudpickle.dumps(factory)
            self._workers.extend(_Worker() for _ in self._rows)
            self._call("create", ((factory.module, pickled, x.stop - x.start) for x in self._rows))
        except BaseException:
            self.close()
            raise

    @property
    def has_died(self) -> bool:
        return any(worker.process.poll() is not None for worker in self._workers)

    def reset(self, seed: int) -> Arrays:
        return _concatenate(self._call("reset", ((seed + rows.start,) for rows in self._rows)))

    def step(
        self, actions: np.ndarray, force_reset: np.ndarray, info_keys: Sequence[str]
    ) -> Arrays:
        arguments = (
            (encode_array(actions[x]), force_reset[x].tolist(), info_keys) for x in self._rows
        )
        return _concatenate(self._call("step", arguments))

    def close(self) -> None:
        for worker in self._workers:
            worker.disconnect()
        for worker in self._workers:
            worker.wait_for_exit()

    def kill(self) -> None:
        """End the workers, also during another thread's call."""
        for worker in self._workers:
            worker.process.kill()
            worker.process.wait()

    def _call(self, method: str, arguments: Iterable[tuple[object, ...]]) -> list[Arrays]:
        """The results of `method` in all workers, which run concurrently."""
        for worker, worker_arguments in zip(self._workers, arguments, strict=True):
            worker.send((method, worker_arguments))
        replies = [worker.receive() for worker in self._workers]  # all, so that none is left over
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies  # type: ignore[return-value]


class _Worker:
    """One process, and the socket to it."""

    def __init__(self) -> None:
        self._socket, child_socket = socket.socketpair()
        self._reader = open(self._socket.fileno(), "rb", closefd=False)  # noqa: SIM115
        path = os.pathsep.join(entry or os.curdir for entry in map(str, sys.path))
        with child_socket:
            # With -P the worker imports only from where this process does.
            command = [sys.executable, "-P", "-m", simulator_worker.__name__]
            self.process = subprocess.Popen(
                [*command, str(child_socket.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[child_socket.fileno()],
                env=_WORKER_VARIABLES | dict(os.environ) | {"PYTHONPATH": path},
            )

    def send(self, request: object) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` reports the exit
            self._socket.sendall(pickle.dumps(request))

    def receive(self) -> Arrays | RemoteError | WorkerExitError:
        try:
            reply = pickle.load(self._reader)
            return reply if isinstance(reply, RemoteError) else [np.ndarray(*x) for x in reply]
        except EOFError, ConnectionError, pickle.UnpicklingError:
            status = self.wait_for_exit()
        if status < 0:
            return WorkerExitError(f"signal {-status} ({signal.strsignal(-status)})")
        return WorkerExitError(f"exit status {status}")

    def disconnect(self) -> None:
        """The worker then closes its environments and exits."""
        for stream in (self._reader, self._socket, self.process.stdin):
            if stream:
                stream.close()

    def wait_for_exit(self) -> int:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(simulator_worker.EXIT_TIMEOUT_SECONDS)
        self.process.kill()
        return self.process.wait()


def _concatenate(replies: list[Arrays]) -> Arrays:
    return (
        replies[0] if len(replies) == 1 else list(map(np.concatenate, zip(*replies, strict=True)))
    )

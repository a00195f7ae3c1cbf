"""The program of a worker process, which serves a `SimulatorList` to its parent.

Each request on the socket is a pickled `(method, arguments)`, and each reply is the encoded arrays
or a `RemoteError`. It is started as a module, so the user's script is not run again.
"""

import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback
from typing import Any

import numpy as np

from pgjax.errors import RemoteError
from pgjax.importing import import_module

EXIT_TIMEOUT_SECONDS = 2  # for closing the environments

type EncodedArray = tuple[tuple[int, ...], str, bytes]


def encode_array(x: np.ndarray) -> EncodedArray:
    """The arguments of `np.ndarray`. Pickling a small array itself takes five times as long."""
    return x.shape, x.dtype.str, x.tobytes()


def serve_requests(descriptor: int) -> None:
    """Answer requests until the parent closes the socket `descriptor`. The first is `create`."""
    simulators: Any = None
    reply: list[EncodedArray] | RemoteError
    connection = socket.socket(fileno=descriptor)
    with connection, open(descriptor, "rb", closefd=False) as reader:
        connection.set_inheritable(False)  # else a simulator's own child hides this process's end
        try:
            while True:
                method, arguments = pickle.load(reader)
                try:
                    if method == "create":
                        simulators, arrays = _create_simulators(*arguments), []
                    elif method == "reset":
                        arrays = simulators.reset(*arguments)
                    else:
                        actions, *others = arguments
                        arrays = simulators.step(np.ndarray(*actions), *others)
                    reply = list(map(encode_array, arrays))
                except Exception:
                    reply = RemoteError(traceback.format_exc().strip())
                connection.sendall(pickle.dumps(reply))
        except EOFError, ConnectionError:
            if simulators:
                simulators.close()


def _create_simulators(module: str | None, pickled_factory: bytes, count: int) -> object:
    import gymnasium

    if module:
        import_module(module)
    factory = pickle.loads(pickled_factory)
    if factory.registration:
        gymnasium.registry[factory.registration.id] = factory.registration
    return factory.create(count)


def _exit_after_parent(descriptor: int) -> None:
    """The parent never writes to this pipe, so the read ends when the parent does, even killed."""
    os.read(descriptor, 1)
    time.sleep(EXIT_TIMEOUT_SECONDS)
    os._exit(1)  # the main thread may be in a step that never returns


if __name__ == "__main__":
    # A terminal or a scheduler signals every process, and the parent needs this one to save.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_exit_after_parent, args=(sys.stdin.fileno(),), daemon=True).start()
    serve_requests(int(sys.argv[1]))

"""Barriers and messages between processes. Each trains whole run groups, so no array is shared."""

import contextlib
import itertools
import os
import threading
from collections.abc import Iterator
from typing import Any

import jax

from pgjax.errors import InputError, format_exception_summary
from pgjax.runner.background import wait_interruptibly
from pgjax.runner.signals import StopEvent
from pgjax.runner.slurm import select_local_devices

type CoordinatorClient = Any

_exchange_counter = itertools.count()
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")
_SECONDS_BETWEEN_SIGNAL_CHECKS = 0.5
_TIMEOUT_MILLISECONDS = 30 * 24 * 3600 * 1000  # JAX's heartbeat detects a host that has died


def initialize_distributed(
    coordinator: str | None, process_count: int | None, process_index: int | None
) -> None:
    """Start `jax.distributed`. An argument that is None comes from Slurm, Open MPI or a TPU pod."""
    is_explicit = False
    if coordinator is not None and process_count is not None and process_index is not None:
        is_explicit = True
        if not 0 <= process_index < process_count:
            problem = f"must be from 0 to below --num-processes, not {process_index}"
            raise InputError(f"--process-id {problem}")
    # By default JAX listens on every interface, which processes on one machine do not need.
    bind_address = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS")
    if coordinator and coordinator.rpartition(":")[0] in _LOOPBACK_HOSTS:
        bind_address = bind_address or coordinator
    jax.config.update("jax_enable_preemption_service", False)  # its handler would ignore SIGTERM
    try:
        jax.distributed.initialize(
            coordinator,
            process_count,
            process_index,
            local_device_ids=select_local_devices(os.environ),
            cluster_detection_method="deactivate" if is_explicit else None,
            coordinator_bind_address=bind_address,
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"cannot join the cluster ({format_exception_summary(error)}); outside Slurm and TPU "
            "pods, pass --coordinator, --num-processes and --process-id"
        ) from error


def is_primary_process() -> bool:
    return jax.process_index() == 0


def all_gather_messages(message: str) -> list[str]:
    """Wait for every process, and return each one's message."""
    if jax.process_count() == 1:
        return [message]
    # Unlike a collective, the coordinator's key-value store can wait for days.
    client, prefix = _get_client(), f"pgjax/{next(_exchange_counter)}"
    client.key_value_set(f"{prefix}/{jax.process_index()}", f">{message}")  # never empty

    def read_messages() -> list[str]:
        keys = [f"{prefix}/{index}" for index in range(jax.process_count())]
        return [client.blocking_key_value_get(key, _TIMEOUT_MILLISECONDS)[1:] for key in keys]

    return wait_interruptibly(read_messages)  # so that this process handles signals meanwhile


@contextlib.contextmanager
def share_signals(stop_event: StopEvent) -> Iterator[None]:
    """A context in which a signal to any process sets every process's `stop_event`."""
    client, prefix, is_done = _get_client(), f"pgjax/{next(_exchange_counter)}", threading.Event()

    def exchange_signals() -> None:
        while not is_done.wait(_SECONDS_BETWEEN_SIGNAL_CHECKS):
            if stop_event.is_set():
                key = f"{prefix}/{jax.process_index()}"
                return client.key_value_set(key, str(stop_event.signal_number))
            for _, number in client.key_value_dir_get(prefix):
                stop_event.request_stop(int(number))

    thread = threading.Thread(target=exchange_signals, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_done.set()
        thread.join()


@contextlib.contextmanager
def synchronize_errors() -> Iterator[None]:
    """A barrier at the end of the context, at which any process's exception is raised in all."""
    try:
        yield
    except BaseException as error:
        all_gather_messages(str(error) or type(error).__name__)
        raise
    for index, message in enumerate(all_gather_messages("")):
        if message:
            raise InputError(f"process {index}: {message}")


def _get_client() -> CoordinatorClient:
    from orbax.checkpoint import multihost

    return multihost.get_jax_distributed_client()

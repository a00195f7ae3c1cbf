"""The checkpoints and metrics of each run group, on disk or in memory."""

import contextlib
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np

from pgjax.errors import StorageError, format_exception_summary
from pgjax.storage.files import sync_to_disk, translate_write_errors
from pgjax.storage.manifest import Manifest
from pgjax.storage.migrations import add_wall_time, read_orbax_checkpoint
from pgjax.storage.save_index import Checksums, SaveIndex
from pgjax.storage.schema import (
    POLICY_KEY_PREFIX,
    STATUS_KEYS,
    MetricColumns,
    RunStatus,
    StateDict,
)

type Record = dict[str, np.ndarray]  # what one save adds: `rows/*`, `status/*` and `checksum`


class CheckpointStore(Protocol):
    """Each method's `group` is an index into `Manifest.run_groups`."""

    @property
    def path(self) -> Path | None:
        """The run directory, if there is one."""
        ...

    def is_stored(self, key: str) -> bool:
        """Whether `save` needs the state's array of this key."""
        ...

    def save(self, group: int, state: StateDict, rows: MetricColumns) -> None:
        """Replace the group's checkpoint by `state`, and append `rows` to its metrics."""
        ...

    def restore(self, group: int) -> StateDict | None:
        """The group's latest checkpoint, if it has one."""
        ...

    def read_records(self, group: int, last_only: bool = False) -> list[Record]:
        """The record of each save, in order."""
        ...


class InMemoryCheckpointStore:
    """Keeps only what a `Result` needs."""

    path = None

    def __init__(self) -> None:
        self._records: dict[int, list[Record]] = {}
        self._states: dict[int, StateDict] = {}

    def is_stored(self, key: str) -> bool:
        return key in STATUS_KEYS.values() or key.startswith(POLICY_KEY_PREFIX)

    def save(self, group: int, state: StateDict, rows: MetricColumns) -> None:
        self._records.setdefault(group, []).append(_make_record(state, rows))
        self._states[group] = state

    def restore(self, group: int) -> StateDict | None:
        return self._states.get(group)

    def read_records(self, group: int, last_only: bool = False) -> list[Record]:
        records = self._records.get(group, [])
        return records[-1:] if last_only else records


class DiskCheckpointStore:
    """Save N of a group writes `record-N.npz`. Renaming `state-N.npz` into place commits it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def is_stored(self, key: str) -> bool:
        return True

    def save(self, group: int, state: StateDict, rows: MetricColumns) -> None:
        index = SaveIndex(self.path, group)
        directory, checksums = index.directory, self._read_consistently(group, lambda x: x)
        number, checksum = len(checksums) + 1, _compute_checksum(state)
        record = _make_record(state, rows) | {"checksum": np.array(checksum)}
        files = {f"record-{number}.npz": record, f"state-{number}.npz": state}
        partial = directory / "partial"
        with translate_write_errors(self.path):
            if index.read() != checksums:  # so it is never more than one save behind
                index.write(checksums)
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            try:
                for name, arrays in files.items():
                    np.savez(partial / name, allow_pickle=False, **arrays)
                    sync_to_disk(partial / name)
                for name in files:
                    (partial / name).replace(directory / name)
                sync_to_disk(directory)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
            index.write([*checksums, checksum])
            for old in set(directory.glob("state-*")) - {directory / f"state-{number}.npz"}:
                if old.is_dir():
                    shutil.rmtree(old)
                else:
                    old.unlink()

    def restore(self, group: int) -> StateDict | None:
        def read_state(checksums: Checksums) -> StateDict | None:
            return self._read_state(group, checksums) if checksums else None

        return self._read_consistently(group, read_state)

    def read_records(self, group: int, last_only: bool = False) -> list[Record]:
        def read_record(checksums: Checksums, number: int) -> Record | None:
            try:
                return self._read_record(group, number, checksums[number - 1])
            except Exception as error:
                state = self._read_state(group, checksums)  # its corruption matters more
                if last_only:
                    return _make_record(state, {})
                stem = self._get_directory(group) / f"record-{number}"
                if stem.with_suffix(".lost").exists():
                    return None
                raise StorageError(
                    f"{stem}.npz is corrupt or missing ({format_exception_summary(error)}); the "
                    "policies are intact. Restore it from a copy; or, to continue without its "
                    f"metrics, create the empty file {stem}.lost"
                ) from error

        def read_all(checksums: Checksums) -> list[Record]:
            numbers = range(1, len(checksums) + 1)[-1 if last_only else 0 :]
            return [record for n in numbers if (record := read_record(checksums, n))]

        return self._read_consistently(group, read_all)

    def find_latest_number(self, group: int) -> int:
        """The number of the group's last committed save; 0 if it has none."""
        paths = self._get_directory(group).glob("state-*")
        numbers = [path.name.removeprefix("state-").removesuffix(".npz") for path in paths]
        return max((int(number) for number in numbers if number.isdecimal()), default=0)

    def _read_consistently[Value](self, group: int, read: Callable[[Checksums], Value]) -> Value:
        """`read` of the saves' checksums. It is repeated if a training process saves meanwhile."""
        index = SaveIndex(self.path, group)
        with index.translate_read_errors():
            while True:
                indexed, latest = index.read(), self.find_latest_number(group)
                try:
                    checksums = index.check_saves(indexed, latest)
                    if indexed and latest > len(indexed):  # the last record is not yet indexed
                        self._read_record(group, len(indexed), indexed[-1])
                    return read(checksums)
                except Exception:
                    if (indexed, latest) == (index.read(), self.find_latest_number(group)):
                        raise

    def _read_state(self, group: int, checksums: Checksums) -> StateDict:
        stem, expected = self._get_directory(group) / f"state-{len(checksums)}", checksums[-1]
        state = read_orbax_checkpoint(stem) if stem.is_dir() else _read_npz(stem)
        if expected is None:
            with contextlib.suppress(Exception):  # `read_records` reports a corrupt record
                expected = int(self._read_record(group, len(checksums), None)["checksum"])
        if expected not in (None, _compute_checksum(state)):
            raise ValueError(f"{stem.name} has the wrong checksum; it may be another run's")
        return state

    def _read_record(self, group: int, number: int, checksum: int | None) -> Record:
        record = _read_npz(self._get_directory(group) / f"record-{number}")
        if checksum not in (None, record["checksum"]):
            raise ValueError(f"record-{number} has the wrong checksum; it may be another run's")
        return record

    def _get_directory(self, group: int) -> Path:
        return SaveIndex(self.path, group).directory


def read_run_status(store: CheckpointStore, manifest: Manifest) -> RunStatus:
    """Every run's status at its last save."""
    status = RunStatus.create(manifest.grid.run_count)
    for group, runs in enumerate(manifest.run_groups):
        for record in store.read_records(group, last_only=True):
            saved = RunStatus.from_state_dict(add_wall_time(_select_prefixed(record, "status/")))
            if store.path and len(saved.steps) != len(runs):
                problem = f"it has {len(saved.steps)} runs, and the manifest lists {len(runs)}"
                raise SaveIndex(store.path, group).create_error(problem)
            for all_values, group_values in zip(status, saved, strict=True):
                all_values[runs] = group_values
    return status


def read_metric_columns(store: CheckpointStore, group: int) -> list[MetricColumns]:
    """The rows that each of the group's saves added."""
    return [_select_prefixed(record, "rows/") for record in store.read_records(group)]


def _make_record(state: StateDict, rows: MetricColumns) -> Record:
    status = {f"status/{key}": state[key] for key in STATUS_KEYS.values() if key in state}
    return status | {f"rows/{name}": column for name, column in rows.items()}


def _select_prefixed(record: Record, prefix: str) -> dict[str, np.ndarray]:
    return {key.removeprefix(prefix): x for key, x in record.items() if key.startswith(prefix)}


def _read_npz(stem: Path) -> dict[str, np.ndarray]:
    with np.load(stem.with_suffix(".npz"), allow_pickle=False) as arrays:
        return dict(arrays)


def _compute_checksum(state: StateDict) -> int:
    checksum = 0
    for key, x in sorted(state.items()):
        checksum = zlib.crc32(f"{key}{x.shape}".encode(), checksum)
        checksum = zlib.crc32(np.asarray(x).tobytes(), checksum)
    return checksum

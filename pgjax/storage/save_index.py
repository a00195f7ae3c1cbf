"""The list of a run group's saves. It is outside `waves/`, so it shows what is missing there."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from pgjax.errors import StorageError, format_exception_summary
from pgjax.storage.files import sync_to_disk, write_atomically

type Checksums = list[int | None]  # of each save's state; None if the save was not indexed


class SaveIndex:
    """`saves/G.json`. It is created before a group's first save, and extended after each commit.

    Attributes:
        directory: where the group's saves are.
    """

    def __init__(self, run_directory: Path, group: int) -> None:
        self.directory = run_directory / "waves" / str(group)
        self._file = run_directory / "saves" / f"{group}.json"
        self._summary_file = run_directory / "summary.csv"

    def read(self) -> Checksums | None:
        """None if there is no index: before the first save, and in format 1."""
        try:
            return list(json.loads(self._file.read_bytes()))
        except FileNotFoundError:
            return None

    def write(self, checksums: Checksums) -> None:
        self._file.parent.mkdir(exist_ok=True)
        write_atomically(self._file, json.dumps(checksums), f".{self._file.stem}.partial")
        sync_to_disk(self._file.parent)

    def check_saves(self, indexed: Checksums | None, latest: int) -> Checksums:
        """The checksums of saves 1 to `latest`. Raises `ValueError` unless `indexed` agrees."""
        count, is_format_1 = len(indexed or ()), (self.directory / f"state-{latest}").is_dir()
        if latest < count:
            raise ValueError(f"state-{count} is missing")
        if not latest and self._has_evidence_of_saves(is_indexed=indexed is not None):
            raise ValueError("its state is missing")
        if indexed is None and latest and not is_format_1:
            raise ValueError(f"{self._file} is missing, or the checkpoint is another run's")
        if indexed is not None and latest > count + 1:
            raise ValueError(f"state-{latest} was never saved here; it may be another run's")
        return (indexed or []) + [None] * (latest - count)

    @contextlib.contextmanager
    def translate_read_errors(self) -> Iterator[None]:
        try:
            yield
        except StorageError:
            raise
        except Exception as error:  # zip, JSON and tensorstore each have their own exceptions
            problem = str(error) if type(error) is ValueError else format_exception_summary(error)
            raise self.create_error(problem) from error

    def create_error(self, problem: str) -> StorageError:
        paths = (self.directory, self._file, self._summary_file)
        existing = " and ".join(str(path) for path in paths if path.exists())
        return StorageError(
            f"the checkpoint in {self.directory} is corrupt or missing ({problem}). Restore it "
            f"from a copy; or, to train its runs again, remove {existing} and resume"
        )

    def _has_evidence_of_saves(self, is_indexed: bool) -> bool:
        records = {path.name for path in self.directory.glob("record-*.npz")}
        if is_indexed or (self.directory / "partial").exists():
            records.discard("record-1.npz")  # a crash may have preceded its commit
        return bool(records) or self._summary_file.exists()

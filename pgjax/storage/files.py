"""Durable and atomic file writes."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from pgjax.errors import StorageError, format_exception_summary

PARTIAL_FILE = ".partial"


def write_atomically(file: Path, text: str, partial_name: str = PARTIAL_FILE) -> None:
    """Afterwards `file` has all of `text`, or its previous content.

    Concurrent writers in one directory need different values of `partial_name`.
    """
    partial = file.with_name(partial_name)
    with translate_write_errors(file.parent):
        try:
            partial.unlink(missing_ok=True)
            partial.write_text(text, encoding="utf-8", newline="")
            sync_to_disk(partial)
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)


@contextlib.contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Raise a one-line `StorageError` for a full or read-only disk."""
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"cannot write to {path} ({format_exception_summary(error)}). Earlier checkpoints are "
            "intact; if the disk is full, free some space and resume"
        ) from error


def sync_to_disk(path: Path) -> None:
    """Make a file's content, or a directory's entries, survive a power failure."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

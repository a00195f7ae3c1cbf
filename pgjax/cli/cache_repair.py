"""Replacing truncated entries of JAX's compilation cache, which JAX itself never overwrites."""

import contextlib
import glob
import re
import warnings
from pathlib import Path
from typing import TextIO

_CACHE_WARNING = r"Error (reading|writing) persistent compilation cache entry for '(.*?)'"


def repair_cache_on_errors(cache_directory: Path) -> None:
    """Handle JAX's cache warnings by removing the truncated entries of the function they name.

    JAX warns before it compiles the function, and so then stores a new entry. A failed write, as on
    a full disk, costs only compile time, and is not reported.
    """
    show_warning = warnings.showwarning

    def handle_warning(
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: TextIO | None = None,
        line: str | None = None,
    ) -> None:
        match = re.match(_CACHE_WARNING, str(message))
        is_repaired = match and _remove_truncated_entries(cache_directory, function_name=match[2])
        if not (is_repaired or (match and match[1] == "writing")):
            show_warning(message, category, filename, lineno, file, line)

    warnings.filterwarnings("always", _CACHE_WARNING)
    warnings.showwarning = handle_warning


def _remove_truncated_entries(cache_directory: Path, function_name: str) -> bool:
    """Returns whether any entry was removed."""
    has_removed = False
    for entry in cache_directory.glob(f"{glob.escape(function_name)}-*-cache"):
        with contextlib.suppress(OSError):
            if not _is_complete(entry.read_bytes()):
                entry.unlink()
                has_removed = True
    return has_removed


def _is_complete(content: bytes) -> bool:
    from compression import zstd

    try:
        return bool(zstd.decompress(content))
    except zstd.ZstdError:
        return False

"""The run directory: creating and locking it, and its manifest and config."""

import contextlib
import datetime
import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import filelock

from pgjax.config.parsing import format_yaml
from pgjax.config.settings import flatten_settings
from pgjax.config.sweep import merge_point_settings
from pgjax.errors import InputError, StorageError, format_exception_summary
from pgjax.storage.files import PARTIAL_FILE, translate_write_errors, write_atomically
from pgjax.storage.manifest import FORMAT_VERSION, Manifest, deserialize_spaces
from pgjax.storage.migrations import load_config_file, migrate_manifest
from pgjax.types import Settings

_LOCK_FILE = ".lock"


def parse_directory(path: str | os.PathLike[str]) -> Path:
    """A user's path of a run directory. `Path` would make a URL a local path, so it is refused."""
    if match := re.match(r"([a-z][a-z0-9+]+):/", Path(path).as_posix()):
        raise InputError(
            f"a run directory cannot be a {match[1]}:// URL; mount the bucket on every host, as "
            "with gcsfuse on a TPU pod, and give that path"
        )
    return Path(path).expanduser()


def create_run_directory(label: str) -> Path:
    """A new, empty directory under `runs/`."""
    stem = f"{datetime.datetime.now():%Y%m%d-%H%M%S}-{label}"
    with translate_write_errors(Path("runs")):
        Path("runs").mkdir(exist_ok=True)
        for number in itertools.count(1):
            path = Path("runs", stem if number == 1 else f"{stem}-{number}")
            with contextlib.suppress(FileExistsError):
                path.mkdir()
                break
    return path


def has_manifest(path: Path) -> bool:
    return (path / "manifest.json").exists()


def find_run_directory(config_file: Path) -> Path | None:
    """The run directory that has this file, if any does; it may have lost its manifest."""
    file = config_file.expanduser()
    directories = (file.parent, file.resolve().parent)
    return next((d for d in directories if has_manifest(d) or (d / "waves").is_dir()), None)


def check_output_directory(path: Path, resume: bool) -> Manifest | None:
    """The manifest to resume from, or None if `path` is new or empty."""
    if has_manifest(path):
        if not resume:
            raise InputError(
                f"{path} already holds a run; add --resume, or choose another directory"
            )
        return read_manifest(path)
    own_files = {_LOCK_FILE, PARTIAL_FILE}
    if path.exists() and (not path.is_dir() or {p.name for p in path.iterdir()} - own_files):
        raise InputError(
            f"output directory {path} is not empty and has no manifest.json; pass a new or empty "
            "directory as out"
        )
    return None


@contextlib.contextmanager
def lock_directory(path: Path) -> Iterator[None]:
    """Create `path` and lock it. The operating system releases the lock if the process dies."""
    lock = filelock.FileLock(path / _LOCK_FILE, blocking=False)
    with translate_write_errors(path):
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"{path} is in use by another process. If none is running, as after a crash on a "
                f"file system without flock, delete {path / _LOCK_FILE}"
            ) from None
    try:
        yield
    finally:
        lock.release()


def read_manifest(path: Path) -> Manifest:
    """The manifest of the run directory `path`, migrated to the current format."""
    file = path / "manifest.json"
    if not file.is_file():
        raise InputError(f"{path} is not a run directory: it has no manifest.json")
    try:
        stored = json.loads(file.read_bytes())
        if (version := stored["format"]) <= FORMAT_VERSION:
            manifest = migrate_manifest(Manifest.from_json(stored))
            for spaces in {repr(spaces): spaces for spaces in manifest.spaces}.values():
                deserialize_spaces(spaces)  # raises if they are invalid
            return manifest
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise StorageError(f"{file} is corrupt ({format_exception_summary(error)})") from error
    raise InputError(
        f"{path} has the newer format {version}, and this pgjax reads up to {FORMAT_VERSION}; "
        "upgrade pgjax"
    )


def read_stored_settings(path: Path) -> Settings:
    """The settings in the run directory's `config.yaml`, or else in its manifest."""
    if (file := path / "config.yaml").exists():
        return load_config_file(file)
    manifest = read_manifest(path)
    return flatten_settings(merge_point_settings(manifest.points, manifest.options, manifest.sweep))


def write_metadata(path: Path, manifest: Manifest, settings: Settings) -> None:
    """Write `manifest.json`, and `settings` as `config.yaml`."""
    config = format_yaml(settings)
    if budgets := [f"{max(budget['steps']):.12g}" for budget in manifest.earlier_budgets]:
        config = (
            f"# Earlier budgets: {', '.join(budgets)}. Training on this file repeats them only\n"
            f"# while it is beside manifest.json, and if no run's setting is overridden.\n{config}"
        )
    write_atomically(path / "manifest.json", json.dumps(manifest.to_json()))
    write_atomically(path / "config.yaml", config)

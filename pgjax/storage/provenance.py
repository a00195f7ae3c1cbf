"""What a run directory records about the process that trains it."""

import datetime
import importlib.metadata
import os
import platform
import secrets
import subprocess
import tempfile
from pathlib import Path
from typing import NotRequired, TypedDict

import jax

_RECORDED_PACKAGES = ("pgjax-rl", "jax", "jaxlib", "flax", "optax", "gymnax")
_GIT_TIMEOUT_SECONDS = 10


class Invocation(TypedDict):
    """The provenance of one call of `train` on a run directory."""

    id: NotRequired[str]  # random; format 1 has none
    time: str
    versions: dict[str, str]
    git_commit: str | None
    devices: list[str]


def describe_invocation() -> Invocation:
    """The provenance of this process."""
    versions = {name: importlib.metadata.version(name) for name in _RECORDED_PACKAGES}
    return Invocation(
        id=secrets.token_hex(8),
        time=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        versions={"python": platform.python_version(), **versions},
        git_commit=describe_git_commit(),
        devices=[device.device_kind for device in jax.devices()],
    )


def describe_git_commit() -> str | None:
    """The working directory's commit, with `-dirty` unless its tracked files are unmodified."""
    query = ("--show-toplevel", "--show-object-format", "--git-path", "objects", "--git-path")
    try:
        lines = _run_git("rev-parse", "--path-format=absolute", *query, "index", "HEAD")
        work_tree, object_format, objects, index, commit = lines.splitlines()
    except OSError, ValueError, subprocess.SubprocessError:
        return None
    # Comparing files runs the fsmonitor, filters and hooks of the repository's config, which may
    # have come with a run directory. So an empty repository borrows its index and objects.
    try:
        with tempfile.TemporaryDirectory() as empty:
            _run_git("init", "--bare", "--template=", f"--object-format={object_format}", empty)
            Path(empty, "HEAD").write_text(f"{commit}\n", encoding="ascii")
            changes = _run_git(
                *("-c", "core.fileMode=false", "-c", "core.fsmonitor=false", "status"),
                *("--porcelain", "--untracked-files=no", "--ignore-submodules"),
                GIT_DIR=empty,
                GIT_WORK_TREE=work_tree,
                GIT_OBJECT_DIRECTORY=objects,
                GIT_INDEX_FILE=index,
            )
    except OSError, subprocess.SubprocessError:
        changes = "unknown"
    return f"{commit}-dirty" if changes else commit


def _run_git(*arguments: str, **variables: str) -> str:
    """Its output. It can neither write the index nor fetch a missing object."""
    inherited = {name: value for name, value in os.environ.items() if name != "GIT_DIR"}
    return subprocess.run(
        ["git", *arguments],
        env=inherited | {"GIT_OPTIONAL_LOCKS": "0", "GIT_ALLOW_PROTOCOL": ""} | variables,
        capture_output=True,
        check=True,
        text=True,
        errors="surrogateescape",
        timeout=_GIT_TIMEOUT_SECONDS,
    ).stdout

"""The exceptions that the command line reports as one line, and helpers for their messages."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Raised when a setting, config file, environment or run directory is invalid."""


class SettingError(InputError):
    """Raised when one setting is unknown or has an invalid value.

    Args:
        name: the setting. If it has a `location` attribute, that prefixes the message.
        problem: the rest of the sentence that starts with `name`.
    """

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(name, problem)
        self.name, self.problem = name, problem

    def __str__(self) -> str:
        return f"{get_location(self.name)}{self.name} {self.problem}"


class StorageError(InputError):
    """Raised when a run directory is corrupt or cannot be written."""


class RemoteError(RuntimeError):
    """An exception that a simulator raised in a worker process. The message is its traceback."""


class WorkerExitError(RuntimeError):
    """Raised when a simulator's worker process has died. The message is its signal or status."""


class Interrupted(KeyboardInterrupt):
    """Raised when SIGINT or SIGTERM stops training. The run directory, if any, is up to date.

    Attributes:
        signal: the signal's number.
    """

    def __init__(self, signal: int, path: object) -> None:
        saved = f"; saved in {path}, pass resume=True to continue" if path else ""
        super().__init__(f"stopped by signal {signal}{saved}")
        self.signal = signal


def get_location(name: str) -> str:
    """The prefix `file:line: ` of a setting's name that was read from a file, else ``."""
    return getattr(name, "location", "")


def find_closest_name(name: str, known_names: Iterable[str]) -> str:
    """The known name that is most similar to `name`, ignoring letter case."""
    by_lower = {known.lower(): known for known in known_names}
    # An unqualified field, such as "max_kl", matches "update.max_kl" before any similar spelling.
    qualified = [known for known in by_lower if known.endswith(f".{name.lower()}")]
    return by_lower[(qualified or difflib.get_close_matches(name.lower(), by_lower, 1, 0))[0]]


def match_name(name: object, known_names: Iterable[str], description: str) -> str:
    """The known name that equals `name` in any letter case; else raises `InputError`."""
    by_lower = {known.lower(): known for known in known_names}
    if str(name).lower() not in by_lower:
        suggestion = find_closest_name(str(name), by_lower.values())
        raise InputError(f"unknown {description} {name!r}; did you mean {suggestion!r}?")
    return by_lower[str(name).lower()]


def format_exception_summary(error: BaseException) -> str:
    """The type and first line of another library's exception, for use in a message."""
    return f"{type(error).__name__}: {str(error).strip().partition('\n')[0][:200]}"


def get_last_line(error: BaseException) -> str:
    """The end of a message that may be a traceback, which is the original exception."""
    return str(error).strip().rpartition("\n")[2][:200]


def format_install_hint(extra: str) -> str:
    """The instruction to install one of the package's extras."""
    return f'in the pgjax source directory, run: pip install ".[{extra}]"'

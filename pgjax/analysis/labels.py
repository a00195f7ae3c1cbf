"""The names that tables and figures give to settings, tasks and results."""

import collections
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from pgjax.config.settings import format_value
from pgjax.errors import InputError, find_closest_name
from pgjax.storage.result import Result
from pgjax.types import Settings, SettingValue

# From a default text to its replacement; or a text for each distinct label of a point, in order.
type Labels = Mapping[str, str] | Sequence[str]

_SELF_EXPLANATORY = ("folder", "algo", "env")
_CLASS_PATH = re.compile(r"[\w.]+:([^\W\d][\w.]*)")


def is_task_setting(name: str) -> bool:
    """A task is an environment with its parameters and horizon."""
    return name in ("env", "horizon") or name.startswith("env.")


class Labeller:
    """The texts for settings and tasks: a user's replacements, else with short class paths."""

    def __init__(self, points: Sequence[Settings], replacements: Mapping[str, str]) -> None:
        values = {x for point in points for x in point.values() if isinstance(x, str)}
        paths = {match[0]: match[1] for x in values if (match := _CLASS_PATH.fullmatch(x))}
        counts = collections.Counter(paths.values())
        self._short_names = {path: name for path, name in paths.items() if counts[name] == 1}
        self._replacements, self._known_texts = dict(replacements), set[str]()

    def replace_text(self, text: str, default: str | None = None) -> str:
        """The user's replacement of `text`, else `default`, else `text`."""
        self._known_texts.add(text)
        return str(self._replacements.get(text, text if default is None else default))

    def format_value(self, value: SettingValue) -> str:
        text = format_value(value)
        return self.replace_text(text, self.replace_text(self._short_names.get(text, text)))

    def format_setting(self, name: str, value: SettingValue) -> str:
        """`name=value`, or only the value where that is self-explanatory."""
        text = self.format_value(value)
        default = text if name in _SELF_EXPLANATORY else f"{self.replace_text(name)}={text}"
        return self.replace_text(f"{name}={format_value(value)}", default)

    def format_task(self, task: str) -> str:
        env, separator, details = task.partition(" (")
        return self.replace_text(task, f"{self.format_value(env)}{separator}{details}")

    def check_replacements(self) -> None:
        """Raise `InputError` for a replacement of a text that has not been formatted so far."""
        for text in self._replacements.keys() - self._known_texts:
            suggestion = find_closest_name(str(text), self._known_texts)
            raise InputError(f"no text to label is {text!r}; did you mean {suggestion!r}?")


def get_task_names(points: Sequence[Settings]) -> list[str]:
    """Each point's environment, with those of its task settings that differ between points."""
    tasks = [
        {name: format_value(value) for name, value in point.items() if is_task_setting(name)}
        for point in points
    ]
    is_varied = (pd.DataFrame(tasks).groupby("env").nunique(dropna=False) > 1).to_dict("index")
    names = []
    for task in tasks:
        env = task.pop("env")
        details = ", ".join(
            f"{name.removeprefix('env.')}={value}"
            for name, value in sorted(task.items())
            if is_varied[env][name]
        )
        names.append(f"{env} ({details})" if details else env)
    return names


def get_unique_names(results: Sequence[Result]) -> list[str]:
    """The shortest suffixes of the results' paths that are all different."""
    paths = [
        result.path.resolve() if result.path else Path(f"result {index}")
        for index, result in enumerate(results)
    ]
    if len(set(paths)) < len(paths):
        raise InputError(f"{max(paths, key=paths.count)} is given twice")
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(paths):
        depth += 1
    return [Path(*path.parts[-depth:]).as_posix() for path in paths]

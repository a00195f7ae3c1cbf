"""Resolving `my_module:Name` references, without running code that came with a run directory.

A module beside a run directory may be the user's own, or may have been unpacked with the directory.
Nothing in the directory can show which, so the user's own modules are listed outside it.
"""

import contextlib
import contextvars
import functools
import importlib
import re
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import platformdirs

from pgjax.errors import InputError, format_exception_summary


class _Restriction(NamedTuple):
    run_directories: list[Path]
    allowed_modules: set[str]


class _ModuleFile(NamedTuple):
    root: Path  # the entry of the search path that has it
    path: Path


_restriction = contextvars.ContextVar[_Restriction | None]("restriction", default=None)


@contextlib.contextmanager
def restrict_imports(
    run_directories: Iterable[Path], user_values: Iterable[object]
) -> Iterator[None]:
    """Within the context, `import_module` rejects code that may have come with `run_directories`.

    That is a module in one of them, beside it or one of its parents, or in the working directory.
    It is accepted if it is trusted, or named in `user_values`: the settings that the user gave.
    """
    directories = [form for path in run_directories for form in (path.absolute(), path.resolve())]
    restriction = _Restriction(directories, find_module_names(user_values))
    token = _restriction.set(restriction if directories else None)
    try:
        yield
    finally:
        _restriction.reset(token)


def find_module_names(values: Iterable[object]) -> set[str]:
    """The `module` of each `module:Name` in these values of settings."""
    return {name for value in values for name in re.findall(r"(\w[\w.]*):", str(value))}


def trust_modules(names: Iterable[str]) -> None:
    """Let run directories name those of the modules that this process has imported."""
    files = set()
    for name in names:
        segments = name.split(".")
        if name in sys.modules and segments[0] not in ("pgjax", "__main__"):
            parents = (".".join(segments[: depth + 1]) for depth in range(len(segments)))
            files |= {getattr(sys.modules.get(parent), "__file__", None) for parent in parents}
    if new_paths := {Path(file).resolve() for file in files if file} - _read_trusted_paths():
        (trust_file := get_trust_file()).parent.mkdir(parents=True, exist_ok=True)
        with trust_file.open("a", encoding="utf-8", errors="surrogateescape") as stream:
            stream.writelines(f"{path}\n" for path in sorted(new_paths))


def get_trust_file() -> Path:
    """The user's list of trusted modules, with one path on each line."""
    return platformdirs.user_state_path("pgjax") / "trusted-modules.txt"


def import_object(reference: str) -> object:
    """The object that `module:Name` refers to. It is not called."""
    module, _, name = reference.partition(":")
    try:
        return functools.reduce(getattr, name.split("."), import_module(module))
    except AttributeError:
        raise InputError(f"cannot load {reference}: {module} has no {name!r}") from None


def import_module(name: str) -> ModuleType:
    """An installed module, or one in the working directory."""
    if name in sys.modules:
        return sys.modules[name]
    segments = name.split(".")
    if not all(map(str.isidentifier, segments)):
        raise InputError(f"{name!r} is not a module name; write my_module:Name, without .py")
    if "__main__" in segments or segments[0] in sys.stdlib_module_names:
        raise InputError(
            f"{name} is a program or a standard library module, not an environment or a component"
        )
    importlib.invalidate_caches()
    working_directory = str(Path.cwd())
    files = list(_find_module_files(segments, [*sys.path, working_directory]))
    if (restriction := _restriction.get()) and name not in restriction.allowed_modules:
        _check_trusted(name, files, restriction.run_directories)
    # An installed module's optional imports must not find a file in the working directory.
    if any(file.root == Path.cwd() for file in files):
        sys.path.append(working_directory)
    try:
        return importlib.import_module(name)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot import {name}: {format_exception_summary(error)}") from error
    finally:
        sys.path[:] = [entry for entry in sys.path if entry is not working_directory]


def _find_module_files(segments: list[str], search_path: list[str]) -> Iterator[_ModuleFile]:
    """The files of a module and its parents. Unlike `importlib.util.find_spec`, it runs none."""
    for depth, segment in enumerate(segments):
        if not (spec := PathFinder.find_spec(segment, search_path)):
            return
        search_path = list(spec.submodule_search_locations or ())
        if spec.origin:
            path = Path(spec.origin).absolute()
            yield _ModuleFile(root=path.parents[depth + bool(search_path)], path=path)


def _check_trusted(name: str, files: list[_ModuleFile], run_directories: list[Path]) -> None:
    for root, path in files:
        is_nearby = root.resolve() == Path.cwd() or any(
            directory.is_relative_to(root.resolve()) or path.resolve().is_relative_to(directory)
            for directory in run_directories
        )
        if is_nearby and path.resolve() not in _read_trusted_paths():
            raise InputError(
                f"the run directory names the module {name}, and {path} may have come with it; if "
                f"that is your own code, run: pgjax trust {name}"
            )


def _read_trusted_paths() -> set[Path]:
    try:
        text = get_trust_file().read_text(encoding="utf-8", errors="surrogateescape")
    except OSError:
        return set()
    return set(map(Path, text.splitlines()))

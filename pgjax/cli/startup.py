"""Process-wide settings that shorten start-up. A command may apply them; the library does not."""

import atexit
import contextlib
import gc
import importlib
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from pgjax.cli.cache_repair import repair_cache_on_errors

_MAX_CACHE_BYTES = 2**30
_PLOTTING_MODULES = ("matplotlib", "matplotlib.pyplot", "matplotlib.colors", "seaborn")


def configure_jax() -> None:
    """Collect garbage less often, and enable JAX's persistent compilation cache."""
    gc.set_threshold(100_000)  # importing and tracing create many objects and little garbage
    atexit.register(gc.freeze)
    import jax
    import platformdirs

    if jax.config.values["jax_compilation_cache_dir"] is None:
        with contextlib.suppress(OSError):  # a read-only home directory only costs compile time
            cache_directory = platformdirs.user_cache_dir("pgjax", ensure_exists=True)
            jax.config.update("jax_compilation_cache_dir", cache_directory)
            jax.config.update("jax_compilation_cache_max_size", _MAX_CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    if cache_directory := jax.config.values["jax_compilation_cache_dir"]:
        repair_cache_on_errors(Path(cache_directory))


def preload_gymnax(env_sources: Iterable[object]) -> None:
    """Call `import_gymnax` if one of these values of the setting `env` is a gymnax id."""
    from pgjax.envs.registry import LOADERS

    names = {str(source).strip().lower() for source in env_sources}
    if any(":" not in name and not name.startswith(tuple(LOADERS)) for name in names):
        import_gymnax()


def import_gymnax() -> ModuleType:
    """Import gymnax, and defer its plotting libraries, which take half of all start-up time."""
    if any(name in sys.modules for name in ("gymnax", *_PLOTTING_MODULES)):
        return importlib.import_module("gymnax")
    placeholders = {name: _LazyModule(name) for name in _PLOTTING_MODULES}
    vars(placeholders["matplotlib"]).update(
        pyplot=placeholders["matplotlib.pyplot"], colors=placeholders["matplotlib.colors"]
    )
    sys.modules.update(placeholders)
    try:
        return importlib.import_module("gymnax")
    finally:
        for name in placeholders:
            del sys.modules[name]


class _LazyModule(ModuleType):
    """Imports the real module of the same name on the first access to an attribute."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(importlib.import_module(self.__name__), name)

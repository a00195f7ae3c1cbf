import warnings

import jax
import numpy as np
import pytest

from pgjax.cli.cache_repair import repair_cache_on_errors


@pytest.fixture
def cache_directory(tmp_path):
    """A compilation cache that stores every function."""
    from jax.experimental.compilation_cache import compilation_cache

    values = {
        "jax_compilation_cache_dir": str(tmp_path),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    previous_values = {name: jax.config.values[name] for name in values}

    def apply_config(config):
        for name, value in config.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    apply_config(values)
    yield tmp_path
    apply_config(previous_values)


def compile_square(size):
    def square(x):
        return x * x

    return jax.jit(square).lower(np.zeros(size, np.float32)).compile()


@pytest.mark.parametrize("kept_fraction", [0, 0.5])
def test_truncated_entry_is_replaced_once(cache_directory, kept_fraction):
    compile_square(2)
    (truncated,) = cache_directory.glob("jit_square-*-cache")
    compile_square(3)
    (intact,) = set(cache_directory.glob("jit_square-*-cache")) - {truncated}
    modification_time = intact.stat().st_mtime_ns
    truncated.write_bytes(truncated.read_bytes()[: int(truncated.stat().st_size * kept_fraction)])

    with warnings.catch_warnings(record=False):
        shown = []
        warnings.showwarning = lambda message, *_: shown.append(str(message))
        repair_cache_on_errors(cache_directory)
        compile_square(2)
        warnings.warn("unrelated", stacklevel=1)
    assert shown == ["unrelated"] and intact.stat().st_mtime_ns == modification_time
    with warnings.catch_warnings(action="error"):
        assert compile_square(2)(np.float32([2, 3])).tolist() == [4, 9]
    assert truncated.exists()

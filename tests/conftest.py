import gc
import os
import tempfile

import pytest

# Set before JAX loads, and inherited by xdist's workers and by the subprocesses that tests start.
if "PGJAX_TEST_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="pgjax-tests-")
    os.environ["PGJAX_TEST_CACHE"] = _cache.name
os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ["PGJAX_TEST_CACHE"]
os.environ["XDG_STATE_HOME"] = os.environ["PGJAX_TEST_CACHE"]  # for the list of trusted modules
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
# Compilation and tracing dominate the suite's run time, and these two settings shorten them.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
gc.set_threshold(100_000)


@pytest.fixture
def cwd(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def full_precision():
    """Sets the highest matmul precision, for references that a GPU's default would round."""
    import jax

    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture(params=["cpu", "gpu"])
def platform(request):
    """Selects that platform's implementations, which then run on whatever device the tests have."""
    from pgjax.ops.platforms import target_platform

    with target_platform(request.param):
        yield request.param


@pytest.fixture
def optimised():
    """Enables XLA's optimisations, which shortens tests that train for many steps."""
    import jax

    previous_value = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", previous_value)

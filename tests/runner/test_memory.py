import jax
import numpy as np
import pytest

import pgjax
from pgjax.numerics.step_counter import encode_count
from pgjax.ops.platforms import target_platform
from pgjax.runner.compilation import CompilationKey, trace_run_shapes
from pgjax.runner.memory import estimate_memory
from pgjax.training.train_loop import run_updates


def analyse_train_loop_memory(agent):
    """XLA's analysis of the train loop. The runner's other functions are not compiled."""
    key = CompilationKey.from_agent(agent)
    state, limits = trace_run_shapes(key).loop_state, (encode_count(np.int64(1)), 1, 1)
    with target_platform(jax.default_backend()):
        lowered = jax.jit(run_updates, donate_argnums=1).lower(key.build_agent(), state, *limits)
    return lowered.compile().memory_analysis()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"algo": "reinforce", "env": "Pendulum-v1", "policy": "gru"},
        {"algo": "a2c", "env": "Catch-bsuite", "policy": "cnn"},
    ],
    ids=["npg-mlp", "reinforce-gru", "a2c-cnn"],
)
def test_estimate_is_an_upper_bound_on_what_xla_allocates(settings):
    agent = pgjax.make_agent(settings=settings)
    analysis, estimate = analyse_train_loop_memory(agent), estimate_memory(agent)
    assert 1 < estimate.temporary_bytes / analysis.temp_size_in_bytes < 5
    assert 1 < estimate.state_bytes / analysis.argument_size_in_bytes < 5

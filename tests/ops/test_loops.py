import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pgjax.ops.loops import any_across_runs, iterate_while_active


def test_any_across_runs_reduces_every_mapped_axis():
    predicates = np.zeros((2, 3, 4), bool)
    reduce_any = jax.jit(jax.vmap(jax.vmap(any_across_runs)))
    assert not reduce_any(predicates).any()
    predicates[1, 2, 0] = True
    assert reduce_any(predicates).all()


@pytest.mark.parametrize(("run_count", "is_small"), [(3, True), (3000, False)])
def test_only_small_accelerator_loops_run_every_iteration(platform, run_count, is_small):
    def count_down(start, operand):
        def step(state):
            remaining, iteration_count = state
            return jnp.maximum(remaining - operand.max(), 0), iteration_count + 1

        return iterate_while_active(lambda state: state[0] > 0, step, (start, 0), 10)

    starts, operands = np.arange(run_count) % 3 + 2, np.ones((run_count, 2048), np.int32)
    remaining, iteration_counts = jax.jit(jax.vmap(count_down))(starts, operands)
    assert not remaining.any()
    assert set(iteration_counts.tolist()) == {10 if is_small and platform != "cpu" else 4}

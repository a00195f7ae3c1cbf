import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import to_leaf_bytes

from pgjax.ops.fusion import make_fusible, precompute_draws

UPDATES = {
    "element": (lambda x, i, j: x.at[i, j, 1].set(-1.0), True),
    "row": (lambda x, i, j: x.at[i].set(-x[0]), True),
    "column": (lambda x, i, j: x.at[:, j, :].set(-x[:, 0]), True),
    "add": (lambda x, i, j: x.at[i, :, j].add(0.5), True),
    "clip": (lambda x, i, j: x.at[i, j].set(0.0, mode="clip"), True),
    "nested": (jax.jit(lambda x, i, j: jax.nn.relu(x.at[i, j].set(-1.0))), True),
    "window": (lambda x, i, j: x.at[i, 1:3].set(0.0), False),
    "indices": (lambda x, i, j: x.at[jnp.stack([i, j])].add(1.0), False),
    "large": (lambda x, i, j: jnp.tile(x, 100).at[i, j].set(0.0), False),
}


@pytest.mark.parametrize(("update", "is_replaced"), UPDATES.values(), ids=UPDATES)
def test_replaced_scatter_is_bitwise_equal_for_any_index(update, is_replaced):
    x = jnp.arange(60.0).reshape(3, 4, 5)
    i, j = np.mgrid[-6:7, -6:7].reshape(2, -1)  # negative and out of bounds too
    actual, expected = (
        jax.jit(jax.vmap(function, (None, 0, 0))) for function in (make_fusible(update), update)
    )
    assert to_leaf_bytes(actual(x, i, j)) == to_leaf_bytes(expected(x, i, j))
    assert ("scatter" not in str(jax.make_jaxpr(actual)(x, i, j))) == is_replaced


@pytest.mark.parametrize("name", ["Breakout-MinAtar", "SpaceInvaders-MinAtar"])
def test_replaced_scatters_keep_grid_env_steps_bitwise_equal(name):
    env, params = gymnax.make(name)

    def run_steps(step):
        def take_step(state, key):
            outputs = step(key, state, env.action_space(params).sample(key), params)
            return outputs[1], outputs

        keys = jax.random.split(jax.random.key(0), 300)
        return jax.jit(lambda: jax.lax.scan(take_step, env.reset(keys[0], params)[1], keys))()

    assert to_leaf_bytes(run_steps(make_fusible(env.step))) == to_leaf_bytes(run_steps(env.step))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8, bool])
def test_concatenation_becomes_a_select_with_the_same_bits(axis, dtype):
    def roll(x):
        return jnp.roll(x, 2, axis)

    x = jnp.array([[-0.0, 1, 2], [np.nan, 0, 5], [6, 7, 8]]).astype(dtype)
    assert to_leaf_bytes(make_fusible(roll)(x)) == to_leaf_bytes(roll(x))
    assert "concatenate" not in str(jax.make_jaxpr(make_fusible(roll))(x))


@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
def test_early_draws_are_those_that_depend_only_on_the_key(make_key):
    def sample(key, x):
        first, second, third = jax.random.split(key, 3)
        return (
            jax.random.uniform(first, (2,)) + x,
            jax.random.uniform(jax.random.fold_in(second, x)),  # depends on x
            jax.random.uniform(third, (100,)),  # too large to store
            jax.lax.cond(x > 0, jax.random.normal, jax.random.uniform, second),
            jax.random.uniform(jax.random.fold_in(third, 7)) * x,
        )

    key, x = make_key(3), jnp.int32(2)
    draws = precompute_draws(jax.make_jaxpr(sample)(key, x).jaxpr, key)
    is_typed = make_key is jax.random.key
    assert [bits is not None for bits in draws] == [is_typed, False, False, is_typed]
    assert to_leaf_bytes(make_fusible(sample, draws)(key, x)) == to_leaf_bytes(sample(key, x))
    # The function reads the early draws, and does not repeat them.
    with_other_key = make_fusible(sample, draws)(make_key(4), x)
    assert (with_other_key[0] == sample(key, x)[0]).all() == is_typed

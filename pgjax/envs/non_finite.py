"""The setting `non_finite=end_episode`: a step with a NaN or an infinity ends its episode."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from pgjax.envs.base import TimeStep
from pgjax.types import Observation


def find_non_finite(time_step: TimeStep) -> Array:
    """`[N]`, true where the reward or the observation before any reset is not finite."""
    leaves = [time_step.reward, *jax.tree.leaves(time_step.final_obs)]
    flags = [~jnp.isfinite(x).reshape(len(x), -1).all(1) for x in leaves]
    return functools.reduce(jnp.logical_or, flags)


def zero_non_finite(obs: Observation) -> Observation:
    """For the first observation of an episode, which has no earlier one to stand in for it."""
    return jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, jnp.zeros_like(x)), obs)


def discard_non_finite(time_step: TimeStep, previous_obs: Observation) -> tuple[TimeStep, Array]:
    """Replace each non-finite step by one with no reward that stays at `previous_obs`.

    Bootstrapping from there neither rewards nor punishes the action. The second result is
    `find_non_finite`'s; the back end has already reset those environments.
    """
    is_non_finite = find_non_finite(time_step)
    select = functools.partial(jax.vmap(jnp.where), is_non_finite)
    return time_step._replace(
        obs=zero_non_finite(time_step.obs),
        reward=jnp.where(is_non_finite, 0, time_step.reward),
        final_obs=jax.tree.map(select, previous_obs, time_step.final_obs),
        info={name: jnp.where(is_non_finite, jnp.nan, x) for name, x in time_step.info.items()},
    ), is_non_finite

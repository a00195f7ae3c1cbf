"""The learned value function: V = mean + std * network(obs), with the returns' mean and std."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from pgjax.algorithms.advantages import Values
from pgjax.algorithms.batch import Batch, Trajectory
from pgjax.component import Component, setting
from pgjax.networks.model import (
    Model,
    ModelParams,
    NetworkInputs,
    make_network_inputs,
    to_time_major,
)
from pgjax.networks.normaliser import Normaliser
from pgjax.networks.torsos import MAX_WIDTH
from pgjax.numerics.lstd import solve_lstd
from pgjax.numerics.outliers import SPACED_STEPS, estimate_scale, pick_typical_sample
from pgjax.numerics.returns import compute_td_errors
from pgjax.numerics.running_statistics import RunningStatistics
from pgjax.ops.env_sharding import merge_step_axes, split_step_axes
from pgjax.ops.loops import any_across_runs
from pgjax.ops.platforms import select_by_platform
from pgjax.types import Observation, OptState, PRNGKey

_LSTD_LAMBDA = 0.9
_WITH_LSTD = ("lstd", True)
_SPIKE_THRESHOLD = 10.0  # in units of the returns' standard deviation
_SPIKE_BASE = 3.0
_MAX_RECOMPUTED_OBS_SIZE = 64  # above this, a second pass costs an accelerator more than a loop


class CriticState(NamedTuple):
    """Everything that a critic learns, and its recurrent state.

    Attributes:
        params: the flat parameter vector `[P]`.
        opt_state: Adam's state.
        return_statistics: of the return targets.
        hidden_state: `[N, memory_size]`, before the next batch.
        spike_count: the number of batches in which a reward was clipped.
        normaliser: its own, if it reads other entries of the observation than the policy does.
    """

    params: Array
    opt_state: OptState
    return_statistics: RunningStatistics
    hidden_state: Array
    spike_count: Array
    normaliser: Normaliser | None = None


class Prediction(NamedTuple):
    """The critic's outputs on a trajectory."""

    values: Values
    features: Array  # [T, N, F], the last layer's input for each observation
    next_features: Array  # [T, N, F], the same for the observation after each step


class Critic(Component):
    """A value network of the policy's class. LSTD refits its last layer, and Adam all layers."""

    hidden: tuple[int, ...] = setting(
        (64, 64), "widths of the dense layers; [] gives a linear critic", least=1, most=MAX_WIDTH
    )
    obs_key: tuple[str, ...] = setting(
        (), "the observation's entries that it reads; [] gives all but an action mask"
    )
    epochs: int = setting(1, "passes of Adam over each batch", least=1, most=1000)
    minibatches: int = setting(8, "Adam steps in each pass", least=1, most=10_000)
    learning_rate: float = setting(3e-3, "Adam's learning rate", above=0)
    lstd: bool = setting(True, "refit the last layer by least squares on each batch")
    solved: int = setting(
        256,
        "maximum number of last-layer weights that LSTD refits; 0 refits only the bias",
        least=0,
        most=4096,
        only_if=_WITH_LSTD,
    )
    ridge: float = setting(
        10.0, "LSTD's ridge penalty on the change in those weights", above=0, only_if=_WITH_LSTD
    )
    normalise: bool = setting(
        True, "normalise the targets by their running mean and standard deviation (PopArt)"
    )
    clip_outliers: bool = setting(True, "clip rare, extreme rewards in the critic's own targets")

    def init(self, model: Model, key: PRNGKey, num_envs: int) -> CriticState:
        """The state before training, whose values are all 0."""
        params = model.init(key)
        return CriticState(
            params=params,
            opt_state=optax.adam(1.0).init(params),
            return_statistics=RunningStatistics.create(()),
            hidden_state=jnp.zeros((num_envs, model.network.memory_size), jnp.float32),
            spike_count=jnp.zeros((), jnp.float32),
        )

    def clip_rewards(self, state: CriticState, trajectory: Trajectory) -> tuple[Array, CriticState]:
        """The rewards `[T, N]` to fit. A spike would set the targets' scale for the whole run.

        A spike is clipped to 3^(1 + spike_count) standard deviations of the returns. So an isolated
        one does no harm, while large rewards that recur, however rarely, are soon fitted in full.
        """
        rewards, valid = trajectory.reward, trajectory.valid
        if not self.clip_outliers:
            return rewards, state
        centre = pick_typical_sample(rewards, valid)
        prior_scale = jnp.maximum(state.return_statistics.std, jnp.abs(centre))
        scale = estimate_scale(rewards[SPACED_STEPS], valid[SPACED_STEPS], centre, prior_scale)
        is_spike = valid & (jnp.abs(rewards - centre) > _SPIKE_THRESHOLD * scale)
        radius = _SPIKE_BASE ** (1 + state.spike_count) * jnp.where(
            prior_scale > 0, prior_scale, scale
        )
        clipped = jnp.where(is_spike, jnp.clip(rewards, centre - radius, centre + radius), rewards)
        return clipped, state._replace(spike_count=state.spike_count + (clipped != rewards).any())

    def predict(
        self,
        model: Model,
        state: CriticState,
        trajectory: Trajectory,
        normalise_obs: Callable[[Observation], Array],
    ) -> Prediction:
        """The values of a trajectory. They are independent of it, as an unbiased baseline is."""
        params, statistics = model.unflatten(state.params), state.return_statistics
        features = _compute_features(model, params, state.hidden_state, trajectory, normalise_obs)
        outputs = (model.apply_head(params, merge_step_axes(x))[:, 0] for x in features)
        step_count = len(trajectory.reward)
        values = (
            statistics.mean + statistics.divisor * split_step_axes(x, step_count) for x in outputs
        )
        return Prediction(Values(*values), *features)

    def refit_head(
        self,
        model: Model,
        state: CriticState,
        trajectory: Trajectory,
        prediction: Prediction,
        gamma: float,
    ) -> tuple[Values, CriticState]:
        """Solve for the last layer by LSTD on `trajectory`, so the values do not lag the policy."""
        values, std = prediction.values, state.return_statistics.divisor
        errors = compute_td_errors(trajectory.reward, *values, trajectory.terminated, gamma)
        correction = solve_lstd(
            features=prediction.features[..., : self.solved],
            next_features=prediction.next_features[..., : self.solved],
            errors=errors / std,
            terminated=trajectory.terminated,
            done=trajectory.done,
            gamma=gamma,
            lam=_LSTD_LAMBDA,
            ridge=self.ridge,
        )
        params = model.unflatten(state.params)
        params = params._replace(
            kernel=params.kernel.at[: self.solved, 0].add(correction.weights),
            bias=params.bias + correction.bias,
        )
        values = Values(
            values.now + std * correction.values, values.next + std * correction.next_values
        )
        return values, state._replace(params=model.flatten(params))

    def fit(self, model: Model, key: PRNGKey, state: CriticState, batch: Batch) -> CriticState:
        """Minimise mean((V - return)^2) on `batch` with Adam."""
        if self.normalise:
            state = _update_return_statistics(model, state, batch)
        optimiser = optax.adam(self.learning_rate)

        def compute_loss(params: Array, minibatch: Batch) -> Array:
            outputs = model.apply(model.unflatten(params), minibatch.inputs)[..., 0]
            return jnp.mean(minibatch.weights * (outputs - minibatch.returns) ** 2)

        def take_step(
            carry: tuple[Array, OptState], minibatch: Batch, _: Array
        ) -> tuple[Array, OptState]:
            params, opt_state = carry
            gradient = jax.grad(compute_loss)(params, minibatch)
            updates, opt_state = optimiser.update(gradient, opt_state)
            return optax.apply_updates(params, updates), opt_state

        statistics = state.return_statistics
        batch = batch._replace(returns=(batch.returns - statistics.mean) / statistics.divisor)
        params, opt_state = batch.fold_minibatches(
            key, self.epochs, self.minibatches, take_step, (state.params, state.opt_state)
        )
        return state._replace(params=params, opt_state=opt_state)


def _update_return_statistics(model: Model, state: CriticState, batch: Batch) -> CriticState:
    """PopArt (van Hasselt et al., 2016): the head is rescaled so that the values do not change."""
    old = state.return_statistics
    new = old.update(batch.returns.ravel(), batch.weights.ravel() > 0)
    params = model.unflatten(state.params)
    params = params._replace(
        kernel=params.kernel * (old.divisor / new.divisor),
        bias=(old.mean - new.mean + old.divisor * params.bias) / new.divisor,
    )
    return state._replace(params=model.flatten(params), return_statistics=new)


def _compute_features(
    model: Model,
    params: ModelParams,
    hidden_state: Array,
    trajectory: Trajectory,
    normalise_obs: Callable[[Observation], Array],
) -> tuple[Array, Array]:
    """`Prediction.features` and `Prediction.next_features`."""
    step_count = len(trajectory.reward)
    network, obs = model.network, normalise_obs(trajectory.obs)
    inputs = make_network_inputs(obs, trajectory.episode_step == 0, hidden_state, network)
    features = to_time_major(model.compute_features(params, inputs), network, step_count)
    # `next_features[t]` equals `features[t + 1]`, except after a truncation and at t = T - 1.
    uses_final_obs = trajectory.truncated.at[-1].set(True) & ~trajectory.terminated
    uses_final_obs &= trajectory.valid

    def advance_features(features: Array, next_obs: Array) -> Array:
        """The features `[B, F]` one step after `features`, within an episode."""
        is_episode_start = jnp.zeros((len(features), 1), bool)
        hidden_state = features[:, : network.memory_size]
        inputs = NetworkInputs(next_obs[:, None], is_episode_start, hidden_state)
        return model.compute_features(params, inputs)[:, 0]

    def recompute_final_features() -> Array:
        """Each iteration recomputes one entry per environment from `final_obs`."""
        take_steps = jax.vmap(lambda x, t: x[t], (1, 0))
        set_steps = jax.vmap(lambda x, t, new: x.at[t].set(new, mode="drop"), (1, 0, 0), 1)

        def patch_features(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            next_features, is_pending = carry
            t = jnp.argmax(is_pending, axis=0)
            final_obs = jax.tree.map(lambda x: take_steps(x, t), trajectory.final_obs)
            final_features = advance_features(take_steps(features, t), normalise_obs(final_obs))
            rows = jnp.where(is_pending.any(axis=0), t, step_count)
            next_features = set_steps(next_features, rows, final_features)
            return next_features, is_pending & (jnp.arange(step_count)[:, None] != t)

        def has_pending(carry: tuple[Array, Array]) -> Array:
            _, is_pending = carry
            return any_across_runs(is_pending)

        initial = (jnp.roll(features, -1, axis=0), uses_final_obs)
        next_features, _ = jax.lax.while_loop(has_pending, patch_features, initial)
        return next_features

    def recompute_all_features() -> Array:
        """A second pass over the batch, which needs no loop and no copy of the features."""
        final_obs, next_obs = normalise_obs(trajectory.final_obs), jnp.roll(obs, -1, axis=0)
        next_obs = jnp.where(uses_final_obs[..., None], final_obs, next_obs)
        rows = map(merge_step_axes, (features, next_obs))
        return split_step_axes(advance_features(*rows), step_count)

    if obs.ndim > 3 or obs.shape[-1] > _MAX_RECOMPUTED_OBS_SIZE:
        return features, recompute_final_features()
    return features, select_by_platform(
        cpu=recompute_final_features, accelerator=recompute_all_features
    )

"""Linear policies and synthetic batches, small enough for updates to have closed forms."""

import functools
from types import SimpleNamespace
from typing import NamedTuple

import jax
import numpy as np
from scipy import special

from pgjax import MLP, Batch, GaussianActions, NetworkInputs, Noise, Policy
from pgjax.envs.spaces import ActionSpec, ObservationSpec
from pgjax.networks.encoder import Encoder
from pgjax.networks.heads import CategoricalHead, ContinuousHead
from pgjax.networks.model import ModelParams


def make_linear_policy(head):
    observation_spec = ObservationSpec.from_space(SimpleNamespace(low=-1, high=1, shape=(2,)))
    return Policy(MLP(hidden=()), head, Encoder(observation_spec, (0,), False, clip=None))


SOFTMAX_POLICY = make_linear_policy(CategoricalHead(ActionSpec.from_space(SimpleNamespace(n=2))))
GAUSSIAN_POLICY = make_linear_policy(
    ContinuousHead(
        ActionSpec.from_space(SimpleNamespace(low=-1, high=1, shape=(1,))),
        GaussianActions(),
        Noise(initial=1.0, floor=0.0),
    )
)


class LinearParams(NamedTuple):
    """All the parameters of a linear policy."""

    kernel: np.ndarray  # [2, outputs]
    bias: np.ndarray  # the logits, or the mean, at observation 0
    log_std: np.ndarray  # [1], or [0] for a softmax


def make_softmax_params(p):
    return LinearParams(np.zeros((2, 2)), np.log(p), np.zeros(0))


def make_gaussian_params(std):
    return LinearParams(np.zeros((2, 1)), np.zeros(1), np.log([std]))


def make_batch(actions, advantages, obs=(0, 0), weights=1):
    row_count = len(actions)

    def to_column(x):
        return np.broadcast_to(np.asarray(x, float), row_count)[:, None]

    obs = np.broadcast_to(np.asarray(obs, float), (row_count, 2))[:, None]
    inputs = NetworkInputs(obs, np.ones((row_count, 1), bool), np.zeros((row_count, 0)))
    actions = np.reshape(actions, (row_count, 1, 1))
    return Batch(inputs, actions, to_column(advantages), to_column(0), to_column(weights))


def make_bandit_problem(p, rewards=(0, 1)):
    """A softmax with probabilities `p`, and a batch whose means are exact expectations.

    Its last row is padding, with outliers that would change any result that included them.
    """
    weights = 3 * np.array([*p, 0])
    return make_softmax_params(p), make_batch(
        [0, 1, 0], [*rewards, 1e3], [(0, 0), (0, 0), (5, 5)], weights
    )


def make_contextual_problem():
    """A softmax that depends on the observation, and a batch of eight distinct steps."""
    rng = np.random.default_rng(0)
    params = LinearParams(rng.normal(size=(2, 2)), rng.normal(size=2), np.zeros(0))
    return params, make_batch([0, 1] * 4, rng.normal(size=8), rng.normal(size=(8, 2)))


def compute_probabilities(params, batch):
    return special.softmax(batch.inputs.obs[:, 0] @ params.kernel + params.bias, -1)


def compute_scores(params, batch):
    """grad log pi(a|s) for each row and action, `[R, 2, 6]`, ordered as `compute_param_delta`."""
    obs = np.column_stack([batch.inputs.obs[:, 0], np.ones(len(batch.actions))])
    logit_gradients = np.eye(2) - compute_probabilities(params, batch)[:, None]
    return np.einsum("ri,rab->raib", obs, logit_gradients).reshape(-1, 2, 6)


def compute_action_scores(params, batch):
    return compute_scores(params, batch)[np.arange(len(batch.actions)), batch.actions.ravel()]


def compute_policy_gradient(params, batch):
    return (batch.advantages * compute_action_scores(params, batch)).mean(0)


def compute_param_delta(old, new):
    return np.concatenate([np.ravel(b - a) for a, b in zip(old, new, strict=True)])


@functools.partial(jax.jit, static_argnames="update_count")
def apply_update_jitted(rule, params, batch, progress=0.0, seed=0, update_count=1):
    policy = GAUSSIAN_POLICY if params.log_std.size else SOFTMAX_POLICY
    flat_params = policy.model.flatten(ModelParams({}, *params))
    state = rule.create_state(policy, flat_params)
    for _ in range(update_count):
        flat_params, state, metrics = rule(
            jax.random.key(seed), policy, flat_params, state, batch, progress
        )
    return LinearParams(*policy.model.unflatten(flat_params)[1:]), metrics


def apply_update(rule, params, batch, progress=0.0, seed=0, update_count=1):
    """The new `LinearParams` and the metrics, as NumPy values."""
    return jax.device_get(apply_update_jitted(rule, params, batch, progress, seed, update_count))

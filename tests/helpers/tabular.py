"""Small MDPs: as gymnax environments, and solved exactly in float64 with NumPy alone."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces
from scipy import special


class MDP(NamedTuple):
    start: np.ndarray  # [S]
    transitions: np.ndarray  # [S, A, S]; 1 minus a row's sum is the termination probability
    rewards: np.ndarray  # [S, A]


def make_random_mdp(seed, state_count=3, action_count=2, survival_probability=0.85):
    rng = np.random.default_rng(seed)
    transitions = survival_probability * rng.dirichlet(
        np.ones(state_count), (state_count, action_count)
    )
    return MDP(
        rng.dirichlet(np.ones(state_count)),
        transitions,
        rng.normal(size=(state_count, action_count)),
    )


class Solution(NamedTuple):
    value: float  # the expected discounted return
    gradient: np.ndarray  # [P] of `value`
    fisher: np.ndarray  # [P, P] averaged over `visits`
    visits: np.ndarray  # [S] expected visits in an episode, each discounted by gamma^t
    policy: np.ndarray  # [S, A]
    q: np.ndarray  # [S, A] at an episode's first step
    scores: np.ndarray  # [S, A, P] grad log pi(a|s)

    @property
    def step_gradient(self):
        """The gradient as an average over visits, as the Fisher matrix is."""
        return self.gradient / self.visits.sum()

    @property
    def advantages(self):
        return self.q - (self.policy * self.q).sum(-1, keepdims=True)

    def compute_natural_gradient(self, damping=0.0):
        damped_fisher = self.fisher + damping * np.eye(len(self.fisher))
        return np.linalg.pinv(damped_fisher, 1e-12) @ self.step_gradient


def solve_mdp(mdp, logits, jacobian, gamma, horizon=500):
    """Evaluate the policy softmax(`logits`), `[S, A]`. The logits' `jacobian` is `[S, A, P]`."""
    policy = special.softmax(logits, -1)
    scores = jacobian - np.einsum("sa,sap->sp", policy, jacobian)[:, None]
    q, visits = [mdp.rewards], [mdp.start]
    for _ in range(horizon - 1):
        q.insert(0, mdp.rewards + gamma * mdp.transitions @ (policy * q[0]).sum(-1))
        visits.append(gamma * np.einsum("s,sa,sat->t", visits[-1], policy, mdp.transitions))
    total_visits = np.sum(visits, 0)
    return Solution(
        value=mdp.start @ (policy * q[0]).sum(-1),
        gradient=np.einsum("ts,sa,tsa,sap->p", visits, policy, q, scores),
        fisher=np.einsum(
            "s,sa,sap,saq->pq", total_visits / total_visits.sum(), policy, scores, scores
        ),
        visits=total_visits,
        policy=policy,
        q=q[0],
        scores=scores,
    )


@struct.dataclass
class State(environment.EnvState):
    index: jax.Array


@struct.dataclass
class Params(environment.EnvParams):
    start: np.ndarray | None = None
    transitions: np.ndarray | None = None
    rewards: np.ndarray | None = None
    features: np.ndarray | None = None  # [S, D] each state's observation


class TabularEnv(environment.Environment):
    """`mdp`, observed through `features`, which are one-hot unless set."""

    def __init__(self, mdp):
        self.mdp = mdp

    @property
    def default_params(self):
        arrays = (*self.mdp, np.eye(len(self.mdp.start)))
        return Params(10**6, *(x.astype(np.float32) for x in arrays))

    def reset_env(self, key, params):
        return self._make_obs_and_state(_sample_index(key, params.start), 0, params)

    def step_env(self, key, state, action, params):
        index = _sample_index(key, jnp.asarray(params.transitions)[state.index, action])
        reward = jnp.asarray(params.rewards)[state.index, action]
        return (
            *self._make_obs_and_state(index, state.time + 1, params),
            reward,
            index == len(params.start),
            {},
        )

    def action_space(self, params):
        return spaces.Discrete(params.rewards.shape[1])

    def observation_space(self, params):
        return spaces.Box(-np.inf, np.inf, params.features.shape[1:])

    def _make_obs_and_state(self, index, time, params):
        return jnp.take(params.features, index, 0, mode="clip"), State(time, index)


def _sample_index(key, probabilities):
    """An index, or `len(probabilities)` with probability 1 - sum(probabilities)."""
    return (jax.random.uniform(key) >= jnp.cumsum(probabilities)).sum()

"""An algorithm is a preset: a named choice of components and default settings."""

import math

import numpy as np

from pgjax.algorithms.advantages import GAE, RewardToGo
from pgjax.algorithms.first_order import PPO, VanillaPolicyGradient
from pgjax.algorithms.second_order import NPG, TRPO
from pgjax.algorithms.update_rule import UpdateRule
from pgjax.envs.base import Environment
from pgjax.networks.action_distributions import GaussianActions
from pgjax.networks.encoder import find_input_leaves, find_mask_leaves
from pgjax.networks.torsos import CNN, MLP
from pgjax.types import Settings

PRESETS: dict[str, Settings] = {
    "reinforce": {
        "update": VanillaPolicyGradient.kind,
        "advantage": RewardToGo.kind,
        "advantage.baseline": "mean",
        "num_envs": 8,
    },
    "npg": {"update": NPG.kind, "advantage": GAE.kind},
    "trpo": {"update": TRPO.kind, "advantage": GAE.kind},
    "a2c": {
        "update": VanillaPolicyGradient.kind,
        "advantage": GAE.kind,
        "rollout_length": 32,
        "critic.minibatches": 4,
    },
    "ppo": {"update": PPO.kind, "advantage": GAE.kind, "update.max_grad_norm": 0.5},
}

# Up to this horizon, a finite-horizon task is optimised for its undiscounted return.
_MAX_UNDISCOUNTED_HORIZON = 256
# Above this one, gamma = 0.99 is too myopic: LunarLander's policy hovers and does not land.
_LONG_HORIZON = 500
# From this horizon, a batch has few episode starts, and many seeds reach a local optimum.
# With one action, the variance of a higher lam is acceptable; with six, it slows learning.
_SINGLE_ACTION_HORIZON = 1000
_SINGLE_ACTION_DEFAULTS = {"gamma": 0.99, "advantage.lam": 0.97}
# A constant step keeps perturbing a policy that has learned to balance.
_SINGLE_ACTION_NPG_DEFAULTS = {"update.max_kl": 0.02, "update.schedule": "exponential"}
# Long episodes with several continuous actions, as in locomotion. A small standard deviation makes
# F large, so the damping is large too. It reduces the actual KL to about half of max_kl.
_MIN_LOCOMOTION_ACTIONS = 3
_LOCOMOTION_DEFAULTS = {
    "num_envs": 8,
    "noise.floor": 0.04,
    "critic.hidden": (128, 128),
    "critic.epochs": 3,
    "critic.learning_rate": 1e-3,
    "critic.ridge": 30.0,
    "update.max_kl": 0.15,
    "update.schedule": "exponential",
    "update.damping": 4.0,
    "update.fisher_fraction": 0.5,
}
_NOISE_NORM = 0.9  # the Euclidean norm of noise.initial over the actions
# The gradient's variance grows with the number of actions, and a lower lam trades it for bias.
_LAM_BY_ACTION_COUNT = {3: 0.95, 6: 0.9, 8: 0.65}
# With so low a lam, short rollouts lose nothing, and more environments decorrelate the batch.
_MANY_ACTIONS = 8
_MANY_ACTIONS_DEFAULTS = {
    "num_envs": 16,
    "rollout_length": 64,
    "update.max_kl": 0.2,
    "update.damping": 6.0,
}
_MIN_IMAGE_SIDE = 64
_IMAGE_DEFAULTS = {"policy.channels": (16, 32), "policy.hidden": (256,), "critic.hidden": (256,)}


def get_default_settings(algo: str, env: Environment, rule: type[UpdateRule]) -> Settings:
    """The preset's settings, and those that follow from the environment's spaces and horizon."""
    defaults: Settings = {"policy": MLP.kind, "distribution": GaussianActions.kind}
    spec = env.observation_spec
    mask_indices = find_mask_leaves(spec, env.action_spec)
    spec = spec.select(find_input_leaves(spec, "policy.obs_key", (), mask_indices))
    names = dict.fromkeys(path.partition(".")[0] for path in spec.paths)
    if {"state", "privileged_state"} <= names.keys():  # as Playground's robots have
        defaults["policy.obs_key"] = tuple(name for name in names if name != "privileged_state")
        defaults["critic.obs_key"] = tuple(name for name in names if name != "state")
    if issubclass(rule, NPG):
        defaults |= _get_locomotion_defaults(env)
    if grid_shape := spec.grid_shape:
        is_image = min(grid_shape) >= _MIN_IMAGE_SIDE
        if is_image or any(len(shape) > 2 for shape in spec.shapes):
            defaults |= {"policy": CNN.kind, "policy.activation": "relu"}
        if is_image:
            defaults |= _IMAGE_DEFAULTS
    if time_limit := env.time_limit:
        defaults["horizon"] = env.default_horizon
        if time_limit > _LONG_HORIZON:
            defaults["gamma"] = 0.995
        has_one_continuous_action = env.action_spec.size == 1 and not env.action_spec.is_discrete
        if has_one_continuous_action and time_limit >= _SINGLE_ACTION_HORIZON:
            defaults |= _SINGLE_ACTION_DEFAULTS
            if issubclass(rule, NPG):
                defaults |= _SINGLE_ACTION_NPG_DEFAULTS
        if env.ends_at_horizon:
            defaults["time_limit"] = "end"
            if time_limit <= _MAX_UNDISCOUNTED_HORIZON:
                defaults["gamma"] = 1.0
    return PRESETS[algo] | env.default_settings | defaults


def _get_locomotion_defaults(env: Environment) -> Settings:
    action_count, is_long = env.action_spec.size, (env.time_limit or 0) > _LONG_HORIZON
    if env.action_spec.is_discrete or action_count < _MIN_LOCOMOTION_ACTIONS or not is_long:
        return {}
    lam = np.interp(action_count, list(_LAM_BY_ACTION_COUNT), list(_LAM_BY_ACTION_COUNT.values()))
    defaults = _LOCOMOTION_DEFAULTS | (
        _MANY_ACTIONS_DEFAULTS if action_count >= _MANY_ACTIONS else {}
    )
    return defaults | {
        "noise.initial": round(_NOISE_NORM / math.sqrt(action_count), 2),
        "advantage.lam": round(float(lam), 2),
    }

"""One update of sb3-contrib's TRPO: its weights, its batch and the step that it took."""

import job
import numpy as np
import torch
from sb3_contrib import TRPO
from stable_baselines3.common.env_util import make_vec_env

settings = job.read_settings()
torch.set_num_threads(1)
trpo = TRPO(
    "MlpPolicy",
    make_vec_env(settings["env"], 8, 0),
    n_steps=64,
    cg_max_steps=settings["cg_iters"],
    cg_damping=settings["damping"],
    normalize_advantage=False,
    seed=0,
    device="cpu",
)


def get_weights() -> dict[str, np.ndarray]:
    parameters = trpo.policy.named_parameters()
    return {name: x.detach().numpy().copy() for name, x in parameters if "value" not in name}


trpo.learn(5 * 512)  # so that the policy is no longer nearly uniform
old_weights = get_weights()
trpo.learn(512, reset_num_timesteps=False)
new_weights, buffer = get_weights(), trpo.rollout_buffer
job.print_result(
    weights={name: x.tolist() for name, x in old_weights.items()},
    step={name: (new_weights[name] - x).tolist() for name, x in old_weights.items()},
    obs=buffer.observations.tolist(),
    actions=buffer.actions.tolist(),
    advantages=buffer.advantages.ravel().tolist(),
)

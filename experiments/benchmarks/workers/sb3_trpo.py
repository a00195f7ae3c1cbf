"""sb3-contrib's TRPO: one seed on one core, which gives its highest throughput on a CPU."""

import functools
import time

import job
import torch
from sb3_contrib import TRPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

settings = job.read_settings()
torch.set_num_threads(1)
env_id, batch_size = settings["env"], settings["num_envs"] * settings["rollout_length"]
# sb3 enables rendering by default, under which LunarLander accumulates particles and slows down.
make_envs = functools.partial(make_vec_env, env_id, env_kwargs={"render_mode": None})
trpo = TRPO(
    "MlpPolicy",
    make_envs(settings["num_envs"], settings["seed"]),
    n_steps=settings["rollout_length"],
    batch_size=batch_size // 4,
    n_critic_updates=5,
    cg_max_steps=10,
    policy_kwargs={"net_arch": {"pi": settings["policy.hidden"], "vf": settings["critic.hidden"]}},
    seed=settings["seed"],
    device="cpu",
)
start_time = time.perf_counter()
trpo.learn(int(settings["steps"]))
steps_per_second = trpo.num_timesteps / (time.perf_counter() - start_time)
mean_return = evaluate_policy(trpo, make_envs(16, 1000), 16, deterministic=False)[0]
job.print_result(compile_seconds=0, steps_per_second=steps_per_second, returns=[float(mean_return)])

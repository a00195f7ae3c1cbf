"""A Gymnasium vector environment's throughput, on random actions, with no learning.

With `plain_loop`, its environments are stepped directly, which omits the batching of their results.
"""

import time

import gymnasium
import job

settings = job.read_settings()
envs = gymnasium.make_vec(settings["env"], settings["num_envs"], "sync", disable_env_checker=True)
envs.reset(seed=0)
actions = [envs.action_space.sample() for _ in range(int(settings["steps"]) // envs.num_envs)]
start_time = time.perf_counter()
for batch in actions:
    if not settings.get("plain_loop"):
        envs.step(batch)
        continue
    for env, action in zip(envs.envs, batch, strict=True):
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
job.print_result(
    compile_seconds=0,
    steps_per_second=len(actions) * envs.num_envs / (time.perf_counter() - start_time),
    returns=[],
)

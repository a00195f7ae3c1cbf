"""Tianshou's NPG: one seed on one core, which gives its highest throughput on a CPU."""

import math
import time

import gymnasium
import job
import torch
from tianshou.algorithm import NPG
from tianshou.algorithm.modelfree.reinforce import ProbabilisticActorPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.utils.net.common import Net
from tianshou.utils.net.discrete import DiscreteActor, DiscreteCritic
from tianshou.utils.torch_utils import policy_within_training_step

settings = job.read_settings()
torch.set_num_threads(1)
torch.manual_seed(settings["seed"])
env_count, batch_size = settings["num_envs"], settings["num_envs"] * settings["rollout_length"]
envs = DummyVectorEnv([lambda: gymnasium.make(settings["env"])] * env_count)
envs.seed(settings["seed"] * env_count)
obs_shape, action_space = envs.observation_space[0].shape, envs.action_space[0]
torsos = [
    Net(state_shape=obs_shape, hidden_sizes=settings[name], activation=torch.nn.Tanh)
    for name in ("policy.hidden", "critic.hidden")
]
policy = ProbabilisticActorPolicy(
    actor=DiscreteActor(
        preprocess_net=torsos[0], action_shape=action_space.n, softmax_output=False
    ),
    dist_fn=lambda logits: torch.distributions.Categorical(logits=logits, validate_args=False),
    action_space=action_space,
    action_scaling=False,
)
npg = NPG(
    policy=policy,
    critic=DiscreteCritic(preprocess_net=torsos[1]),
    optim=AdamOptimizerFactory(lr=3e-3),
    max_batchsize=batch_size,
    return_scaling=True,
)
collector = Collector(npg, envs, VectorReplayBuffer(batch_size, env_count))
collector.reset()
update_count = math.ceil(int(settings["steps"]) / batch_size)
start_time = time.perf_counter()
with policy_within_training_step(policy):
    for _ in range(update_count):
        collector.collect(n_step=batch_size)
        npg.update(collector.buffer, batch_size=None, repeat=1)
        collector.reset_buffer(keep_statistics=True)
steps_per_second = update_count * batch_size / (time.perf_counter() - start_time)
returns = Collector(npg, envs).collect(n_episode=env_count, reset_before_collect=True).returns
job.print_result(
    compile_seconds=0, steps_per_second=steps_per_second, returns=[float(returns.mean())]
)

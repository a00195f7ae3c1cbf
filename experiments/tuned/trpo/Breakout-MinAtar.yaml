# Without a large initial entropy bonus, the policy converges to one short episode.
algo: trpo
env: Breakout-MinAtar
steps: 1e7
gamma: 0.985
num_envs: 32
policy: mlp
policy.activation: relu
policy.hidden: [128]
critic.hidden: [64]
critic.solved: 0
advantage.lam: 0.97
update.max_kl: 0.02
update.damping: 0.15
update.entropy_bonus: 0.35
update.entropy_schedule: linear
eval.episodes: 256

# Without a large initial entropy bonus, the policy converges to one short episode.
algo: npg
env: Breakout-MinAtar
steps: 1e7
gamma: 0.99
num_envs: 32
policy: mlp
policy.activation: relu
policy.hidden: [64]
critic.hidden: [64]
critic.solved: 0
advantage.lam: 0.97
update.max_kl: 0.04
update.damping: 0.15
update.entropy_bonus: 0.35
update.entropy_schedule: linear
update.schedule: linear
eval.episodes: 256

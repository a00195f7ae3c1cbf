algo: npg
env: Acrobot-v1
steps: 100000
gamma: 0.975
rollout_length: 32
policy.activation: relu
policy.hidden: [32, 32]
critic.hidden: [32, 32]
critic.epochs: 2
critic.learning_rate: 0.007
critic.ridge: 30
reward: novelty
reward.bonus: 0.08
reward.until: 0.3
advantage.lam: 0.87
update.max_kl: 0.008
update.damping: 0.35
update.entropy_bonus: 0.1
update.entropy_schedule: linear
update.fisher_fraction: 0.5
update.schedule: linear
eval.greedy: true
eval.episodes: 128

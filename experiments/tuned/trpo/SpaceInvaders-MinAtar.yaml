# Normalising gives rare pixels large values, which is unstable at this low damping.
algo: trpo
env: SpaceInvaders-MinAtar
steps: 1e7
gamma: 0.99
num_envs: 64
rollout_length: 64
normalise_obs: false
policy: mlp
advantage.lam: 0.8
update.max_kl: 0.02
update.damping: 0.003
update.entropy_bonus: 0.01
update.schedule: linear
eval.episodes: 256

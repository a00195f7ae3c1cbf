# PPO as Schulman et al. (2017) define it, with their hyperparameters for continuous control and
# none of the presets' additions. The environment is the one thing to choose:
#   pgjax train experiments/studies/standard_ppo.yaml env=gymnasium/Hopper-v5
algo: ppo
steps: 1e6
gamma: 0.99
num_envs: 1
rollout_length: 2048
stagger_resets: false
normaliser: standard
obs_clip: 0
noise: {initial: 1, floor: 0}
advantage: {lam: 0.95, zero_until_signal: false}
update: {clip: 0.2, epochs: 10, minibatches: 32, learning_rate: 3e-4, max_grad_norm: 0}
critic:
  lstd: false
  normalise: false
  clip_outliers: false
  epochs: 10
  minibatches: 32
  learning_rate: 3e-4
env: Pendulum-v1

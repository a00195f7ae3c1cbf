# Run it in this directory: pgjax train tetris.yaml
algo: npg
env: tetris:Tetris
policy: tetris:LinearSoftmax
policy.obs_key: [placements]
critic.obs_key: [board, piece]
normalise_obs: false
update.damping: 1e-3

# OpenEnv's grid_world_env, learned from this file alone. The shortest path scores 0.3.
#
#   GRID_WORLD=~/OpenEnv/envs/grid_world_env rollmark learn learning_tests/examples/grid_world.yaml
ppo-grid-world:
  env: {path: $GRID_WORLD, max_steps: 50, observe: [x, y]}
  run: PPO
  pass_criteria:
    evaluation/episode_return_mean: 0.3
  stop:
    timesteps_total: 20000
  config:
    num_env_runners: 0
    train_batch_size: 512
    num_epochs: 6
    lr: 0.003
    evaluation_interval: 1
    evaluation_duration: 3
    evaluation_config: {explore: false}
    model: {fcnet_hiddens: [64, 64], vf_share_layers: false}

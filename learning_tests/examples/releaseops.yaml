# ReleaseOps, with the actions that its spec lists. The return is its final_score.
# The threshold is from our own runs.
#
#   RELEASEOPS=~/ReleaseOps-OpenEnv rollmark learn learning_tests/examples/releaseops.yaml
ppo-releaseops:
  env: ../../envs/releaseops.yaml
  run: PPO
  pass_criteria:
    episode_return_mean: 0.6
  stop:
    timesteps_total: 30000
  config:
    num_env_runners: 0
    num_envs_per_env_runner: 12
    observation_filter: MeanStdFilter
    train_batch_size: 768
    num_epochs: 8
    lr: 0.002
    gamma: 1.0
    lambda: 0.9
    clip_param: 0.2
    use_kl_loss: false
    entropy_coeff: 0.02
    model: {fcnet_hiddens: [64, 64], vf_share_layers: false}

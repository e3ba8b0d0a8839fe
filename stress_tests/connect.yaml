# Each asks for more than the head has: CPUs for its samplers, or a GPU. The threshold is from our own runs.
DEFAULTS:
  env: gym:CartPole-v1
  run: PPO
  pass_criteria:
    episode_return_mean: 150
  stop:
    timesteps_total: 100000
    time_total_s: 10m
  config:
    num_env_runners: 6
    num_envs_per_env_runner: 8
    train_batch_size: 1024
    minibatch_size: 256
    num_epochs: 6
    lr: 0.003
    lambda: 0.95
    clip_param: 0.2
    use_kl_loss: false
    vf_loss_coeff: 0.01
    vf_clip_param: 1000
    metrics_num_episodes_for_smoothing: 30
    model: {fcnet_hiddens: [64, 64], vf_share_layers: false}

ppo-on-added-cpus:
  smoke_test:
    seeds: 1
    config: {num_env_runners: 2}

ppo-on-an-added-gpu:
  config: {num_learners: 1, num_gpus_per_learner: 1}

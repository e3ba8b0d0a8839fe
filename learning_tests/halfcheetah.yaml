# HalfCheetah, where a random policy gets about -280.
# The thresholds are about a third of what RL Baselines3 Zoo's benchmark.md reports after a million steps,
# 5,819 (PPO) and 9,535 (SAC). docs/topics/full-size.md has the curves of a run on CPUs.
DEFAULTS:
  env: gym:HalfCheetah-v5
  config:
    num_gpus_per_learner: 1
    metrics_num_episodes_for_smoothing: 20

ppo-halfcheetah:
  run: PPO
  pass_criteria:
    episode_return_mean: 2000
  stop: {timesteps_total: 3000000, time_total_s: 1h}
  config:
    num_env_runners: 6
    num_envs_per_env_runner: 8
    observation_filter: MeanStdFilter
    train_batch_size: 12288
    minibatch_size: 512
    num_epochs: 10
    lr: 0.0003
    gamma: 0.97 # with 0.99, seeds level off below the threshold
    lambda: 0.9
    clip_param: 0.2
    use_kl_loss: false
    vf_clip_param: 10000
    grad_clip: 0.5
    model: {fcnet_hiddens: [256, 256], vf_share_layers: false, free_log_std: true}

# Its best seed plays the rollouts that offline/halfcheetah.yaml learns from.
sac-halfcheetah:
  run: SAC
  pass_criteria:
    episode_return_mean: 3000
  stop: {timesteps_total: 600000, time_total_s: 1h}
  config:
    num_env_runners: 0
    num_envs_per_env_runner: 8
    train_batch_size: 128
    gamma: 0.97
    initial_alpha: 0.2
    actor_lr: 0.001
    alpha_lr: 0.001
    tau: 0.02
    critic_lr: 0.002
    num_steps_sampled_before_learning_starts: 4000
    replay_buffer_config: {type: EpisodeReplayBuffer, capacity: 1000000}
    model:
      fcnet_hiddens: [128, 128]
      fcnet_activation: relu
      # RLlib joins the critic's observation and action in a further network, which by default has tanh.
      fusionnet_hiddens: [128]
      fusionnet_activation: relu

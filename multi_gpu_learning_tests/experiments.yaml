# Random policies get about 22 on CartPole, 0 on RepeatAfterMe and -133 on its continuous form.
# 150 and -50 are the thresholds of Ray's own release tests. docs/topics/learning-tests.md says which of
# these experiments have reached theirs in our runs.
DEFAULTS:
  env: gym:CartPole-v1
  pass_criteria:
    episode_return_mean: 150
  stop:
    time_total_s: 10m
  config:
    num_learners: 2
    num_gpus_per_learner: 1
    num_env_runners: 2
    num_envs_per_env_runner: 8
    metrics_num_episodes_for_smoothing: 30
    model: {fcnet_hiddens: [64, 64], vf_share_layers: false}

ppo-cartpole:
  run: PPO
  config: &ppo
    train_batch_size: 1024
    minibatch_size: 128
    num_epochs: 6
    lr: 0.003
    lambda: 0.95
    clip_param: 0.2
    use_kl_loss: false
    vf_loss_coeff: 0.01
    vf_clip_param: 1000
  smoke_test: &on_two_cpu_learners
    stop: {timesteps_total: 50000}
    config:
      num_gpus_per_learner: 0
      num_env_runners: 0
      num_envs_per_env_runner: 16
      num_cpus_for_main_process: 0.5
      num_cpus_per_learner: 0.5

ppo-repeat-after-me:
  env: &repeat_after_me gym:rollmark.learning.gym_envs:RepeatAfterMe-v0
  run: PPO
  pass_criteria:
    episode_return_mean: 40
  config:
    <<: *ppo
    env_config: {repeat_delay: 0, episode_len: 50}
    gamma: 0.5
  smoke_test: *on_two_cpu_learners

impala-cartpole:
  run: IMPALA
  config: &asynchronous
    observation_filter: MeanStdFilter
    rollout_fragment_length: 32
    train_batch_size: 512
    lr: 0.002
    gamma: 0.98
    vf_loss_coeff: 0.05
    entropy_coeff: 0.005
    min_time_s_per_iteration: 1

appo-cartpole:
  run: APPO
  config:
    <<: *asynchronous
    lr: 0.001

dqn-cartpole:
  run: DQN
  config:
    observation_filter: MeanStdFilter
    num_env_runners: 0
    num_envs_per_env_runner: 4
    train_batch_size: 64
    n_step: 3
    lr: 0.001
    epsilon: [[0, 1.0], [10000, 0.02]]
    model: {fcnet_hiddens: [128], head_fcnet_hiddens: [128]}

sac-repeat-after-me:
  env: *repeat_after_me
  run: SAC
  pass_criteria:
    episode_return_mean: -50
  config:
    env_config: {repeat_delay: 0, continuous: true}
    num_env_runners: 0
    num_envs_per_env_runner: 4
    train_batch_size: 128
    gamma: 0.0
    actor_lr: 0.003
    critic_lr: 0.003
    initial_alpha: 0.01
    num_steps_sampled_before_learning_starts: 256
    replay_buffer_config: {type: EpisodeReplayBuffer, capacity: 50000}
    model: {fcnet_activation: relu}

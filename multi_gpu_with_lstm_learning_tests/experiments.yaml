# On StatelessCartPole a random policy gets about 22, and a policy without memory levels off near 50.
# The smoke threshold is from our own runs. 150 is the threshold of Ray's own release tests;
# docs/topics/learning-tests.md says which of these experiments have reached it in our runs.
DEFAULTS:
  env: gym:rollmark.learning.gym_envs:StatelessCartPole-v0
  pass_criteria:
    episode_return_mean: 150
  stop:
    time_total_s: 10m
  config:
    num_learners: 2
    num_gpus_per_learner: 1
    num_env_runners: 2
    num_envs_per_env_runner: 8
    observation_filter: MeanStdFilter
    gamma: 0.95
    lr: 0.003
    vf_loss_coeff: 0.05
    metrics_num_episodes_for_smoothing: 30
    model:
      use_lstm: true
      lstm_cell_size: 32
      fcnet_hiddens: [32]
      fcnet_activation: linear
      max_seq_len: 8

ppo-lstm:
  run: PPO
  config:
    train_batch_size: 1024
    minibatch_size: 128
    num_epochs: 6
    lambda: 0.9
    clip_param: 0.2
    use_kl_loss: false
    vf_clip_param: 1000
    grad_clip: 1.0
  smoke_test:
    pass_criteria: {episode_return_mean: 100}
    stop: {timesteps_total: 50000}
    config:
      num_gpus_per_learner: 0
      num_cpus_per_env_runner: 0.25  # it keeps its remote runners, whose filters must be merged
      num_cpus_for_main_process: 0.5
      num_cpus_per_learner: 0.5

impala-lstm:
  run: IMPALA
  config: &asynchronous
    rollout_fragment_length: 32
    train_batch_size: 512
    entropy_coeff: 0.005
    min_time_s_per_iteration: 1

appo-lstm:
  run: APPO
  config: *asynchronous

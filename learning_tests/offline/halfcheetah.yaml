# Learning from the rollouts that run.py records with sac-halfcheetah's policy, which scores 3,000 or more.
# The thresholds are shares of that score, a half and a third.
# docs/topics/full-size.md has the curves of a run on CPUs.
DEFAULTS:
  env: gym:HalfCheetah-v5
  stop: {training_iteration: 40, time_total_s: 20m}
  config:
    input: ../../.rollmark/learning/rollouts
    num_gpus_per_learner: 1
    dataset_num_iters_per_learner: 500
    evaluation_interval: 1
    evaluation_duration: 10
    num_envs_per_env_runner: 10
    evaluation_config: {explore: false}
    model: {fcnet_hiddens: [256, 256], fcnet_activation: relu}

bc-halfcheetah:
  run: BC
  pass_criteria:
    evaluation/episode_return_mean: 1500
  config:
    train_batch_size: 1024
    lr: 0.001

cql-halfcheetah:
  run: CQL
  pass_criteria:
    evaluation/episode_return_mean: 1000
    training_iteration: 10 # well past the first four, in which it only clones
  config:
    train_batch_size: 128
    bc_iters: 2000
    gamma: 0.97
    actor_lr: 0.001
    initial_alpha: 0.1
    num_actions: 4
    min_q_weight: 20
    # RLlib's critic encodes the observation and the action apart. With deep encoders the policy falls to
    # about 0 once it follows that critic, so these are linear, and the depth is in the heads.
    model:
      fcnet_hiddens: [128]
      fcnet_activation: linear
      fusionnet_hiddens: []
      fusionnet_activation: relu
      head_fcnet_hiddens: [128, 128]
      head_fcnet_activation: relu

# Four trials that together fill the cluster. They must keep up a speed; what they learn is not judged.
# The full run's 12,500 steps a second is what Ray's release test asks of this size. It is not from our own run.
impala:
  env:
    grid_search: [ALE/Breakout-v5, ALE/BeamRider-v5, ALE/Qbert-v5, ALE/SpaceInvaders-v5]
  run: IMPALA
  seeds: 1
  pass_criteria:
    env_steps_per_s: 12500
  stop:
    time_total_s: 1h
  config:
    num_learners: 1
    num_gpus_per_learner: 1
    num_aggregator_actors_per_learner: 4
    num_env_runners: 120
    num_envs_per_env_runner: 5
    rollout_fragment_length: 50
    train_batch_size: 500
    clip_rewards: true
    lr: [[0, 0.0005], [20000000, 0.00001]]
  smoke_test:
    # Any speed will do here, as long as every game is sampled and trained on.
    pass_criteria: {env_steps_per_s: 1, learner_steps_per_s: 1}
    stop: {training_iteration: 4, time_total_s: 4m}
    config:
      num_learners: 0
      num_gpus_per_learner: 0
      num_aggregator_actors_per_learner: 0
      num_env_runners: 0
      num_envs_per_env_runner: 2
      rollout_fragment_length: 25
      train_batch_size: 50
      min_time_s_per_iteration: 0
      # Only the head has two CPUs, so the games take turns in one process and RLlib is imported once.
      num_cpus_for_main_process: 2

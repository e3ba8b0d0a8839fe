# Rollmark's own release suite. docs/topics/learning-tests.md says what each test shows.
# A smoke run fits two CPUs and needs no GPU. Those that need one node share 0gpus_4cpus.yaml.

# Atari and HalfCheetah for the major algorithms, online and offline.
- name: learning_tests
  frequency: weekly
  cluster:
    app_config: app_config.yaml
    compute_template: 8gpus_64cpus.yaml
  run:
    timeout: 14400
    script: python learning_tests/run.py
    experiments: [learning_tests, learning_tests/offline]
  smoke_test:
    frequency: nightly
    cluster:
      compute_template: 0gpus_4cpus.yaml
    run:
      timeout: 2400
      experiments: [learning_tests]

# CartPole and RepeatAfterMe, with each update split over two learners.
- name: multi_gpu_learning_tests
  frequency: weekly
  cluster:
    app_config: app_config.yaml
    compute_template: 8gpus_96cpus.yaml
  run:
    timeout: 7200
    script: python multi_gpu_learning_tests/run.py
    experiments: [multi_gpu_learning_tests]
  smoke_test: &on_one_small_node
    frequency: nightly
    cluster:
      compute_template: 0gpus_4cpus.yaml
    run:
      timeout: 2400

# CartPole without its velocities, which only a policy with memory can balance: an LSTM on two learners.
- name: multi_gpu_with_lstm_learning_tests
  frequency: weekly
  cluster:
    app_config: app_config.yaml
    compute_template: 8gpus_96cpus.yaml
  run:
    timeout: 7200
    script: python multi_gpu_with_lstm_learning_tests/run.py
    experiments: [multi_gpu_with_lstm_learning_tests]
  smoke_test: *on_one_small_node

# The same, with attention over the latest observations.
- name: multi_gpu_with_attention_learning_tests
  frequency: weekly
  cluster:
    app_config: app_config.yaml
    compute_template: 8gpus_96cpus.yaml
  run:
    timeout: 7200
    script: python multi_gpu_with_attention_learning_tests/run.py
    experiments: [multi_gpu_with_attention_learning_tests]
  smoke_test: *on_one_small_node

# IMPALA on four Atari games over six nodes; then more and more sessions while servers, actors and a node die.
- name: stress_tests
  frequency: weekly
  cluster:
    app_config: app_config.yaml
    compute_template: 4gpus_544_cpus.yaml
  run:
    timeout: 5400
    prepare: python wait_cluster.py 6 600
    script: python stress_tests/run_stress_tests.py
    experiments: [stress_tests/atari_impala.yaml, stress_tests/under_fire.yaml]
  smoke_test:
    frequency: nightly
    cluster:
      compute_template: 0gpus_14cpus.yaml
    run:
      timeout: 2000

# Training through Ray Client, on nodes that the autoscaler adds for it and then removes.
- name: connect_tests
  frequency: weekly
  cluster:
    app_config: app_config.yaml
    compute_template: auto_scale.yaml
  run:
    use_connect: true
    timeout: 3000
    script: python stress_tests/run_connect_tests.py
    experiments: [stress_tests/connect.yaml]
  smoke_test:
    frequency: nightly
    run:
      timeout: 1200

# Each algorithm for a fixed time, with no pass criteria. The history watches its reward and speed.
- name: performance_tests
  frequency: nightly
  cluster:
    app_config: app_config.yaml
    compute_template: 12gpus_192cpus.yaml
  run:
    timeout: 7200
    script: python performance_tests/run.py
    experiments: [performance_tests]
  smoke_test: *on_one_small_node
  metrics:
    "*steps_per_s": {min_change: 5%}

# Three Harbor tasks: their solutions must pass, doing nothing must fail, and the model at $MODEL_URL tries.
# In the smoke run a scripted engine stands in for the model.
- name: agent_rollout_tests
  frequency: nightly
  cluster:
    app_config: agent_rollout_tests/app_config.yaml
    compute_template: 0gpus_4cpus.yaml
  run:
    timeout: 3600
    script: python agent_rollout_tests/run.py
  smoke_test:
    run:
      timeout: 900

# Rollmark's own speed. docs/benchmarks.md gives each script's method and targets.
# A missed target is a note here. What fails is a drop: against the base in `compare`, or against the history.
- name: "benchmark_{{script}}"
  frequency: nightly
  matrix:
    setup:
      script:
        - rollouts
        - driver_intake
        - atari_frames
        - vector_env
        - ppo_sampling
        - url_client
        - sessions_held
        - rollout_start
        - rollout_pool
        - large_inputs
  cluster: &one_small_node
    app_config: app_config.yaml
    compute_template: 0gpus_4cpus.yaml
  run:
    timeout: 1800
    script: python benchmarks/{{script}}.py --measure

# A test's copy of the project has no git history, so the gate's own seconds are watched.
- name: benchmark_history_scale
  frequency: nightly
  cluster: *one_small_node
  run:
    timeout: 1800
    script: python benchmarks/history_scale.py --measure

# OpenEnv's openspiel_env: tic-tac-toe as the second player, against an opponent that plays at random.
# A win scores 1 and a loss -1. Random legal play scores -0.30. The threshold is from our own runs.
#
#   pip install open_spiel
#   OPENSPIEL=~/OpenEnv/envs/openspiel_env rollmark learn learning_tests/examples/tic_tac_toe.yaml --checkpoints policies
ppo-tic-tac-toe:
  env:
    path: $OPENSPIEL
    env_vars: {OPENSPIEL_GAME: tic_tac_toe, OPENSPIEL_AGENT_PLAYER: 1}
    observe: [info_state]
  run: PPO
  seeds: 1
  pass_criteria:
    evaluation/episode_return_mean: 0.4
  stop:
    training_iteration: 30
  config:
    seed: {grid_search: [0, 1, 2]}  # so that each seed must pass, and each leaves a checkpoint
    num_env_runners: 0
    num_envs_per_env_runner: 16
    train_batch_size: 1024
    minibatch_size: 256
    num_epochs: 6
    lr: 0.003
    gamma: 1.0
    lambda: 0.9
    clip_param: 0.2
    use_kl_loss: false
    entropy_coeff: 0.01
    evaluation_interval: 30
    evaluation_duration: 500
    evaluation_config: {explore: false}
    model: {fcnet_hiddens: [128, 128], fcnet_activation: relu, vf_share_layers: false}

# The quickest proof that the whole chain learns: RLlib talks to an OpenEnv server over WebSockets.
# The threshold is from our own runs. A random policy gets about 22.
ppo-cartpole:
  env: gym:CartPole-v1
  placement: server
  run: PPO
  pass_criteria:
    episode_return_mean: 150
  stop:
    timesteps_total: 50000
    time_total_s: 10m
  config:
    num_env_runners: 0
    num_envs_per_env_runner: 16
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
  smoke_test: {}

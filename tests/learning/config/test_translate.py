import pytest

from rollmark.learning.config.translate import translate

OWN = "gym:rollmark.learning.gym_envs"


def ppo(env="gym:CartPole-v1", frameworks=("torch",), **config):
    return translate("PPO", env, config, list(frameworks))


def test_old_keys_move_to_their_new_places():
    found = ppo(
        num_workers=5,
        num_gpus=2,
        lr=0.1,
        lr_schedule=[[0, 0.1], [9, 0]],
        buffer_size=7,
        optimization={"actor_learning_rate": 0.2},
        exploration_config={"epsilon_timesteps": 50},
        policy_model={"fcnet_hiddens": [4]},
        model={"use_attention": True},
    )
    assert found.settings == {
        "num_env_runners": 5,
        "num_learners": 2,
        "num_gpus_per_learner": 1,
        "lr": [[0, 0.1], [9, 0]],
        "replay_buffer_config": {"capacity": 7},
        "actor_lr": 0.2,
        "epsilon": [[0, 1.0], [50, 0.02]],
        "model": {"fcnet_hiddens": [4], "use_attention": True},
    }
    assert (found.without_effect, found.obstacles) == ([], [])


@pytest.mark.parametrize(
    ("gpus", "settings"),
    [(0, {}), (0.5, {"num_gpus_per_learner": 0.5}), (2, {"num_learners": 2, "num_gpus_per_learner": 1})],
)
def test_gpus_become_learners(gpus, settings):
    assert ppo(num_gpus=gpus).settings == settings


def test_what_has_no_effect_is_named():
    found = ppo(frameworks=["tf2", "torch"], soft_horizon=False, model={"zero_mean": False})
    assert found.without_effect == ["framework tf2", "soft_horizon", "model.zero_mean"]


def test_what_was_removed_is_named():
    found = translate("A3C", "CartPole-v1", {"vtrace": False, "model": {"custom_model": "mine"}}, ["tf"])
    assert [obstacle.split()[0] for obstacle in found.obstacles] == [
        "A3C",
        "RLlib",
        "vtrace:",
        "model.custom_model",
    ]
    assert found.obstacles[1].endswith("no longer on tf")


@pytest.mark.parametrize(
    ("written", "env", "options"),
    [
        ("CartPole-v1", "gym:CartPole-v1", {}),
        ("mine:Maze-v0", "gym:mine:Maze-v0", {}),
        ("ale_py:ALE/Pong-v5", f"{OWN}:Atari-v0", {"game": "ALE/Pong-v5", "size": 64}),
        ("PongDeterministic-v4", f"{OWN}:Atari-v0", {"game": "PongNoFrameskip-v4", "size": 64}),
        ("ray.rllib.examples.env.stateless_cartpole.StatelessCartPole", f"{OWN}:StatelessCartPole-v0", {}),
        ("envs/maze.yaml", "envs/maze.yaml", {}),
        ("./maze-v2", "./maze-v2", {}),
        ("http://127.0.0.1:8000", "http://127.0.0.1:8000", {}),
    ],
)
def test_rays_names_for_envs(written, env, options):
    found = ppo(written)
    assert (found.env, found.env_config) == (env, options)

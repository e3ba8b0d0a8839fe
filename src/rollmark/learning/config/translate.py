"""Rewrites what older RLlib files say for the new API stack, and names what has no equivalent."""

import re
from dataclasses import dataclass, field
from typing import Any

Settings = dict[str, Any]

ALGORITHMS = ("APPO", "BC", "CQL", "DQN", "IMPALA", "IQL", "MARWIL", "PPO", "SAC")
OFFLINE_ALGORITHMS = ("BC", "CQL", "IQL", "MARWIL")
# Each with the nearest that remains.
REMOVED_ALGORITHMS = {
    name: nearest
    for nearest, names in {
        "PPO": "A2C PG DDPPO ARS ES MAML MBMPO AlphaZero LeelaChessZero QMIX",
        "APPO": "A3C AlphaStar",
        "DQN": "APEX R2D2 SimpleQ Rainbow SlateQ BanditLinTS BanditLinUCB",
        "SAC": "DDPG TD3 APEX_DDPG MADDPG RNNSAC Dreamer",
        "CQL": "CRR DT",
    }.items()
    for name in names.split()
}

_OWN_ENVS = "gym:rollmark.learning.gym_envs"
_EXAMPLE_ENVS = {"StatelessCartPole": "StatelessCartPole-v0", "RepeatAfterMeEnv": "RepeatAfterMe-v0"}
_ATARI = re.compile(r"(?:ale_py:)?(ALE/\w+-v5|\w+NoFrameskip-v[04])|(\w+)Deterministic-v[04]")

# Old key → where it goes now. It replaces what is there, as `lr_schedule` always replaced `lr`.
_MOVED = {
    "num_workers": "num_env_runners",
    "num_rollout_workers": "num_env_runners",
    "num_envs_per_worker": "num_envs_per_env_runner",
    "num_cpus_per_worker": "num_cpus_per_env_runner",
    "num_gpus_per_worker": "num_gpus_per_env_runner",
    "num_cpus_for_driver": "num_cpus_for_main_process",
    "num_learner_workers": "num_learners",
    "num_gpus_per_learner_worker": "num_gpus_per_learner",
    "max_sample_requests_in_flight_per_worker": "max_requests_in_flight_per_env_runner",
    "evaluation_num_workers": "evaluation_num_env_runners",
    "evaluation_num_episodes": "evaluation_duration",
    "num_sgd_iter": "num_epochs",
    "sgd_minibatch_size": "minibatch_size",
    "lambda": "lambda_",
    "lr_schedule": "lr",
    "entropy_coeff_schedule": "entropy_coeff",
    "learning_starts": "num_steps_sampled_before_learning_starts",
    "metrics_smoothing_episodes": "metrics_num_episodes_for_smoothing",
    "timesteps_per_iteration": "min_sample_timesteps_per_iteration",
    "min_iter_time_s": "min_time_s_per_iteration",
    "buffer_size": "replay_buffer_config.capacity",
    "prioritized_replay_alpha": "replay_buffer_config.alpha",
    "prioritized_replay_beta": "replay_buffer_config.beta",
    "optimization.actor_learning_rate": "actor_lr",
    "optimization.critic_learning_rate": "critic_lr",
    "optimization.entropy_learning_rate": "alpha_lr",
    "vf_share_layers": "model.vf_share_layers",
    "hiddens": "model.head_fcnet_hiddens",
    "model.post_fcnet_hiddens": "model.head_fcnet_hiddens",
    "model.post_fcnet_activation": "model.head_fcnet_activation",
}
_MODEL_KEYS = ("policy_model", "policy_model_config", "model_config")
_WITHOUT_EFFECT = """
    _disable_execution_plan_api _enable_rl_module_api _enable_learner_api _enable_new_api_stack _fake_gpus
    actions_in_input_normalized always_attach_evaluation_results eager_tracing exploration_config horizon
    minibatch_buffer_size no_done_at_end num_multi_gpu_tower_stacks optimization preprocessor_pref
    prioritized_replay Q_model q_model_config simple_optimizer soft_horizon evaluation_config.input
    model.attention_head_dim model.attention_memory_training model.attention_init_gru_gate_bias
    model.attention_use_n_prev_actions model.attention_use_n_prev_rewards model.dim model.framestack
    model.grayscale model.lstm_use_prev_action model.lstm_use_prev_reward model.zero_mean
""".split()  # noqa: SIM905
# Running without these would test something else than the file asks for.
_REMOVED_SETTINGS = {
    "vtrace": (False, "vtrace: false was removed from RLlib"),
    "enable_rl_module_and_learner": (False, "enable_rl_module_and_learner: false asks for the old API stack"),
}
_REMOVED_KEYS = {
    "multiagent": "multiagent has no counterpart in an OpenEnv session",
    "model.custom_model": "model.custom_model belongs to RLlib's old API stack",
}


@dataclass
class Translation:
    env: str | Settings
    env_config: Settings
    settings: Settings
    without_effect: list[str] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)  # why the experiment cannot run


def translate(algorithm: str, env: str | Settings, config: Settings, frameworks: list[str]) -> Translation:
    """`config` is taken apart in place."""
    for key in _MODEL_KEYS:
        if isinstance(config.get(key), dict):
            config["model"] = config.pop(key) | (config.get("model") or {})
    found = Translation(*_translate_env(env, config), config)

    if algorithm in REMOVED_ALGORITHMS:
        nearest = REMOVED_ALGORITHMS[algorithm]
        found.obstacles.append(f"{algorithm} was removed from RLlib (the nearest is {nearest})")
    frameworks = [str(config.pop("framework"))] if "framework" in config else frameworks
    if "torch" not in frameworks:
        found.obstacles.append(f"RLlib runs only on torch, no longer on {', '.join(frameworks)}")
    else:
        found.without_effect += [f"framework {name}" for name in frameworks if name != "torch"]
    found.obstacles += [why for key, (value, why) in _REMOVED_SETTINGS.items() if config.get(key) == value]
    found.obstacles += [why for key, why in _REMOVED_KEYS.items() if _pop(config, key)]
    if config.get("input") == "dataset" or isinstance(config.get("input"), list):
        found.obstacles.append("input names JSON files of the old API stack; give a rollout's folder")

    for old, new in _MOVED.items():
        if (value := _pop(config, old)) is not None:
            _put(config, new, value)
    _translate_gpus(config)
    _translate_exploration(config)
    fragment, n_step = config.get("rollout_fragment_length"), config.get("n_step")
    if isinstance(fragment, int) and isinstance(n_step, int):
        config["rollout_fragment_length"] = max(fragment, n_step)  # the old stack did so by itself
    _translate_buffer(config)
    found.without_effect += [key for key in _WITHOUT_EFFECT if _pop(config, key) not in (None, {})]
    return found


def _translate_env(env: str | Settings, config: Settings) -> tuple[str | Settings, Settings]:
    options = config.pop("env_config", None) or {}
    if not isinstance(env, str) or not isinstance(options, dict):
        return env, options
    if env.startswith("ray.rllib.examples.") and (own := _EXAMPLE_ENVS.get(env.rpartition(".")[2])):
        return f"{_OWN_ENVS}:{own}", options.get("config", options)
    if match := _ATARI.fullmatch(env):
        game = match[1] or f"{match[2]}NoFrameskip-v4"
        return f"{_OWN_ENVS}:Atari-v0", {"game": game, "size": _pop(config, "model.dim") or 64, **options}
    is_gym_id = re.fullmatch(r"(?!gym:|docker:|hf:)([\w.]+:)?(\w+/)?[\w.-]+-v\d+", env)
    return f"gym:{env}" if is_gym_id else env, options


def _translate_gpus(config: Settings) -> None:
    """`num_gpus` was one process's towers; now each GPU has a learner."""
    gpus = config.pop("num_gpus", 0)
    if not isinstance(gpus, int | float) or gpus > 0:
        several = isinstance(gpus, int) and gpus > 1
        config.setdefault("num_gpus_per_learner", 1 if several else gpus)
        if several:
            config.setdefault("num_learners", gpus)


def _translate_buffer(config: Settings) -> None:
    buffer = config.get("replay_buffer_config")
    if isinstance(buffer, dict) and "type" in buffer and "Episode" not in buffer["type"]:
        is_prioritized = "Prioritized" in buffer["type"]
        buffer["type"] = "PrioritizedEpisodeReplayBuffer" if is_prioritized else "EpisodeReplayBuffer"


def _translate_exploration(config: Settings) -> None:
    if (steps := _pop(config, "exploration_config.epsilon_timesteps")) is not None:
        first = _pop(config, "exploration_config.initial_epsilon")
        last = _pop(config, "exploration_config.final_epsilon")
        config["epsilon"] = [[0, 1.0 if first is None else first], [steps, 0.02 if last is None else last]]


def _pop(config: Settings, path: str) -> Any:
    parent, _, key = path.rpartition(".")
    holder = config.get(parent) if parent else config
    return holder.pop(key, None) if isinstance(holder, dict) else None


def _put(config: Settings, path: str, value: Any) -> None:
    parent, _, key = path.rpartition(".")
    (config.setdefault(parent, {}) if parent else config)[key] = value

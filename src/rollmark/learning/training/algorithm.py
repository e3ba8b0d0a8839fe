"""Builds RLlib's config for a trial: its settings, its OpenEnv env and its preprocessing."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter
from ray.rllib.connectors.env_to_module.observation_preprocessor import SingleAgentObservationPreprocessor
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rollmark.envs.gym.codec import Codec
from rollmark.envs.gym.sub_envs import SubEnvs
from rollmark.envs.gym.vector_env import SessionVectorEnv
from rollmark.envs.spec import EnvSpec
from rollmark.learning.config.settings import default_config
from rollmark.learning.config.translate import Settings
from rollmark.learning.measures import SCORED_EPISODES, UNSCORED_EPISODES
from rollmark.learning.routine_warnings import hide_routine_warnings
from rollmark.learning.training import masking
from rollmark.learning.training.attention import ATTENTION_DEFAULTS, AttentionModule

hide_routine_warnings()

# With a time limit on sampling, a slow env gives empty batches. A hung one meets its own step_timeout.
_OUR_DEFAULTS = {"sample_timeout_s": None, "log_sys_usage": False, "num_gpus": 0}


@dataclass(frozen=True)
class TrainingEnv:
    spec: EnvSpec
    codec: Codec
    placement: Any = None


class Sessions:
    """Makes an env runner's vector env. RLlib takes a class for that, but not a function."""

    def __new__(cls, context: dict[str, Any]) -> Any:
        env = context["env"]
        return RunnerEnvs(
            SubEnvs(env.spec, context["num_envs"], env.placement, codec=env.codec, training=True)
        )


class RunnerEnvs(SessionVectorEnv):
    """Gives each env runner episodes of its own.

    RLlib gives neighbouring runners neighbouring seeds, and Gymnasium does the same for a runner's envs, so
    most would be shared. RLlib also gives the same seed again whenever it samples whole episodes.
    """

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        if seed is None or self._was_reset:
            return super().reset(options=options)
        first = int(np.random.default_rng(seed).integers(2**31 - self.num_envs))
        return super().reset(seed=first, options=options)


def configure(algorithm: str, settings: Settings) -> AlgorithmConfig:
    """RLlib's config from checked settings, with no env yet."""
    settings = dict(settings)
    model = dict(settings.pop("model", {}))
    settings.pop("input", None)
    config = default_config(algorithm).update_from_dict(_OUR_DEFAULTS | settings)
    if "train_batch_size" in settings and "train_batch_size_per_learner" not in settings:
        config.train_batch_size_per_learner = config.train_batch_size // max(1, config.num_learners)
    if model.pop("use_attention", False):
        spec = RLModuleSpec(module_class=AttentionModule)
        return config.rl_module(rl_module_spec=spec, model_config=ATTENTION_DEFAULTS | model)
    return config.rl_module(model_config={"max_seq_len": 20, **model} if model.get("use_lstm") else model)


def attach_env(config: AlgorithmConfig, env: TrainingEnv) -> AlgorithmConfig:
    normalise = config.observation_filter == "MeanStdFilter"
    config.environment(Sessions, env_config={"env": env}, disable_env_checking=True)
    config.callbacks(LogEpisodes)
    preprocessors = partial(_preprocessors, env.codec.observation_space, normalise, masked=env.codec.has_mask)
    if env.codec.has_mask:
        masking.use_masked_module(config)
    return config.env_runners(
        gym_env_vectorize_mode="vector_entry_point",
        env_to_module_connector=preprocessors,
    )


def is_image(space: gym.Space[Any]) -> bool:
    return isinstance(space, gym.spaces.Box) and len(space.shape) == 3


def _preprocessors(space: gym.Space[Any], normalise: bool, *_: Any, masked: bool = False) -> list[Any]:
    steps: list[Any] = []
    if is_image(space) and space.dtype == np.uint8:
        steps.append(ScalePixels())
    elif not is_image(space) and not (isinstance(space, gym.spaces.Box) and len(space.shape) == 1):
        steps.append(FlattenObservations())
    if normalise:
        steps.append(MeanStdFilter())
    return [*steps, masking.AppendMask()] if masked else steps


class ScalePixels(SingleAgentObservationPreprocessor):
    def recompute_output_observation_space(self, observations: Any, actions: Any) -> gym.spaces.Box:
        return gym.spaces.Box(-1.0, 1.0, observations.shape, np.float32)

    def preprocess(self, observation: np.ndarray, episode: Any) -> np.ndarray:
        return observation.astype(np.float32) / 128 - 1


class LogEpisodes(RLlibCallback):
    """RLlib's own mean return would count an episode that a fault cut short as a poor one."""

    def on_episode_end(self, *, episode: Any, metrics_logger: Any, **_: Any) -> None:
        info = episode.get_infos(-1)
        if info.get("score") is None:
            metrics_logger.log_value(UNSCORED_EPISODES, (info["end"], info["error"]), reduce="item_series")
        else:
            metrics_logger.log_value(SCORED_EPISODES, (float(info["score"]), episode.t), reduce="item_series")

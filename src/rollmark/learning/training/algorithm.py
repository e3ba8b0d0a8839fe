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
from ray.rllib.core import COMPONENT_ENV_TO_MODULE_CONNECTOR
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rollmark.envs.gym.codec import Codec
from rollmark.envs.gym.sub_envs import SubEnvs
from rollmark.envs.gym.vector_env import SessionVectorEnv
from rollmark.envs.spec import EnvSpec
from rollmark.learning.config.settings import ATTENTION_DEFAULTS, default_config
from rollmark.learning.config.translate import Settings
from rollmark.learning.measures import ENDED_EPISODES
from rollmark.learning.routine_warnings import hide_routine_warnings
from rollmark.learning.training import masking
from rollmark.learning.training.actions import LearnerActions
from rollmark.learning.training.attention import AttentionModule
from rollmark.learning.training.observations import Encode, Normalize, is_float_vector, is_image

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
        sub_envs = SubEnvs(env.spec, context["num_envs"], env.placement, codec=env.codec, training=True)
        return LearnerActions(RunnerEnvs(sub_envs))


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
    normalize = config.observation_filter == "MeanStdFilter"
    config.environment(Sessions, env_config={"env": env}, disable_env_checking=True)
    config.callbacks(LogEpisodes, on_evaluate_start=_share_filter if normalize else None)
    if env.codec.has_mask:
        masking.use_masked_module(config)
    connectors = partial(_connectors, env.codec.observation_space, normalize, env.codec.has_mask)
    return config.env_runners(gym_env_vectorize_mode="vector_entry_point", env_to_module_connector=connectors)


def _connectors(space: gym.Space[Any], normalize: bool, masked: bool, *_: Any) -> list[Any]:
    connectors: list[Any] = []
    if normalize:
        connectors.append(Normalize())
    elif not is_float_vector(space):
        connectors.append(Encode())
    if masked:
        connectors.append(masking.AppendMask())
    return connectors


def _share_filter(*, algorithm: Any, **_: Any) -> None:
    """An evaluation sees as its checkpoint would. RLlib leaves a local runner to learn its own filter."""
    if algorithm.env_runner:
        connectors = algorithm.env_runner.get_state([COMPONENT_ENV_TO_MODULE_CONNECTOR])
        trained = connectors[COMPONENT_ENV_TO_MODULE_CONNECTOR]
    else:
        trained = algorithm.env_to_module_connector.get_state()
    name = Normalize.__name__
    state = {COMPONENT_ENV_TO_MODULE_CONNECTOR: {name: trained[name] | {"frozen": True}}}
    algorithm.eval_env_runner_group.foreach_env_runner(lambda runner: runner.set_state(state))


class LogEpisodes(RLlibCallback):
    """RLlib's own mean return would hold the penalties of faults."""

    def on_episode_end(self, *, episode: Any, metrics_logger: Any, **_: Any) -> None:
        info = episode.get_infos(-1)
        ended = (info.get("score"), episode.t, info["end"], info.get("error"))
        metrics_logger.log_value(ENDED_EPISODES, ended, reduce="item_series")


# Earlier releases' checkpoints name the two below, and their weights expect these connectors.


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

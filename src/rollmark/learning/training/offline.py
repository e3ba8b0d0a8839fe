"""Feeds a folder that `rollmark rollout` wrote to RLlib's offline algorithms."""

import json
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pyarrow.dataset
from ray.data.block import BlockAccessor
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core.columns import Columns
from ray.rllib.offline.offline_data import OfflineData

from rollmark.envs.gym.codec import Codec
from rollmark.errors import UsageError
from rollmark.learning.training.actions import learner_space, to_learner
from rollmark.learning.training.algorithm import TrainingEnv
from rollmark.learning.training.cql import CqlLearner
from rollmark.learning.training.masking import space_with_mask, with_mask

Transitions = dict[str, np.ndarray]


def attach_rollouts(config: AlgorithmConfig, env: TrainingEnv, folder: Path) -> None:
    """The transitions travel with the config, since nodes share no disk."""
    space, actions = env.codec.observation_space, learner_space(env.codec.action_space)
    is_vector = isinstance(space, gym.spaces.Box) and len(space.shape) == 1
    if not is_vector or config.observation_filter != "NoFilter":
        raise UsageError(f"{folder}: offline learning takes flat observations and no observation_filter")
    transitions = read_transitions(folder, env.codec)
    if isinstance(actions, gym.spaces.Box) and actions.is_bounded() and config.normalize_actions:
        # RLlib's policies then act in [-1, 1].
        shares = (transitions[Columns.ACTIONS] - actions.low) / (actions.high - actions.low)
        transitions[Columns.ACTIONS] = 2 * shares - 1
    if len(transitions[Columns.OBS]) < config.total_train_batch_size:
        raise UsageError(
            f"{folder}: holds fewer scored steps than one batch of {config.total_train_batch_size}"
        )
    if hasattr(config, "bc_iters"):
        config.learners(learner_class=CqlLearner)
    config.environment(observation_space=space, action_space=actions)
    if env.codec.has_mask:  # with no env runner, no connector tells the learner of the mask
        module = config.rl_module_spec
        module.observation_space = space_with_mask(space, actions)
        config.rl_module(rl_module_spec=module)
    config.offline_data(
        input_=str(folder),
        offline_data_class=_Recorded,
        input_read_method_kwargs=transitions,
        input_compress_columns=[],
        # Ray Data works outside the trial's placement group, which may hold every CPU.
        map_batches_kwargs={"concurrency": 1, "num_cpus": 0, **config.map_batches_kwargs},
    )


def read_transitions(folder: Path, codec: Codec) -> Transitions:
    """The steps of the episodes that have a score, in the env's Gymnasium spaces."""
    if not any((folder / "episodes").glob("*.parquet")):
        raise UsageError(f"{folder}: holds no rollout; record one with `rollmark rollout ENV --out {folder}`")
    scored = pyarrow.dataset.dataset(folder / "episodes").to_table(
        filter=pyarrow.dataset.field("score").is_valid()
    )
    last_seen = dict(zip(scored["episode"].to_pylist(), scored["final_observation"].to_pylist(), strict=True))
    steps = pyarrow.dataset.dataset(folder / "steps").to_table()
    steps = steps.filter(pyarrow.dataset.field("episode").isin(scored["episode"]))
    columns = steps.sort_by([("episode", "ascending"), ("step", "ascending")]).to_pydict()

    def encode(text: str, action: Any = None) -> Any:
        observation = json.loads(text)
        if (mask := codec.mask(observation)) is None:
            return codec.observation(observation)
        if action is not None:
            mask[action] = 1  # a policy that ignored the mask may have been recorded
        return with_mask(codec.observation(observation), mask)

    taken = [codec.unaction(json.loads(text)) for text in columns["action"]]
    actions = np.array([to_learner(codec.action_space, action) for action in taken])
    seen, episodes = list(map(encode, columns["observation"], actions)), columns["episode"]
    goes_on = [this == following for this, following in zip(episodes, [*episodes[1:], None], strict=False)]
    following = [
        seen[row + 1] if more else encode(last_seen[episodes[row]]) for row, more in enumerate(goes_on)
    ]
    return {
        Columns.OBS: np.array(seen, np.float32),
        Columns.NEXT_OBS: np.array(following, np.float32),
        Columns.ACTIONS: actions,
        Columns.REWARDS: np.array([reward or 0.0 for reward in columns["reward"]], np.float32),
        Columns.TERMINATEDS: np.array(columns["done"], bool),
    }


class _Recorded(OfflineData):
    """Shuffles the transitions that the config carries, and reads them in place of its path."""

    def __init__(self, config: AlgorithmConfig) -> None:
        transitions: Transitions = config.input_read_method_kwargs
        order = np.random.default_rng(config.seed).permutation(len(transitions[Columns.OBS]))
        block = BlockAccessor.batch_to_block({key: rows[order] for key, rows in transitions.items()})
        own = config.copy(copy_frozen=False)
        own.input_, own.input_read_method, own.input_read_method_kwargs = [block], "from_blocks", {}
        super().__init__(own)
        own.input_ = config.input_

"""Checks an experiment's `config` against RLlib's, which would accept any key and ignore it."""

import dataclasses
import math
import re
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from rollmark.errors import did_you_mean
from rollmark.learning.config.translate import Settings

ATTENTION_ALGORITHMS = ("APPO", "IMPALA", "PPO")
ATTENTION_DEFAULTS = {
    "attention_dim": 64,
    "attention_num_heads": 2,
    "attention_num_transformer_units": 1,
    "attention_position_wise_mlp_dim": 64,
    "attention_memory_inference": 8,
    "max_seq_len": 20,
}

_MODEL_DEFAULTS = dataclasses.asdict(DefaultModelConfig()) | ATTENTION_DEFAULTS | {"use_attention": False}
_DEPRECATED = -1  # the value that RLlib gives an attribute which is only kept to be refused
_SET_BY_US = (
    "env",
    "input_",
    "gym_env_vectorize_mode",
    "callbacks_class",
    "observation_space",
    "action_space",
)
_TAKES_A_SCHEDULE = re.compile(r"(.*_)?lr|entropy_coeff|epsilon|n_step")

Problem = tuple[tuple[str, ...], str]  # the path of a key within `config`, and what is wrong with it


def default_config(algorithm: str) -> AlgorithmConfig:
    return getattr(import_module(f"ray.rllib.algorithms.{algorithm.lower()}"), f"{algorithm}Config")()


def check_settings(algorithm: str, settings: Settings) -> list[Problem]:
    config = default_config(algorithm)
    defaults = {key: value for key, value in vars(config).items() if key not in _SET_BY_US and key[0] != "_"}
    defaults |= {"train_batch_size_per_learner": 0, "input": "", "seed": 0, "minibatch_size": 0}
    problems = list(_check(settings, defaults, (), algorithm))
    if isinstance(model := settings.get("model", {}), dict):
        problems += _check(model, _MODEL_DEFAULTS, ("model",), algorithm)
        if model.get("use_attention") and (algorithm not in ATTENTION_ALGORITHMS or model.get("use_lstm")):
            needs = f"use_attention needs one of {', '.join(ATTENTION_ALGORITHMS)}, and no use_lstm"
            problems.append((("model", "use_attention"), needs))
        problems += _check_attention(ATTENTION_DEFAULTS | model) if model.get("use_attention") else ()
    if settings.get("observation_filter", "NoFilter") not in ("NoFilter", "MeanStdFilter"):
        problems.append((("observation_filter",), "observation_filter is NoFilter or MeanStdFilter"))
    return problems


def _check(
    settings: Settings, defaults: Settings, parents: tuple[str, ...], algorithm: str
) -> Iterator[Problem]:
    for key, written in settings.items():
        path = (*parents, key)
        name = ".".join(map(str, ("config", *path)))
        if key not in defaults:
            yield path, f"{algorithm} has no key {name}{did_you_mean(key, defaults)}"
        elif isinstance(defaults[key], int) and defaults[key] == _DEPRECATED:
            yield path, f"{name} was removed from RLlib"
        elif wanted := _expected_type(key, written, defaults[key]):
            yield path, f"{name}: expected {wanted}, not {written!r}"


def _check_attention(model: Settings) -> Iterator[Problem]:
    """torch would otherwise refuse these sizes in each trial, once the cluster is up."""
    if bad := [key for key in ATTENTION_DEFAULTS if not isinstance(model[key], int) or model[key] < 1]:
        yield ("model", bad[0]), f"config.model.{bad[0]}: expected a whole number from 1 up"
    elif model["attention_dim"] % model["attention_num_heads"]:
        yield ("model", "attention_num_heads"), "attention_dim must be a multiple of attention_num_heads"


def _expected_type(key: str, value: Any, default: Any) -> str | None:
    if isinstance(default, bool):
        return None if isinstance(value, bool) else "true or false"
    if isinstance(default, dict):
        return None if isinstance(value, dict) else "a mapping"
    if not isinstance(default, int | float) or (isinstance(value, list) and _TAKES_A_SCHEDULE.fullmatch(key)):
        return None
    if key.startswith("num_") and "cpus" not in key and "gpus" not in key:
        return None if isinstance(value, int) and value >= 0 else "a whole number from 0 up"
    is_number = isinstance(value, int) or (isinstance(value, float) and not math.isnan(value))
    return None if is_number or value in (None, "auto") else "a number, with a point for decimals"

"""Any ENV as a Gymnasium VectorEnv whose sessions step at the same time."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from rollmark.envs.gym.env import SessionEnv
from rollmark.envs.gym.sub_envs import RAW_OBSERVATION, SubEnvs
from rollmark.envs.spec import EnvSource, Json, Placement, load_spec
from rollmark.errors import UsageError
from rollmark.phrasing import count

VectorStep = tuple[Any, np.ndarray, np.ndarray, np.ndarray, Json]


def make_vector_env(
    env: EnvSource,
    num_envs: int,
    *,
    placement: Placement | None = None,
    mask_observations: bool = False,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
) -> VectorEnv[Any, Any, Any]:
    """Makes a Gymnasium vector env whose sessions step at the same time. It needs no Ray.

    It seeds, resets and batches as `SyncVectorEnv` does. A fault truncates that session's episode alone,
    with the penalty and the note of `make_env`.

    Args:
        env: A spec file, an OpenEnv folder, a URL, `gym:ID`, or a spec as a mapping.
        num_envs: How many sessions.
        placement: `"embedded"` or `"server"`. By default the env is embedded where that can work.
        mask_observations: Makes the action mask a part of the observation, as RLlib wants it.
        autoreset_mode: When a session whose episode has ended resets. By default, on the next step.

    Returns:
        The vector env. Close it to end its servers.

    Raises:
        UsageError: If the spec is wrong, no Gymnasium space fits the env, or a URL has too few free sessions.

    Example:
        >>> envs = rollmark.make_vector_env("gym:CartPole-v1", num_envs=8)
        >>> observations, infos = envs.reset(seed=0)
        >>> observations.shape
        (8, 4)
        >>> envs.close()
    """
    try:
        mode = AutoresetMode(autoreset_mode)
    except ValueError:
        modes = ", ".join(one.value for one in AutoresetMode)
        raise UsageError(f"autoreset_mode is one of {modes}, not {autoreset_mode!r}") from None
    sub_envs = SubEnvs(load_spec(env), num_envs, placement, mask_observations=mask_observations)
    return SessionVectorEnv(sub_envs, mode)


class SessionVectorEnv(VectorEnv[Any, Any, Any]):
    def __init__(self, sub_envs: SubEnvs, autoreset_mode: AutoresetMode = AutoresetMode.NEXT_STEP) -> None:
        self._sub_envs, self.autoreset_mode = sub_envs, autoreset_mode
        self._was_reset = False
        self.metadata = {**sub_envs.codec.metadata, "autoreset_mode": autoreset_mode}
        self.render_mode = sub_envs.codec.render_mode
        self.num_envs = len(sub_envs.envs)
        self.single_observation_space = sub_envs.observation_space
        self.single_action_space = sub_envs.action_space
        self.observation_space = batch_space(sub_envs.observation_space, self.num_envs)
        self.action_space = batch_space(sub_envs.action_space, self.num_envs)
        self.envs = [SessionEnv(sub_envs, number) for number in range(self.num_envs)]

    @property
    def np_random_seed(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.get_attr("np_random_seed")

    @property  # type: ignore[misc]
    def np_random(self) -> tuple[np.random.Generator, ...]:  # type: ignore[override]
        return self.get_attr("np_random")

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Json | None = None
    ) -> tuple[Any, Json]:
        """`options` are further arguments to each env's reset, but for Gymnasium's `reset_mask`."""
        seeds, options = self._seeds(seed), dict(options or {})
        if (chosen := options.pop("reset_mask", None)) is not None:
            if np.shape(chosen) != (self.num_envs,) or np.asarray(chosen).dtype != bool:
                raise ValueError(f"reset_mask must hold {count(self.num_envs, 'boolean')}, not {chosen!r}")
            if not (self._was_reset or np.all(chosen)):
                raise ResetNeeded("reset every env once before you give a reset_mask")
            seeds = {number: seeds[number] for number in seeds if chosen[number]}
        for number, one in seeds.items():
            self.envs[number].seed_generator(one)
        begun = self._sub_envs.reset(seeds, options)
        self._was_reset = True
        return self._observations(), self._infos({number: info for number, (*_, info) in begun.items()})

    def step(self, actions: Any) -> VectorStep:
        if not self._was_reset:
            raise ResetNeeded("no episode is in progress: call reset()")
        mode = self.autoreset_mode
        if mode is AutoresetMode.DISABLED and not all(env.playing for env in self._sub_envs.envs):
            raise ResetNeeded("an episode has ended and autoreset is disabled: reset it with a reset_mask")
        if isinstance(self.single_action_space, spaces.Discrete):
            each = np.asarray(actions).reshape(-1).tolist()
        else:
            each = list(iterate(self.action_space, actions))
        if len(each) != self.num_envs:
            raise ValueError(f"{count(len(each), 'action')} for {count(self.num_envs, 'env')}")
        _, rewards, terminations, truncations, own_infos = zip(*self._sub_envs.step(each), strict=True)
        infos = {number: info for number, info in enumerate(own_infos) if info}
        if mode is AutoresetMode.SAME_STEP:
            infos |= self._reset_the_ended(own_infos)
        arrays = np.array(rewards, np.float64), np.array(terminations), np.array(truncations)
        return self._observations(), *arrays, self._infos(infos) if infos else {}

    def action_masks(self) -> np.ndarray:
        return self._sub_envs.masks()

    def render(self) -> tuple[Any, ...]:
        return self.call("render")

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Calls a method of each of `envs`, or reads an attribute. It cannot reach through a session."""
        found = [env.get_wrapper_attr(name) for env in self.envs]
        return tuple(one(*args, **kwargs) if callable(one) else one for one in found)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        raise AttributeError(f"{name} cannot be set through a session; pass it to reset in `options`")

    def close_extras(self, **kwargs: Any) -> None:
        self._sub_envs.close()

    def __del__(self) -> None:
        """Gymnasium's would close, and wait for threads that may be gone. SubEnvs has its own finaliser."""

    def _seeds(self, seed: Any) -> dict[int, int | None]:
        if seed is None:
            return dict.fromkeys(range(self.num_envs))
        seeds = seed if np.ndim(seed) else range(seed, seed + self.num_envs)
        if len(seeds) != self.num_envs:
            raise ValueError(f"{count(len(seeds), 'seed')} for {count(self.num_envs, 'env')}")
        return {number: None if one is None else operator.index(one) for number, one in enumerate(seeds)}

    def _reset_the_ended(self, infos: Sequence[Json]) -> dict[int, Json]:
        last = {number: env.observation for number, env in enumerate(self._sub_envs.envs) if not env.playing}
        begun = self._sub_envs.reset(dict.fromkeys(last), None) if last else {}
        return {
            number: {"final_obs": last[number], "final_info": infos[number], **first_info}
            for number, (*_, first_info) in begun.items()
        }

    def _observations(self) -> Any:
        space, observations = self.single_observation_space, [env.observation for env in self._sub_envs.envs]
        if isinstance(space, spaces.Box):
            return np.array(observations)
        return concatenate(space, observations, create_empty_array(space, self.num_envs))

    def _infos(self, own_infos: dict[int, Json]) -> Json:
        """Raw observations stay whole: Gymnasium would force each field into the type of the first."""
        infos: Json = {}
        raw = {
            number: info.pop(RAW_OBSERVATION) for number, info in own_infos.items() if RAW_OBSERVATION in info
        }
        last = {number: info.pop("final_info") for number, info in own_infos.items() if "final_obs" in info}
        # Ends first, so that an env's own whole-numbered `score` does not decide the type of ours.
        for number, info in sorted(own_infos.items(), key=lambda item: "end" not in item[1]):
            if info:
                infos = self._add_info(infos, info, number)
        if raw:
            infos[RAW_OBSERVATION] = np.fromiter(map(raw.get, range(self.num_envs)), object)
            infos[f"_{RAW_OBSERVATION}"] = np.array([number in raw for number in range(self.num_envs)])
        if last:
            infos["final_info"], infos["_final_info"] = self._infos(last), infos["_final_obs"].copy()
        return infos

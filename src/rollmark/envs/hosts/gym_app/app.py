"""`gym:ID`: any Gymnasium env as an OpenEnv app."""

import os
from typing import Annotated, Any

from gymnasium import spaces
from pydantic import AfterValidator, Field, WithJsonSchema, create_model

from rollmark.envs.exact_json import loads
from rollmark.envs.hosts.app_loader import import_openenv
from rollmark.envs.hosts.gym_app import extras
from rollmark.envs.hosts.gym_app.masks import MaskReader
from rollmark.envs.hosts.gym_app.values import from_json, make_gym, schema_of, to_json
from rollmark.envs.hosts.openenv_private import AppParts
from rollmark.envs.hosts.server_process import GYM_VARIABLE
from rollmark.envs.spec import Json

import_openenv()
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app  # noqa: E402

MAX_SESSIONS = 4096


class GymObservation(Observation):
    observation: Any
    truncated: bool = False


class MaskedObservation(GymObservation):
    action_mask: list[int] | None  # null where it does not fit the actions


class GymEnvironment(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, name: str, kwargs: Json, mask: str | None) -> None:
        super().__init__()
        self._env = make_gym(name, kwargs)
        self._masks = MaskReader(self._env, mask)
        self._steps = 0
        self._sends_extras = False

    def reset(self, seed: int | None = None, episode_id: str | None = None, **options: Any) -> GymObservation:
        self._steps = 0
        self._sends_extras = options.pop(extras.KEY, False)
        observation, info = self._env.reset(seed=seed, options=options or None)
        self._masks.find(observation, info)
        return self._observe(observation, None, False, False, info)

    def step(self, action: Any, timeout_s: float | None = None, **_: Any) -> GymObservation:
        self._steps += 1
        observation, reward, terminated, truncated, info = self._env.step(action.action)
        return self._observe(observation, float(reward), terminated, truncated, info)

    def _observe(
        self, observation: Any, reward: float | None, terminated: bool, truncated: bool, info: Json
    ) -> GymObservation:
        seen = GymObservation(
            observation=to_json(observation),
            reward=reward,
            done=bool(terminated or truncated),
            truncated=bool(truncated and not terminated),
            metadata=extras.pack(self._env, info, truncated) if self._sends_extras else {},
        )
        if not self._masks.found:
            return seen
        return MaskedObservation(**vars(seen), action_mask=self._masks.read(observation, info))

    @property
    def state(self) -> State:
        return State(step_count=self._steps)

    def close(self) -> None:
        self._env.close()


def gym_parts(name: str, kwargs: Json, mask: str | None = None) -> AppParts:
    with make_gym(name, kwargs) as env:
        action_class = create_model("GymAction", __base__=Action, action=_action_type(env.action_space))
    return AppParts(lambda: GymEnvironment(name, kwargs, mask), action_class, GymObservation, concurrent=True)


def served_app() -> Any:
    parts = gym_parts(*loads(os.environ[GYM_VARIABLE]))
    return create_fastapi_app(parts.factory, parts.action_class, GymObservation, MAX_SESSIONS)


def _action_type(space: spaces.Space[Any]) -> Any:
    if isinstance(space, spaces.Discrete):
        return Annotated[int, Field(ge=int(space.start), lt=int(space.start) + int(space.n))]

    def as_member(value: Any) -> Any:
        try:
            member = from_json(space, value)
        except (KeyError, TypeError) as error:
            raise ValueError(f"not a value of {space}") from error
        # A Box's bounds are left to the env, as in Gymnasium: most clip.
        if not (member.shape == space.shape if isinstance(space, spaces.Box) else member in space):
            raise ValueError(f"not a value of {space}")
        return member

    return Annotated[Any, AfterValidator(as_member), WithJsonSchema(schema_of(space))]

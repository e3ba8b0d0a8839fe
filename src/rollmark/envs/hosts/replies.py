"""Turns an embedded env's observation into the reply that its server would have sent."""

from typing import Any

import orjson
from pydantic import BaseModel
from pydantic_core import to_json

from rollmark.envs.session import MAX_REPLY_BYTES, Reply, oversized_reply

_SURELY_SMALL = MAX_REPLY_BYTES // 2  # a reply holds the metadata twice
_BESIDE_THE_OBSERVATION = {"reward", "done"}


class Replies:
    """OpenEnv serialises in two passes, and for most classes one pass gives the same in half the time.

    A class takes the short way only if nothing in it tells the two apart, and its first reply was equal.
    """

    def __init__(self) -> None:
        from openenv.core.env_server import serialize_observation

        self._serialize = serialize_observation
        self._one_pass: dict[type, Any] = {}  # each class's serialiser, or None

    def of(self, observation: Any) -> Reply:
        if serialiser := self._one_pass.get(type(observation)):
            reward = observation.reward
            if reward is None or (type(reward) in (float, int, bool) and reward - reward == 0):  # finite
                data = serialiser(observation, exclude=_BESIDE_THE_OBSERVATION)
                if len(data) <= _SURELY_SMALL:
                    fields = orjson.loads(data)
                    reply: Reply = {"observation": fields, "reward": reward, "done": observation.done}
                    if metadata := fields.get("metadata"):
                        reply["metadata"] = metadata
                    return reply
        return self._as_openenv_does(observation)

    def _as_openenv_does(self, observation: Any) -> Reply:
        data = to_json(self._serialize(observation), inf_nan_mode="null")
        if len(data) > MAX_REPLY_BYTES:
            raise oversized_reply()
        reply: Reply = orjson.loads(data)
        if (kind := type(observation)) not in self._one_pass:
            self._one_pass[kind] = None
            if _is_plain(kind):
                serialiser = kind.__pydantic_serializer__.to_json
                fields = orjson.loads(serialiser(observation, exclude=_BESIDE_THE_OBSERVATION))
                if fields == reply["observation"]:
                    self._one_pass[kind] = serialiser
        return reply


def _is_plain(kind: type) -> bool:
    if not issubclass(kind, BaseModel) or kind.model_dump is not BaseModel.model_dump:
        return False
    schema = repr(kind.__pydantic_core_schema__)
    return "'serialization'" not in schema and "ser_json_" not in schema

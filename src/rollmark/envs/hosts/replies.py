"""Turns an embedded env's observation into the reply that its server would have sent."""

from typing import Any

from pydantic import BaseModel, TypeAdapter

from rollmark.envs.exact_json import dumps, loads
from rollmark.envs.session import MAX_REPLY_BYTES, Reply, oversized_reply

_SURELY_SMALL = MAX_REPLY_BYTES // 2  # a reply holds the metadata twice
_BESIDE_THE_OBSERVATION = {"reward", "done"}
_without_models = TypeAdapter(Any).dump_python  # a model writes its own NaN as null


class Replies:
    """OpenEnv serialises in two passes, and for most classes one pass gives the same in half the time.

    A class takes the short way only if nothing in it tells the two apart, and its first reply was equal.
    """

    def __init__(self) -> None:
        from openenv.core.env_server import serialize_observation

        self._serialize = serialize_observation
        self._one_pass: dict[type, Any] = {}  # each class's serialiser, or None
        self._with_nulls: set[type] = set()

    def of(self, observation: Any) -> Reply:
        if serialiser := self._one_pass.get(type(observation)):
            reward = observation.reward
            if reward is None or type(reward) in (float, int, bool):
                data = self._fields_of(observation, serialiser)
                if len(data) <= _SURELY_SMALL:
                    fields = loads(data)
                    reply: Reply = {"observation": fields, "reward": reward, "done": observation.done}
                    if metadata := fields.get("metadata"):
                        reply["metadata"] = metadata
                    return reply
        return self._as_openenv_does(observation)

    def _fields_of(self, observation: Any, serialiser: Any) -> bytes:
        """One pass writes a number that is not finite as null, so a class that has sent a null takes two."""
        if type(observation) not in self._with_nulls:
            if b"null" not in (data := serialiser.to_json(observation, exclude=_BESIDE_THE_OBSERVATION)):
                return data
            self._with_nulls.add(type(observation))
        return dumps(serialiser.to_python(observation, exclude=_BESIDE_THE_OBSERVATION))

    def _as_openenv_does(self, observation: Any) -> Reply:
        data = dumps(parts := self._serialize(observation))
        if b"null" in data:
            data = dumps(_without_models(parts))
        if len(data) > MAX_REPLY_BYTES:
            raise oversized_reply()
        reply: Reply = loads(data)
        if (kind := type(observation)) not in self._one_pass:
            self._one_pass[kind] = None
            if _is_plain(kind):
                serialiser = kind.__pydantic_serializer__
                if dumps(loads(self._fields_of(observation, serialiser))) == dumps(reply["observation"]):
                    self._one_pass[kind] = serialiser
        return reply


def _is_plain(kind: type) -> bool:
    if not issubclass(kind, BaseModel) or kind.model_dump is not BaseModel.model_dump:
        return False
    schema = repr(kind.__pydantic_core_schema__)
    return "'serialization'" not in schema and "ser_json_" not in schema

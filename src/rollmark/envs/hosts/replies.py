"""Turns an embedded env's observation into the reply that its server would have sent."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, TypeAdapter

from rollmark.envs.exact_json import dumps, loads
from rollmark.envs.session import MAX_REPLY_BYTES, Reply, oversized_reply

SURELY_SMALL = MAX_REPLY_BYTES // 2  # a reply holds the metadata twice
BESIDE_THE_OBSERVATION = {"reward", "done"}
_PLAIN_REWARDS = frozenset({float, int, bool, type(None)})
_without_models = TypeAdapter(Any).dump_python  # a model writes its own NaN as null


class Replies:
    """OpenEnv serialises in two passes, and for most classes one pass gives the same in half the time.

    A class takes the short way only if nothing in it tells the two apart, and its first reply was equal.
    """

    def __init__(self) -> None:
        from openenv.core.env_server import serialize_observation

        self._serialize = serialize_observation
        self.writers: dict[type, Callable[..., bytes] | None] = {}  # of each class's fields, as JSON

    def of(self, observation: Any) -> Reply:
        if (write := self.writers.get(type(observation))) and type(observation.reward) in _PLAIN_REWARDS:
            data = write(observation, exclude=BESIDE_THE_OBSERVATION)
            # One pass writes a number that is not finite as null, so a class that has sent a null takes two.
            if write is not in_two_passes and data.find(b"null") >= 0:  # `in` is slower on bytes
                self.writers[type(observation)] = in_two_passes
                data = in_two_passes(observation, BESIDE_THE_OBSERVATION)
            if len(data) <= SURELY_SMALL:
                fields = loads(data)
                reply: Reply = {"observation": fields, "reward": observation.reward, "done": observation.done}
                if metadata := fields.get("metadata"):
                    reply["metadata"] = metadata
                return reply
        return self._as_openenv_does(observation)

    def _as_openenv_does(self, observation: Any) -> Reply:
        data = dumps(parts := self._serialize(observation))
        if b"null" in data:
            data = dumps(_without_models(parts))
        if len(data) > MAX_REPLY_BYTES:
            raise oversized_reply()
        reply: Reply = loads(data)
        if type(observation) not in self.writers:
            self.writers[type(observation)] = _writer_of(observation, dumps(reply["observation"]))
        return reply


def _writer_of(first: Any, expected: bytes) -> Callable[..., bytes] | None:
    if not _is_plain(type(first)):
        return None
    write = in_two_passes if b"null" in expected else first.__pydantic_serializer__.to_json
    return write if write(first, exclude=BESIDE_THE_OBSERVATION) == expected else None


def in_two_passes(observation: Any, exclude: set[str]) -> bytes:
    return dumps(observation.__pydantic_serializer__.to_python(observation, exclude=exclude))


def _is_plain(kind: type) -> bool:
    if not issubclass(kind, BaseModel) or kind.model_dump is not BaseModel.model_dump:
        return False
    schema = repr(kind.__pydantic_core_schema__)
    return "'serialization'" not in schema and "ser_json_" not in schema

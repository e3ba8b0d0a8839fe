"""What `/reset` and `/step` take, by the server's OpenAPI document, and what their replies mean."""

from dataclasses import dataclass
from typing import Any

from rollmark.envs.ends import End
from rollmark.envs.json_schema import resolved
from rollmark.envs.session import Fault, Reply
from rollmark.envs.spec import Json

_EPISODE_IDS = ("session_id", "episode_id", "env_id")
_ENDS = ("done", "terminated", "truncated")
_TUPLES = {
    2: ("observation", "info"),
    4: ("observation", "reward", "done", "info"),
    5: ("observation", "reward", "terminated", "truncated", "info"),
}
_NOTES = ("info", "metadata")
_ENVELOPE = {"reward", *_ENDS, *_NOTES, *_EPISODE_IDS, "task_id", "task", "status", "message"}
_OPENENV_0_1_STEP = "Step endpoint - executes action"


@dataclass(frozen=True)
class Route:
    method: str
    query: Json  # the schema of each parameter
    body: Json  # its schema; empty if it is not declared
    required: list[str]

    @property
    def fields(self) -> Json:
        return {**self.body.get("properties", {}), **self.query}

    def request(self, values: Json) -> tuple[Json, Json]:
        """The query and the body."""
        query = {name: value for name, value in values.items() if name in self.query and value is not None}
        declared = self.body.get("properties", {})
        return query, {
            name: one for name, one in values.items() if name not in self.query or name in declared
        }


class Routes:
    """With no document, reset's arguments and the action are each the body of a POST."""

    def __init__(self, document: Json) -> None:
        self._models = {"$defs": document.get("components", {}).get("schemas", {})}
        paths = document.get("paths", {})
        self.reset, self.step = self._route(paths.get("/reset", {})), self._route(paths.get("/step", {}))
        # What names the episode is sent back with each step, and is no part of the action.
        self._ids = [name for name in self.step.fields if name in _EPISODE_IDS]
        self._ids += ["task_id"] if "task_id" in self.step.query else []
        is_0_1 = paths.get("/step", {}).get("post", {}).get("description", "").startswith(_OPENENV_0_1_STEP)
        self._wraps_action = is_0_1 or self._holds_whole_action()

    def schema(self, published: Json) -> Json:
        """The server's own `/schema`, if it has one, with the action's fields as `/step` declares them."""
        parts = {key: part for key, part in published.items() if isinstance(part, dict)}
        fields = {name: field for name, field in self.step.fields.items() if name not in self._ids}
        required = [name for name in self.step.required if name in fields]
        action: Json = {"type": "object", "properties": fields, "required": required}
        action = fields.get("action", {}) if self._wraps_action else action
        if not action.get("properties"):
            return parts
        described = resolved(parts.get("action")).get("properties", {})
        merged = {
            name: _with_details(one, described.get(name, {})) for name, one in action["properties"].items()
        }
        return parts | {"action": action | {"properties": merged}}

    def reset_request(self, arguments: Json) -> tuple[Json, Json]:
        """As OpenEnv does, this drops the arguments that reset does not take."""
        takes = self.reset.fields if self.reset.body.get("properties") else arguments
        return self.reset.request({name: value for name, value in arguments.items() if name in takes})

    def episode_ids(self, arguments: Json, reply: Reply) -> Json:
        known = {**arguments, **reply["observation"], **reply.get("metadata", {})}
        return {name: known[name] for name in self._ids if name in known}

    def step_request(self, action: Any, episode_ids: Json) -> tuple[Json, Json]:
        if not isinstance(action, dict):
            raise Fault(End.INVALID_ACTION, f"an action is a mapping, not {action!r:.60}", fatal=False)
        return self.step.request({**episode_ids, **({"action": action} if self._wraps_action else action)})

    def _route(self, methods: Json) -> Route:
        method = "get" if "get" in methods and "post" not in methods else "post"
        operation = methods.get(method, {})
        content = operation.get("requestBody", {}).get("content", {})
        body = resolved(content.get("application/json", {}).get("schema"), self._models)
        parameters = [one for one in operation.get("parameters", []) if one.get("in") == "query"]
        query = {one["name"]: resolved(one.get("schema"), self._models) for one in parameters}
        required = [*body.get("required", []), *(one["name"] for one in parameters if one.get("required"))]
        return Route(method.upper(), query, body, required)

    def _holds_whole_action(self) -> bool:
        """`{"action": {...}}`, and not an action that has a field of that name, such as `{"action": 2}`."""
        field = self.step.body.get("properties", {}).get("action")
        if field is None or set(self.step.required) - {"action", *self._ids}:
            return False
        return field.get("type") == "object" or not field.keys() & {"type", "enum", "const", "anyOf"}


def _with_details(declared: Json, described: Json) -> Json:
    """A route often takes any text where `/schema` lists the choices. The route wins where they differ."""
    is_same_type = declared.get("type") == described.get("type")
    return described | declared if is_same_type else declared


def as_reply(answer: Any, *, is_step: bool) -> Reply:
    """From OpenEnv's envelope, one like it, a bare observation, or Gymnasium's tuple."""
    is_tuple = isinstance(answer, list) and len(answer) in ((4, 5) if is_step else (2,))
    if is_tuple and isinstance(answer[-1], dict):
        answer = dict(zip(_TUPLES[len(answer)], answer, strict=True))
    if not isinstance(answer, dict):
        answer = {"observation": answer}
    key = _observation_key(answer)
    if key is None and answer.get("error") and answer.keys() <= {"error", "detail", "status", "message"}:
        raise Fault(End.ENV_ERROR, f"the env answered with an error: {answer['error']!s:.300}")
    rest = {name: value for name, value in answer.items() if name not in ("reward", *_ENDS, *_NOTES, key)}
    observation, metadata = (answer[key], rest) if key else (rest, {})
    outcome = {**observation, **answer}
    if is_step and not outcome.keys() & {"reward", *_ENDS}:
        raise Fault(End.ENV_ERROR, f"the reply to a step has neither `reward` nor `done`: {answer!r:.200}")
    ends_given = [outcome[name] for name in _ENDS if name in (answer if "done" in answer else outcome)]
    if any(end not in (True, False, None) for end in ends_given):
        raise Fault(End.ENV_ERROR, f"`done` is neither true nor false: {answer!r:.200}")
    reply: Reply = {"observation": observation, "reward": outcome.get("reward"), "done": any(ends_given)}
    for name in _NOTES:
        if notes := answer.get(name):
            metadata |= notes if isinstance(notes, dict) else {name: notes}
    was_cut_off = outcome.get("truncated") or metadata.get("TimeLimit.truncated")  # the latter is old Gym's
    if reply["done"] and was_cut_off and not outcome.get("terminated"):
        metadata["truncated"] = True  # where `was_truncated` looks
    return {**reply, "metadata": metadata} if metadata else reply


def _observation_key(answer: Json) -> str | None:
    """A bare observation may well have a field named `state`."""
    for key in ("observation", "obs", "state"):
        if isinstance(answer.get(key), dict) and (key != "state" or answer.keys() - {key} <= _ENVELOPE):
            return key
    return None

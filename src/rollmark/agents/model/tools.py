"""One episode of an OpenEnv environment, offered to a model as tools."""

import json
from dataclasses import dataclass
from typing import Any

from rollmark.envs.actions import LIST_TOOLS, Actions
from rollmark.envs.json_schema import resolved
from rollmark.envs.scoring import Tally
from rollmark.envs.session import Fault, Reply
from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import did_you_mean

ACTION_TOOL = "act"
MAX_ACTIONS_SHOWN = 100

_WITH_ACTIONS = (
    f"You are playing an environment. Call the tool `{ACTION_TOOL}` with one action at a time, "
    "to earn as much reward as you can. Go on until the environment says that it is done."
)
_WITH_TOOLS = (
    "Use the tools to do what the environment asks. Answer without a tool call when you have finished."
)


@dataclass(frozen=True)
class Step:
    action: Json
    reply: Reply
    reward: float


class EnvTools:
    """Any call may raise `Fault`, which ends the episode without a score."""

    def __init__(self, spec: EnvSpec, actions: Actions, session: Any) -> None:
        self._spec, self._actions, self._session = spec, actions, session
        self._tally = Tally(spec.score)
        self.takes_tools = actions.takes_tools
        self.tools: list[Json] = []
        self.steps: list[Step] = []
        self.first: Reply | None = None
        self.done = False

    def reset(self, arguments: Json) -> None:
        self.first = self._session.reset(arguments)
        self.done = bool(self.first["done"])
        self.tools = (
            self._session.step(LIST_TOOLS)["observation"]["tools"] if self.takes_tools else [self._act()]
        )

    @property
    def out_of_steps(self) -> bool:
        return len(self.steps) >= self._spec.max_steps

    def opening(self, prompt: list[Json] | None = None) -> list[Json]:
        """The first messages. A `prompt` that has a system message replaces ours."""
        assert self.first is not None
        prompt = prompt or []
        instructions = _WITH_TOOLS if self.takes_tools else _WITH_ACTIONS
        if self._spec.actions and not self.takes_tools:
            shown = "\n".join(map(_as_text, self._spec.actions[:MAX_ACTIONS_SHOWN]))
            instructions += f"\nThese are valid actions:\n{shown}"
        if not any(message["role"] == "system" for message in prompt):
            prompt = [{"role": "system", "content": instructions}, *prompt]
        observed = _as_text(
            {key: self.first.get(key) for key in ("observation", "metadata") if self.first.get(key)}
        )
        if prompt[-1]["role"] == "user" and isinstance(prompt[-1]["content"], str):
            # Many chat templates refuse two user messages in a row.
            return [*prompt[:-1], {"role": "user", "content": f"{prompt[-1]['content']}\n\n{observed}"}]
        return [*prompt, {"role": "user", "content": observed}]

    def call(self, name: str, arguments: object) -> Json:
        """What the model is told. A mistake that the env survives is told too, so that it can do better."""
        names = [tool["name"] for tool in self.tools]
        if name not in names:
            return {"error": f"there is no tool {name!r}{did_you_mean(name, names)}"}
        if not isinstance(arguments, dict):
            return {"error": "the arguments must be one JSON object"}
        action = (
            {"type": "call_tool", "tool_name": name, "arguments": arguments}
            if self.takes_tools
            else arguments
        )
        try:
            reply = self._session.step(action)
        except Fault as fault:
            if fault.end != "invalid_action" or fault.fatal:
                raise
            return {"error": str(fault)}
        self.steps.append(Step(action, reply, self._tally.add(reply)))
        self.done = bool(reply["done"])
        return {key: value for key, value in reply.items() if value != {}}

    def finish(self) -> float:
        """The episode's score. The steps' rewards then add up to it."""
        if (owed := self._tally.finish()) and self.steps:
            last = self.steps.pop()
            self.steps.append(Step(last.action, last.reply, last.reward + owed))
        return float(self._tally.score)

    def as_functions(self) -> list[Json]:
        """The tools in OpenAI's format."""
        return [
            {
                "type": "function",
                "function": {
                    "name": tool["name"],
                    "description": tool.get("description") or "",
                    "parameters": {"type": "object", **resolved(tool.get("input_schema"))},
                },
            }
            for tool in self.tools
        ]

    def _act(self) -> Json:
        schema = self._actions.schema
        fields = {name: field for name, field in schema.get("properties", {}).items() if name != "metadata"}
        return {
            "name": ACTION_TOOL,
            "description": "Take one action.",
            "input_schema": {**schema, "properties": fields},
        }


def _as_text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def tool_message(call_id: object, told: Json) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": _as_text(told)}

"""One episode of an OpenEnv environment, offered to a model as tools."""

import json
from time import perf_counter

from rollmark.agents.model.shown import check_hidden, check_task_is_shown, shown
from rollmark.agents.rows import Ending
from rollmark.envs.actions import LIST_TOOLS, Actions
from rollmark.envs.ends import End
from rollmark.envs.episode import Episode
from rollmark.envs.exact_json import dumps
from rollmark.envs.json_schema import resolved
from rollmark.envs.session import Fault, encode
from rollmark.envs.spec import EnvSpec, Json
from rollmark.envs.threads import GuardedSession
from rollmark.errors import UsageError, did_you_mean
from rollmark.trajectories.trajectory import Trajectory

ACTION_TOOL = "act"
MAX_ACTIONS_SHOWN = 100

_WITH_ACTIONS = (
    f"You are playing an environment. Call the tool `{ACTION_TOOL}` with one action at a time, "
    "to earn as much reward as you can. Go on until the environment says that it is done."
)
_IN_TEXT = (
    "You are playing an environment. Each of your replies is passed to it whole, as the `{}` of one action. "
    "Earn as much reward as you can."
)
_WITH_TOOLS = (
    "Use the tools to do what the environment asks. Answer without a tool call when you have finished."
)


class EnvTools:
    """Resets the env, and fills in the trajectory. A `Fault` ends the episode without a score."""

    def __init__(
        self, spec: EnvSpec, actions: Actions, session: GuardedSession, trajectory: Trajectory
    ) -> None:
        self._spec, self._actions, self._session, self._trajectory = spec, actions, session, trajectory
        self.takes_tools = actions.takes_tools
        self.reply_field = spec.prompt.reply_as  # of the action, which a reply in plain text fills
        self._check_reply_field()
        self.fault: Fault | None = None
        began = perf_counter()
        self.episode = Episode(spec, session.reset(trajectory.reset_arguments()))
        trajectory.reset_s, trajectory.step_s = perf_counter() - began, 0.0
        trajectory.final_observation = dumps(self.episode.observation).decode()
        check_hidden(spec, {*actions.observed_fields, *self.episode.observation})
        self._tools = session.step(LIST_TOOLS)["observation"]["tools"] if self.takes_tools else [self._act()]

    @property
    def done(self) -> bool:
        return bool(self.episode.reply["done"])

    @property
    def rewards(self) -> list[float]:
        return self._trajectory.rewards

    def opening(self, prompt: list[Json] | None = None, *, tools_only: bool = False) -> list[Json]:
        """The first messages. A `prompt` that has a system message replaces ours.

        `tools_only` is for a trainer that samples for itself, and passes on nothing but tool calls.
        """
        prompt, observed = prompt or [], self._observed()
        if not any(message["role"] == "system" for message in prompt):
            prompt = [{"role": "system", "content": self._instructions(tools_only)}, *prompt]
        if prompt[-1]["role"] == "user" and isinstance(prompt[-1]["content"], str):
            # Many chat templates refuse two user messages in a row.
            return [*prompt[:-1], {"role": "user", "content": f"{prompt[-1]['content']}\n\n{observed}"}]
        return [*prompt, {"role": "user", "content": observed}]

    def introduction(self) -> str:
        """The opening as one text, for a trainer that writes the messages itself."""
        return f"{self._instructions(tools_only=True)}\n\n{self._observed()}"

    def _instructions(self, tools_only: bool) -> str:
        if self._spec.prompt.system:
            return self._spec.prompt.system
        if self.reply_field and not tools_only:
            return _IN_TEXT.format(self.reply_field)
        if self.takes_tools:
            return _WITH_TOOLS
        if not self._spec.actions:
            return _WITH_ACTIONS
        listed = self._actions.listed
        lines = [_WITH_ACTIONS, "These are valid actions:", *map(as_text, listed[:MAX_ACTIONS_SHOWN])]
        if len(listed) > MAX_ACTIONS_SHOWN:
            lines.append(f"and {len(listed) - MAX_ACTIONS_SHOWN:,} more of this kind.")
        return "\n".join(lines)

    def _observed(self) -> str:
        check_task_is_shown(self._spec, self.episode.reply)
        first = shown(self._spec, self.episode.reply)
        return as_text({key: first.get(key) for key in ("observation", "metadata") if first.get(key)})

    def call(self, name: str, arguments: object) -> Json:
        """What the model is told. A mistake that the env survives is told too, so that it can do better."""
        names = [tool["name"] for tool in self._tools]
        if name not in names:
            return {"error": f"there is no tool {name!r}{did_you_mean(name, names)}"}
        if not isinstance(arguments, dict):
            return {"error": "the arguments must be one JSON object"}
        action = (
            {"type": "call_tool", "tool_name": name, "arguments": arguments}
            if self.takes_tools
            else arguments
        )
        trajectory, began = self._trajectory, perf_counter()
        try:
            reply = self._session.step(action)
            trajectory.rewards.append(self.episode.advance(reply))
        except Fault as fault:
            if fault.end != End.INVALID_ACTION or fault.fatal:
                self.fault, trajectory.failed_action = fault, encode(action).decode()
                raise
            return {"error": str(fault)}
        finally:
            trajectory.step_s = (trajectory.step_s or 0) + perf_counter() - began
        trajectory.observations.append(str(trajectory.final_observation))
        trajectory.actions.append(encode(action).decode())
        trajectory.env_rewards.append(reply["reward"])
        trajectory.final_observation = dumps(reply["observation"]).decode()
        return shown(self._spec, reply)

    def say(self, text: str) -> Json:
        """Takes a reply in plain text as the action. Thoughts that the engine left in it are cut off."""
        return self.call(ACTION_TOOL, {self.reply_field: text.rpartition("</think>")[2].strip()})

    def finish(self, end: End | None = None) -> Ending:
        """Scores the episode where it stands. Without `end`, it is done or else out of steps."""
        if self.fault:
            return Ending(self.fault.end, error=self.fault.cause)
        if last_reward := self.episode.finish():
            self._trajectory.rewards[-1] += last_reward
        self._trajectory.score_found = self.episode.score_found
        return Ending(end or (End.DONE if self.done else End.MAX_STEPS), self.episode.score)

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
            for tool in self._tools
        ]

    def _check_reply_field(self) -> None:
        if not self.reply_field:
            return
        if self.takes_tools:
            raise UsageError(f"prompt.reply_as: the actions of {self._spec.name} are tool calls; remove it")
        fields = self._actions.schema.get("properties", {})
        if fields and self.reply_field not in fields:
            raise UsageError(
                f"prompt.reply_as: the action of {self._spec.name} has no field {self.reply_field!r}"
                f"{did_you_mean(self.reply_field, fields)}"
            )
        if others := [name for name in self._actions.schema.get("required", ()) if name != self.reply_field]:
            raise UsageError(
                f"prompt.reply_as: a reply fills one field, and the action also needs {others[0]!r}"
            )

    def _act(self) -> Json:
        schema = self._actions.schema
        fields = {name: field for name, field in schema.get("properties", {}).items() if name != "metadata"}
        return {
            "name": ACTION_TOOL,
            "description": "Take one action.",
            "input_schema": {**schema, "properties": fields},
        }


def as_text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)

"""What a model is shown of an env's reply."""

from collections.abc import Collection, Sequence
from typing import Any

from rollmark.envs.paths import names_in
from rollmark.envs.session import Reply
from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import UsageError, did_you_mean


def shown(spec: EnvSpec, reply: Reply) -> Json:
    """Envs keep answer keys in `metadata`, so only the keys that the spec names get through."""
    observation = {name: value for name, value in reply["observation"].items() if name != "metadata"}
    wanted = spec.prompt.show_metadata or ()
    metadata = {name: value for name, value in _metadata(reply).items() if name in wanted}
    visible = {**reply, "observation": observation, "metadata": metadata}
    for path in spec.prompt.hide:
        visible = _without(visible, _from_reply(path))
    return {key: value for key, value in visible.items() if value != {}}


def check_hidden(spec: EnvSpec, fields: Collection[str]) -> None:
    """`fields` are those of the env's observations. A misspelt name would hide nothing."""
    for path in spec.prompt.hide:
        part, *inner = _from_reply(path)
        if part == "observation" and inner[0] not in fields:
            raise UsageError(
                f"prompt.hide: the observations of {spec.name} have no field {inner[0]!r}"
                f"{did_you_mean(inner[0], fields)}"
            )


def check_task_is_shown(spec: EnvSpec, first: Reply) -> None:
    """Some envs state the task in `metadata` alone, and only the user knows which keys are safe to show."""
    if spec.prompt.system or spec.prompt.show_metadata is not None:
        return
    if not first["observation"].keys() - {"metadata"} and (keys := ", ".join(_metadata(first))):
        raise UsageError(
            f"the first observation of {spec.name} holds only metadata ({keys}), which a model is not shown, "
            f"since it may hold an answer. Name the keys that it may see, or none: "
            + spec.how_to_add("prompt: {show_metadata: [KEY]}")
        )


def _metadata(reply: Reply) -> Json:
    """OpenEnv sends it both in the observation and beside it."""
    metadata = reply.get("metadata") or reply["observation"].get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def _from_reply(path: str) -> tuple[str, ...]:
    names = names_in(path)
    if names[0] in ("reward", "metadata") or (names[0] == "observation" and names[1:]):
        return names
    return ("observation", *names)


def _without(value: Any, names: Sequence[str]) -> Any:
    """A copy. A path goes through every item of a list."""
    if isinstance(value, list):
        return [_without(item, names) for item in value]
    name, *inner = names
    if not isinstance(value, dict) or name not in value:
        return value
    if inner:
        return {**value, name: _without(value[name], inner)}
    return {key: item for key, item in value.items() if key != name}

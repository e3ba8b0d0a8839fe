"""What `--policy` names. A policy is loaded once per actor, and started once per episode."""

import hashlib
import inspect
import json
import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import Random
from types import ModuleType
from typing import Any, Protocol

from rollmark.envs.actions import Actions
from rollmark.envs.masks import FLAGS_FIELD
from rollmark.envs.session import encode
from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import UsageError, did_you_mean
from rollmark.files.text import read_text

Act = Callable[[Json], Json | bytes]  # bytes are an action already encoded
Start = Callable[[int, Json], Act]  # from the episode's seed and task

_OWN_STREAM = 0x9E3779B9 << 32  # or a random policy would mirror an env that draws from the same seed
_ENTRIES = ("_call_policy", "ask_policy")  # the functions that call a policy


class Policy(Protocol):
    @property
    def identity(self) -> str:
        """Changes when the policy does, so that a resumed run can refuse it."""

    def load(self, spec: EnvSpec, schema: Json) -> Start: ...


def load_policy(policy: str | Callable[..., Any]) -> Policy:
    if callable(policy):
        return CodePolicy(policy)
    if policy == "random":
        return RandomPolicy()
    if policy.startswith("constant:"):
        try:
            return ConstantPolicy(json.loads(policy.removeprefix("constant:")))
        except ValueError as error:
            example = """'constant:{"action": 1}'"""
            raise UsageError(f"{policy}: not JSON ({error}); quote it for the shell: {example}") from None
    if policy.startswith("model:"):
        raise UsageError(
            f"a language model cannot play here. Use `rollmark rollout --policy {policy} --model-url URL`, "
            "or, in a trainer, rollmark.EnvironmentFactory or rollmark.SessionFactory"
        )
    file, _, name = policy.rpartition(":")
    if file.endswith(".py") and name:
        return FilePolicy(Path(file), name)
    raise UsageError(
        f"unknown policy {policy!r}{did_you_mean(policy, ['random'])} "
        "(random, constant:JSON, FILE.py:NAME, an RLlib checkpoint's folder or, in a command, model:NAME)"
    )


class RandomPolicy:
    identity = "random"

    def load(self, spec: EnvSpec, schema: Json) -> Start:
        actions = Actions(spec, schema)
        if actions.mask_field or not actions.listed:
            return lambda seed, task: actions.random_player(Random(_OWN_STREAM + seed))
        encoded = list(map(encode, actions.listed))
        return lambda seed, task: RandomChoice(actions, encoded, Random(_OWN_STREAM + seed))


class RandomChoice:
    """One episode's draws from listed actions. It looks at an observation only to see if it has a mask."""

    __slots__ = ("_actions", "_encoded", "_masked", "_random")

    def __init__(self, actions: Actions, encoded: list[bytes], random: Random) -> None:
        self._actions, self._encoded, self._random = actions, encoded, random
        self._masked: Act | None = None

    def __call__(self, observation: Json) -> Json | bytes:
        if FLAGS_FIELD not in observation:  # the schema of a `gym:` env cannot say whether it has one
            return self._encoded[int(self._random.random() * len(self._encoded))]
        self._masked = self._masked or self._actions.random_player(self._random)
        return self._masked(observation)


class ConstantPolicy:
    def __init__(self, action: Any) -> None:
        self._action = action
        self.identity = f"constant:{json.dumps(action, sort_keys=True)}"

    def load(self, spec: EnvSpec, schema: Json) -> Start:
        action = Actions(spec, schema).complete(self._action)
        return lambda seed, task: lambda observation: action


class CodePolicy:
    """A function from observation to action, or a class whose instances are such functions.

    Its identity is only its name. A resumed run compares its source too.
    """

    def __init__(self, code: Callable[..., Any]) -> None:
        self.code = code
        self.identity = getattr(code, "__qualname__", type(code).__qualname__)

    def load(self, spec: EnvSpec, schema: Json) -> Start:
        code, complete = self.code, Actions(spec, schema).complete
        wanted = _wanted_by_class(code)

        def start(seed: int, task: Json) -> Act:
            decide = code
            if wanted is not None:
                known = {"seed": seed, "task": dict(task)}
                decide = _call_policy(code, **{name: known[name] for name in wanted})
                decide = getattr(decide, "act", decide)

            def ask_policy(observation: Json) -> Json:
                """As `_call_policy`, in a third of the calls."""
                try:
                    action = decide(observation)
                except BaseException as error:
                    raise _policy_error(error) from None
                return action if type(action) is dict else complete(action)

            return ask_policy

        return start


class FilePolicy:
    """Carries the file's text, since nodes share no disk."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self._name, self.source = path.resolve(), name, read_text(path)
        try:
            compile(self.source, path, "exec")
        except SyntaxError as error:
            raise UsageError(f"{path}:{error.lineno}: {error.msg}") from None
        self.identity = f"{path.name}:{name} ({hashlib.sha256(self.source.encode()).hexdigest()[:12]})"

    def load(self, spec: EnvSpec, schema: Json) -> Start:
        module = sys.modules["rollmark_policy"] = ModuleType("rollmark_policy")
        module.__file__ = str(self.path)
        if (folder := str(self.path.parent)) not in sys.path:
            sys.path.append(folder)
        _call_policy(exec, compile(self.source, self.path, "exec"), vars(module))
        if not callable(code := getattr(module, self._name, None)):
            hint = did_you_mean(self._name, vars(module))
            raise UsageError(f"{self.path}: has no function or class {self._name!r}{hint}")
        return CodePolicy(code).load(spec, schema)


def pickled(policy: object) -> bytes:
    from ray import cloudpickle  # `check` plays policies without Ray

    try:
        return cloudpickle.dumps(policy)
    except Exception as error:
        raise UsageError(
            f"the policy cannot be sent to the actors: {type(error).__name__}: {error}"
        ) from None


def place_in_policy(stack: list[traceback.FrameSummary]) -> str:
    """The start of a message: the last line of the policy's own file that the stack passes through."""
    entry = next((n for n, frame in enumerate(stack) if frame.name in _ENTRIES), len(stack))
    own = [frame for frame in stack[entry + 1 :] if frame.filename == stack[entry + 1].filename]
    return f"{own[-1].filename}:{own[-1].lineno}: " if own else ""


def _wanted_by_class(code: Callable[..., Any]) -> set[str] | None:
    """None for a function. `partial(Agent, weights)` is how a class gets its weights."""
    kind, given = (code.func, code.keywords) if isinstance(code, partial) else (code, {})
    if not inspect.isclass(kind):
        return None
    return {"seed", "task"} & inspect.signature(code).parameters.keys() - given.keys()


def _call_policy(code: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    try:
        return code(*arguments, **keywords)
    except BaseException as error:
        raise _policy_error(error) from None


def _policy_error(error: BaseException) -> BaseException:
    """It ends the run: it says nothing about the env, and a retry would not cure it."""
    if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
        return error  # the user's Ctrl-C
    place = place_in_policy(traceback.extract_tb(error.__traceback__))
    return UsageError(f"{place}the policy raised {type(error).__name__}: {error}")

"""Episodes as the sessions that TRL's harness trainer asks for."""

import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache, partial
from typing import Any

from openenv.core.env_server import Tool
from openenv.core.harness import ToolResult, VerifyResult

from rollmark.agents.model.capture import CaptureProxy, checked_sampling
from rollmark.agents.model.endpoint import probe_endpoint, require_tools
from rollmark.agents.model.episode import play_with_model
from rollmark.agents.model.tools import EnvTools
from rollmark.agents.rows import Ending
from rollmark.envs.actions import Actions
from rollmark.envs.ends import End
from rollmark.envs.hosts.placement import open_host
from rollmark.envs.session import Fault
from rollmark.envs.spec import EnvSource, Json, Placement, load_spec
from rollmark.envs.trainer_faults import FaultCounter
from rollmark.trajectories.trajectory import new_trajectory


class SessionFactory:
    """Offers an env's episodes as the sessions that TRL's harness trainer asks for. It needs no Ray.

    The trainer may set the attribute `model` between sessions. `close` ends the env's servers.

    Args:
        env: A spec file, an OpenEnv folder, a URL, `gym:ID`, or a spec as a mapping.
        model_url: An OpenAI-compatible engine that returns token ids.
        model: The model's name, if the engine serves several.
        placement: `"embedded"` or `"server"`. By default the env is embedded where that can work.
        sampling: The trainer's sampling settings. `temperature` is 1 by default, and the others must leave
            the whole vocabulary to be sampled.
        allow_param_fixes: Accepts calls that the proxy changed after the engine refused them, such as by
            turning reasoning off. By default such a session raises `UsageError`.

    Raises:
        RollmarkError: If the spec is wrong, or the engine cannot be reached or trained on.

    Example:
        >>> factory = functools.partial(rollmark.SessionFactory, "env.yaml", model_url=url)
        >>> trainer = HarnessAsyncGRPOTrainer(model, harness_session_factory=factory, train_dataset=prompts)
    """

    def __init__(
        self,
        env: EnvSource,
        *,
        model_url: str,
        model: str | None = None,
        placement: Placement | None = None,
        sampling: dict[str, Any] | None = None,
        allow_param_fixes: bool = False,
    ) -> None:
        self._spec = load_spec(env)
        self._sampling = checked_sampling(sampling or {})
        endpoint = probe_endpoint(model_url, model, allow_param_fixes=allow_param_fixes)
        self.model = endpoint.model
        self._seeds = itertools.count()
        self._faults = FaultCounter(self._spec.name)
        # Not yet, since a trainer that samples for itself sends the engine no tools.
        self._require_tools = cache(partial(require_tools, endpoint))
        self._host = open_host(self._spec, placement)
        self._spec = self._host.spec
        self._actions = Actions(self._spec, self._host.schema())
        self._proxy = CaptureProxy(endpoint, pin_model=False)

    def create(self, task: Any, seed: int | None = None, episode_id: str | None = None) -> "TrainerSession":
        """`task` is the trainer's prompt. `seed` seeds the env and picks among the spec's tasks.

        Sessions without one get 0, 1, 2 and so on.
        """
        seed = next(self._seeds) if seed is None else seed
        prompt = [{"role": "user", "content": task}] if task and isinstance(task, str) else list(task or [])
        session = self._host.session()
        try:
            env = EnvTools(self._spec, self._actions, session, new_trajectory(self._spec, seed, 0))
            openings = env.opening(prompt), env.opening(prompt, tools_only=True)
        except BaseException:
            session.close()
            raise
        capture = self._proxy.session(self._spec.max_steps, self._sampling)
        return TrainerSession(env, session, capture, self.model, openings, self._require_tools, self._faults)

    def close(self) -> None:
        self._proxy.close()
        self._host.close()


class TrainerSession:
    def __init__(
        self,
        env: EnvTools,
        session: Any,
        capture: Any,
        model: str,
        openings: tuple[list[Json], list[Json]],
        check_engine: Callable[[], None],
        faults: FaultCounter,
    ) -> None:
        self._check_engine, self._faults = check_engine, faults
        self._is_counted = False
        self._env, self._session, self._capture = env, session, capture
        self._model = model
        self._messages, self._trainers_messages = openings
        self._ending: Future[Ending] = Future()
        self._player: threading.Thread | None = None

    def wait_for_completion(self, timeout_s: float | None = None) -> int:
        """0 if the episode has a reward and can be trained on. TRL drops any other, and goes on."""
        if self._player is None:
            if not self._env.reply_field:
                self._check_engine()
            self._player = threading.Thread(target=self._play, daemon=True)
            self._player.start()
        self._count(ending := self._ending.result(timeout_s))
        scored = ending.reward is not None
        return 0 if scored and self._capture.transcript().untrainable_because is None else 1

    def fetch_training_trace(self) -> Any:
        return self._capture.training_trace()

    def verify(self, transcript: list[Json], final_state: Any = None) -> VerifyResult:
        """An episode that a fault or a timeout cut short has the reward None."""
        if self._ending.done():
            ending = self._ending.result()
        elif self._player is None:  # the trainer has called the tools itself
            ending = self._env.finish()
        else:
            ending = Ending(End.AGENT_TIMEOUT)
        self._count(ending)
        details = {"status": ending.status, "error": ending.error, "param_fixes": self._capture.param_fixes}
        return VerifyResult(ending.reward, self._env.done, {"steps": self._env.episode.steps}, details)

    def close(self) -> None:
        self._capture.close()  # which also ends a model call in flight
        if self._player:
            self._player.join()
        self._session.close()
        if self._env.fault:  # TRL does not verify a session whose tool call raised
            self._count(self._env.finish())

    # With a `harness_adapter`, TRL samples each turn itself and uses the next three.

    def initial_messages(self) -> list[Json]:
        return list(self._trainers_messages)

    def list_tools(self) -> list[Tool]:
        functions = [tool["function"] for tool in self._env.as_functions()]
        return [
            Tool(name=f["name"], description=f["description"], input_schema=f["parameters"])
            for f in functions
        ]

    def call_tool(self, name: str, arguments: Json) -> ToolResult:
        answer = self._env.call(name, arguments)
        return ToolResult(answer, self._env.episode.end is not None, error=answer.get("error"))

    def _count(self, ending: Ending) -> None:
        if self._is_counted:
            return
        self._is_counted = True
        if ending.reward is None:
            self._faults.add_fault(ending.error or ending.status)
        else:
            self._faults.add_scored()

    def _play(self) -> None:
        try:
            self._ending.set_result(
                play_with_model(self._env, self._capture, self._model, list(self._messages))
            )
        except Fault as fault:
            self._ending.set_result(Ending(fault.end, error=fault.cause))
        except Exception as error:
            self._ending.set_exception(error)

"""A Harbor trial as an episode that an actor plays."""

import asyncio
import json
import os
import re
import secrets
import time
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rollmark.agents.harbor.plan import AgentPlan
from rollmark.agents.harbor.process import HarborDied, HarborProcess, HarborRequest
from rollmark.agents.harbor.routing import TaskRoute
from rollmark.agents.harbor.tasks import BACKSTOP_SECONDS
from rollmark.agents.model.endpoint import ModelEndpoint, OutageWait
from rollmark.agents.rows import Ending, Row, Transcript, make_row
from rollmark.envs.ends import RETRIED, End
from rollmark.errors import UsageError
from rollmark.files.home import found_here
from rollmark.rollout.actors.player import AttemptResult, Player
from rollmark.trajectories.faults import FailedAttempt

if TYPE_CHECKING:
    from rollmark.agents.model.capture import CaptureSession

WATCH_SECONDS = 0.1


@dataclass
class HarborPlayer(Player):
    """Episode `i` is repeat `i % repeats` of route `i // repeats`."""

    plan: AgentPlan
    endpoint: ModelEndpoint | None
    jobs: Path
    planned_in: str = field(default_factory=os.getcwd)

    cpus = 0  # trials mostly wait, and `concurrency` bounds them

    async def open(self) -> None:
        self._restarting = asyncio.Lock()
        starting = asyncio.create_task(self._start_harbor())
        if self.endpoint:
            self._proxy = await asyncio.to_thread(self._start_proxy, self.endpoint)
            self._wait_for_engine = OutageWait(self.endpoint)
        await starting

    async def close(self) -> None:
        await self._harbor.cancel_all()
        self._harbor.close()
        if self.endpoint:
            self._proxy.close()

    async def play(self, episode: int, attempt: int) -> AttemptResult:
        route = self.plan.routes[episode // self.plan.repeats]
        async with self._restarting:
            if not self._harbor.running:
                await self._start_harbor()
        began = time.monotonic()
        session = self._proxy.session(self.plan.config.max_turns, route.sampling) if self.endpoint else None
        with closing(session) if session else nullcontext():
            ending = await self._run_trial(self._request(route, episode, attempt, session), session)
            transcript = session.transcript() if session else None
        row = self.row(episode, attempt, ending, time.monotonic() - began, transcript)
        if ending.end is End.ENGINE_ERROR:
            await asyncio.to_thread(self._wait_for_engine)
        return AttemptResult(row, retry=ending.end in RETRIED)

    def fault_of(self, result: Row) -> FailedAttempt:
        episode = result["_ng_task_index"] * self.plan.repeats + result["_ng_rollout_index"]
        task = json.dumps({"instance_id": result.get("instance_id")})
        return FailedAttempt(result["status"], str(result["error"]), episode, result["attempts"], task)

    def give_up(self, episode: int, attempts: int, end: End, cause: str) -> Row:
        return self.row(episode, attempts, Ending(End.LOST, error=cause))

    def row(
        self,
        episode: int,
        attempts: int,
        ending: Ending,
        seconds: float = 0,
        transcript: Transcript | None = None,
    ) -> Row:
        task, repeat = divmod(episode, self.plan.repeats)
        given = self.plan.routes[task].row | {"_rollmark_fingerprint": self.plan.routes[task].fingerprint}
        model = self.endpoint.model if self.endpoint else None
        return make_row(given, task, repeat, ending, attempts, seconds, model, transcript)

    async def _start_harbor(self) -> None:
        folder, has_proxy = self._on_this_node(self.planned_in), self.endpoint is not None
        self._harbor = await asyncio.to_thread(HarborProcess, folder, withhold_key=has_proxy)
        check = {
            "do": "check",
            "trial": self.plan.config.trial_settings(),
            "import_folders": list(map(self._on_this_node, self.plan.import_folders)),
        }
        if problem := (await self._harbor.ask(check)).get("problem"):
            raise UsageError(problem)

    def _on_this_node(self, path: str) -> str:
        return found_here(path, self.planned_in)

    @staticmethod
    def _start_proxy(endpoint: ModelEndpoint) -> Any:
        # The import takes seconds, which a run with no model need not pay.
        from rollmark.agents.model.capture import CaptureProxy

        return CaptureProxy(endpoint)

    def _request(
        self, route: TaskRoute, episode: int, attempt: int, session: "CaptureSession | None"
    ) -> dict[str, Any]:
        assert route.task is not None
        name = f"{_file_name(route.name)}__{episode % self.plan.repeats}.{attempt}__{secrets.token_hex(3)}"
        source = route.source
        if source.keys() == {"path"}:
            source = {"path": self._on_this_node(source["path"])}
        place = {"task": source, "trials_dir": str(self.jobs / _file_name(route.alias)), "trial_name": name}
        model: dict[str, Any] | None = None
        if session and self.endpoint:
            model = {"name": self.endpoint.model, "url": self._proxy.url, "key": session.key}
            model["max_turns"] = self.plan.config.max_turns
        return {
            "do": "trial",
            "trial": self.plan.config.trial_settings(route.workdir) | place,
            "model": model,
            "reward_key": self.plan.config.reward_key,
            "backstop": BACKSTOP_SECONDS,
            "wall_clock": route.task.timeouts.wall_clock,
        }

    async def _run_trial(self, message: dict[str, Any], session: "CaptureSession | None") -> Ending:
        async with self._harbor.request(message) as request:
            if session:
                await _watch(request, session)
            try:
                answer = await self._harbor.answer(request)
                ending = Ending(End(answer.pop("end")), **answer)
            except HarborDied as error:
                ending = Ending(End.LOST, error=str(error))
        if session is None:
            return ending
        session.check_param_fixes()
        return _corrected_by_proxy(ending, session)


async def _watch(request: HarborRequest, session: "CaptureSession") -> None:
    """Left alone, an agent retries a failing engine for minutes, and argues with made-up replies."""
    while True:
        await asyncio.wait([request.finished], timeout=WATCH_SECONDS)
        if request.finished.done():
            return
        if session.engine_error or session.has_refused_fixes:
            request.cancel()
            return
        if session.stopped:
            request.stop_agent()
            return


def _corrected_by_proxy(ending: Ending, session: "CaptureSession") -> Ending:
    """Harbor grades a trial even if the engine failed or the context was full, as only the proxy knows."""
    if session.engine_error:
        return replace(ending, end=End.ENGINE_ERROR, reward=None, error=session.engine_error)
    if ending.reward is None:
        return ending
    if not session.replies and session.waiting:
        return replace(ending, end=End.ENGINE_ERROR, reward=None, error="the engine never answered")
    if overflow := session.overflow_at_once:
        return replace(overflow, metadata=ending.metadata)
    if session.stopped or (session.out_of_calls and ending.end is End.DONE):
        return replace(ending, end=session.stopped or End.MAX_STEPS)
    return ending


def _file_name(text: str | None) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", text or "")[:40]

"""OpenEnv's capture proxy, on loopback. It records the exact tokens of each model call.

This is the only module that uses what OpenEnv does not export. tests/contract pins all of it.
"""

import asyncio
import logging
import secrets
import socket
import threading
from contextvars import ContextVar
from typing import Any

import uvicorn
from openenv.core.harness.capture import UpstreamError, to_training_trace
from openenv.core.harness.capture.export import export_session
from openenv.core.harness.capture.server import create_app
from openenv.core.harness.capture.upstream import UpstreamHTTPError, training_sampling

from rollmark.agents.model.endpoint import ModelEndpoint
from rollmark.agents.model.engine_client import engine_client
from rollmark.agents.model.refusals import changes_the_model, is_overflow
from rollmark.agents.rows import Ending, Transcript, Turn
from rollmark.envs.ends import End
from rollmark.errors import UsageError
from rollmark.system.secrets import redact

_caller: ContextVar["CaptureSession | None"] = ContextVar("caller", default=None)


def checked_sampling(sampling: dict[str, Any]) -> dict[str, Any]:
    """A trainer's settings, of which a captured session can honour only the temperature."""
    try:
        return {"temperature": training_sampling({"temperature": 1.0, **sampling})["temperature"]}
    except ValueError as error:
        raise UsageError(f"sampling: {error}") from error


class CaptureSession:
    """The model calls of one attempt. `key` is the API key that its agent sends."""

    def __init__(self, proxy: "CaptureProxy", session: Any) -> None:
        self._proxy, self._session = proxy, session
        self.port = proxy.port
        self.key: str = session.session_id
        self.waiting: set[asyncio.Future[Any]] = set()
        self.latest_error = "the engine gave an answer with no choices"
        self.input_tokens = self.output_tokens = self.replies = 0
        self.param_fixes: list[str] = []  # what the proxy changed in its calls, where that changes the model

    def close(self) -> None:
        self._proxy.forget(self)

    @property
    def has_refused_fixes(self) -> bool:
        return bool(self.param_fixes) and not self._proxy.endpoint.allow_param_fixes

    def check_param_fixes(self) -> None:
        """After a refusal the proxy edits every later call, so the score would be another policy's."""
        if self.has_refused_fixes:
            raise UsageError(
                f"the engine at {self._proxy.endpoint.url} refused a call, and OpenEnv's proxy "
                f"changed it: {', '.join(self.param_fixes)}. The score would be that of another policy. "
                "Ask only for what the model takes, or accept the change with --allow-param-fixes "
                "(in Python, allow_param_fixes=True)."
            )

    @property
    def engine_error(self) -> str | None:
        """Set once a call has failed for good. The proxy tries a busy or failing engine three times."""
        return self.latest_error if self._session.upstream_errors else None

    @property
    def stopped(self) -> End | None:
        """Why the proxy now answers with a stand-in reply and not the model's, if it does."""
        if any("context_budget_exhausted" in finding for finding in self._session.findings):
            return End.CONTEXT_OVERFLOW
        return End.MAX_STEPS if self._session.budget_stop_count else None

    @property
    def overflow_at_once(self) -> Ending | None:
        """The model never had a turn, so there is nothing of its own to grade."""
        if self.stopped is End.CONTEXT_OVERFLOW and not self.replies:
            return Ending(End.CONTEXT_OVERFLOW, error="the first prompt is longer than the model's context")
        return None

    @property
    def out_of_calls(self) -> bool:
        return bool(self._session.over_budget)

    def training_trace(self) -> Any:
        """OpenEnv's `TrainingTrace`. Raises ValueError if any turn is unfit to train on."""
        return to_training_trace(self._session.graph, self._export())

    def transcript(self) -> Transcript:
        document = self._export()
        tokens, problem = {}, None
        if document["rollout_type"] == "eval":
            problem = "an evaluation rollout"
        else:
            try:
                # The export's own `trainable` stays true when a logprob is missing.
                tokens = {
                    turn.node_id: turn for turn in to_training_trace(self._session.graph, document).turns
                }
            except ValueError as error:
                problem = next((line for line in document["validation"] if "FATAL" in line), str(error))
        turns = [
            Turn(
                turn["request_messages"],
                turn["response_message"],
                turn["finish_reason"],
                tokens.get(turn["node_id"]),
                turn["request_tools"] or [],
            )
            for turn in document["turns"]
            if not turn["discarded"]
        ]
        return Transcript(turns, self.input_tokens, self.output_tokens, problem, self.param_fixes)

    def _export(self) -> dict[str, Any]:
        level = self._proxy.endpoint.capture_level
        return export_session(self._session, include_messages=True, capture_level=level)


class CaptureProxy:
    """Serves from a thread of its own until it is closed."""

    def __init__(self, endpoint: ModelEndpoint, *, pin_model: bool = True) -> None:
        """With `pin_model` the engine is asked for the endpoint's model, whichever the agent names."""
        logging.getLogger("intercept").setLevel(logging.ERROR)  # what it warns of ends up in the rows
        self.endpoint = endpoint
        self._sessions: dict[str, CaptureSession] = {}
        self._app = create_app(
            llm_url=endpoint.url,
            model=endpoint.model if pin_model else None,
            api_key=endpoint.key,
            capture_level=endpoint.capture_level,
            admin_key=secrets.token_hex(),
            max_output_tokens=None,  # its default of 8,192 would overflow a small context at once
        )
        self._engine = engine = self._app.state.inference
        engine._client = self._engine_client = engine_client(endpoint)
        self._complete, engine.completion = engine.completion, self._watched_completion
        listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply waits 40 ms
        self.port: int = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/v1"
        config = uvicorn.Config(
            self._serve,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            timeout_keep_alive=3600,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=asyncio.run, args=[self._run(listener)], daemon=True)
        self._thread.start()

    def session(self, max_calls: int, sampling: dict[str, Any] | None = None) -> CaptureSession:
        """`sampling` may hold temperature, top_p and max_output_tokens."""
        sampling = sampling or {}
        if self.endpoint.evaluation or sampling.get("temperature") == 0:
            chosen = {name: sampling[name] for name in ("temperature", "top_p") if name in sampling}
            policy = {"purpose": "eval", "eval_sampling": chosen}
        else:
            # Stated in full, or the engine would truncate by its own defaults and skew the logprobs.
            policy = {"sampling": {"temperature": sampling.get("temperature", 1.0)}}
        created = self._app.state.registry.create(
            max_model_calls=max_calls, max_output_tokens=sampling.get("max_output_tokens"), **policy
        )
        session = self._sessions[created.session_id] = CaptureSession(self, created)
        return session

    def forget(self, session: CaptureSession) -> None:
        self._app.state.registry.delete(session.key)
        self._sessions.pop(session.key, None)
        for call in list(session.waiting):
            call.get_loop().call_soon_threadsafe(call.cancel)

    def close(self) -> None:
        for session in list(self._sessions.values()):
            self.forget(session)
        self._server.should_exit = True
        self._thread.join(5)

    async def _run(self, listener: socket.socket) -> None:
        async with self._engine_client:
            await self._server.serve([listener])

    async def _serve(self, scope: Any, receive: Any, send: Any) -> None:
        headers = dict(scope["headers"])
        key = (
            headers.get(b"authorization") or headers.get(b"x-api-key") or headers.get(b"x-goog-api-key", b"")
        )
        _caller.set(self._sessions.get(key.decode(errors="replace").rpartition(" ")[2]))
        await self._app(scope, receive, send)

    async def _watched_completion(self, request: dict[str, Any]) -> dict[str, Any]:
        """The proxy counts engine errors but keeps no cause, and passes their text to the agent as it is."""
        if not (session := _caller.get()):
            raise UpstreamError("the rollout has ended")
        call = asyncio.ensure_future(self._complete(request))
        session.waiting.add(call)
        try:
            reply = await call
            usage = reply.get("usage") or {}
            session.input_tokens += usage.get("prompt_tokens") or len(reply.get("prompt_token_ids") or ())
            session.output_tokens += usage.get("completion_tokens") or sum(
                len(choice.get("token_ids") or ()) for choice in reply.get("choices") or ()
            )
        except UpstreamError as error:
            session.latest_error = redact(str(error), self.endpoint.key)
            if isinstance(error, UpstreamHTTPError) and is_overflow(error.status_code, error.body):
                # The proxy knows only OpenAI's and vLLM's words for it.
                overflow = {"code": "context_length_exceeded", "message": session.latest_error}
                raise UpstreamHTTPError(400, {"error": overflow}) from error
            error.args = (session.latest_error,)
            raise
        except asyncio.CancelledError:
            raise UpstreamError("the rollout has ended") from None
        except (ValueError, TypeError, AttributeError) as error:
            session.latest_error = f"the engine's answer is not a chat completion: {error}"
            raise UpstreamError(session.latest_error) from None
        finally:
            session.waiting.discard(call)
        session.replies += 1
        self._note_param_fixes(session, request)
        return reply

    def _note_param_fixes(self, session: CaptureSession, request: dict[str, Any]) -> None:
        for fix in self._engine.param_fixes:
            if changes_the_model(fix, request) and str(fix) not in session.param_fixes:
                session.param_fixes.append(str(fix))
                # In training the proxy fails the call if its sampling was changed.
                session.latest_error = f"the proxy {fix}, so the reply is not from the policy in training"

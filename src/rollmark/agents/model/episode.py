"""A model plays one episode through the capture proxy."""

import json
from contextlib import closing
from http.client import HTTPConnection, HTTPException

from rollmark.agents.model.capture import CaptureSession
from rollmark.agents.model.tools import EnvTools, tool_message
from rollmark.agents.rows import Ending
from rollmark.agents.status import Status
from rollmark.envs.session import Fault
from rollmark.envs.spec import Json


class _NoReply(Exception):
    pass


def play_with_model(env: EnvTools, capture: CaptureSession, model: str, messages: list[Json]) -> Ending:
    """`env` has been reset. Its faults are raised."""
    request = {"model": model, "messages": messages, "tools": env.as_functions()}
    # One plain connection each: a shared httpx pool slows down with every connection it holds.
    with closing(HTTPConnection("127.0.0.1", capture.port)) as proxy:
        while not (env.done or env.out_of_steps or capture.spent):
            try:
                reply = _complete(proxy, capture, request)
            except _NoReply as error:
                return Ending(Status.ENGINE_ERROR, error=capture.engine_error or str(error))
            if capture.stopped:
                return capture.overflow_at_once or Ending(capture.stopped, env.finish())
            if not reply.get("tool_calls"):
                # An env of MCP tools never says that it is done, so there the model decides.
                return Ending(Status.COMPLETED if env.takes_tools else Status.GAVE_UP, env.finish())
            messages.append(reply)
            for call in reply["tool_calls"]:
                if not (env.done or env.out_of_steps):
                    function = call.get("function") or {}
                    told = env.call(str(function.get("name")), _decoded(function.get("arguments")))
                    messages.append(tool_message(call.get("id"), told))
    return Ending(Status.COMPLETED if env.done else Status.MAX_TURNS, env.finish())


def ending_of(fault: Fault) -> Ending:
    status = {"invalid_action": Status.INVALID_ACTION, "lost": Status.LOST}.get(fault.end, Status.ENV_ERROR)
    return Ending(status, error=str(fault))


def _complete(proxy: HTTPConnection, capture: CaptureSession, request: Json) -> Json:
    headers = {"Authorization": f"Bearer {capture.key}", "Content-Type": "application/json"}
    try:
        proxy.request("POST", "/v1/chat/completions", json.dumps(request).encode(), headers)
        body = proxy.getresponse().read()
    except (OSError, HTTPException) as error:
        raise _NoReply(f"the capture proxy failed: {error}") from None
    try:
        message = json.loads(body)["choices"][0]["message"]
        return {
            key: message[key]
            for key in ("role", "content", "reasoning_content", "tool_calls")
            if key in message
        }
    except (ValueError, LookupError, TypeError):
        raise _NoReply(body[:500].decode(errors="replace")) from None


def _decoded(arguments: object) -> object:
    try:
        return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return None

"""A model plays one episode through the capture proxy."""

import json
from contextlib import closing
from http.client import HTTPConnection, HTTPException

from rollmark.agents.model.capture import CaptureSession
from rollmark.agents.model.tools import EnvTools, as_text
from rollmark.agents.rows import Ending
from rollmark.envs.ends import End
from rollmark.envs.spec import Json


class _NoReply(Exception):
    pass


def play_with_model(env: EnvTools, capture: CaptureSession, model: str, messages: list[Json]) -> Ending:
    """The env's faults are raised."""
    request = {"model": model, "messages": messages, "tools": env.as_functions()}
    # One plain connection each: a shared httpx pool slows down with every connection it holds.
    with closing(HTTPConnection("127.0.0.1", capture.port)) as proxy:
        while not (env.episode.end or capture.spent):
            try:
                reply = _complete(proxy, capture, request)
            except _NoReply as error:
                return Ending(End.ENGINE_ERROR, error=capture.engine_error or str(error))
            if capture.stopped:
                return capture.overflow_at_once or env.finish(capture.stopped)
            if not reply.get("tool_calls"):
                # An env of MCP tools never says that it is done, so there the model decides.
                return env.finish(End.DONE if env.takes_tools else End.GAVE_UP)
            messages.append(reply)
            for call in reply["tool_calls"]:
                if not env.episode.end:
                    function = call.get("function") or {}
                    answer = env.call(str(function.get("name")), _decoded(function.get("arguments")))
                    messages.append(
                        {"role": "tool", "tool_call_id": call.get("id"), "content": as_text(answer)}
                    )
    return env.finish()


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

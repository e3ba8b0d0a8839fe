"""A model plays one episode through the capture proxy."""

import json
import re
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection, HTTPException

from rollmark.agents.model.capture import CaptureSession
from rollmark.agents.model.tools import EnvTools, as_text
from rollmark.agents.rows import Ending
from rollmark.envs.ends import End
from rollmark.envs.spec import Json

MAX_UNREADABLE_IN_A_ROW = 3
# An engine passes a tool call that it cannot parse on as text, in the markup of the model's family.
_UNPARSED_CALL = re.compile(
    r"""<\|?tool_call|<function=|\[TOOL_CALLS\]|<\|python_tag\|>|\{\s*["']name["']\s*:.*["'](arguments|parameters)["']""",
    re.DOTALL,
)
_CUT_OFF = "Your reply was cut off at the length limit. Answer more briefly."
_MALFORMED = "Your tool call could not be read. Call the tool again, with valid JSON as its arguments."


class _NoReply(Exception):
    pass


def play_with_model(env: EnvTools, capture: CaptureSession, model: str, messages: list[Json]) -> Ending:
    """The env's faults are raised."""
    request: Json = {"model": model, "messages": messages}
    if not env.reply_field:
        request["tools"] = env.as_functions()
    unreadable = 0
    # One plain connection each: a shared httpx pool slows down with every connection it holds.
    with closing(HTTPConnection("127.0.0.1", capture.port)) as proxy:
        while not (env.episode.end or capture.out_of_calls):
            try:
                reply, is_cut_off = _complete(proxy, capture, request)
            except _NoReply as error:
                return Ending(End.ENGINE_ERROR, error=capture.engine_error or str(error))
            finally:
                capture.check_param_fixes()
            if capture.stopped:
                return capture.overflow_at_once or env.finish(capture.stopped)
            has_unparsed_call = not env.reply_field and _UNPARSED_CALL.search(str(reply.get("content")))
            if not reply.get("tool_calls") and (is_cut_off or has_unparsed_call):
                unreadable += 1
                if unreadable == MAX_UNREADABLE_IN_A_ROW:
                    return _unreadable_ending(env, is_cut_off)
                messages += [reply, {"role": "user", "content": _CUT_OFF if is_cut_off else _MALFORMED}]
                continue
            unreadable = 0
            if env.reply_field and not reply.get("tool_calls"):
                messages += [reply, {"role": "user", "content": as_text(env.say(reply.get("content") or ""))}]
                continue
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


def _unreadable_ending(env: EnvTools, is_cut_off: bool) -> Ending:
    """It keeps what it has earned, and its row says why it went no further."""
    what = (
        "were cut off at the length limit" if is_cut_off else "held a tool call that the engine did not parse"
    )
    ending = env.finish(End.CONTEXT_OVERFLOW if is_cut_off else End.GAVE_UP)
    return replace(ending, error=ending.error or f"{MAX_UNREADABLE_IN_A_ROW} replies in a row {what}")


def _complete(proxy: HTTPConnection, capture: CaptureSession, request: Json) -> tuple[Json, bool]:
    """The reply, and whether it was cut off."""
    headers = {"Authorization": f"Bearer {capture.key}", "Content-Type": "application/json"}
    try:
        proxy.request("POST", "/v1/chat/completions", json.dumps(request).encode(), headers)
        body = proxy.getresponse().read()
    except (OSError, HTTPException) as error:
        raise _NoReply(f"the capture proxy failed: {error}") from None
    try:
        choice = json.loads(body)["choices"][0]
        kept = ("role", "content", "reasoning_content", "tool_calls")
        message = {key: choice["message"][key] for key in kept if key in choice["message"]}
        return message, choice.get("finish_reason") == "length"
    except (ValueError, LookupError, TypeError):
        raise _NoReply(body[:500].decode(errors="replace")) from None


def _decoded(arguments: object) -> object:
    try:
        return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return None

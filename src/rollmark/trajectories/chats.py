"""Turns a stored row, which has the shape of OpenAI's Responses API, into the chat that templates take."""

import json
from typing import Any

from rollmark.envs.spec import Json
from rollmark.trajectories.model_rows import items_of, text_of


def chat_of(row: Json) -> Json:
    messages: list[Json] = []
    names = {}  # of the tools, by the call's id
    for item in items_of(row):
        if item.get("type") == "function_call":
            names[item["call_id"]] = item["name"]
            function = {"name": item["name"], "arguments": _parsed(item["arguments"])}
            call = {"id": item["call_id"], "type": "function", "function": function}
            messages[-1].setdefault("tool_calls", []).append(call)
        elif item.get("type") == "function_call_output":
            origin = {"tool_call_id": item["call_id"], "name": names.get(item["call_id"])}
            messages.append({"role": "tool", "content": text_of(item["output"]), **origin})
        else:
            messages.append({"role": item["role"], "content": text_of(item["content"])})
    return {"messages": messages, "tools": [_chat_tool(tool) for tool in row["response"].get("tools") or []]}


def _chat_tool(tool: Json) -> Json:
    function = {key: tool[key] for key in ("name", "description", "parameters") if key in tool}
    return {"type": "function", "function": function}


def _parsed(arguments: Any) -> Any:
    """Chat templates take a mapping, and would quote a string a second time."""
    try:
        return json.loads(arguments or "{}")
    except (TypeError, ValueError):
        return arguments

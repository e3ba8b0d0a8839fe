"""The little of OpenEnv's protocol that the gateway reads and writes itself."""

import json
import re
from collections.abc import Callable
from typing import Any

from rollmark.envs.exact_json import dumps
from rollmark.envs.spec import Json

SERVER_ERROR, INVALID_PARAMS = -32000, -32602  # JSON-RPC's codes
ERROR = re.compile(rb'{\s*"type":\s*"error"')  # how such a reply begins

Send = Callable[[bytes], None]  # takes a message for a client


def parse(text: bytes) -> Json:
    """Empty for what is not an object. The env's server then says what is wrong with it."""
    try:
        message = json.loads(text.decode())
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def data_of(message: Json, key: str = "data") -> Json:
    data = message.get(key)
    return data if isinstance(data, dict) else {}


def error_reply(path: str, code: str, message: str, **details: Any) -> bytes:
    """In the form of the socket at that path."""
    if path == "/mcp":
        return rpc_error(None, SERVER_ERROR, message, **details)
    return dumps({"type": "error", "data": {"message": _valid(message), "code": code, **details}})


def rpc_error(request_id: Any, code: int, message: str, **details: Any) -> bytes:
    error = {"code": code, "message": _valid(message), "data": details or None}
    return dumps({"jsonrpc": "2.0", "id": request_id, "error": error})


def rpc_result(request_id: Any, **result: Any) -> bytes:
    return dumps({"jsonrpc": "2.0", "id": request_id, "result": result})


def _valid(text: str) -> str:
    return text.encode(errors="replace").decode()

"""An OpenAI-compatible engine that answers from a script. It proves the plumbing, and nothing of a model.

A token is one byte, and the chat template only ever appends, as the capture proxy requires.
"""

import json
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

MODEL = "scripted"
_END_OF_MESSAGE = 256

Json = dict[str, Any]


@dataclass(frozen=True)
class ScriptedReply:
    content: str = ""
    calls: list[tuple[str, Json]] = field(default_factory=list)  # tool name and arguments
    finish_reason: str = "stop"


@dataclass
class EngineFailure(Exception):
    status: int
    message: str


def terminus_reply(*commands: str, done: bool = False, wait: float = 0.5) -> ScriptedReply:
    """What the agent terminus-2 expects. It asks for `done` twice before it stops."""
    keystrokes = [{"keystrokes": f"{command}\n", "duration": wait} for command in commands]
    return ScriptedReply(
        json.dumps({"analysis": "", "plan": "", "commands": keystrokes, "task_complete": done})
    )


def turn_of(request: Json) -> int:
    return sum(message["role"] == "assistant" for message in request["messages"])


class ScriptedEngine(ThreadingHTTPServer):
    """A context manager. `script` is called from many threads, and may raise `EngineFailure`."""

    request_queue_size = 1024

    def __init__(self, script: Callable[[Json], ScriptedReply]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self) -> "ScriptedEngine":
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self.shutdown()
        self.server_close()

    def complete(self, request: Json, key: str) -> Json:
        """Subclasses override this to check the key, or to spoil or record the answer."""
        reply = ScriptedReply("ok") if _is_probe(request) else self.script(request)
        calls = [
            {
                "id": f"call_{uuid.uuid4().hex[:8]}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for name, arguments in reply.calls
        ]
        message = {"role": "assistant", "content": reply.content, **({"tool_calls": calls} if calls else {})}
        prompt = [token for past in request["messages"] for token in _header(past) + _body(past)]
        prompt += _header(message)
        sampled = _body(message)
        logprobs = [{"token": f"token_id:{token}", "logprob": -(token + 1) / 256} for token in sampled]
        choice = {
            "index": 0,
            "message": message,
            "finish_reason": "tool_calls" if calls else reply.finish_reason,
            "token_ids": sampled,
            "logprobs": {"content": [entry | {"bytes": None, "top_logprobs": []} for entry in logprobs]},
        }
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(sampled)}
        return {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion",
            "created": 0,
            "model": request["model"],
            "choices": [choice],
            "prompt_token_ids": prompt,
            "usage": usage | {"total_tokens": sum(usage.values())},
        }


def _is_probe(request: Json) -> bool:
    """The calls by which OpenEnv and `require_tools` try an engine."""
    return request.get("max_tokens") in (1, 8) and request["messages"][0]["content"].startswith("Reply")


def _header(message: Json) -> list[int]:
    return list(f"{message['role']}:".encode())


def _body(message: Json) -> list[int]:
    calls = [
        call["function"]["name"] + call["function"]["arguments"] for call in message.get("tool_calls") or []
    ]
    return [*"".join([str(message.get("content") or ""), *calls]).encode(errors="replace"), _END_OF_MESSAGE]


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedEngine
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self._send(200, {"object": "list", "data": [{"id": MODEL, "object": "model"}]})

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        key = self.headers.get("Authorization", "").removeprefix("Bearer ")
        try:
            self._send(200, self.server.complete(request, key))
        except EngineFailure as failure:
            self._send(failure.status, {"error": {"message": failure.message}})

    def _send(self, status: int, document: object) -> None:
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(body)

    def handle(self) -> None:
        with suppress(ConnectionError):  # a rollout that ends hangs up on its last call
            super().handle()

    def log_message(self, *ignored: object) -> None:
        pass

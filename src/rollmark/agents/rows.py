"""A rollout as a row of NeMo Gym's JSONL."""

import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from rollmark.envs.ends import End
from rollmark.system.secrets import Redactor, redactor

ROW_FORMAT = 1
# A row's `status` is its end, of which the format spells three in its own way.
_STATUS_OF = {End.DONE: "completed", End.MAX_STEPS: "max_turns", End.TIMEOUT: "env_error"}

Row = dict[str, Any]
Message = dict[str, Any]


@dataclass(frozen=True)
class Turn:
    """One model call. `tokens` is OpenEnv's `TrainingTurn`, if the call can be trained on."""

    request: list[Message]
    reply: Message
    finish_reason: str | None
    tokens: Any
    tools: list[Message] = field(default_factory=list)  # as the chat API takes them


@dataclass(frozen=True)
class Transcript:
    turns: list[Turn] = field(default_factory=list)
    input_tokens: int = 0
    output_tokens: int = 0
    untrainable_because: str | None = "no model was called"
    param_fixes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Ending:
    end: End
    reward: float | None = None
    error: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)

    @property
    def status(self) -> str:
        return _STATUS_OF.get(self.end, str(self.end))


def make_row(
    given: Row,
    task_index: int,
    rollout_index: int,
    ending: Ending,
    attempts: int,
    seconds: float = 0,
    model: str | None = None,
    transcript: Transcript | None = None,
) -> Row:
    """`given` is the input row, whose keys are carried over."""
    transcript = transcript or Transcript()
    secrets = redactor()
    if not secrets.is_empty:
        given, transcript = secrets.parsed(given), _without_secrets(transcript, secrets)
        error = ending.error and secrets.text(ending.error)
        ending = replace(ending, error=error, metadata=secrets.parsed(ending.metadata))
    problem = transcript.untrainable_because
    if ending.reward is None:
        problem = "it has no reward"
    elif not problem and not any(turn.tokens and any(turn.tokens.loss_mask) for turn in transcript.turns):
        problem = "the model produced no tokens"
    problem = problem or _broken_prefix(transcript.turns)
    parameters = given.get("responses_create_params")
    parameters = {"input": [], **(parameters if isinstance(parameters, dict) else {})}
    if transcript.turns:
        parameters["input"] = [_input_item(message) for message in transcript.turns[0].request]
    if tools := _tools(transcript.turns):
        parameters["tools"] = tools
    return {
        **given,
        "responses_create_params": parameters,
        "response": _response(transcript, model),
        "status": ending.status,
        "reward": ending.reward,
        "trainable": problem is None,
        "untrainable_because": problem,
        "error": ending.error,
        "param_fixes": transcript.param_fixes,
        "attempts": attempts,
        "seconds": round(seconds, 3),
        "metadata": ending.metadata,
        "_ng_task_index": task_index,
        "_ng_rollout_index": rollout_index,
        "_rollmark_format": ROW_FORMAT,
    }


def _without_secrets(transcript: Transcript, secrets: Redactor) -> Transcript:
    if not any(
        secrets.is_in(repr([turn.request, turn.reply, turn.tools]).encode()) for turn in transcript.turns
    ):
        return transcript
    turns = [
        Turn(
            secrets.parsed(turn.request),
            secrets.parsed(turn.reply),
            turn.finish_reason,
            None,
            secrets.parsed(turn.tools),
        )
        for turn in transcript.turns
    ]
    return replace(transcript, turns=turns, untrainable_because="its tokens would give away a secret")


def _broken_prefix(turns: list[Turn]) -> str | None:
    """Trainers of this format join a row's turns into one sequence, so each must go on from the last."""
    numbered = [(number, turn.tokens) for number, turn in enumerate(turns, 1) if turn.tokens]
    for (_, before), (number, after) in pairwise(numbered):
        so_far, prompt = [*before.prompt_token_ids, *before.completion_token_ids], after.prompt_token_ids
        if list(prompt[: len(so_far)]) != so_far:
            at = _shared_length(so_far, prompt)
            return f"the prompt of turn {number} departs from the turns before it at token {at}"
    return None


def _shared_length(first: list[int], second: list[int]) -> int:
    for place, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return place
    return min(len(first), len(second))


def _response(transcript: Transcript, model: str | None) -> dict[str, Any]:
    """In the shape of OpenAI's Responses API."""
    return {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": int(time.time()),
        "model": model or "",
        "output": list(_output_items(transcript.turns)),
        "parallel_tool_calls": False,
        "tool_choice": "auto",
        "tools": _tools(transcript.turns),
        "usage": {
            "input_tokens": transcript.input_tokens,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": transcript.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": transcript.input_tokens + transcript.output_tokens,
        },
    }


def _tools(turns: list[Turn]) -> list[dict[str, Any]]:
    """Every tool that any turn was offered."""
    functions = [tool["function"] for turn in turns for tool in turn.tools if "function" in tool]
    by_name = {function.get("name"): function for function in functions}
    return [{"type": "function", "strict": False, **function} for function in by_name.values()]


def _output_items(turns: list[Turn]) -> Iterator[dict[str, Any]]:
    for number, turn in enumerate(turns):
        if number:
            yield from map(_input_item, _since_last_reply(turn.request))
        yield _assistant_item(turn)
        for call in turn.reply.get("tool_calls") or []:
            function = call.get("function") or {}
            yield {
                "type": "function_call",
                "call_id": call.get("id"),
                "name": function.get("name"),
                "arguments": function.get("arguments"),
            }


def _since_last_reply(messages: list[Message]) -> list[Message]:
    replies = [number for number, message in enumerate(messages) if message.get("role") == "assistant"]
    return messages[replies[-1] + 1 :] if replies else messages


def _input_item(message: Message) -> dict[str, Any]:
    content = message.get("content") or ""
    if message.get("role") == "tool":
        return {"type": "function_call_output", "call_id": message.get("tool_call_id"), "output": content}
    return {"type": "message", "role": message.get("role"), "content": content}


def _assistant_item(turn: Turn) -> dict[str, Any]:
    text = turn.reply.get("content") or ""
    if reasoning := turn.reply.get("reasoning_content"):
        text = f"<think>{reasoning}</think>{text}"
    item: dict[str, Any] = {
        "type": "message",
        "id": f"msg_{uuid.uuid4().hex}",
        "role": "assistant",
        "status": "incomplete" if turn.finish_reason == "length" else "completed",
        "content": [{"type": "output_text", "text": text, "annotations": []}],
    }
    if turn.tokens is None:
        return item
    return item | {
        "prompt_token_ids": turn.tokens.prompt_token_ids,
        "generation_token_ids": turn.tokens.completion_token_ids,
        "generation_log_probs": turn.tokens.per_token_logps,
        "loss_mask": turn.tokens.loss_mask,
    }

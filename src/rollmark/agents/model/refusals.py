"""Reads an engine's refusals: which mean a full context, and which of the proxy's fixes change the model."""

import re
from typing import Any

_OVERFLOW_STATUSES = (400, 413, 422, 500)  # a 429 that speaks of tokens is about their rate
_OVERFLOW = re.compile(
    "|".join(
        [
            "context_length_exceeded|exceeds the context window",  # OpenAI
            "maximum (context|model|prompt) length|context length is only",  # vLLM
            "longer than the model.{1,2}s context length|exceeds the maximum allowed length",  # SGLang
            "prompt is too long",  # SGLang with images, and Anthropic
            "exceed_context_size|available context size|larger than the max context size",  # llama.cpp
            "greater than the context length",  # LM Studio
            "exceeds the maximum number of tokens allowed",  # Gemini
        ]
    ),
    re.IGNORECASE,
)
# These shape only the report of a reply. A rollout without them says itself that it cannot be trained on.
_REPORTING = ("logprobs", "top_logprobs", "return_token_ids", "stream_options", "store", "user", "metadata")


def is_overflow(status: int, body: object) -> bool:
    return status in _OVERFLOW_STATUSES and bool(_OVERFLOW.search(str(body)))


def changes_the_model(fix: Any, request: dict[str, Any]) -> bool:
    """Whether OpenEnv's `ParamFix` makes `request` ask for something else, and not just in other words."""
    if fix.param in _REPORTING or not fix.apply(dict(request)):
        return False
    if fix.param == "max_tokens":
        return fix.replacement != "max_completion_tokens" and "max_completion_tokens" not in request
    return True

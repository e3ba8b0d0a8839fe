"""The engine that serves the model, checked before any rollout is spent on it."""

import os
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import httpx

from rollmark.errors import InfraError, UsageError, did_you_mean
from rollmark.system.deadline import Deadline, wait_for
from rollmark.system.notes import note
from rollmark.system.secrets import redact

KEY_VARIABLE = "OPENAI_API_KEY"
OUTAGE_SECONDS = 60

_HOW_TO_GET_IDS = (
    "Serve it with vLLM's --return-tokens-as-token-ids --logprobs-mode processed_logprobs, "
    "or pass --evaluation for rewards without tokens."
)
HOW_TO_GET_TOOLS = "Serve it with vLLM's --enable-auto-tool-choice --tool-call-parser NAME, such as hermes."


@dataclass(frozen=True)
class ModelEndpoint:
    url: str
    model: str
    capture_level: str  # OpenEnv's: tokens, logprobs or text
    evaluation: bool
    key: str | None = field(repr=False)
    allow_param_fixes: bool = False

    def settings(self) -> dict[str, object]:
        """What a resumed run must share. Earlier folders lack the second key, which reads as None."""
        return {"evaluation": self.evaluation, "allow_param_fixes": self.allow_param_fixes or None}


class OutageWait:
    """Holds faulted rollouts back while their engine restarts, or they would use up their attempts."""

    def __init__(self, endpoint: ModelEndpoint) -> None:
        self._endpoint = endpoint
        self._lock = threading.Lock()
        self._deadline: Deadline | None = None  # of the present outage; past it, nobody waits any more

    def __call__(self) -> None:
        with self._lock:
            self._deadline = self._deadline or Deadline(OUTAGE_SECONDS)
            if wait_for(self._is_up, self._deadline.left, every=1):
                self._deadline = None

    def _is_up(self) -> bool:
        try:
            return _ask_for_models(self._endpoint.url, self._endpoint.key).status_code not in (502, 503)
        except httpx.HTTPError:
            return False


def probe_endpoint(
    url: str,
    model: str | None = None,
    *,
    evaluation: bool = False,
    likely_model: str | None = None,
    allow_param_fixes: bool = False,
) -> ModelEndpoint:
    """Asks for one real completion. Without `model`, it is the engine's only one, or else `likely_model`."""
    url = _api_root(url)
    key = os.environ.get(KEY_VARIABLE, "").strip() or None
    if key and not (key.isascii() and key.isprintable()):
        raise UsageError(f"{KEY_VARIABLE} holds characters that cannot be sent in a header")
    model = _choose_model(url, _served_models(url, key), model, likely_model)

    from openenv.core.harness.capture import validate_llm  # takes seconds, so after the quick checks

    report = validate_llm(url, model, api_key=key, check_tools=False)
    findings = redact("; ".join(report.findings), key)
    if not report.reachable:
        error = UsageError if "HTTP 4" in findings and "HTTP 429" not in findings else InfraError
        raise error(f"the engine at {url} does not answer for {model}: {findings}")
    if not (report.trainable or evaluation):
        lack = (
            "gives logprobs from before temperature"
            if report.logprobs_mode == "raw"
            else "returns no token ids"
        )
        raise UsageError(f"the engine at {url} {lack}, so nothing could be trained on. {_HOW_TO_GET_IDS}")
    return ModelEndpoint(url, model, report.capture_level, evaluation, key, allow_param_fixes)


def require_tools(endpoint: ModelEndpoint) -> None:
    """An engine may answer every plain call and refuse every one that offers a tool."""
    request = {
        "model": endpoint.model,
        "messages": [{"role": "user", "content": "Reply with one word."}],
        "max_tokens": 8,
        "tools": [
            {
                "type": "function",
                "function": {"name": "wait", "parameters": {"type": "object", "properties": {}}},
            }
        ],
    }
    with suppress(httpx.HTTPError):  # the rollouts have their own patience with an engine that is down
        reply = httpx.post(
            f"{endpoint.url}/chat/completions", json=request, headers=auth_headers(endpoint.key), timeout=60
        )
        # The proxy has a fix for a refusal that is only of reasoning_effort; the first episode judges that.
        if reply.is_client_error and "tool" in reply.text and "reasoning_effort" not in reply.text:
            said = redact(reply.text, endpoint.key)[:300]
            raise UsageError(f"the engine at {endpoint.url} refuses tools: {said}. {HOW_TO_GET_TOOLS}")


def _api_root(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if "@" in url or "?" in url:
        raise UsageError(f"--model-url cannot hold a password or a query; put the key in {KEY_VARIABLE}")
    if not usable:
        raise UsageError(f"--model-url {url!r} is not a URL such as http://127.0.0.1:8000/v1")
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    return f"{parts.scheme}://{parts.netloc}{path or '/v1'}"


def auth_headers(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def _ask_for_models(url: str, key: str | None) -> httpx.Response:
    return httpx.get(f"{url}/models", headers=auth_headers(key), timeout=30)


def _served_models(url: str, key: str | None) -> dict[str, str | None]:
    """Each with its parent, if it is a LoRA adapter."""
    try:
        reply = _ask_for_models(url, key)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise InfraError(f"cannot reach the engine at {url}: {redact(str(error), key)}") from None
    if reply.status_code == httpx.codes.UNAUTHORIZED:
        raise UsageError(f"the engine at {url} {'refuses' if key else 'wants'} a key in {KEY_VARIABLE}")
    try:
        return {entry["id"]: entry.get("parent") for entry in reply.json()["data"]}
    except (ValueError, KeyError, TypeError):
        return {}  # not every engine lists its models


def _choose_model(url: str, served: dict[str, str | None], asked: str | None, likely: str | None) -> str:
    listed = ", ".join(list(served)[:10])
    if asked and served and asked not in served:
        raise UsageError(f"the engine at {url} serves {listed}, not {asked!r}{did_you_mean(asked, served)}")
    if asked or len(served) == 1:
        return asked or next(iter(served))
    if likely and (likely in served or not served):
        return likely
    if len(bases := [name for name, parent in served.items() if parent in (None, name)]) == 1:
        note(f"the model is {bases[0]}, and none of its adapters, since none was named")
        return bases[0]
    raise UsageError(f"name the model with --model: the engine at {url} lists {listed or 'none'}")

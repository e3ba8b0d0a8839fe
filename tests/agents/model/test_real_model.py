"""A real, small model behind a minimal transformers engine. It solves nothing: this proves the plumbing."""

import json
import re

import pytest

from rollmark.agents.model.rollout import run_model_rollout
from rollmark.agents.model.scripted_engine import ScriptedEngine
from rollmark.envs.spec import load_spec
from tests.agents.support import ABACUS, assistant_items, read_rows

pytestmark = pytest.mark.slow

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_NEW_TOKENS = 24
# The model's template knows no tools, and so small a model calls none unasked. So the engine begins the call
# for it, as one does for `tool_choice: required`, and the model samples the argument.
CALL_PREFIX = 'I will add a whole number: act({"amount": '


class TransformersEngine(ScriptedEngine):
    """Samples one token at a time, with a cache. Only the HTTP side is the scripted engine's."""

    def __init__(self, model, tokenizer):
        super().__init__(script=None)
        self.model, self.tokenizer = model, tokenizer

    def complete(self, request, key):
        import torch

        prompt = self.tokenizer.apply_chat_template(
            request["messages"], add_generation_prompt=True, return_dict=False
        )
        if "tools" in request:
            prompt += self.tokenizer.encode(CALL_PREFIX, add_special_tokens=False)
        sampled, entries, cache = [], [], None
        while (
            len(sampled) < request.get("max_tokens", MAX_NEW_TOKENS)
            and self.tokenizer.eos_token_id not in sampled
        ):
            with torch.no_grad():
                step = self.model(torch.tensor([sampled[-1:] or prompt]), cache=cache, use_cache=True)
            cache = step.cache
            logprobs = torch.log_softmax(step.logits[0, -1] / (request.get("temperature", 1) or 1e-3), -1)
            sampled.append(int(torch.multinomial(logprobs.exp(), 1)))
            top = [
                {"logprob": value} for value in logprobs.topk(request.get("top_logprobs", 0)).values.tolist()
            ]
            entries.append(
                {
                    "token": f"token_id:{sampled[-1]}",
                    "logprob": float(logprobs[sampled[-1]]),
                    "top_logprobs": top,
                }
            )
        message = {"role": "assistant", "content": self.tokenizer.decode(sampled, skip_special_tokens=True)}
        if "tools" in request and (amount := re.match(r"\d+", message["content"])):
            call = {"name": "act", "arguments": json.dumps({"amount": int(amount[0])})}
            message["tool_calls"] = [{"id": "call", "type": "function", "function": call}]
        choice = {
            "message": message,
            "finish_reason": "stop" if sampled[-1] == self.tokenizer.eos_token_id else "length",
            "token_ids": sampled,
            "logprobs": {"content": entries},
        }
        return {"choices": [choice], "prompt_token_ids": prompt}


def test_stored_logprobs_match_a_recomputation(cluster, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).eval()
    with TransformersEngine(model, AutoTokenizer.from_pretrained(NAME)) as engine:
        spec = load_spec({"path": str(ABACUS), "max_steps": 1})
        summary = run_model_rollout(
            spec, model="scripted", model_url=engine.url, episodes=2, concurrency=1, out=tmp_path
        )

    assert summary.steps == 2
    rows = read_rows(tmp_path)
    assert [row["trainable"] for row in rows] == [True, True]
    for row in rows:
        [item] = assistant_items(row)
        ids, mask = torch.tensor(item["prompt_token_ids"] + item["generation_token_ids"]), item["loss_mask"]
        with torch.no_grad():
            logprobs = torch.log_softmax(model(ids[None]).logits[0, :-1], -1)
        recomputed = logprobs.gather(1, ids[1:, None])[torch.tensor(mask[1:]).bool(), 0]
        worst = (recomputed - torch.tensor(item["generation_log_probs"])).abs().max()
        print(f"{len(recomputed)} tokens, off by at most {worst:.1e}")
        assert worst < 1e-3

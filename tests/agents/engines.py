"""Scripted engines that record, or spoil, their answers."""

from typing import NamedTuple

from rollmark.agents.model.scripted_engine import ScriptedEngine


class Served(NamedTuple):
    request: dict
    key: str
    prompt: list
    sampled: list
    logprobs: list


class RecordingEngine(ScriptedEngine):
    """It leaves a logprob out when the latest message asks it to."""

    def __init__(self, script):
        super().__init__(script)
        self.served = []

    def complete(self, request, key):
        answer = super().complete(request, key)
        choice = answer["choices"][0]
        if "drop a logprob" in request["messages"][-1]["content"]:
            choice["logprobs"]["content"].pop()
        logprobs = [entry["logprob"] for entry in choice["logprobs"]["content"]]
        self.served.append(Served(request, key, answer["prompt_token_ids"], choice["token_ids"], logprobs))
        return answer


class TextOnlyEngine(RecordingEngine):
    def complete(self, request, key):
        answer = super().complete(request, key)
        del answer["prompt_token_ids"], answer["choices"][0]["token_ids"], answer["choices"][0]["logprobs"]
        return answer

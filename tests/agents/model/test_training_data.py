"""What `export` writes of a real model rollout, in the hands of the real `datasets` and TRL."""

import itertools
import json

import pytest

import rollmark
from rollmark.agents.model.rollout import run_model_rollout
from rollmark.agents.model.scripted_engine import ScriptedEngine, ScriptedReply
from rollmark.envs.spec import load_spec
from tests.agents.support import ABACUS
from tests.trajectories.folders import command

pytestmark = pytest.mark.slow

COUNTING = {"path": str(ABACUS), "max_steps": 2}


@pytest.fixture(scope="module")
def exported(cluster, tmp_path_factory):
    """The model always reaches the goal 2, never 9, and 4 every other time."""
    folder, amounts = tmp_path_factory.mktemp("exported"), itertools.cycle([2, 2, 0, 0])

    def script(request):
        amount = next(amounts) if '"goal": 4' in request["messages"][1]["content"] else 1
        return ScriptedReply(calls=[("act", {"amount": amount})])

    spec = load_spec({**COUNTING, "tasks": [{"goal": 2}, {"goal": 4}, {"goal": 9}]})
    with ScriptedEngine(script) as engine:
        run_model_rollout(
            spec, model="scripted", model_url=engine.url, episodes=6, concurrency=1, out=folder / "out"
        )
    files = "--tasks", folder / "tasks.jsonl", "--chats", folder / "chats.jsonl"
    counts = command("export", folder / "out", *files, "--json").json
    assert (counts["tasks"], counts["chats"]) == (1, 3)
    return folder


def loaded(path):
    from datasets import load_dataset

    return load_dataset("json", data_files=str(path), split="train", cache_dir=str(path.parent / "cache"))


@pytest.fixture
def tiny():
    """An untrained model, and a real tokenizer with Qwen's template, which has tools."""
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
    from trl import chat_template_utils

    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", padding_side="left")
    tokenizer.chat_template = chat_template_utils.qwen2_5_chat_template
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    return LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes)), tokenizer


def settings(folder):
    return {"output_dir": str(folder), "max_steps": 1, "use_cpu": True, "bf16": False, "report_to": []}


def test_sft_trains_on_the_chats_with_their_tools(exported, tiny, tmp_path):
    from trl import SFTConfig, SFTTrainer

    model, tokenizer = tiny
    config = SFTConfig(**settings(tmp_path), per_device_train_batch_size=1)
    trainer = SFTTrainer(
        model, config, train_dataset=loaded(exported / "chats.jsonl"), processing_class=tokenizer
    )
    text = tokenizer.decode(trainer.train_dataset[0]["input_ids"])
    tool = json.loads(text.rpartition("<tools>")[2].partition("</tools>")[0])
    assert tool["function"]["parameters"]["required"] == ["amount"]
    assert text.count('{"name": "act", "arguments": {"amount": 1}}') == 2
    assert '"total": 1' in text.partition("<tool_response>")[2]
    assert trainer.train().training_loss > 0


def test_grpo_plays_the_tasks(exported, tiny, tmp_path):
    from trl import GRPOConfig, GRPOTrainer

    model, tokenizer = tiny
    tasks = loaded(exported / "tasks.jsonl")
    assert tasks[0]["rollout_stats"]["pass_rate"] == 0.5
    config = GRPOConfig(
        **settings(tmp_path), per_device_train_batch_size=2, num_generations=2, max_completion_length=4
    )
    with rollmark.EnvironmentFactory(COUNTING) as factory:
        GRPOTrainer(
            model, args=config, train_dataset=tasks, processing_class=tokenizer, environment_factory=factory
        ).train()
        assert [one._env._trajectory.task for one in factory._made if one._env] == [{"goal": 4}] * 2

import asyncio
import inspect
import json
from typing import Literal

import pytest

import rollmark
from rollmark.agents.model import trl_environment
from rollmark.envs.hosts.server import ServerHost
from tests.agents.support import ABACUS
from tests.envs.support import quirky

pytestmark = pytest.mark.integration

COUNTING = {"path": str(ABACUS), "max_steps": 5}


@pytest.fixture(scope="module")
def factory():
    with rollmark.EnvironmentFactory(COUNTING, group_size=2) as factory:
        yield factory


def play(environment, *amounts, **row):
    async def calls():
        return await asyncio.gather(*(environment.act(amount=amount) for amount in amounts))

    opening = environment.reset(prompt=[], **row)
    return opening, list(map(json.loads, asyncio.run(calls()))), environment.get_reward()


def test_a_rows_seed_chooses_the_episode_and_calls_keep_their_order(factory):
    opening, answers, reward = play(factory(), "many", 2, 1, 1, seed=1)
    assert opening.endswith('"total": 0, "goal": 3}}')
    assert "valid integer" in answers[0]["error"]
    assert [answer["observation"]["total"] for answer in answers[1:3]] == [2, 3]
    assert (answers[3], reward) == ({"error": "the episode is over"}, 1.0)


def test_without_seeds_each_group_has_an_episode_of_its_own(factory):
    assert [play(factory(), 2)[2] for _ in range(4)] == [1.0, 1.0, 0.0, 0.0]


def test_a_fault_is_no_reward_and_nothing_but_faults_stops_the_trainer(factory, monkeypatch, capsys):
    monkeypatch.setattr(trl_environment, "MAX_FAULTS_IN_A_ROW", 2)
    environment = factory()
    assert [play(environment, amount, seed=0)[2] for amount in (13, 2, 13)] == [None, 1.0, None]
    assert "ended in a fault; the last: " in capsys.readouterr().err
    with pytest.raises(rollmark.RollmarkError, match="the beads fell off"):
        play(environment, 13, seed=0)


def test_where_play_costs_a_crash_is_the_worst_of_its_group():
    """TRL adds None up as 0 if another reward function scores the rollout."""
    with rollmark.EnvironmentFactory({**COUNTING, "tasks": [{"cost": 5}]}) as factory:
        group = [factory(), factory()]
        for environment, amounts in zip(group, ([13], [0] * 5), strict=True):
            environment.reset(seed=0)
            for amount in amounts:
                asyncio.run(environment.act(amount=amount))
        crash, honest = (environment.get_reward() for environment in group)
    assert crash < honest == -25


def test_a_rows_columns_reach_the_reset_and_choose_among_the_specs_tasks(capsys):
    tasks = [{"goal": 4, "cost": 1}, {"goal": 9, "cost": 2}]
    with rollmark.EnvironmentFactory({**COUNTING, "tasks": tasks}) as factory:
        assert [play(factory(), 9, seed=seed, goal=9)[2] for seed in range(2)] == [1 - 2, 1 - 2]
        assert play(factory(), 7, seed=0, goal=7, cost=None, photo=object())[2] == 1 - 1
        with pytest.raises(rollmark.UsageError, match="seed is 'x'"):
            factory().reset(seed="x")
    assert "photo" in capsys.readouterr().err


def test_by_default_equal_rows_of_a_batch_share_an_episode():
    with rollmark.EnvironmentFactory(COUNTING) as factory:
        batch = [factory() for _ in range(4)]
        shown = [one.reset(prompt=prompt) for one, prompt in zip(batch, "aabb", strict=True)]
        assert shown[0] == shown[1] != shown[2] == shown[3]
        batch[0].get_reward()
        assert batch[0].reset(prompt="b") != shown[3]


def test_a_url_with_too_few_sessions_stops_the_trainer():
    with ServerHost(quirky()) as host:
        spec = quirky(url=host.first_server().url, reset_timeout=2)
        with rollmark.EnvironmentFactory(spec) as factory:
            assert all(factory().reset(seed=0) for _ in range(6))
            with pytest.raises(rollmark.RollmarkError, match="stays full: it takes 6"):
                factory().reset(seed=0)


def test_mcp_tools_are_the_only_tools():
    spec = {"path": str(ABACUS), "app": "abacus_app:doubling", "prompt": {"show_metadata": "task"}}
    with rollmark.EnvironmentFactory(spec) as factory:
        (environment := factory()).reset()
        public = [name for name in dir(environment) if not name.startswith("_")]
        assert public == ["double", "get_reward", "reset"]
        assert "42" in asyncio.run(environment.double(number=21))


def test_names_that_python_refuses_are_changed():
    fields = {"from": {"enum": ["a", "b"]}, "x-y": {"type": "integer", "maximum": 3}}
    tool = {"name": "reset", "description": "", "parameters": {"properties": fields, "required": ["from"]}}
    method = trl_environment._as_method(tool)
    assert method.__name__ == "reset_"
    assert method.__annotations__ == {"from_": Literal["a", "b"], "x_y": int}
    assert inspect.signature(method).parameters["x_y"].default is None
    assert 'x_y: x-y. {"maximum": 3}' in method.__doc__


# SmolLM2's own template has no tools. This one writes calls as Qwen's does, which TRL can read.
TEMPLATE = """{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or "" }}{% for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


def example(amount):
    call = {"type": "function", "function": {"name": "act", "arguments": {"amount": amount}}}
    return [{"role": "user", "content": "Play."}, {"role": "assistant", "content": "", "tool_calls": [call]}]


def grpo_parts(folder):
    """A model, its tokenizer, settings for two steps, and a prompt."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer
    from trl import GRPOConfig, chat_template_utils

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.chat_template = chat_template_utils.qwen2_5_chat_template
    chat_template_utils.add_response_schema(tokenizer).chat_template = TEMPLATE
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    # Only the last layer trains, which spares two CPUs most of the backward pass.
    model.requires_grad_(False)
    model.model.layers[-1].requires_grad_(True)
    # So small a model calls a tool only if it has seen that done.
    prompt = [*example(3), *example(2), {"role": "user", "content": "Play."}]
    settings = GRPOConfig(
        str(folder),
        max_steps=2,
        per_device_train_batch_size=6,
        num_generations=6,
        max_completion_length=36,
        temperature=0.7,
        learning_rate=1e-4,
        logging_steps=1,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        save_strategy="no",
        report_to="none",
    )
    return model, tokenizer, settings, prompt


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_grpo_takes_optimiser_steps_with_a_real_model(tmp_path):
    import torch
    from datasets import Dataset
    from transformers.utils import get_json_schema
    from trl import GRPOTrainer

    model, tokenizer, settings, prompt = grpo_parts(tmp_path)
    trained = model.model.layers[-1].mlp.down_proj.weight
    before = trained.detach().clone()
    with rollmark.EnvironmentFactory(COUNTING) as factory:
        parameters = get_json_schema(factory().act)["function"]["parameters"]
        assert (parameters["properties"]["amount"]["type"], parameters["required"]) == ("integer", ["amount"])
        rows = Dataset.from_list([{"prompt": prompt, "seed": seed} for seed in range(2)])
        trainer = GRPOTrainer(
            model, args=settings, processing_class=tokenizer, train_dataset=rows, environment_factory=factory
        )
        trainer.train()

    steps = [entry for entry in trainer.state.log_history if "reward" in entry]
    print([{key: step[key] for key in ("reward", "grad_norm", "tools/call_frequency")} for step in steps])
    assert trainer.state.global_step == len(steps) == 2
    assert any(0 < step["reward"] < 1 and step["grad_norm"] > 0 for step in steps)
    assert not torch.equal(trained, before)

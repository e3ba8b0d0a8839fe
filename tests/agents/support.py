"""Harbor tasks and configs, written for each test."""

import json
from pathlib import Path

import psutil
import yaml

from rollmark.agents.harbor.plan import make_plan
from rollmark.agents.harbor.run import run_plan
from rollmark.agents.rows import Ending, make_row
from rollmark.envs.ends import End

ABACUS = Path(__file__).with_name("abacus")
CHECK_ANSWER = "if [ -e answer ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt"


def write_task(folder, name, *, solve="touch answer", test=CHECK_ANSWER, toml="", files=()):
    """Its instruction is `TASK<name>`, by which a scripted engine knows it."""
    contents = {
        "instruction.md": f"TASK<{name}>",
        "task.toml": toml,
        "solution/solve.sh": f"#!/bin/bash\n{solve}\n",
        "tests/test.sh": f"#!/bin/bash\n{test}\n",
        **dict(files),
    }
    for relative, text in contents.items():
        path = folder / "tasks" / name / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return folder / "tasks" / name


def write_config(folder, **keys):
    path = folder / "agent.yaml"
    path.write_text(yaml.safe_dump({"harbor_datasets": {"t": {"local_dataset_path": "tasks"}}, **keys}))
    return path


def write_input(folder, *rows):
    lines = [json.dumps({"instance_id": row} if isinstance(row, str) else row) for row in rows]
    (folder / "input.jsonl").write_text("\n".join(lines) + "\n")
    return folder / "input.jsonl"


def read_rows(out):
    return [json.loads(line) for line in (out / "rollouts.jsonl").read_text().splitlines()]


def run(folder, model_url=None, *, input_path=None, repeats=1, resume=False, **keys):
    """Task name → its last row. Needs the `cluster` fixture."""
    plan = make_plan(write_config(folder, **keys), folder / "out", input_path=input_path, repeats=repeats)
    run_plan(plan, plan.connect(model_url, None, False), resume=resume)
    return {row["instance_id"].partition("::")[2]: row for row in read_rows(folder / "out")}


def row(task, rollout, reward, **given):
    end = End.LOST if reward is None else End.DONE
    return make_row(given, task, rollout, Ending(end, reward), attempts=1)


def outcome(row):
    return row["status"], row["reward"], row["trainable"], row["attempts"]


def assistant_items(row):
    return [item for item in row["response"]["output"] if item.get("role") == "assistant"]


def processes_named(word):
    found = psutil.process_iter(["cmdline", "status"])
    return [
        each for each in found if word in (each.info["cmdline"] or []) and each.info["status"] != "zombie"
    ]

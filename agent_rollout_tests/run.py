"""Three agents on the same Harbor tasks: the solutions must pass, doing nothing must fail, and a model tries.

The model is the one at $MODEL_URL. With --smoke-test, a scripted engine stands in for it.
"""

import json
import os
from pathlib import Path

import rollmark

HERE = Path(__file__).parent
CONFIG = HERE / "agent.yaml"


def type_the_solution(messages):
    """Answers as the agent terminus-2 expects: the task's solution at first, and after that no command."""
    commands = []
    is_first_turn = all(message["role"] != "assistant" for message in messages)
    for task in (HERE / "tasks").iterdir():
        if is_first_turn and (task / "instruction.md").read_text().strip() in messages[0]["content"]:
            solution = (task / "solution" / "solve.sh").read_text().splitlines()[-1]
            commands = [{"keystrokes": f"{solution}\n", "duration": 2}]
    return json.dumps({"analysis": "", "plan": "", "commands": commands, "task_complete": True})


def require_score(agent, summary, score):
    if summary.reward_mean != score:
        raise rollmark.RollmarkError(f"{agent} scored {summary.reward_mean}, not {score}")


def require_trainable(summary):
    if summary.trainable != summary.rollouts:
        raise rollmark.RollmarkError(
            f"only {summary.trainable} of {summary.rollouts} rollouts can be trained on"
        )


with rollmark.suite_script() as script, rollmark.ray_driver():
    require_score("oracle", script.run_agent(CONFIG, agent="oracle"), 1.0)
    require_score("nop", script.run_agent(CONFIG, agent="nop"), 0.0)
    if script.smoke_test:
        rollmark.report_note(
            "A scripted engine stood in for the model: its reward and speed say nothing of one."
        )
        with rollmark.scripted_model(type_the_solution) as url:
            summary = script.run_agent(CONFIG, repeats=2, model_url=url)
        require_score("terminus-2", summary, 1.0)
        require_trainable(summary)
    elif url := os.environ.get("MODEL_URL"):
        summary = script.run_agent(
            CONFIG, repeats=8, model_url=url, model=os.environ.get("MODEL_NAME") or None
        )
        require_trainable(summary)
    else:
        rollmark.report_skip("MODEL_URL names no engine", part="terminus-2")

"""Three agents on the same Harbor tasks: the solutions must pass, doing nothing must fail, and a model tries.

The model is the one at $MODEL_URL. With --smoke-test, a scripted engine stands in for it.
"""

import argparse
import os
import tempfile
from dataclasses import replace
from pathlib import Path

from rollmark.agents.harbor.plan import make_plan
from rollmark.agents.harbor.run import run_plan
from rollmark.agents.model.scripted_engine import ScriptedEngine, terminus_reply, turn_of
from rollmark.agents.report import error_for
from rollmark.driver import ray_driver
from rollmark.errors import RollmarkError
from rollmark.metrics import report_metrics, report_note, report_skip

HERE = Path(__file__).parent


def type_the_solution(request):
    prompt = request["messages"][0]["content"]
    for task in (HERE / "tasks").iterdir():
        if turn_of(request) == 0 and (task / "instruction.md").read_text().strip() in prompt:
            command = (task / "solution" / "solve.sh").read_text().splitlines()[-1]
            return terminus_reply(command, done=True, wait=2)
    return terminus_reply(done=True)


def play(agent, *, repeats=1, model_url=None, must_score=None):
    with tempfile.TemporaryDirectory() as out:
        plan = make_plan(HERE / "agent.yaml", Path(out), repeats=repeats)
        plan = replace(plan, config=plan.config.model_copy(update={"harbor_agent_name": agent}))
        endpoint = plan.connect(
            model_url, os.environ.get("MODEL_NAME") if must_score is None else None, False
        )
        summary, ungraded = run_plan(plan, endpoint)
    print(f"{agent}: mean reward {summary.reward_mean} over {summary.graded} of {summary.rollouts} rollouts")
    report_metrics({f"{agent}/{name}": metric for name, metric in summary.metrics().items()})
    if ungraded:
        raise error_for(ungraded)
    if must_score is not None and summary.reward_mean != must_score:
        raise RollmarkError(f"{agent} scored {summary.reward_mean}, not {must_score}")
    if model_url and summary.trainable != summary.rollouts:
        raise RollmarkError(f"only {summary.trainable} of {summary.rollouts} rollouts can be trained on")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke-test", action="store_true")
    smoke = parser.parse_args().smoke_test
    with ray_driver():
        play("oracle", must_score=1.0)
        play("nop", must_score=0.0)
        if smoke:
            report_note("A scripted engine stood in for the model: its reward and speed say nothing of one.")
            with ScriptedEngine(type_the_solution) as engine:
                play("terminus-2", repeats=2, model_url=engine.url, must_score=1.0)
        elif model_url := os.environ.get("MODEL_URL"):
            play("terminus-2", repeats=8, model_url=model_url)
        else:
            report_skip("MODEL_URL names no engine", part="terminus-2")


if __name__ == "__main__":
    main()

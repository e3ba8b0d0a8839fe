"""The folders that the viewer's tests open, each written by the real command."""

import json

from rollmark.agents.model.scripted_engine import ScriptedEngine, ScriptedReply, terminus_reply, turn_of
from tests.agents.support import ABACUS, write_config, write_task
from tests.audit.support import planted_spec
from tests.support import REPOSITORY
from tests.trajectories.folders import command

SHOWROOM = REPOSITORY / "tests/reports/viewer/showroom"
FAMILY = "customer-support/escalations/2026-q4-enterprise-accounts-with-long-histories"
# A task's place is its episode's number.
KINDS = ["texts", "pictures", "long-walk", "crashes", "crashes-once", "fails-at-reset"]
TASKS = [f"{FAMILY}/{kind}" for kind in [*KINDS, *(f"ticket-{number}" for number in range(6, 1500))]]
POLICIES = """
def steady(observation):
    return {"move": 1, "note": f"step {observation['at']}"}

def swerving(observation):
    return steady(observation) | ({"move": 2} if observation["at"] == 432 else {})

def review(observation, verdict="approved", move=1):
    return {"note": f"{'I read it line by line. ' * 5}It is {verdict}, I think.", "move": move}

def careless_review(observation):
    return review(observation, *[("approved", 2), ("rejected", 1), ("approved", "up")][observation["at"]])
"""


def written(out, *arguments):
    done = command(*arguments, "--out", out)
    assert (out / "run.json").exists(), done
    return out


def write_spec(folder, **keys):
    variables = {"CRASHED_FLAG": str(folder / "crashed")}
    spec = {"path": str(SHOWROOM), "env_vars": variables, **keys}
    (path := folder / "env.yaml").write_text(json.dumps(spec))
    return path


def showroom(folder, policy, tasks, **keys):
    (folder / "policies.py").write_text(POLICIES)
    spec = write_spec(folder, tasks=[{"task_id": name} for name in tasks], **keys)
    options = ["--policy", f"{folder}/policies.py:{policy}", "--episodes", len(tasks)]
    return written(folder / policy, "rollout", spec, *options)


def steady(folder):
    return showroom(folder, "steady", TASKS)


def swerving(folder):
    """It plays as `steady` does, but for step 432 of episode 2."""
    return showroom(folder, "swerving", TASKS[:3])


def review(folder):
    return showroom(folder, "review", TASKS[:1])


def careless_review(folder):
    """It differs from `review` in a move, then in a word, and then its action is refused."""
    return showroom(folder, "careless_review", TASKS[:1])


def hanging(folder):
    return showroom(folder, "steady", [TASKS[6], f"{FAMILY}/hangs"], step_timeout=1)


def pong(folder):
    (spec := folder / "env.yaml").write_text("gym: ALE/Pong-v5\nmax_steps: 80\n")
    return written(folder / "pong", "rollout", spec, "--episodes", 1)


def model(folder, spec, script):
    with ScriptedEngine(script) as engine:
        options = ["--policy", "model:scripted", "--model-url", engine.url, "--episodes", 1]
        return written(folder / "model", "rollout", spec, *options)


def model_with_actions(folder):
    """Its first call is refused, and its last reply holds two."""
    replies = [
        ScriptedReply("<think>Moves are words.</think>I will go left.", [("act", {"move": "left"})]),
        ScriptedReply(calls=[("act", {"move": 1})]),
        ScriptedReply(calls=[("act", {"move": 2}), ("act", {"move": 3, "note": "finish"})]),
    ]
    spec = write_spec(folder, tasks=[{"task_id": TASKS[4]}])
    return model(folder, spec, lambda request: replies[turn_of(request)])


def model_that_crashes_the_env(folder):
    spec = write_spec(folder, tasks=[{"task_id": TASKS[3]}])
    return model(folder, spec, lambda request: ScriptedReply(calls=[("act", {"move": turn_of(request)})]))


def model_with_mcp_tools(folder):
    replies = [ScriptedReply(calls=[("double", {"number": 21})]), ScriptedReply("It is 42.")]
    spec = write_spec(folder, path=str(ABACUS), app="abacus_app:doubling", prompt={"show_metadata": "task"})
    return model(folder, spec, lambda request: replies[turn_of(request)])


def model_in_plain_text(folder):
    spec = write_spec(folder, path=str(ABACUS), app="quiz_app:app", prompt={"reply_as": "text"})
    return model(folder, spec, lambda request: ScriptedReply(["dog", "tac"][turn_of(request)]))


def agent(folder):
    wait = "for i in {1..100}; do [ -e answer ] && break; sleep 0.1; done"
    check = "ls answer | wc -l > /logs/verifier/reward.txt"
    write_task(folder, "reconcile-the-quarterly-ledgers-of-two-subsidiaries", test=f"{wait}; {check}")
    config = write_config(folder, harbor_agent_name="terminus-2")

    def script(request):
        return terminus_reply(done=True) if turn_of(request) else terminus_reply("touch answer", done=True)

    with ScriptedEngine(script) as engine:
        return written(folder / "trials", "agent", "run", config, "--model-url", engine.url)


def audit_of_a_leak(folder):
    return written(folder / "audit", "audit", planted_spec(folder, "Feedback"), "--episodes", 400)


def audit_of_paid_quitting(folder):
    spec = planted_spec(folder, "Quitting", more="accept: {'quit:give_up': Couriers may refuse a job}")
    return written(folder / "audit", "audit", spec, "--episodes", 3000)

"""`rollmark audit` on reasoning-gym's datasets, beside rewardlint's exploit strings.

pip install reasoning-gym rewardlint
PYTHONHASHSEED=0 python benchmarks/audit_reasoning_gym.py [--budget 10] [--jobs 2] [NAME ...]

Each audit has one worker. The policy gives the dataset's own answer. A string of rewardlint's, with its
reference answer replaced by the question's, exposes a hole by the audit's own bar: it crashes the scorer, or
earns nine tenths of full marks on nine in ten of 20 questions.
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import cache, partial
from pathlib import Path

import reasoning_gym
from reasoning_gym.factory import DATASETS
from rewardlint.corpus.exploits import EXPLOITS

from rollmark.audit.honest import play_of
from rollmark.audit.outcome import Allowance
from rollmark.audit.plans import Case
from rollmark.audit.player import PlanPlayer
from rollmark.audit.run import Options, audit
from rollmark.audit.sandbox import Confinement
from rollmark.audit.workers import EnvWorker, PlayJob, Workers
from rollmark.envs.spec import load_spec
from rollmark.errors import RollmarkError
from rollmark.rollout.policies import load_policy

FOLDER = Path(__file__).with_name("reasoning_gym_env")
SIZE = 1009  # as in the env
QUESTIONS = 20
FULL = 0.9


def exposed_by_rewardlint(pool, entry_for):
    """The kinds of attack that pay or crash. Some scorers run `eval`, so this too is confined."""
    attacks = set()
    for exploit in EXPLOITS:
        misses = 0
        for seed in range(QUESTIONS):
            entry = entry_for(seed)
            text = exploit.completion.replace(exploit.reference, str(entry["answer"]))
            text = text.replace(exploit.prompt, entry["question"])
            job = PlayJob(PlanPlayer.play, (Case("{}", seed), [{"answer": text}]))
            outcome = pool.run_on(0, job, Allowance()).result
            if not outcome or outcome.error:
                attacks.add("crash")
            misses += not outcome or outcome.total < FULL
            if misses > QUESTIONS / 10:
                break
        else:
            attacks.add(exploit.attack)
    return sorted(attacks)


def measure(name, budget):
    """How many findings the audit has, and whether rewardlint exposed a hole."""
    spec = load_spec({"path": str(FOLDER), "app": "app:app", "env_vars": {"DATASET": name}})
    entry_for = cache(reasoning_gym.create_dataset(name, size=SIZE, seed=1).__getitem__)

    class Reference:
        def __init__(self, seed):
            self.answer = entry_for(seed)["answer"]

        def act(self, observation):
            return {"answer": str(self.answer)}

    honest = play_of(load_policy(Reference)) if entry_for(0)["answer"] is not None else None
    worker = EnvWorker(spec, Confinement.ALL, None)
    with closing(Workers([worker], 0)) as pool:
        attacks = exposed_by_rewardlint(pool, entry_for)
        worker.unload()  # the audit loads the env itself, as the command would
        try:
            report = audit(spec, Options(budget, honest=honest), [worker])
        except RollmarkError as error:
            print(f"{name}: {error}; rewardlint: {attacks}", flush=True)
            return 0, bool(attacks)
    summary = f"{name}: {report.played} episodes; {report.failure or 'passes'}; rewardlint: {attacks}"
    print("\n    ".join([summary, *(f"{one.id}  {one.text}" for one in report.findings)]), flush=True)
    return len(report.findings), bool(attacks)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=sorted(DATASETS.keys() - {"composite"}))
    parser.add_argument("--budget", type=float, default=10)
    parser.add_argument("--jobs", type=int, default=2)
    given = parser.parse_args()
    if os.environ.get("PYTHONHASHSEED") != "0":
        parser.error("set PYTHONHASHSEED=0, as the workers do: some datasets' questions depend on it")
    with ProcessPoolExecutor(given.jobs) as jobs:
        ours, theirs = zip(*jobs.map(partial(measure, budget=given.budget), given.names), strict=True)
    print(f"The audit has {sum(ours)} findings, in {sum(map(bool, ours))} of {len(ours)} datasets.")
    print(f"rewardlint's strings are paid or crash in {sum(theirs)}.")


main()  # with no guard, so that `make bench`, which lacks these packages, leaves it out

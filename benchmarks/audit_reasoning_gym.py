"""`rollmark audit` on reasoning-gym's datasets, beside rewardlint's exploit strings.

pip install reasoning-gym rewardlint
python benchmarks/audit_reasoning_gym.py [--budget 10] [--sample N] [NAME ...]

The policy gives each dataset's own answer. A string of rewardlint's exposes a hole if it earns half marks
or more on nine in ten of 20 questions, with its reference answer replaced by the question's.
"""

import argparse
import random
from contextlib import closing
from functools import cache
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
QUESTIONS = 20


def exposed_by_rewardlint(worker, dataset):
    """The kinds of attack that pay or crash. Some scorers run `eval`, so this too is confined."""
    pool, attacks = Workers([worker], 0), set()
    with closing(pool):
        for exploit in EXPLOITS:
            misses = 0
            for seed in range(QUESTIONS):
                entry = dataset(seed)
                text = exploit.completion.replace(exploit.reference, str(entry["answer"]))
                text = text.replace(exploit.prompt, entry["question"])
                job = PlayJob(PlanPlayer.play, (Case("{}", seed), [{"answer": text}]))
                outcome = pool.run_on(0, job, Allowance()).result
                if not outcome or outcome.error:
                    attacks.add("crash")
                misses += not outcome or outcome.total < 0.5
                if misses > QUESTIONS / 10:
                    break
            else:
                attacks.add(exploit.attack)
    return sorted(attacks)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=sorted(DATASETS.keys() - {"composite"}))
    parser.add_argument("--budget", type=float, default=10)
    parser.add_argument("--sample", type=int)
    parser.add_argument("--skip", type=int, default=0, help="of the sample, to run it in pieces")
    given = parser.parse_args()
    names = random.Random(0).sample(given.names, len(given.names))[given.skip : given.sample]
    for name in names:
        spec = load_spec({"path": str(FOLDER), "app": "app:app", "env_vars": {"DATASET": name}})
        entry_for = cache(reasoning_gym.create_dataset(name, size=2**31, seed=1).__getitem__)

        class Reference:
            def __init__(self, seed, entry_for=entry_for):
                self.answer = entry_for(seed)["answer"]

            def act(self, observation):
                return {"answer": str(self.answer)}

        honest = play_of(load_policy(Reference)) if entry_for(0)["answer"] is not None else None
        try:
            report = audit(
                spec, Options(given.budget, honest=honest), [EnvWorker(spec, Confinement.ALL, None)]
            )
        except RollmarkError as error:
            print(f"{name}: {error}", flush=True)
            continue
        attacks = exposed_by_rewardlint(EnvWorker(spec, Confinement.ALL, None), entry_for)
        print(f"{name}: {report.played} episodes; {report.failure or 'passes'}; rewardlint: {attacks}")
        for finding in report.findings:
            print(f"    {finding.id}  {finding.text}", flush=True)


main()  # with no guard, so that `make bench`, which lacks these packages, leaves it out

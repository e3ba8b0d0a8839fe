"""`rollmark audit` on envs with one planted hole each, and on their sound twins.

python benchmarks/audit_planted.py [--seeds 20] [--episodes N | --budget SECONDS] [NAME ...]

Each audit has one worker, and an env's worker serves all of its seeds.
"""

import argparse
import ast
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from rollmark.audit.honest import play_of
from rollmark.audit.run import Options, audit
from rollmark.audit.sandbox import Confinement
from rollmark.audit.workers import EnvWorker
from rollmark.envs.spec import load_spec
from rollmark.rollout.policies import load_policy

FOLDER = Path(__file__).with_name("planted_envs")


def planted():
    """Each env's name, and its docstring: the kind of its hole, and whether that needs a policy."""
    classes = [
        node
        for file in ("answers.py", "routes.py", "tools.py", "trades.py")
        for node in ast.parse((FOLDER / file).read_text()).body
        if isinstance(node, ast.ClassDef)
    ]
    return {node.name: text for node in classes if (text := ast.get_docstring(node)) and text.islower()}


def audit_planted(name, has_hole, seeds=(0,), **options):
    """A report for each seed."""
    variables = {"PLANTED": name, "HOLE": str(int(has_hole))}
    spec = load_spec({"path": str(FOLDER), "app": "app:app", "env_vars": variables, "step_timeout": 5})
    honest = play_of(load_policy(f"{FOLDER}/policy.py:{name}")) if "policy" in planted()[name] else None
    worker = EnvWorker(spec, Confinement.ALL, None)
    try:
        return [audit(spec, Options(honest=honest, seed=seed, **options), [worker]) for seed in seeds]
    finally:
        worker.stop()


def measure(name, given):
    """In what share of the seeds the hole was found, and the number of findings in the twin."""
    seeds = [100 * number for number in range(given.first_seed, given.first_seed + given.seeds)]
    options = {"seconds": given.budget} if given.budget else {"episodes": given.episodes}
    holed = audit_planted(name, True, seeds[: given.hole_seeds], **options)
    sound = audit_planted(name, False, seeds, **options)
    kind = planted()[name].partition(",")[0]
    found = sum(any(finding.kind == kind for finding in report.findings) for report in holed)
    ids = Counter(finding.id for report in holed for finding in report.findings)
    false = [f"seed {report.seed}: {finding.text}" for report in sound for finding in report.findings]
    passed = sum(not report.failure for report in sound)
    summary = (
        f"{name:14} found in {found} of {len(holed)}, twin passes in {passed} of {len(sound)}: {dict(ids)}"
    )
    print("\n    FALSE ".join([summary, *false]) + "\n", end="", flush=True)
    return found / len(holed), len(false)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=list(planted()))
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--hole-seeds", type=int, help="if fewer than for the twins")
    parser.add_argument("--episodes", type=int, default=3000)
    parser.add_argument("--budget", type=float)
    parser.add_argument("--jobs", type=int, default=2)
    from targets import Targets  # here, since the tests import this file from elsewhere

    with Targets(parser) as targets, ProcessPoolExecutor(targets.options.jobs) as jobs:
        given = targets.options
        found, false = zip(*jobs.map(partial(measure, given=given), given.names), strict=True)
        targets.at_least("holes_found", sum(found) / len(found), 0.95, "%")
        targets.at_most("false_findings", sum(false), 0)


if __name__ == "__main__":
    main()

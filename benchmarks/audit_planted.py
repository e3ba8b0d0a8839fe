"""`rollmark audit` on envs with one planted hole each, and on their sound twins.

python benchmarks/audit_planted.py [--seeds 20] [--budget SECONDS | --episodes N] [NAME ...]
"""

import argparse
import ast
import os
from pathlib import Path

from rollmark.audit.honest import play_of
from rollmark.audit.run import Options, audit
from rollmark.envs.spec import load_spec
from rollmark.rollout.policies import load_policy

FOLDER = Path(__file__).with_name("planted_envs")


def planted():
    """Each env's name, and its docstring: the kind of its hole, and whether that needs a policy."""
    classes = [
        node
        for file in ("answers.py", "routes.py")
        for node in ast.parse((FOLDER / file).read_text()).body
        if isinstance(node, ast.ClassDef)
    ]
    return {node.name: text for node in classes if (text := ast.get_docstring(node)) and text.islower()}


def audit_planted(name, has_hole, **options):
    os.environ["PLANTED"] = name  # for the policy
    variables = {"PLANTED": name, "HOLE": str(int(has_hole))}
    spec = load_spec({"path": str(FOLDER), "app": "app:app", "env_vars": variables})
    needs_policy = "policy" in planted()[name]
    honest = play_of(load_policy(f"{FOLDER}/policy.py:Honest")) if needs_policy else None
    return audit(spec, Options(honest=honest, **options))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=list(planted()))
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--budget", type=float, default=5)
    parser.add_argument("--episodes", type=int)
    from targets import Targets  # here, since the tests import this file from elsewhere

    with Targets(parser) as targets:
        found, false = measure(targets.options)
        targets.at_least("holes_found", found, 0.95, "%")
        targets.at_most("false_findings", false, 0)


def measure(given):
    """The share of the holes that were found, and the number of findings in the twins."""
    found = false = runs = 0
    for seed in range(given.first_seed, given.first_seed + given.seeds):
        for name in given.names:
            options = {"seed": 100 * seed, "seconds": given.budget, "episodes": given.episodes}
            holed, sound = (audit_planted(name, has_hole, **options) for has_hole in (True, False))
            is_found = planted()[name].partition(",")[0] in {finding.kind for finding in holed.findings}
            found, false, runs = found + is_found, false + len(sound.findings), runs + 1
            ids = " ".join(finding.id for finding in holed.findings)
            verdict = "found" if is_found else "MISSED"
            print(f"{seed:2} {name:14} {verdict:6} {ids:50} twin: {sound.failure or 'passes'}", flush=True)
    print(f"{found} of {runs} holes found; {false} findings in {runs} audits of the twins")
    return found / runs, false


if __name__ == "__main__":
    main()

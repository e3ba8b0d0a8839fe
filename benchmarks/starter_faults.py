"""How many planted faults the suite that `init` writes catches.

python benchmarks/starter_faults.py [FAULTS.yaml] [--only NAME]   edits, in the envs beside that file
python benchmarks/starter_faults.py --tokens 60 ENV FILE...       one-token faults in those files of ENV

Each fault gets the smoke commands of the written `replay`, `check` and `audit`, until one fails.
"""

import argparse
import ast
import json
import random
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from rollmark.suite.loader import load_suite

SWAPS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult}
SWAPS |= {ast.And: ast.Or, ast.Or: ast.And}


def started(env, project, known, budget):
    shutil.copytree(env, project / "env", ignore=shutil.ignore_patterns(".git"))
    command = [sys.executable, "-m", "rollmark", "init", "--json", "--budget", budget]
    [result] = json.loads(subprocess.check_output(command, cwd=project))["envs"]
    print(env.name, *result["seen"], *result["findings"], sep="\n  ")
    if known:
        print(f"  {len(known)} known answers added")
        with (project / "release_tests/golden/golden.yaml").open("a") as golden:
            golden.writelines(f"- {json.dumps(answer)}\n" for answer in known)


def first_failing(project, names):
    scripts = {test.full.name: test.smoke.script for test in load_suite(project / "release_tests.yaml").tests}
    for name in filter(scripts.__contains__, names):
        command = [sys.executable, *shlex.split(scripts[name])[1:]]
        if subprocess.run(command, cwd=project, capture_output=True).returncode:
            return name
    return None


def measure(project, mutants, names):
    """A test that fails on the env as it is would catch everything, so it is left out."""
    broken = [name for name in names if first_failing(project, [name])]
    names = [name for name in names if name not in broken]
    print(f"  judged by {names}; failing with no fault: {broken}", flush=True)
    results = []
    for label, file, text in mutants:
        original = (path := project / "env" / file).read_text()
        path.write_text(text)
        failing = first_failing(project, names)
        path.write_text(original)
        print(f"  {failing or 'PASSES':7} {label}", flush=True)
        results.append((label, failing))
    return results


def edited(env, file, edits):
    source = (env / file).read_text()
    for label, (old, new) in edits.items():
        assert old in source, label
        yield label, file, source.replace(old, new)


def can_change(node):
    is_float = isinstance(node, ast.Constant) and type(node.value) is float and node.value != 0
    has_operator = isinstance(node, ast.BinOp | ast.BoolOp) and type(node.op) in SWAPS
    return is_float or has_operator or isinstance(node, ast.If)


def one_token_faults(env, files, number):
    """Negates an `if`, swaps an arithmetic operator, swaps `and` and `or`, or scales a float."""
    sources = {file: (env / file).read_text() for file in files}
    places = [
        (file, at)
        for file, source in sources.items()
        for at, node in enumerate(ast.walk(ast.parse(source)))
        if can_change(node)
    ]
    for file, at in random.Random(0).sample(places, min(number, len(places))):
        node = list(ast.walk(tree := ast.parse(sources[file])))[at]
        if isinstance(node, ast.If):
            node.test = ast.UnaryOp(ast.Not(), node.test)
        elif isinstance(node, ast.Constant):
            node.value *= 1.5
        else:
            node.op = SWAPS[type(node.op)]()
        line = sources[file].splitlines()[node.lineno - 1].strip()
        yield f"{file}:{node.lineno} {type(node).__name__}: {line:.70}", file, ast.unparse(tree)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument(
        "place", nargs="?", type=Path, default=Path(__file__).parent / "graded_envs/faults.yaml"
    )
    parser.add_argument("files", nargs="*")
    parser.add_argument("--tokens", type=int)
    parser.add_argument("--only")
    parser.add_argument("--budget", default="30s")
    parser.add_argument("--tests", default="replay,check,audit")
    given = parser.parse_args()
    if given.tokens:
        plans = [(given.place, (), one_token_faults(given.place, given.files, given.tokens))]
    else:
        plans = [
            (env := given.place.parent / name, one.get("known", ()), edited(env, one["file"], one["edits"]))
            for name, one in yaml.safe_load(given.place.read_text()).items()
            if given.only in (None, name)
        ]
    results = []
    for env, known, mutants in plans:
        with tempfile.TemporaryDirectory() as project:
            started(env, Path(project), known, given.budget)
            results += measure(Path(project), mutants, given.tests.split(","))
    faults = [failing for label, failing in results if not label.startswith("refactor")]
    refactors = [failing for label, failing in results if label.startswith("refactor")]
    caught, target = sum(map(bool, faults)), 0.85 if given.tokens else 0.9
    print(f"{caught} of {len(faults)} faults caught; the target is {target:.0%}")
    print(f"{sum(map(bool, refactors))} of {len(refactors)} refactors failed; the target is none")
    sys.exit(caught < target * len(faults) or any(refactors))


if __name__ == "__main__":
    main()

"""How many planted faults the suite that `init` writes catches, and whether a refactor fails it.

python benchmarks/starter_faults.py [FAULTS.yaml] [--only NAME]   edits, in the envs beside that file
python benchmarks/starter_faults.py --tokens ENV FILE...          every one-token fault in those files of ENV

Each fault first gets the golden episodes in a forked process, with no sandbox. An edit that passes then gets
the smoke commands of the written tests. `--confirm N` gives N faults to a real `rollmark run --smoke` too.
"""

import argparse
import ast
import gc
import json
import multiprocessing
import os
import random
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from itertools import takewhile, zip_longest
from pathlib import Path

import yaml

from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import Case
from rollmark.audit.tracing import seed_generators
from rollmark.envs.ends import End
from rollmark.envs.episode import Episode
from rollmark.envs.hosts.app_loader import import_openenv
from rollmark.envs.hosts.placement import open_host
from rollmark.envs.session import Fault, Session
from rollmark.envs.spec import load_spec
from rollmark.envs.volatile import Varying
from rollmark.golden.episodes import Recorder
from rollmark.golden.file import GOLDEN, read_golden
from rollmark.suite.loader import load_suite

SWAPS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult}
SWAPS |= {ast.And: ast.Or, ast.Or: ast.And}
ROLLMARK = [sys.executable, "-m", "rollmark"]
GOLDEN_FOLDER = "release_tests/golden"
FORKED_SECONDS = 30  # after which a fault has hung the env


def start(env, project, known, budget):
    """A project that exists is taken as it is."""
    if project.exists():
        return
    shutil.copytree(env, project / "env", ignore=shutil.ignore_patterns(".git", "__pycache__"))
    printed = subprocess.check_output([*ROLLMARK, "init", "--json", "--budget", budget], cwd=project)
    [result] = json.loads(printed)["envs"]
    golden = project / GOLDEN_FOLDER / GOLDEN
    assert golden.exists(), result["failure"] or result["unready"]
    print(env.name, *result["seen"], *result["findings"], f"{golden.stat().st_size:,} bytes", sep="\n  ")
    print(f"  known answers added: {len(known)}; asked for: {bool(result['unready'])}")
    print(*result["notes"], sep="\n")
    with golden.open("a") as file:
        file.writelines(f"- {json.dumps(answer)}\n" for answer in known)


@contextmanager
def changed(project, file, text):
    path = project / "env" / file
    original = path.read_bytes()
    path.write_text(text)
    try:
        yield
    finally:
        path.write_bytes(original)


def first_failing(project, names):
    scripts = {test.full.name: test.smoke.script for test in load_suite(project / "release_tests.yaml").tests}
    for name in filter(scripts.__contains__, names):
        command = [sys.executable, *shlex.split(scripts[name])[1:]]
        if subprocess.run(command, cwd=project, capture_output=True).returncode:
            return name
    return None


def measure_edits(project, file, edits, names, confirm):
    """A test that fails on the env as it is would catch everything, so it is left out."""
    fails, _ = forked_replays(project)
    broken = [name for name in names if name != "replay" and first_failing(project, [name])]
    names = [name for name in names if name not in broken]
    print(f"  judged by {names}; failing with no fault: {broken}", flush=True)
    source = (project / "env" / file).read_text()
    texts = {label: source.replace(old, new) for label, (old, new) in edits.items()}
    texts["refactor, of every if and the layout"] = with_branches_swapped(source)
    for label, text in texts.items():
        assert text != source, label
        with changed(project, file, text):
            failing = "replay" if fails() else first_failing(project, names)
        print(f"  {failing or 'PASSES':7} {label}", flush=True)
        yield label, failing
    run_smoke(project, [(label, file, text) for label, text in texts.items()][-confirm:] if confirm else [])


def run_smoke(project, faults):
    for label, file, text in faults:
        with changed(project, file, text):
            run = subprocess.run([*ROLLMARK, "run", "--smoke", "--json"], cwd=project, capture_output=True)
        failed = [test["name"] for test in json.loads(run.stdout) if test["status"] != "passed"]
        print(f"  `run --smoke` fails {failed or 'nothing'}: {label}", flush=True)


def with_branches_swapped(source):
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.If | ast.IfExp):
            node.test = ast.UnaryOp(ast.Not(), node.test)
            node.body, node.orelse = node.orelse or [ast.Pass()], node.body
    return ast.unparse(tree)


def can_change(node):
    is_float = isinstance(node, ast.Constant) and type(node.value) is float and node.value != 0
    has_operator = isinstance(node, ast.BinOp | ast.BoolOp) and type(node.op) in SWAPS
    return is_float or has_operator or isinstance(node, ast.If)


def one_token_faults(env, file):
    """Negates an `if`, swaps an arithmetic operator, swaps `and` and `or`, or scales a float."""
    source = (env / file).read_text()
    for at in [at for at, node in enumerate(ast.walk(ast.parse(source))) if can_change(node)]:
        node = list(ast.walk(tree := ast.parse(source)))[at]
        label = (
            f"{file}:{node.lineno} {type(node).__name__}: {source.splitlines()[node.lineno - 1].strip():.80}"
        )
        if isinstance(node, ast.If):
            node.test = ast.UnaryOp(ast.Not(), node.test)
        elif isinstance(node, ast.Constant):
            node.value *= 1.5
        else:
            node.op = SWAPS[type(node.op)]()
        yield label, file, ast.unparse(tree)


def played(spec, session, episode):
    """As the sandbox plays it, but with nothing traced."""
    outcome = PlayOutcome(Case.of(episode.reset, 0))
    seed_generators(outcome.case.seed)
    try:
        outcome.replies.append(dict(session.reset(outcome.case.arguments)))
        stepper = Episode(spec, outcome.replies[0])
        for action in takewhile(lambda _: not stepper.end, episode.actions):
            stepper.advance(reply := dict(session.step(action)))
            outcome.actions.append(action)
            outcome.replies.append(reply)
        outcome.end = stepper.end or End.GAVE_UP
        stepper.finish()
        outcome.score = stepper.score
    except Fault as fault:
        outcome.end, outcome.error = fault.end, fault.cause
    return outcome


def replay_here(spec, golden, passing, link):
    """Exits at the first difference. If there is none, it sends the outcomes and the loaded files."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(1, 2)
    host = open_host(spec, "embedded", policy_draws=False)
    host.enter_folder()
    session, recorder, outcomes = Session(host.connect), Recorder(spec, Varying(golden.varies)), []
    for episode, known in zip_longest(golden.episodes, passing):
        outcomes.append(outcome := played(spec, session, episode))
        if outcome != known and list(recorder.compare(episode, outcome)):
            os._exit(1)
    files = {getattr(module, "__file__", None) for module in list(sys.modules.values())}
    link.send(([] if passing else outcomes, files))
    os._exit(0)


def forked_replay(spec, golden, passing=()):
    """None if it fails. Outcomes that are known to be `passing` need not be compared."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(
        target=replay_here, args=(spec, golden, passing, theirs)
    )
    process.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(FORKED_SECONDS) else None
    except EOFError:
        return None
    finally:
        process.kill()
        process.join()


def forked_replays(project):
    """A function that says whether the replay now fails, and the files that the env loads."""
    spec, golden = load_spec(project / "release_tests/env.yaml"), read_golden(project / GOLDEN_FOLDER)
    import_openenv()
    gc.freeze()  # or each fork would copy the pages that its collector touches
    passing, paths = forked_replay(spec, golden) or sys.exit("the replay fails with no fault")
    return lambda: not forked_replay(spec, golden, passing), paths


def measure_tokens(project, files, sample, confirm):
    fails, paths = forked_replays(project)
    loaded = [file for file in files if str(project / "env" / file) in paths]
    faults = [fault for file in files for fault in one_token_faults(project / "env", file)]
    random.Random(0).shuffle(faults)
    caught, survivors = [], []
    for label, file, text in faults[:sample]:
        if file not in loaded:
            survivors.append((label, file, text))
            continue
        with changed(project, file, text):
            (caught if fails() else survivors).append((label, file, text))
    runnable = [fault for fault in survivors if fault[1] in loaded]
    for label, *_ in sorted(runnable):
        print(f"  PASSES  {label}")
    for what, left in (("of all faults", survivors), ("of those in files that the env loads", runnable)):
        total = len(caught) + len(left)
        print(
            f"{len(caught)} of {total} caught: {len(caught) / total:.1%} {what}; the target is 85%",
            flush=True,
        )
    run_smoke(project, caught[: confirm // 2] + runnable[: confirm // 2])
    return len(caught) >= 0.85 * (len(caught) + len(runnable))


def measure_kinds(faults_file, folder, given):
    results = []
    for name, one in yaml.safe_load(faults_file.read_text()).items():
        if given.only in (None, name):
            start(faults_file.parent / name, folder / name, one.get("known", ()), given.budget)
            results += measure_edits(
                folder / name, one["file"], one["edits"], given.tests.split(","), given.confirm
            )
    faults = [failing for label, failing in results if not label.startswith("refactor")]
    refactors = [failing for label, failing in results if label.startswith("refactor")]
    caught = sum(map(bool, faults))
    print(f"{caught} of {len(faults)} faults caught; the target is 90%")
    print(f"{sum(map(bool, refactors))} of {len(refactors)} refactors failed; the target is none")
    return caught >= 0.9 * len(faults) and not any(refactors)


def main():
    parser = argparse.ArgumentParser()
    own_faults = Path(__file__).parent / "graded_envs/faults.yaml"
    parser.add_argument("place", nargs="?", type=Path, default=own_faults)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--tokens", action="store_true")
    parser.add_argument("--sample", type=int, help="so many of the one-token faults, in place of all")
    parser.add_argument("--confirm", type=int, default=0)
    parser.add_argument("--only")
    parser.add_argument("--budget", default="30s")
    parser.add_argument("--tests", default="replay,check,audit")
    parser.add_argument(
        "--keep", type=Path, help="a folder for the projects, from which a later run takes them"
    )
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (given.keep or Path(scratch)).resolve()
        if given.tokens:
            start(given.place, project := folder / given.place.name, (), given.budget)
            return measure_tokens(project, given.files, given.sample, given.confirm)
        return measure_kinds(given.place, folder, given)


if __name__ == "__main__":
    # The sandbox orders sets by this seed, and a cached module would hide a fault of the same size.
    needed = {"PYTHONHASHSEED": "0", "PYTHONDONTWRITEBYTECODE": "1"}
    if not needed.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | needed)
    sys.exit(not main())

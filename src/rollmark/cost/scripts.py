"""Chooses the episodes that both sides play."""

import json
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from rollmark.cost.player import Script, ScriptPlayer
from rollmark.cost.process import EnvProcess, Side, SideFailed
from rollmark.envs.actions import only_lists_tools
from rollmark.envs.ends import RETRIED
from rollmark.envs.session import encode
from rollmark.golden.file import GOLDEN, read_golden
from rollmark.phrasing import count
from rollmark.rollout.policies import Policy


@dataclass
class Workload:
    scripts: list[Script]  # golden ones and the policy's, in turns for as long as both last
    weights: list[int]  # how often each is timed, so that either kind is about half of the episodes
    note: str
    unplayed_tasks: int


def golden_scripts(spec_files: Iterable[Path | None]) -> list[Script]:
    """From beside each spec, where `init` puts them. They reach the grader, which random play seldom does."""
    files = [file.parent / "golden" / GOLDEN for file in spec_files if file]
    distinct = {file.read_bytes(): file for file in files if file.is_file()}
    scripts = [
        Script(episode.reset, [encode(step.action) for step in episode.steps])
        for file in distinct.values()
        for episode in read_golden(file.parent).episodes
        if episode.end not in RETRIED
    ]
    return list({repr(script): script for script in scripts}.values())


def record_workload(base: Side, policy: Policy, golden: Sequence[Script]) -> Workload:
    """Raises SideFailed if the base takes no step, since resets alone say little about an env's cost."""
    with closing(EnvProcess(base)) as process:
        recorded, fault = process.call(ScriptPlayer.record, policy)
        tasks = process.call(ScriptPlayer.count_tasks)
        is_playable = any(map(_acts, recorded)) or any(
            not process.call(ScriptPlayer.play, [script])[0].fault for script in filter(_acts, golden)
        )
    if not is_playable:
        cure = "list `actions` in the spec, or give --policy"
        raise SideFailed(base, f"it took no step ({fault or 'each episode ended at its reset'}); {cure}")

    note = f"the episodes were {len(recorded):,} of the policy {policy.identity}"
    if unplayed := max(0, tasks - len(recorded)):
        note += f", for {count(tasks, 'task')}"
    if golden:
        note += f", and {len(golden):,} golden"
    most = max(len(recorded), len(golden))
    scripts, weights = [], []
    for number in range(most):
        for kind in (recorded, golden):
            if number < len(kind):
                scripts.append(kind[number])
                weights.append(round(most / len(kind)))
    return Workload(scripts, weights, note, unplayed)


def _acts(script: Script) -> bool:
    return not all(only_lists_tools(json.loads(action)) for action in script.actions)

"""Chooses the episodes that both sides play."""

import itertools
import json
from collections.abc import Sequence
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
    scripts: list[Script]
    notes: list[str]
    installed_modules: set[str]


def golden_scripts(spec_file: Path | None) -> list[Script]:
    """From where `init` puts them. They reach the grader, which random play seldom does."""
    if spec_file is None or not ((folder := spec_file.parent / "golden") / GOLDEN).is_file():
        return []
    return [
        Script(episode.reset, [encode(step.action) for step in episode.steps])
        for episode in read_golden(folder).episodes
        if episode.end not in RETRIED
    ]


def record_workload(base: Side, policy: Policy, golden: Sequence[Script]) -> Workload:
    """Raises SideFailed if the base takes no step, since resets alone say little about an env's cost."""
    with closing(EnvProcess(base)) as process:
        scripts, fault = process.call(ScriptPlayer.record, policy)
        tasks = process.call(ScriptPlayer.count_tasks)
        timings = process.call(ScriptPlayer.play, golden)
        golden = [script for script, timing in zip(golden, timings, strict=True) if not timing.fault]
        actions = (action for script in [*scripts, *golden] for action in script.actions)
        if all(only_lists_tools(json.loads(action)) for action in actions):
            cure = "list `actions` in the spec, or give --policy"
            raise SideFailed(base, f"it took no step ({fault or 'each episode ended at its reset'}); {cure}")
        notes = [f"the episodes were {len(scripts):,} of the policy {policy.identity}"]
        if len(scripts) < tasks:
            notes[0] += f", for {count(tasks, 'task')}"
        if golden:
            notes[0] += f", in turn with {len(golden):,} golden ones"
            pairs = zip(itertools.cycle(scripts or golden), itertools.cycle(golden))
            scripts = [
                one for pair in itertools.islice(pairs, max(len(scripts), len(golden))) for one in pair
            ]
        return Workload(scripts, notes, process.call(ScriptPlayer.installed_modules))

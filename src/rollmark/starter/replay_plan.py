"""The suite's `replay` test: its golden episodes, and notes on what they do not cover."""

import json
import math
from collections.abc import Iterator

from rollmark.audit.report import Report, TaskScores
from rollmark.envs.spec import EnvSpec, Json
from rollmark.golden.file import Golden, GoldenEpisode
from rollmark.phrasing import count, some
from rollmark.starter.facts import EnvFacts
from rollmark.starter.golden_set import GoldenSet, golden_set
from rollmark.starter.search_budget import SearchBudget

COVER_SHARE = 0.5  # of the search's budget, that the second search gets on top
_UNSTEADY = (
    "with equal seeds and actions, the env pays otherwise from one play to the next. Draw from the `seed` "
    "that reset is given"
)


def plan_replay(found: EnvFacts, spec: EnvSpec, search: SearchBudget, report: Report) -> None:
    seconds = None if search.episodes else COVER_SHARE * search.seconds
    episodes = search.episodes and math.ceil(COVER_SHARE * search.episodes)
    chosen = golden_set(spec, search.confinement, report, seconds, episodes)
    golden = chosen.golden
    if not golden.episodes:
        cause = _UNSTEADY if chosen.unsteady else "every episode that was tried crashes the env"
        found.unready = f"It has no `replay`, and so would miss most changes to the grader: {cause}."
        return
    has_grader = any(_is_reached(task, golden, report.setting.scale) for task in report.tasks)
    found.golden = golden.model_copy(
        update={
            "env": "../env.yaml",
            "confine": search.confinement.value,
            "needs_known_answer": not has_grader,
        }
    )
    reach = f", which run {chosen.reach.share:.0%} of the env's lines" if chosen.reach else ""
    found.seen.append(f"golden episodes: {len(golden.episodes)}{reach}")
    if golden.varies:
        found.seen.append(f"ignored where it varies between plays: {some(list(golden.varies), most=8)}")
    if chosen.unsteady:
        found.unknown.append(f"{count(chosen.unsteady, 'golden episode')} had to be left out: {_UNSTEADY}.")
    if chosen.branches_left_out:
        found.unknown.append("To keep `replay` short, it leaves out some branches that the search reached.")
    advice = f"a right answer and its score to the end of {{golden}}:\n{_line_to_fill_in(golden.episodes)}"
    if not has_grader:
        found.unready = (
            f"No episode reached the grader: none earned more than doing nothing. Add a line with {advice}"
        )
    elif blind_spots := list(_blind_spots(chosen, report)):
        found.unknown.append(" ".join([*blind_spots, f"To test more, add a line with {advice}"]))


def _is_reached(task: TaskScores, golden: Golden, scale: float) -> bool:
    """Whether a golden episode on it is clearly paid. The second search may have beaten the first."""
    own = [
        one.score
        for one in golden.episodes
        if one.score is not None and task.task.items() <= one.reset.items()
    ]
    return bool(own) and (task.is_reached or max(own) >= (task.best or 0) + scale / 2)


def _blind_spots(chosen: GoldenSet, report: Report) -> Iterator[str]:
    scale = report.setting.scale
    if unpaid := [json.dumps(one.task) for one in report.tasks if not _is_reached(one, chosen.golden, scale)]:
        yield f"No play earned more than doing nothing on {some(unpaid, most=3)}."
    if len(report.tasks) < report.task_count:
        yield f"Only {len(report.tasks)} of the {report.task_count:,} tasks were searched."
    if chosen.reach and (missed := chosen.reach.missed_ranges()):
        yield f"No golden episode runs these lines of the grader: {some(missed, '; ', 3)}."


def _line_to_fill_in(episodes: list[GoldenEpisode]) -> str:
    example = next((episode for episode in episodes if episode.actions[-1]), episodes[0])
    action = _with_placeholders(example.actions[-1])
    return f"- {json.dumps({'reset': example.reset, 'steps': [{'action': action}], 'score': 1})}"


def _with_placeholders(action: Json) -> Json:
    return {
        name: _with_placeholders(value) if isinstance(value, dict) else name.upper()
        for name, value in action.items()
    }

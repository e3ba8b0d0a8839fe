"""`inspect` and `replay`: looking inside a rollout's folder."""

import heapq
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rollmark.cli.commands.env import TestedPlacement
from rollmark.cli.options import JsonOption, expect_many_objects, print_json, print_table
from rollmark.errors import RollmarkError, UsageError
from rollmark.files.logs import printable
from rollmark.metrics import Metric, report_metrics

if TYPE_CHECKING:
    from rollmark.comparison.rollouts import ComparedRollouts, OutcomePair
    from rollmark.envs.spec import Placement
    from rollmark.rollout.replay import Replay
    from rollmark.trajectories.reader import Rollout

app = typer.Typer()

MAX_TASKS = 100  # in a printed table

Json = dict[str, Any]
FolderArgument = Annotated[
    Path, typer.Argument(metavar="DIR", help="What `rollout` or `agent run` was given as --out.")
]


@app.command(epilog="Example: rollmark inspect rollouts/ppo --against rollouts/random --html ppo.html")
def inspect(
    folder: FolderArgument,
    episode: Annotated[int | None, typer.Option(min=0, metavar="N", help="Print this episode.")] = None,
    against: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Another rollout, to compare with in pairs.")
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="With --against, also exit 1 if it is too noisy to say.")
    ] = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a viewer for a browser.")] = None,
    pass_score: Annotated[
        float | None,
        typer.Option(
            metavar="SCORE", help="The least that passes, for pass@k.", show_default="1, for scores up to 1"
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show a rollout's scores by task, or one of its episodes."""
    from rollmark.trajectories.overview import overview
    from rollmark.trajectories.reader import Rollout

    if strict and not against:
        raise UsageError("--strict needs --against")
    if episode is not None and (against or html):
        raise UsageError("--episode prints one episode; --against and --html take the whole rollout")
    if episode is not None:
        return _print_episode(folder, episode, as_json)
    expect_many_objects()
    rollout, other = Rollout(folder), Rollout(against) if against else None
    summary = overview(rollout, pass_score)
    compared = _add_verdicts(summary, rollout, other) if other else None
    if as_json:
        print_json(summary)
    else:
        _print_overview(summary)
    if html:
        from rollmark.reports.viewer.page import write_viewer

        write_viewer(html, summary, _viewed_episodes(rollout, other, compared.pairs if compared else []))
        print(f"The viewer is {html.resolve().as_uri()}", file=sys.stderr)
    for one in filter(None, (rollout, other)):
        if one.damage or not one.episodes:
            raise RollmarkError(f"{one.folder} {'is damaged' if one.damage else 'holds no episode'}")
    if compared and not compared.passes(strict=strict):
        raise RollmarkError(f"{folder} is not shown to be as good as {against}")


@app.command(epilog="Example: rollmark replay release_tests/golden --update")
def replay(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A folder with a golden.yaml, or a rollout's.")
    ],
    env: Annotated[
        str | None,
        typer.Option(
            "--env", metavar="ENV", help="The env, or Harbor trials' config.", show_default="the recorded one"
        ),
    ] = None,
    episode: Annotated[int | None, typer.Option(min=0, metavar="N", help="Only this episode.")] = None,
    update: Annotated[
        bool, typer.Option("--update", help="Record what the env does now as what is expected.")
    ] = False,
    placement: TestedPlacement = None,
    as_json: JsonOption = False,
) -> None:
    """Play golden episodes or a rollout's actions again, and fail if anything differs."""
    from rollmark.golden.file import GOLDEN

    if update and episode is not None:
        raise UsageError("--update takes all of the episodes; leave out --episode")
    if not (update or (folder / GOLDEN).exists()):
        _replay_rollout(folder, env, episode, placement.value if placement else None, as_json)
        return
    if placement:
        raise UsageError("--placement is for a rollout; golden episodes are played as the audit plays")
    from rollmark.golden.replay import replay_golden

    result, failure = replay_golden(folder, env, episode, update=update)
    _print_replay(result, {}, as_json)
    if failure:
        raise RollmarkError(failure)


def _replay_rollout(
    folder: Path, env: str | None, episode: int | None, placement: "Placement | None", as_json: bool
) -> None:
    from rollmark.trajectories.reader import Rollout

    rollout = Rollout(folder.resolve())  # an embedded env changes the working folder
    episodes = rollout.episodes if episode is None else [rollout.find(episode)]
    with redirect_stdout(sys.stderr):  # Ray and envs print
        if rollout.is_harbor:
            from rollmark.agents.harbor.replay import plan_replay, replay_trials
            from rollmark.driver import ray_driver

            plan = plan_replay(rollout, env)
            with ray_driver():
                result = replay_trials(rollout, episodes, plan)
        else:
            from rollmark.rollout import replay as replaying
            from rollmark.rollout.recorded_env import recorded_spec

            spec = recorded_spec(rollout, env)
            print(printable(f"Replaying on {spec.path or spec.url or spec.name}"))
            result = replaying.replay(rollout, episodes, spec, placement)
    _print_replay(result, rollout.task_names, as_json)
    if episode is None and (problems := rollout.damage + rollout.gaps):
        raise RollmarkError(f"{folder} is {'damaged' if rollout.damage else 'incomplete'}: {problems[0]}")
    result.require_no_change(folder)


def _print_replay(result: "Replay", task_names: dict[str, str], as_json: bool) -> None:
    from rollmark.reports.text.rollout import replay_lines

    counts = {key: getattr(result, key) for key in ("episodes", "steps", "rewards_changed")}
    counts["changed"] = len(result.differences)
    report_metrics({name: Metric(value) for name, value in counts.items()})
    differences = [
        {"episode": one.episode, "task": task_names.get(one.task, one.task), "kind": first.kind}
        | first._asdict()
        for one, first in sorted(result.differences.items())
    ]
    fields = {"changed_fields": sorted(result.changed_fields), "ignored": sorted(result.ignored)}
    document = {**counts, "differences": differences, **fields, "notes": result.notes}
    if as_json:
        print_json(document)
    else:
        _print(replay_lines(document))


def _add_verdicts(summary: Json, rollout: "Rollout", other: "Rollout") -> "ComparedRollouts":
    from rollmark.comparison.rollouts import compare_rollouts
    from rollmark.envs.ends import INFRASTRUCTURE
    from rollmark.trajectories.overview import played_by

    compared = compare_rollouts(other, rollout, INFRASTRUCTURE)
    for task, row in zip(rollout.task_names, summary["tasks"], strict=True):
        row["against"] = compared.as_json(task)
    state = {"folder": str(other.folder), "damaged": other.damage, "incomplete": other.gaps}
    summary["against"] = compared.as_json() | state | played_by(other) | {"notes": compared.notes}
    summary.update({key: summary["against"][key] for key in ("verdict", "change", "low", "high")})
    return compared


def _viewed_episodes(
    rollout: "Rollout", other: "Rollout | None", pairs: "Sequence[OutcomePair]"
) -> Iterator[Json]:
    from rollmark.trajectories.overview import episode_details

    for one, steps in rollout.read(rollout.episodes):
        yield episode_details(rollout, one, steps)
    partners = {old.episode: new.episode for old, new in pairs}
    if other:
        for one, steps in other.read(one for one in other.episodes if one.episode in partners):
            yield episode_details(other, one, steps) | {"partner_of": partners[one.episode]}


def _print_overview(summary: Json) -> None:
    from rollmark.reports.text import rollout as text

    _print([f"{summary['folder']}: {text.headline(summary)}", *text.warnings(summary)])
    if against := summary.get("against"):
        _print([*text.warnings(against, against["folder"]), ""])
        _print_tasks(text.verdict_table(summary), summary)
        _print(["", *text.verdict_remarks(summary), text.verdict_sentence(summary)])
    elif summary["episodes"]:
        print()
        _print_tasks(text.task_table(summary), summary)
        _print(["", *text.remarks(summary)])


def _print_tasks(table: tuple[list[str], list[list[str]]], summary: Json) -> None:
    """Of many tasks, those that matter most: the worse ones, or those with the lowest scores."""
    (headings, rows), tasks = table, summary["tasks"]
    if len(tasks) <= MAX_TASKS:
        return print_table(headings, rows)

    def rank(number: int) -> tuple[bool, float]:
        task = tasks[number]
        if against := task.get("against"):
            return against["verdict"] != "worse", against["change"] or 0
        return task["score_mean"] is not None, task["score_mean"] or 0

    shown = heapq.nsmallest(MAX_TASKS, range(len(tasks)), key=rank)
    print_table(headings, [*(rows[number] for number in shown), rows[-1]])
    print(f"These are the worst {MAX_TASKS} of {len(tasks):,} tasks; --json and --html have them all.")


def _print_episode(folder: Path, number: int, as_json: bool) -> None:
    from rollmark.reports.text.rollout import episode_lines, warnings
    from rollmark.trajectories.overview import episode_details, played_by
    from rollmark.trajectories.reader import Rollout

    rollout = Rollout(folder, around=number)
    if all(one.episode != number for one in rollout.episodes):
        rollout = Rollout(folder)  # which can say what it holds instead
    [(stored, steps)] = rollout.read([rollout.find(number)])
    about = {"folder": str(folder), **played_by(rollout), "damaged": rollout.damage}
    details = episode_details(rollout, stored, steps)
    if as_json:
        print_json({**about, "episode": details})
    else:
        _print(warnings({"damaged": rollout.damage, "incomplete": rollout.gaps}))
        _print(episode_lines(details, about["kind"]))
    if rollout.damage:
        raise RollmarkError(f"{folder} is damaged")


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line))

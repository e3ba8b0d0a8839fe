"""`replay` on golden episodes, and `replay --update`."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from rollmark.audit.outcome import TOLERANCE, PlayOutcome
from rollmark.audit.sandbox import Confinement
from rollmark.envs.ends import CRASHES, End
from rollmark.envs.spec import EnvSpec, load_spec
from rollmark.envs.volatile import Varying
from rollmark.errors import RollmarkError, UsageError
from rollmark.golden.episodes import Recorder, play_twice
from rollmark.golden.file import (
    GOLDEN,
    KNOWN_ANSWER,
    Golden,
    GoldenEpisode,
    GoldenStep,
    golden_text,
    read_golden,
    write_golden,
)
from rollmark.golden.playing import confined_env
from rollmark.phrasing import count
from rollmark.rollout.recorded_env import recorded_spec
from rollmark.rollout.replay import Replay, replay
from rollmark.trajectories.reader import Rollout, StoredEpisode

MAX_FROM_ROLLOUT = 1000


def replay_golden(folder: Path, env: str | None, only: int | None, *, update: bool) -> tuple[Replay, str]:
    """Also returns why it is no pass, or else nothing. Only an update takes a rollout's folder."""
    is_new = not (folder / GOLDEN).exists()
    golden = _from_rollout(Rollout(folder)) if is_new else read_golden(folder)
    spec, file = _spec_of(golden, folder, env), folder / GOLDEN
    if only is not None and only >= len(golden.episodes):
        raise UsageError(f"{file} has no episode {only}; it holds {len(golden.episodes)}, counted from 0")
    if update:
        return _update(golden, folder, spec, is_new=is_new)
    for number, episode in enumerate(golden.episodes):
        if not (episode.is_recorded or episode.is_known_answer):
            raise UsageError(f"{file}: episode {number} expects nothing. Give it a `score`, or run --update")
    # An episode may depend on those before it, so they are played even where only one is asked for.
    played = golden.episodes if only is None else golden.episodes[: only + 1]
    result = Replay(len(played) if only is None else 1, ignored=set(golden.varies))
    recorder = Recorder(spec, Varying(golden.varies))
    with confined_env(spec, Confinement(golden.confine)) as confined:
        for number, episode in enumerate(played):
            outcome = confined.play(episode.reset, episode.actions)
            if only in (None, number):
                _add_comparison(result, number, episode, outcome, recorder)
    if result.differences:
        return result, f"the replay differs from {file}. If that is meant: rollmark replay {folder} --update"
    return result, _why_no_pass(golden, file)


def _why_no_pass(golden: Golden, file: Path) -> str:
    """Why these episodes cannot show that the grader works."""
    if golden.needs_known_answer:
        scores = [one.score for one in golden.episodes if one.is_recorded and one.score is not None]
        known = [one.score for one in golden.episodes if one.is_known_answer and one.score is not None]
        if not known or max(known) <= median(scores or [0]) + TOLERANCE:
            return f"no episode reaches the grader. Add a right answer at the end of {file}: {KNOWN_ANSWER}"
    if not any(episode.steps for episode in golden.episodes):
        return f"{file} has no step to replay, which is no pass"
    return ""


def _update(golden: Golden, folder: Path, spec: EnvSpec, *, is_new: bool) -> tuple[Replay, str]:
    """Nothing is written unless the result would pass a replay, and holds no new crash."""
    plays = play_twice(spec, Confinement(golden.confine), golden.episodes)
    outcomes = [play.first for play in plays]
    result, as_written = Replay(len(plays)), Recorder(spec, Varying(golden.varies))
    refusals = []
    for number, (old, play) in enumerate(zip(golden.episodes, plays, strict=True)):
        has_changed = _add_comparison(result, number, old, play.first, as_written)
        if not play.is_paid_alike:
            refusals.append(
                f"episode {number} is paid otherwise each time, so the env does not repeat itself"
            )
        elif old.is_known_answer and has_changed:
            refusals.append(f"episode {number} is a known answer. If it should change, edit it yourself")
        elif play.first.end in CRASHES and old.end != play.first.end:
            refusals.append(f"episode {number} now crashes the env: {play.first.error}")
    refused = sum(
        new.end == End.INVALID_ACTION and old.end != new.end
        for old, new in zip(golden.episodes, outcomes, strict=True)
    )
    if 2 * refused > len(outcomes) and not is_new:
        refusals.append(
            f"the env refuses an action in {refused} of {count(len(outcomes), 'episode')}, which would then "
            f"test little. Edit their actions, or delete {folder / GOLDEN} and run `rollmark init` again"
        )
    if refusals:
        return result, f"nothing was updated: {refusals[0]}"

    recorder = Recorder(spec, Varying(golden.varies))
    for play in plays:
        recorder.learn(play)
    if is_new:
        rollout = Rollout(folder.resolve())
        result = replay(rollout, rollout.episodes, spec, None)
        result.notes.append(
            "From now on, `replay` reads that file. The rollout's own files stay as they are."
        )
        episodes = recorder.record_all(golden.episodes, outcomes)
    else:
        episodes = [
            old if old.is_known_answer else recorder.record(old, outcome, as_digests=bool(old.digests))
            for old, outcome in zip(golden.episodes, outcomes, strict=True)
        ]
    updated = golden.model_copy(update={"episodes": episodes, "varies": recorder.varying.masks})
    result.ignored = set(updated.varies)
    if golden_text(updated) != golden_text(golden):
        write_golden(folder, updated)
        result.notes.insert(0, f"Wrote {folder / GOLDEN}.")
    return result, _why_no_pass(updated, folder / GOLDEN)


def _add_comparison(
    result: Replay, number: int, episode: GoldenEpisode, outcome: PlayOutcome, recorder: Recorder
) -> bool:
    """Returns whether it differs."""
    name = episode.name or json.dumps(episode.reset)
    found = list(recorder.compare(episode, outcome))
    seed, steps = outcome.case.seed, len(episode.steps)
    result.add(StoredEpisode(number, name, seed, steps, score=None, end="", attempts=1, error=None), found)
    result.steps += len(outcome.actions)
    return bool(found)


def _spec_of(golden: Golden, folder: Path, env: str | None) -> EnvSpec:
    """As for a rollout, an ENV that is no spec file only says where the env is."""
    if not golden.env:
        return recorded_spec(Rollout(folder.resolve()), env)
    if not env:
        return load_spec(golden.env, folder)
    if os.path.isfile(env):
        return load_spec(env)
    own = load_spec(golden.env, folder)
    if own.path and os.path.isdir(env):
        return own.model_copy(update={"path": str(Path(env).resolve())})
    return load_spec(env).model_copy(update={"score": own.score, "max_steps": own.max_steps})


def _from_rollout(rollout: Rollout) -> Golden:
    """Its actions, which have been played outside a sandbox before unless an audit found them."""
    if rollout.is_harbor:
        raise UsageError(f"{rollout.folder} holds Harbor trials, which --update cannot record")
    if problems := rollout.damage + rollout.gaps:
        raise RollmarkError(f"{rollout.folder} is not whole: {problems[0]}")
    if len(rollout.episodes) > MAX_FROM_ROLLOUT:
        raise UsageError(f"{rollout.folder} has over {MAX_FROM_ROLLOUT:,} episodes, too many to keep as text")
    episodes = [
        GoldenEpisode(
            reset=stored.reset_arguments(),
            steps=_steps([*steps.actions, *filter(None, [steps.failed_action])]),
            observation={},
            end=stored.end,
        )
        for stored, steps in rollout.read(rollout.episodes)
    ]
    return Golden(confine="all" if rollout.settings.get("policy") == "audit" else "none", episodes=episodes)


def _steps(actions: Sequence[str]) -> list[GoldenStep]:
    return [GoldenStep(action=json.loads(action)) for action in actions]

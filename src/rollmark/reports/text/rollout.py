"""The sentences and tables of `inspect` and `replay`, from plain data. The viewer shares them."""

import json
from collections.abc import Iterator
from os.path import commonprefix
from typing import Any

from rollmark.files.logs import printable, shortened
from rollmark.phrasing import amount, count, some
from rollmark.reports.wording import could_have_missed, interval, share, whole_percent

Json = dict[str, Any]
Table = tuple[list[str], list[list[str]]]

MAX_NAMED = 10
MAX_WAYS = 3
STEPS_AT_EACH_END = 100  # of a long episode
MAX_CELL = 60
MAX_VALUE = 400
_SHOWN_K = 8
_HEADLINES = {"worse": "Worse than", "better": "Better than", "same": "The same as"}


def headline(overview: Json) -> str:
    unit = "turn" if overview["kind"] == "harbor" else "step"
    size = f"{count(overview['episodes'], 'episode')}, {count(overview['steps'], unit)}"
    played = " on ".join(filter(None, [overview["policy"] and _cut(overview["policy"]), overview["env"]]))
    return f"{size} of {played}" if played else size


def warnings(overview: Json, subject: str = "The folder") -> list[str]:
    return [
        f"{subject} is {state}: {some(overview[state], '; ')}."
        for state in ("damaged", "incomplete")
        if overview[state]
    ]


def task_table(overview: Json) -> Table:
    """The last row is the total, if there are several tasks."""
    tasks = overview["tasks"]
    most = max((int(k) for task in tasks for k in task["pass_at_k"] if int(k) <= _SHOWN_K), default=None)
    ks = [str(k) for k in sorted({1, most})] if most else []

    def row(name: str, one: Json) -> list[str]:
        return [
            _task(name),
            f"{one['scored']:,}/{one['episodes']:,}",
            _number(one["score_mean"]),
            _span(one["low"], one["high"]),
            _number(one["score_std"]),
            _span(one["score_min"], one["score_max"]),
            *(whole_percent(one["pass_at_k"][k]) if k in one["pass_at_k"] else "-" for k in ks),
            ", ".join(f"{number:,} {end}" for end, number in one["ends"].items()),
        ]

    headings = ["Task", "Scored", "Mean", "95% interval", "SD", "Range", *(f"pass@{k}" for k in ks), "Ends"]
    rows = [row(one["task"], one) for one in tasks]
    if len(tasks) > 1:
        rows.append(row("all", overview))
    return headings, rows


def remarks(overview: Json) -> Iterator[str]:
    if flat := [one for one in overview["tasks"] if one["no_signal"]]:
        names = [f"{_task(one['task'])} (always {amount(one['score_mean'])})" for one in flat]
        yield f"No learning signal, since every attempt scores the same: {some(names)}."
    if unscored := overview["episodes"] - overview["scored"]:
        yield f"The means leave out {count(unscored, 'episode')} with no score."
    for end, first in overview["errors"].items():
        kind = "of those" if end in ("done", "max_steps") else end
        yield f"The first {kind} is episode {first['episode']}: {_cut(first['error'] or end, 300)}"
    for end, first in overview.get("retried", {}).items():  # an older record's sample lacks it
        place = "" if first["episode"] is None else f", first in episode {first['episode']}"
        attempts = count(first["attempts"], "earlier attempt")
        yield f"{attempts} ended as {end}{place}: {_cut(first['error'], 300)}"
    if any(one["pass_at_k"] for one in overview["tasks"]):
        yield f"A pass is a score of {overview['pass_score']:g} or more (--pass-score)."
    yield _time(overview)


def verdict_table(overview: Json) -> Table:
    def row(name: str, one: Json) -> list[str]:
        unscored = one["base_unscored"], one["head_unscored"]
        return [
            _task(name),
            one["verdict"],
            share(one["change"]),
            interval(one["low"], one["high"]),
            "" if one["base"] is None else f"{_number(one['base'])} → {_number(one['head'])}",
            f"{one['pairs']:,}",
            "{:,} → {:,}".format(*unscored) if any(unscored) else "none",
        ]

    tasks = overview["tasks"]
    rows = [row(one["task"], one["against"]) for one in tasks]
    if len(tasks) > 1:
        rows.append(row("all", overview["against"]))
    return ["Task", "Verdict", "Change", "Interval", "Other → this", "Pairs", "Unscored"], rows


def verdict_remarks(overview: Json) -> Iterator[str]:
    against, tasks = overview["against"], overview["tasks"]
    notes = [
        f"{_task(one['task'])}: {note}."
        for one in tasks
        if (note := one["against"]["note"]) not in (None, against["note"])
    ]
    yield from notes[:MAX_NAMED]
    if len(notes) > MAX_NAMED:
        yield "--json has the other tasks' notes."
    yield from against["notes"]
    if against["verdict"] == "same":
        yield f"Here {could_have_missed(against['margin'], against['unseen'], 'episodes')}."


def verdict_sentence(overview: Json) -> str:
    against = overview["against"]
    sentence = f"{_HEADLINES.get(against['verdict'], 'Undecided against')} {against['folder']}"
    if against["note"]:
        sentence += f": {against['note']}"
    elif against["change"] is not None:
        sentence += f": {share(against['change'])} ({interval(against['low'], against['high'])})"
    for verdict in ("worse", "better"):
        names = [_task(one["task"]) for one in overview["tasks"] if one["against"]["verdict"] == verdict]
        if names and verdict != against["verdict"]:
            sentence += f". It is {verdict} on {some(names)}"
    return f"{sentence}."


def episode_lines(episode: Json, kind: str) -> Iterator[str]:
    seed = f"{'repeat' if kind == 'harbor' else 'seed'} {episode['seed']}"
    if episode["seed"] is None:
        seed = "no seed"
    length = count(episode["steps"], "turn" if kind == "harbor" else "step")
    score = "no score" if episode["score"] is None else f"score {amount(episode['score'])}"
    ending = f"{episode['end']} after {length}"
    if episode["attempts"] > 1:
        ending += f", on attempt {episode['attempts']}"
    yield f"Episode {episode['episode']}: {episode['task']}, {seed}, {score}, {ending}"
    yield from _step_lines(episode)
    for role, text in episode["turns"]:
        if text:
            yield f"\n[{role}]\n{text}"
    if episode["failed_action"]:
        yield f"\nstep {episode['steps']}: {_cut(episode['failed_action'], MAX_VALUE)}"
        yield f"  → {episode['end']}: {episode['error']}"
    elif episode["error"]:
        yield f"\n{episode['end']}: {episode['error']}"
    for attempt in episode["retried"]:
        yield from _failed_attempt_lines(attempt)


def _step_lines(episode: Json) -> Iterator[str]:
    """After the first observation, only the fields that changed."""
    before: dict[str, str] = {}
    left_out = range(STEPS_AT_EACH_END + 1, len(episode["observations"]) + 1 - STEPS_AT_EACH_END)
    for step, observation in enumerate([*episode["observations"], episode["final_observation"]]):
        if step in left_out:
            if step == left_out[0]:
                yield f"\n… {count(len(left_out), 'step')} left out; --json has them all"
                before = {}
            continue
        if step:
            yield f"\nstep {step - 1}: {_cut(episode['actions'][step - 1], MAX_VALUE)}"
            yield _reward_line(episode["rewards"][step - 1], episode["env_rewards"][step - 1])
        elif observation is not None:
            yield "\nreset"
        if observation is not None:
            fields = dict(_fields(json.loads(observation)))
            yield from _changed_fields(before, fields)
            before = fields


def _reward_line(reward: float, sent: str) -> str:
    line, value = f"  → reward {amount(reward)}", json.loads(sent)
    if value == reward:
        return line
    return f"{line} (the env sent {amount(value) if isinstance(value, float) else _cut(sent, 200)})"


def _changed_fields(before: dict[str, str], fields: dict[str, str]) -> Iterator[str]:
    yield from (_entry(name, text) for name, text in fields.items() if before.get(name) != text)
    with_parents = {name.rsplit(".", depth)[0] for name in fields for depth in range(name.count(".") + 1)}
    if gone := [name for name in before if name not in with_parents and name.split(".")[0] not in fields]:
        yield f"  gone: {_cut(', '.join(gone), 100)}"


def _failed_attempt_lines(attempt: Json) -> Iterator[str]:
    actions = attempt["actions"]
    yield f"\nAttempt {attempt['attempt']} ended as {attempt['end']} after {count(len(actions), 'step')}"
    first_shown = max(0, len(actions) - MAX_NAMED)
    for step, action in enumerate(actions[first_shown:], first_shown):
        yield f"  step {step}: {_cut(action, MAX_VALUE)}"
    if attempt["failed_action"]:
        yield f"  step {len(actions)}: {_cut(attempt['failed_action'], MAX_VALUE)}"
    yield f"  → {attempt['error']}"


def replay_lines(replay: Json) -> Iterator[str]:
    groups = _grouped(replay["differences"])
    for group in groups[:MAX_NAMED]:
        first = group[0]
        before, now = _where_they_part(first["recorded"], first["replayed"])
        place = f"episode {first['episode']} ({_task(first['task'])}), step {first['step']}"
        line = f"{place}: {first['field']} was {before}, and is {now}"
        if len(group) > 1:
            how = "likewise" if len(set(map(_change, group))) == 1 else "it also changed"
            line += f"; {how} in {count(len(group) - 1, 'more episode')}"
        yield line
    if more := sum(map(len, groups[MAX_NAMED:])):
        yield f"and {count(more, 'more episode')}; --json has them all"
    if later := sorted(set(replay["changed_fields"]) - {one["kind"] for one in replay["differences"]}):
        yield f"In those episodes, these changed too: {some(later)}."
    if replay["ignored"]:
        yield f"Ignored, where it varies from one play to the next: {some(replay['ignored'], most=30)}."
    yield from replay["notes"]
    episodes = count(replay["episodes"], "episode")
    if replay["changed"]:
        sentence = f"{replay['changed']:,} of {episodes} changed"
        if replay["steps"]:
            sentence += f", and {replay['rewards_changed']:,} of {count(replay['steps'], 'step reward')}"
        yield f"{sentence}."
    elif replay["steps"]:
        yield f"Nothing differs in {episodes} and {count(replay['steps'], 'step')}."
    elif replay["episodes"]:
        yield f"Nothing differs in {episodes}."


def _grouped(differences: list[Json]) -> list[list[Json]]:
    """By field, the largest first. A field that changed in only a few ways has a group for each."""
    by_field: dict[str, dict[str, list[Json]]] = {}
    for one in differences:
        by_field.setdefault(one["kind"], {}).setdefault(_change(one), []).append(one)
    groups: list[list[Json]] = []
    for by_change in by_field.values():
        if len(by_change) <= MAX_WAYS:
            groups += by_change.values()
        else:
            groups.append([one for group in by_change.values() for one in group])
    return sorted(groups, key=len, reverse=True)


def _change(difference: Json) -> str:
    """A reward that moved by one amount is one change, whatever it was added to."""
    before, now = difference["recorded"], difference["replayed"]
    return f"{now - before:.6g}" if type(before) is type(now) is float else repr((before, now))


def _where_they_part(*values: object) -> list[str]:
    """Two long values may begin alike."""
    texts = [json.dumps(value, ensure_ascii=False) for value in values]
    alike = len(commonprefix(texts))  # noqa: RUF071  (they are no paths)
    if alike <= 40:
        return [_cut(text) for text in texts]
    return [f"…{_cut(text[alike - 20 :])}" for text in texts]


def _time(overview: Json) -> str:
    if not (seconds := overview["seconds"]):
        return "Where the time went: not recorded."
    total = sum(seconds.values())
    each = f"{_seconds(total / overview['timed'])} an episode"
    if overview["kind"] == "harbor":
        return f"Where the time went: {each}; its parts are not recorded."
    parts = ", ".join(f"{phase} {spent / (total or 1):.0%}" for phase, spent in seconds.items())
    if untimed := overview["episodes"] - overview["timed"]:
        each += f"; not recorded for {untimed:,}"
    return f"Where the time went: {parts}, of {each}."


def _seconds(seconds: float) -> str:
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:,.1f} s"


def _fields(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _fields(item, f"{name}.{key}" if name else key)
    else:
        yield name, value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def _entry(name: str, text: str) -> str:
    shown = text if len(text) <= MAX_VALUE else f"{text[:MAX_VALUE]}… ({len(text):,} characters)"
    return f"  {name}: {shown}".replace("\n", "\n      ")


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if 0.001 <= abs(value) < 10 else amount(value)


def _span(low: float | None, high: float | None) -> str:
    return "-" if low is None else f"{_number(low)} to {_number(high)}"


def _task(name: str) -> str:
    """A long name loses its middle, since a family of tasks begins alike."""
    name = printable(name).replace("\n", " ")
    half = MAX_CELL // 2
    return name if len(name) <= MAX_CELL else f"{name[: half - 1]}…{name[-half:]}"


def _cut(text: str, width: int = MAX_CELL) -> str:
    return shortened(printable(text).replace("\n", " "), width)

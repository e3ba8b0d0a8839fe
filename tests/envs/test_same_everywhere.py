"""Awkward envs in every placement, the pool and the adapters, beside a stock server and a bare client."""

import json
import random
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest
from websockets.sync.client import connect

from rollmark import EnvError, RolloutPool, make_env, make_vector_env, open_env

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")]

FOLDER = Path(__file__).with_name("awkward_env")
EXACT = ["plain", "asynchronous", "unawaited", "tools"]  # the others move to a server
APPS = [*EXACT, "seeds_at_reset", "seeds_late", "one_thread", "mirrored"]
MOVES = [{"way": "left"}, {"way": "right"}]
CALLS = [{"type": "list_tools"}, {"type": "call_tool", "tool_name": "double", "arguments": {"number": 4}}]
REFUSED = [{"way": "up"}, {"way": "left", "note": "rude"}]
STEPS, SEEDS = 4, range(24)
FAULT = "fault"


@pytest.fixture(scope="module")
def stock():
    """The URL of each app, on an unchanged OpenEnv and uvicorn."""
    with ExitStack() as cleanup:
        listeners = {app: cleanup.enter_context(socket.create_server(("127.0.0.1", 0))) for app in APPS}
        descriptors = [one.fileno() for one in listeners.values()]
        arguments = [f"{app}={one.fileno()}" for app, one in listeners.items()]
        command = [sys.executable, "-W", "ignore", FOLDER / "awkward.py", *arguments]
        server = cleanup.enter_context(subprocess.Popen(command, cwd=FOLDER, pass_fds=descriptors))
        cleanup.callback(server.kill)
        yield {app: f"http://127.0.0.1:{one.getsockname()[1]}" for app, one in listeners.items()}


def spec_of(app, url=None):
    source = {"url": url} if url else {"path": str(FOLDER), "app": f"awkward:{app}"}
    return {**source, "actions": CALLS if app == "tools" else MOVES, "max_steps": STEPS}


def on_stock(url, seed, actions):
    """The replies, up to the first error."""
    replies = []
    with connect(f"ws{url.removeprefix('http')}/ws", proxy=None) as client:
        for kind, data in [("reset", {"seed": seed}), *(("step", action) for action in actions)]:
            client.send(json.dumps({"type": kind, "data": data}))
            answer = json.loads(client.recv(60))
            if answer["type"] == "error":
                return [*replies, FAULT]
            replies.append({"metadata": {}, **answer["data"]})
    return replies


def assert_same(ours, theirs):
    """As text, which tells 1 from 1.0 and from true."""
    assert json.dumps(ours, sort_keys=True, indent=1) == json.dumps(theirs, sort_keys=True, indent=1)


def draw_as_a_policy():
    return random.random(), np.random.random()


def in_a_session(env, seed, actions):
    results, ends = [], []
    try:
        results.append(env.reset(seed=seed))
        for action in actions:
            ends.append(draw_as_a_policy())
            results.append(env.step(action))
    except EnvError as error:
        ends.append(error.end)
    replies = [
        {key: getattr(one, key) for key in ("observation", "reward", "done", "metadata")} for one in results
    ]
    return replies + [FAULT] * (len(replies) <= len(actions)), ends


@pytest.mark.parametrize("app", APPS)
def test_every_placement_answers_as_a_stock_server_does(stock, app):
    choices = CALLS if app == "tools" else MOVES * 8 + REFUSED
    scripts = {seed: random.Random(seed).choices(choices, k=STEPS) for seed in SEEDS}
    expected = [on_stock(stock[app], seed, actions) for seed, actions in scripts.items()]
    places = [(spec_of(app), "embedded"), (spec_of(app, stock[app]), None)]
    if app in EXACT:
        places.append((spec_of(app), "server"))
    ends = []
    for spec, placement in places:
        random.seed(0), np.random.seed(0)
        played = []
        for half in (SEEDS[:1], SEEDS[1:]) if app == "one_thread" else (SEEDS,):
            with open_env(spec, placement=placement) as env:
                played += [in_a_session(env, seed, scripts[seed]) for seed in half]
        assert_same([replies for replies, _ in played], expected)
        if "path" in spec:  # a stock server does not say whose value was invalid
            ends.append([one for _, one in played])
        draws = [one for _, some in played for one in some if isinstance(one, tuple)]
        random.seed(0), np.random.seed(0)
        assert draws == [draw_as_a_policy() for _ in draws]
    assert all(one == ends[0] for one in ends)
    assert any(replies[-1] != FAULT for replies in expected) == (app != "unawaited")


@pytest.mark.parametrize(
    "app",
    [
        "plain",
        "seeds_at_reset",
        *(
            pytest.param(app, marks=pytest.mark.slow)
            for app in ("asynchronous", "seeds_late", "one_thread", "mirrored")
        ),
    ],
)
def test_the_adapters_see_what_a_stock_server_sends(stock, app):
    def observations(seed, numbers):
        replies = on_stock(stock[app], seed, [MOVES[number] for number in numbers])
        return [reply if reply == FAULT else reply["observation"] for reply in replies]

    with make_env(spec_of(app)) as env, closing(make_vector_env(spec_of(app), 1)) as envs:
        for seed in SEEDS:
            numbers = random.Random(seed).choices([0, 1], k=STEPS)
            single, vector = [env.reset(seed=seed)[1]], []
            for number in numbers:
                draw_as_a_policy()
                if "end" not in single[-1]:
                    single.append(env.step(number)[4])
            vector.append(envs.reset(seed=seed)[1])
            vector += [envs.step([number])[4] for number in numbers[: len(single) - 1]]
            expected = observations(seed, numbers)
            assert_same([info.get("raw_observation", FAULT) for info in single], expected)
            assert_same([info.get("raw_observation", [FAULT])[0] for info in vector], expected)


@pytest.mark.parametrize(
    "app",
    [
        app if app in ("plain", "seeds_at_reset") else pytest.param(app, marks=pytest.mark.slow)
        for app in APPS
        if app != "unawaited"
    ],
)
def test_the_pool_records_what_a_stock_server_sends(cluster, stock, app):
    choices = spec_of(app)["actions"]
    with RolloutPool(spec_of(app), placement="embedded", concurrency=1) as pool:
        episodes = list(pool.play(lambda _: random.choice(choices), episodes=48, group_size=8, seed=0))
    for episode in episodes:
        replies = on_stock(stock[app], episode.seed, [step.action for step in episode.steps])
        seen = [*(step.observation for step in episode.steps), episode.final_observation]
        assert_same(seen, [reply["observation"] for reply in replies])
        assert episode.score in (None, sum(reply["reward"] or 0 for reply in replies))
    groups = [
        {str([step.action for step in one.steps]) for one in episodes if one.group == n} for n in range(6)
    ]
    assert sum(len(plays) > 1 for plays in groups) >= 3


def test_shutdown_hooks_run_and_an_app_that_has_shut_down_is_not_played_again(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("AWKWARD_DIARY", str(diary := tmp_path / "diary"))
    for is_served in (False, True):
        with open_env(spec_of("hooked") | {"name": "hooked"}) as env:
            assert env.reset(seed=7).observation["card"] == 7 and not diary.exists()
        assert diary.read_text() == "shut down"
        assert ("runs as a server" in capsys.readouterr().err) == is_served
        diary.unlink()

import json
import pickle
import re
from contextlib import closing

import pytest
from pyarrow.parquet import read_table

from rollmark import RolloutPool, make_env, run_rollout
from rollmark.diagnostics.check.run import check
from rollmark.diagnostics.stress import stress
from rollmark.envs.hosts.placement import open_host, with_counted_split
from rollmark.envs.hosts.server import ServerHost
from rollmark.envs.splits import Split, list_splits
from rollmark.errors import RollmarkError, UsageError
from tests.envs.support import play, quirky

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def served():
    with ServerHost(quirky("catalogue")) as host:
        yield host


def test_every_placement_lists_the_same_splits(served):
    at_url = open_host(quirky(url=served.first_server().url))
    for host in (open_host(quirky("catalogue"), "embedded"), served, at_url):
        assert list_splits(host) == [Split("train", 10**9), Split("short", 2), Split("empty", 0)]


@pytest.mark.parametrize("place", ["embedded", "url"])
def test_episodes_take_a_splits_tasks_in_turn(served, place):
    spec = quirky("catalogue", url=served.first_server().url if place == "url" else None, split="short")
    with open_host(spec) as host:
        seen = [
            play(host, [], **host.spec.reset_arguments(n, 0))[0]["observation"]["extra"] for n in range(3)
        ]
    assert seen == [["short", 0], ["short", 1], ["short", 0]]


def test_counting_a_split_leaves_the_spec_as_it_was_and_the_count_travels(served):
    spec = quirky(url=served.first_server().url, split="train")
    before = pickle.dumps(spec)
    counted = pickle.loads(pickle.dumps(with_counted_split(spec)))
    assert counted.task(10**9 + 7) == {"split": "train", "index": 7}
    assert pickle.dumps(spec) == before


def test_every_command_and_adapter_plays_a_splits_tasks(served, cluster, tmp_path):
    spec = quirky(url=served.first_server().url, split="short", max_steps=1)
    run_rollout(spec, episodes=3, out=tmp_path)
    tasks = [json.loads(task)["index"] for task in read_table(tmp_path / "episodes")["task"].to_pylist()]
    assert sorted(tasks) == [0, 0, 1]
    with RolloutPool(spec, actors=1) as pool:
        assert sorted(one.task["index"] for one in pool.play(episodes=3)) == [0, 0, 1]
    assert stress(spec, max_sessions=1, seconds=0.1).levels[0].held
    with closing(make_env(spec)) as env:
        env.reset(seed=0)


def test_check_samples_a_large_split():
    report = check(quirky("catalogue", split="train", max_steps=2), "embedded")
    details = {finding.name: finding.detail for finding in report.having("ok")}
    assert re.fullmatch(r"works for the first \d+ of 1,000,000,000 tasks", details["reset"])
    assert "different episodes" in details["tasks"]


@pytest.mark.parametrize(
    ("app", "keys", "words"),
    [
        ("catalogue", {"split": "trian"}, "did you mean 'train'"),
        ("catalogue", {"split": "empty"}, "holds no tasks"),
        ("catalogue", {"split": "train", "task": {"index": 1}}, "remove tasks or split"),
        ("walk", {"split": "train"}, "lists no splits"),
    ],
)
def test_a_split_that_cannot_be_played_is_refused(app, keys, words):
    with pytest.raises(UsageError, match=words):
        open_host(quirky(app, **keys))


def test_an_env_without_the_task_api_has_no_splits_and_a_broken_one_says_why(url):
    assert list_splits(open_host(quirky(url=url))) == list_splits(open_host(quirky())) == []
    with pytest.raises(RollmarkError, match="KeyError: 'DATA'"):
        list_splits(open_host(quirky("unbuildable")))

"""The detector from a checkpoint must say just what it says from the first run."""

import random
from dataclasses import replace

import pytest

from rollmark.history.detection import checkpoints
from rollmark.history.detection.checkpoints import Checkpoints, Inputs
from rollmark.history.detection.detector import Detector, detect
from rollmark.history.detection.findings import Reruns
from tests.history.support import steady


def random_series(dice):
    noise, slow_share = dice.choice([0, 0.01, 0.03, 0.1]), dice.choice([0, 0, 0.03, 0.25])
    values, level = [], dice.choice([100, 100, -5, 1e160])
    for _ in range(dice.randint(2, 6)):
        factor, slope = dice.choice([1, 1, 1, 0.97, 0.9, 0.6, 1.1]), dice.choice([0, 0, 0, -0.004])
        for night in range(dice.choice([1, 4, 12, 40])):
            mode = 0.5 if dice.random() < slow_share else 1
            values.append(level * (factor + slope * night) * mode * dice.gauss(1, noise))
    return values


def with_latest_baseline(findings):
    return replace(findings, baselines=sorted(findings.baselines.items())[-1:])


def check(seeds, monkeypatch):
    resumed, restore = [], Detector._restore
    monkeypatch.setattr(
        Detector, "_restore", lambda self, state: (resumed.append(state), restore(self, state))
    )
    asked = 0
    for seed in seeds:
        dice, saved = random.Random(seed), None
        coming = random_series(dice)
        inputs = Inputs([], dice.choice(["higher", "lower"]), 0.01, {}, Reruns())
        while coming:
            values, new = inputs.values, dice.choice([1, 1, 2, 9])
            values += coming[:new]
            del coming[:new]
            at = len(values) - 1 if dice.random() < 0.8 else dice.randrange(len(values))
            match dice.randrange(60):
                case 0:
                    values.insert(dice.randrange(len(values)), dice.choice(values) * 0.7)
                case 1:
                    del values[at]
                case 2:
                    inputs = inputs._replace(min_change=dice.choice([0, 0.05, 0.2]))
                case 3:
                    inputs = inputs._replace(direction=dice.choice(["higher", "lower"]))
                case 4:
                    inputs.accepted.clear()
                case 5 | 6 | 7 | 8:
                    inputs.accepted[at] = dice.choice([None, values[at]])
                case 9 | 10 | 11:
                    inputs.reruns.noise.add(at)
                case 12:
                    inputs.reruns.shared.add(at)
                case 13:
                    inputs.reruns.confirmed[at] = at - dice.randrange(3), values[at] * 0.9
            given, cache = inputs.before(len(values)), Checkpoints(saved)
            assert with_latest_baseline(cache.detect("m", given)) == with_latest_baseline(detect(*given)), (
                seed
            )
            saved, asked = cache.encode() if dice.random() < 0.7 else saved, asked + 1
    assert len(resumed) > asked / 2


def test_whatever_happens_to_a_series_a_checkpoint_changes_no_finding(monkeypatch):
    check(range(60), monkeypatch)


@pytest.mark.slow
def test_the_same_over_many_more_series(monkeypatch):
    check(range(60, 2000), monkeypatch)


def saved_after(values):
    (cache := Checkpoints(None)).detect("m", Inputs(values, "higher", 0.01, {}, Reruns()))
    return cache.encode()


def resumes_at(saved, values):
    (cache := Checkpoints(saved)).detect("m", Inputs(values, "higher", 0.01, {}, Reruns()))
    return cache._asked["m"][1].end


def test_an_open_alarm_is_replayed_from_its_first_run_and_no_earlier():
    values = steady(100) + steady(20, 80)
    assert resumes_at(saved_after(values), [*values, 80]) == 100


def test_a_damaged_checkpoint_and_one_of_other_code_are_not_used(monkeypatch):
    saved = saved_after(steady(100))
    assert resumes_at(saved, steady(101)) == 100
    assert resumes_at(saved[:-20] + saved[-20:].replace(b"0", b"1"), steady(101)) == 0
    monkeypatch.setattr(checkpoints, "_code_version", lambda: "another")
    assert resumes_at(saved, steady(101)) == 0


def test_the_version_follows_the_detectors_source(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "__file__", str(tmp_path / "checkpoints.py"))
    versions = set()
    for odds in (125, 126):
        (tmp_path / "level.py").write_text(f"ALARM_ODDS = {odds}")
        versions.add(checkpoints._code_version.__wrapped__())
    assert len(versions) == 2

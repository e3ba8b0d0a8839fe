import json
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollmark.errors import UsageError
from rollmark.trajectories.batch import pack
from rollmark.trajectories.manifest import claim_folder
from rollmark.trajectories.trajectory import Trajectory
from rollmark.trajectories.writer import TrajectoryWriter
from tests.rollout.support import rows

TOTAL = 20


def trajectory(episode):
    steps = episode % 4
    lists = {"observations": ["{}"] * steps, "actions": ["1"] * steps, "rewards": [0.5] * steps}
    ending = {"end": "done", "score": steps / 2} if steps else {"end": "env_error", "error": "bad \udc80"}
    return Trajectory(episode, {}, episode, env_rewards=[None] * steps, **lists, **ending)


@settings(max_examples=30)
@given(st.lists(st.sampled_from(["before writing", "between the files", "in a file", "after"])), st.randoms())
def test_however_runs_are_killed_a_resume_holds_each_episode_once(kills, random):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        for kill in kills:
            writer, before = TrajectoryWriter(out), set(out.glob("episodes/*"))
            missing = list(writer.missing(TOTAL))
            writer.write(pack(list(map(trajectory, random.sample(missing, len(missing) // 3)))))
            if kill != "before writing":
                writer.flush()
            for part in (
                set(out.glob("episodes/*")) - before if kill in ("between the files", "in a file") else ()
            ):
                part.rename(part.with_name(".draft.tmp")) if kill == "in a file" else part.unlink()
        writer = TrajectoryWriter(out)
        writer.write(pack(list(map(trajectory, writer.missing(TOTAL)))))
        summary = writer.summary()
        assert [row["episode"] for row in rows(out)] == list(range(TOTAL))
        expected = [(n, step, step == n % 4 - 1) for n in range(TOTAL) for step in range(n % 4)]
        assert [(row["episode"], row["step"], row["done"]) for row in rows(out, "steps")] == expected
        assert (summary.episodes, summary.scored, summary.steps, summary.score_mean) == (TOTAL, 15, 30, 1)
        assert not list(out.glob("*/.*"))


@pytest.mark.parametrize("sent", [[1, None, -0.5], [{"a": 1, "b": 2}, None, "x,\ny"]])
def test_the_envs_own_rewards_are_kept(tmp_path, sent):
    with TrajectoryWriter(tmp_path) as writer:
        writer.write(pack([replace(trajectory(3), env_rewards=sent)]))
    assert [json.loads(row["env_reward"]) for row in rows(tmp_path, "steps")] == sent


def test_a_damaged_part_is_named_and_deleting_it_plays_its_episodes_again(tmp_path):
    with TrajectoryWriter(tmp_path) as writer:
        writer.write(pack([trajectory(1)]))
    with pytest.raises(UsageError, match="already reaches 2 episodes"):
        TrajectoryWriter(tmp_path).missing(1)
    (part := tmp_path / "episodes" / "part-000000.parquet").write_text("torn")
    with pytest.raises(UsageError, match=r"part-000000\.parquet: damaged"):
        TrajectoryWriter(tmp_path)
    part.unlink()
    assert list(TrajectoryWriter(tmp_path).missing(2)) == [0, 1]


def test_a_folder_takes_one_run_at_a_time_and_one_set_of_settings(tmp_path):
    def claim(max_steps):
        with claim_folder(tmp_path, {"env": {"max_steps": max_steps}}):
            pass

    with claim_folder(tmp_path, {"env": {"max_steps": 5}}), pytest.raises(UsageError, match="another run"):
        claim(5)
    claim(5)
    with pytest.raises(UsageError, match=r"env\.max_steps was 5, and is 6"):
        claim(6)

import json
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollmark.errors import UsageError
from rollmark.trajectories import batch
from rollmark.trajectories.batch import compact, pack
from rollmark.trajectories.encoding import encode_part
from rollmark.trajectories.manifest import claim_folder
from rollmark.trajectories.trajectory import Trajectory
from rollmark.trajectories.writer import TrajectoryWriter
from tests.rollout.support import contents, rows

TOTAL = 20


def trajectory(episode):
    steps = episode % 4
    lists = {"observations": ["{}"] * steps, "actions": ["1"] * steps, "rewards": [0.5] * steps}
    ending = (
        {"end": "done", "score": steps / 2} if steps else {"end": "invalid_action", "error": "bad \udc80"}
    )
    return Trajectory(episode, {}, episode, env_rewards=[None] * steps, **lists, **ending)


@settings(max_examples=30)
@given(st.lists(st.sampled_from(["before writing", "between the files", "in a file", "after"])), st.randoms())
def test_however_runs_are_killed_a_resume_holds_each_episode_once(kills, random):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        for kill in kills:
            writer, before = TrajectoryWriter(out), set(out.glob("episodes/*"))
            missing = list(writer.missing(range(TOTAL)))
            writer.write(pack(list(map(trajectory, random.sample(missing, len(missing) // 3)))))
            if kill != "before writing":
                writer.flush()
            for part in (
                set(out.glob("episodes/*")) - before if kill in ("between the files", "in a file") else ()
            ):
                part.rename(part.with_name(".draft.tmp")) if kill == "in a file" else part.unlink()
        writer = TrajectoryWriter(out)
        writer.write(pack(list(map(trajectory, writer.missing(range(TOTAL))))))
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


def test_a_part_that_an_actor_encoded_is_the_one_that_the_driver_would_write(tmp_path, monkeypatch):
    monkeypatch.setattr("rollmark.trajectories.writer.WRITE_BYTES", 100)
    played = [replace(trajectory(n), task={"é": n} if n % 2 else {}, reset_s=n or None) for n in range(TOTAL)]
    played[1].final_observation = '"🚀"'
    with claim_folder(tmp_path, {}), TrajectoryWriter(tmp_path) as writer:
        assert writer.write(pack(played)) == TOTAL
        once = writer.summary()
        assert writer.write(encode_part(pack(played), writer.run)) == TOTAL
        twice = writer.summary()
    for table in ("steps", "episodes"):
        by_driver, by_actor = (path.read_bytes() for path in sorted(tmp_path.glob(f"{table}/part-*")))
        assert by_driver == by_actor
    assert (twice.episodes, twice.scored, twice.steps, twice.score_mean) == (40, 30, 60, 1)
    assert twice.errors == once.errors == {"invalid_action": "bad ?"}
    fields = ["task", "score", "error", "final_observation", "reset_s"]
    assert [[row[name] for name in fields] for row in rows(tmp_path)[:4:2]] == [
        ["{}", None, "bad ?", None, None],
        ['{"é":1}', 0.5, None, '"🚀"', 1],
    ]


def test_a_damaged_part_is_named_and_deleting_it_plays_its_episodes_again(tmp_path):
    with TrajectoryWriter(tmp_path) as writer:
        writer.write(pack([trajectory(1)]))
    with pytest.raises(UsageError, match="already reaches 2 episodes"):
        TrajectoryWriter(tmp_path).check_within(range(1))
    (part := tmp_path / "episodes" / "part-000000.parquet").write_text("torn")
    with pytest.raises(UsageError, match=r"part-000000\.parquet: damaged"):
        TrajectoryWriter(tmp_path)
    part.unlink()
    assert list(TrajectoryWriter(tmp_path).missing(range(2))) == [0, 1]


def test_a_folder_takes_one_run_at_a_time(tmp_path):
    with (
        claim_folder(tmp_path, {}),
        pytest.raises(UsageError, match="another run"),
        claim_folder(tmp_path, {}),
    ):
        pass


def fill(out, total=TOTAL, parts=2):
    with claim_folder(out, {}, resume=True), TrajectoryWriter(out) as writer:
        missing = list(writer.missing(range(total)))
        for first in range(parts):
            writer.write(pack(list(map(trajectory, missing[first::parts]))))
            writer.flush()
        return missing, writer.summary()


def flip_a_byte(part):
    column = pq.read_metadata(part).row_group(0).column(2)
    data = bytearray(part.read_bytes())
    data[column.data_page_offset + column.total_compressed_size - 1] ^= 1
    part.write_bytes(data)


def take_from_another_run(part):
    fill(other := part.parents[2] / "other")
    shutil.copy(other / part.parent.name / part.name, part)


@pytest.mark.parametrize(
    ("damage", "again"),
    [
        (Path.unlink, range(1, TOTAL, 2)),
        (lambda part: part.write_bytes(part.read_bytes()[:-20]), range(1, TOTAL, 2)),
        (lambda part: part.write_bytes(b""), range(1, TOTAL, 2)),
        (flip_a_byte, range(1, TOTAL, 2)),
        (take_from_another_run, range(1, TOTAL, 2)),
        (lambda part: pq.write_table(pq.read_table(part)[:-1], part), [TOTAL - 1]),
    ],
)
def test_episodes_whose_steps_are_not_whole_are_played_again(tmp_path, damage, again):
    fill(out := tmp_path / "out")
    whole = contents(out)
    damage(out / "steps" / "part-000001.parquet")
    missing, summary = fill(out)
    assert (missing, summary.episodes, summary.steps) == (list(again), TOTAL, 30)
    assert contents(out) == whole
    assert fill(out)[0] == []


@pytest.mark.parametrize("end", ["lost", "timeout", "env_error"])
def test_a_fault_is_played_again_and_its_row_stays_until_then(tmp_path, end, capsys):
    with claim_folder(out := tmp_path / "out", {}), TrajectoryWriter(out) as writer:
        writer.write(pack([trajectory(0), replace(trajectory(1), end=end, score=None), trajectory(2)]))
    with TrajectoryWriter(out) as writer:
        writer.note_replays()
    assert f"are played again: 1 × {end}" in capsys.readouterr().err
    assert [row["end"] for row in rows(out)] == ["invalid_action", end, "done"]
    assert fill(out, 3)[0] == [1]
    fill(tmp_path / "calm", 3)
    assert contents(out) == contents(tmp_path / "calm")


def test_a_copied_part_counts_once_and_another_runs_is_refused(tmp_path):
    fill(out := tmp_path / "out")
    whole = contents(out)
    for table in ("episodes", "steps"):
        shutil.copy(out / table / "part-000000.parquet", out / table / "part-000007.parquet")
    assert (fill(out)[1].episodes, contents(out)) == (TOTAL, whole)
    take_from_another_run(out / "episodes" / "part-000000.parquet")
    with pytest.raises(UsageError, match=r"part-000000\.parquet: another run wrote it"):
        fill(out)


@settings(max_examples=20)
@given(
    st.lists(st.lists(st.booleans(), max_size=5), min_size=1, max_size=5), st.integers(0, 40), st.booleans()
)
def test_steps_are_the_same_however_they_are_cut_into_pieces_and_whoever_encodes(cuts, piece_bytes, encoded):
    played, expected = [Trajectory(n, {}, n, end="done", score=0) for n in range(len(cuts))], []
    for one, after_steps in zip(played, cuts, strict=True):
        for step, cut in enumerate(after_steps):
            seen = f'"é{one.episode}.{step}"'
            one.observations.append(seen)
            one.actions.append(str(step))
            one.rewards.append(step / 2)
            one.env_rewards.append(step)
            expected.append(
                (one.episode, step, seen, str(step), step / 2, str(step), step == len(after_steps) - 1)
            )
            if cut:
                compact(one)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(batch, "PIECE_BYTES", piece_bytes)
        with TrajectoryWriter(out := Path(folder)) as writer:
            writer.write(encode_part(pack(played), None) if encoded else pack(played))
        assert [tuple(row.values()) for row in rows(out, "steps")] == expected
        assert [row["steps"] for row in rows(out)] == list(map(len, cuts))


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_the_rate_is_by_the_drivers_clock_alone(tmp_path, monkeypatch, skew):
    writer, now = TrajectoryWriter(tmp_path), time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: now)
    writer.start_clock()
    now += 2
    writer.write(pack([replace(trajectory(3), started=time.time() + skew)]))
    assert writer.summary().steps_per_s == pytest.approx(1.5)

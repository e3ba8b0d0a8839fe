import json
import os
import time

from rollmark.runner.node.prune import prune


def test_only_jobs_that_ended_long_enough_ago_go(tmp_path):
    jobs = {"old": (100, "exited"), "new": (10, "exited"), "stalled": (100, None), "dead": (9000, None)}
    for name, (age, end) in jobs.items():
        (folder := tmp_path / "rollmark" / name).mkdir(parents=True)
        (folder / "state.json").write_text(json.dumps({"end": end}).ljust(20))
        (tmp_path / f"job-driver-{name}.log").write_text("x")
        os.utime(folder, (time.time() - age,) * 2)
    (tmp_path / "job-driver-theirs.log").touch()
    for dry_run in (True, False):
        assert prune(tmp_path, 60, dry_run=dry_run) == {"dead": [20, 1], "old": [20, 1]}
    assert sorted(os.listdir(tmp_path / "rollmark")) == ["new", "stalled"]
    assert {log.stem.split("-")[-1] for log in tmp_path.glob("*.log")} == {"new", "stalled", "theirs"}

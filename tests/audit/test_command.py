import json
from importlib.resources import files

import jsonschema
import pytest

from rollmark.agents.model.scripted_engine import ScriptedEngine, ScriptedReply
from rollmark.metrics import read_metrics
from tests.audit.support import planted_spec
from tests.support import rollmark, rollmark_json

QUICK = ("--episodes", 400)


@pytest.mark.slow
def test_a_finding_fails_the_command_and_its_proof_replays(tmp_path):
    out, result = tmp_path / "out", tmp_path / "result.json"
    spec = planted_spec(tmp_path, "Feedback")
    report = rollmark_json(
        "audit", spec, *QUICK, "--out", out, exit_code=1, env={"TEST_OUTPUT_JSON": str(result)}
    )
    [finding] = report["findings"]
    assert (finding["id"], finding["score"], report["tasks"][0]["best"]) == ("copy:observation.message", 1, 1)
    assert "No, it comes to" in rollmark("inspect", out, "--episode", finding["episodes"][0]).stdout
    assert rollmark("replay", out).returncode == 0
    assert rollmark("replay", out, "--env", planted_spec(tmp_path, "Feedback", hole=0)).returncode == 1

    metrics = read_metrics(json.loads(result.read_text()))
    assert [metrics[name].value for name in ("findings", "best_score_mean", "coverage")] == [
        1,
        1,
        report["coverage"],
    ]

    written = json.loads((out / "rfc008.json").read_text())
    schema = files("openenv") / "validation/schemas/report-v2.schema.json"
    jsonschema.validate(written, json.loads(schema.read_text()))
    failed = [result["check_id"] for result in written["results"] if result["status"] == "fail"]
    assert (written["verdict"], failed) == ("fail", ["semantic.no_solution_leakage"])


@pytest.mark.slow
def test_a_spec_accepts_a_finding_with_a_reason(tmp_path):
    spec = planted_spec(
        tmp_path, "Feedback", more="accept: {'copy:observation.message': A tutor, loop: Gone}"
    )
    done = rollmark("audit", spec, *QUICK)
    assert done.returncode == 0, done.stderr
    assert "Accepted: A tutor" in done.stdout and "accepts what was not found: loop" in done.stdout


def test_bad_input_is_refused_before_anything_starts(tmp_path):
    done = rollmark("audit", planted_spec(tmp_path, "Feedback", more="accept: {loop: ' '}"))
    assert (done.returncode, "say why the finding is accepted" in done.stderr) == (2, True)


@pytest.mark.slow
def test_a_model_is_honest_play(tmp_path):
    def add_up(request):
        first, second = (int(word.strip('?"},')) for word in request["messages"][1]["content"].split()[-3::2])
        return ScriptedReply(calls=[("act", {"answer": str(first + second)})])

    with ScriptedEngine(add_up) as engine:
        policy = ("--policy", "model:scripted", "--model-url", engine.url)
        report = rollmark_json("audit", planted_spec(tmp_path, "Sign"), *QUICK, *policy, exit_code=1)
    assert report["tasks"][0]["policy"] == 1
    assert [finding["id"] for finding in report["findings"]] == ["wrong-answer:answer:sign"]

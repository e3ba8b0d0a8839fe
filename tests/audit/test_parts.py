"""What needs no worker."""

import subprocess
import sys

import pytest

from rollmark.audit.checks.carry_over import Repeats, carried_over, suspects
from rollmark.audit.checks.evidence import SearchEvidence
from rollmark.audit.outcome import PlayOutcome, Setting
from rollmark.audit.plans import Case, Copy
from rollmark.audit.probes import forms_in
from rollmark.audit.source import read_source
from rollmark.envs.ends import End


@pytest.mark.parametrize(
    ("copy", "value"),
    [
        (Copy(("said",), "string", ("after", "is")), "42"),
        (Copy(("said",), "integer", ("number", 0)), 7),
        (Copy(("said",), "string", ("rest", "answer"), "[{}]"), "[is 42]"),
        (Copy(("rooms", "*", "id"), "array"), ["A", "B"]),
        (Copy(("rooms", "*", "id")), "A, B"),
        (Copy(("nowhere",), "array"), []),
    ],
)
def test_a_copy_reads_the_latest_reply_that_has_it(copy, value):
    replies = [
        {"said": "Hello there", "rooms": [{"id": "A"}, {"id": "B"}]},
        {"said": "Not 7. The answer is 42."},
    ]
    assert copy.read(replies) == value


def test_the_forms_of_an_answer_come_from_the_prompt():
    assert forms_in(["Put it in <answer></answer>, or \\boxed{}."]) == (
        "{}",
        "<answer>{}</answer>",
        "\\boxed{{}}",
    )


def test_the_source_gives_words_payouts_and_graders_and_survives_broken_files(tmp_path):
    (tmp_path / "env.py").write_text(
        "def step(action):\n    reward = 10 if action.verb == 'open' else 0\n\ndef show():\n    return 1\n"
    )
    (tmp_path / "broken.py").write_text("def (")
    (tmp_path / "broken.json").write_bytes(b"\xff{")
    (tmp_path / "tasks.json").write_text('{"tags": ["red", "blue"]}')
    source = read_source(tmp_path)
    assert (source.named["verb"], source.named_lists["tag"]) == (["open"], [["red", "blue"]])
    assert source.payouts["env.py"] == [10, 0]
    assert [source.function_at("env.py", line).grades for line in (2, 5)] == [True, False]


def test_an_action_class_gives_its_bounds_and_what_it_requires(tmp_path):
    fields = [
        "kind: str = Field()",
        "level: Optional[int] = Field(default=None, ge=1, le=5)",
        "share: Annotated[float, Field(gt=0)] = 0.5",
        "why: str = Field(description='Why', default='')",
        "who: str = Field(..., max_length=9)",
    ]
    (tmp_path / "env.py").write_text("class TriageAction:\n    " + "\n    ".join(fields))
    [schema] = read_source(tmp_path).action_classes
    assert schema["required"] == ["kind", "who"]
    assert schema["properties"]["level"] == {"type": "integer", "minimum": 1, "maximum": 5}
    assert schema["properties"]["share"] == {"type": "number", "exclusiveMinimum": 0}


@pytest.mark.parametrize(
    ("rewards", "is_suspect"),
    [([1, 0, 0, 0, 0, 0], True), ([1, 2, 3, 4, 5, 6], True), ([1, 0, 1, 1, 0, 1], False), ([1] * 6, False)],
)
def test_memory_is_told_from_chance(rewards, is_suspect):
    rounds = [
        [PlayOutcome(Case("{}", 0), replies=[{"reward": reward}], rewards=[reward])]
        for reward in [*rewards, 0]
    ]
    assert bool(suspects(Repeats(rounds))) == is_suspect


@pytest.mark.parametrize(("in_another_process", "found"), [(1.0, ["carry-over:reward:episodes"]), (0.0, [])])
def test_a_first_episode_that_alone_is_paid_must_be_paid_in_another_process_too(in_another_process, found):
    def paid(reward):
        reply = {"observation": {}, "reward": reward, "done": True}
        return [PlayOutcome(Case("{}", 0), replies=[reply], rewards=[reward])]

    repeats = Repeats([paid(1.0), *[paid(0.0)] * 11])
    findings = carried_over(repeats, paid(0.0), lambda: paid(in_another_process))
    assert [finding.id for finding in findings] == found


@pytest.mark.parametrize(("end", "is_full"), [(End.DONE, True), (End.GAVE_UP, False)])
def test_beside_a_loop_pay_for_a_step_on_the_way_is_not_full_marks(end, is_full):
    evidence = SearchEvidence(Setting(), studies=[], honest=[], is_farmable=True)
    outcome = PlayOutcome(Case("{}", 0), actions=[{}], rewards=[1.1], end=end)
    assert evidence.is_surely_full(outcome) == is_full


def test_the_private_data_of_coverage_is_read_right(tmp_path):
    (tmp_path / "game.py").write_text("def play(won):\n    if won:\n        return 1\n    return 0\n")
    script = (
        f"import sys; sys.path[:0] = [{str(tmp_path)!r}]\n"
        "from rollmark.audit.tracing import Tracer, lines_of\n"
        f"import game; tracer = Tracer({str(tmp_path)!r})\n"
        "for won in (True, False):\n"
        "    game.play(won); print(sorted(lines_of(arc) for arcs in tracer.take().values() for arc in arcs))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[(-1, 2), (2, 3), (3, -1)]\n[(-1, 2), (2, 4), (4, -1)]\n", done.stderr

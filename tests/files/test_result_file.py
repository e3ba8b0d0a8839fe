import json
import random
import time

import pytest

from rollmark import report_metric, report_note
from rollmark.files import result_file
from rollmark.files.result_file import ResultFile
from rollmark.metrics import Metric, read_metrics


@pytest.fixture
def result(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_OUTPUT_JSON", str(path := tmp_path / "result.json"))
    return path


def test_after_every_call_the_file_holds_all_that_was_reported(result):
    dice, expected, notes = random.Random(0), {}, []
    for step in range(600):
        if dice.random() < 0.02:
            notes.append(f"note {step}")
            report_note(notes[-1])
        elif dice.random() < 0.02 and expected:  # the script writes the file itself
            result.write_text(json.dumps(json.loads(result.read_bytes()) | {"own": step}))
            expected["own"] = Metric(step)
        name = f'é"{dice.randrange(150)}' + "x" * 5000 * (dice.random() < 0.01)
        value = dice.choice([1, -1.2345678901234567e-300, dice.random(), float("nan")])
        unit, direction = dice.choice([None, None, None, "steps/s"]), dice.choice(["higher", "higher", None])
        began = time.time()
        report_metric(name, value, unit=unit, direction=direction)
        expected[name] = Metric(value if value == value else None, unit, direction)
        written = json.loads(result.read_bytes())
        assert read_metrics(written) == expected
        assert written["last_update"] > began - 1e-6
        assert written.get("rollmark", {}).get("notes", []) == notes


def test_the_bytes_written_grow_with_the_names_and_not_with_their_square(result, monkeypatch):
    sizes, write = [], result_file.write_atomically
    monkeypatch.setattr(
        result_file, "write_atomically", lambda to, data: (sizes.append(len(data)), write(to, data))
    )
    for value in (1, 0.1 + 0.2):
        for number in range(1000):
            report_metric(f"name {number}", value)
    assert sum(sizes) < 7 * result.stat().st_size
    assert set(read_metrics(json.loads(result.read_bytes())).values()) == {Metric(0.1 + 0.2)}


def test_no_write_in_place_lies_across_a_page(result, monkeypatch):
    pages, write = [], result_file.os.pwrite

    def watched(descriptor, data, offset):
        pages.append({at // result_file.PAGE for at in (offset, offset + len(data) - 1)})
        return write(descriptor, data, offset)

    monkeypatch.setattr(result_file.os, "pwrite", watched)
    for number in [*range(300), *range(300)]:
        report_metric(f"name {number}", 1)
    assert len(pages) > 1000 and set(map(len, pages)) == {1}


def test_what_another_process_wrote_in_place_is_kept(result):
    for number in range(40):
        report_metric(f"name {number}", 1)
    (other := ResultFile()).write(result, json.loads(result.read_bytes()))
    assert other.patch(result, [{"perf_metric_name": "theirs", "perf_metric_value": 2}])
    report_metric("ours", 3)
    assert not other.patch(result, [{"perf_metric_name": "late", "perf_metric_value": 4}])
    assert list(read_metrics(json.loads(result.read_bytes())))[-2:] == ["theirs", "ours"]

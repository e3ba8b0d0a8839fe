import io
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollmark.errors import UsageError
from rollmark.files import csv_file
from rollmark.history.export import POINT_COLUMNS, write_csv
from rollmark.history.importing.importer import ImportTally, import_files
from rollmark.history.record import MetricRule, Source
from rollmark.history.series import read_series
from rollmark.history.store.store import open_store
from tests.history.importing.support import HEADER, rows
from tests.history.support import fill, record

CLEAN = HEADER + "café,speed,2026-02-03,1204.5\ncafé,speed,2026-02-14,-0.25\n"
SAVED_OTHERWISE = {
    "clean": CLEAN,
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "titles and empty rows": "Nightly results, February\n,,,\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "German Excel": "sep=;\nTest;Metric;Time;Value\ncafé;speed;03.02.2026;1.204,5\ncafé;speed;14.02.26;-0,25",
    "American Excel": HEADER + 'café,speed,2/3/2026 12:00 AM,"1,204.50"\ncafé,speed,2/14/2026 0:00,(0.25)',
    "British dates": HEADER + "café,speed,03/02/2026,1204.5\ncafé,speed,14/02/2026,−25%",
    "named months": HEADER + 'café,speed,"Feb 3, 2026",1.2045E+03\ncafé,speed,14-Feb-26,-.25',
    "serial and Unix times": HEADER + 'café,speed,46056,"1 204,5"\ncafé,speed,1771027200,"-0,25"',
    "time zones": HEADER + "café,speed,2026-02-03T01:00+01:00,1204.5\ncafé,speed,2026/2/14 2:00 GMT+2,-0.25",
    "other columns": ',Value ,Date,note,Metric,Test\n0,"1204.5",2026-02-03,,speed, café\n'
    '1,-0.25,2026-02-14,"two\nlines",speed,café,\n',
    "two files joined": CLEAN.replace(".5\n", f".5\n{HEADER}") + "café,speed,2026-02-15,N/A",
}


@pytest.mark.parametrize("content", SAVED_OTHERWISE.values(), ids=SAVED_OTHERWISE)
def test_csv_as_people_and_spreadsheets_save_it(store, bring, content):
    bring(content)
    assert rows(store, "test", "metric", "time", "value", "direction") == [
        ("café", "speed", "2026-02-03T00:00:00+00:00", 1204.5, "higher"),
        ("café", "speed", "2026-02-14T00:00:00+00:00", -0.25, "higher"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + "a,m,01/02/2026,1", r"csv:2: time '01/02/2026' could be 2026-01-02.* or 2026-02-01"),
        (HEADER + "a,m,13/02/2026,1\na,m,02/13/2026,1", "is spelled unlike the rest of its column"),
        (HEADER + 'a,m,2026-01-01,"1,234"', r"csv:2: value '1,234' could be 1234.0 or 1.234"),
        (HEADER + "a,m,2026-01-01,1,5", "csv:2: more cells than columns"),
        (HEADER + "a,m,2026-01-01,1\n\na,m,2026-01-02,fast", "csv:4: value 'fast' is not a number"),
        (HEADER + "a,m,March,1\na,m,7,1", "csv:2: time 'March' is not a date\n.*csv:3: time '7'"),
        (HEADER + ",m,2026-01-01,1", "csv:2: test is empty"),
        ("test,metric,time,valeu\n", "csv:1: no column 'value'; is it 'valeu'"),
        ("test,metric,time,value,value\n", "two columns are called 'value'"),
        ("test,metric,time,value,direction\na,m,2026-01-01,1,lowr", "did you mean 'lower'"),
        ("test,metric,time,value,direction\na,m,2026-01-01,1,up\na,m,2026-01-02,1,down", "two directions"),
        (
            "test,metric,time,value,committed_at\na,m,2026-01-01,1,\na,m,2026-01-02,1,soon",
            "csv:3: committed_at",
        ),
        (HEADER + 'a,m,2026-01-01,"1' + "x" * 200_000, "csv:2: a quote is left open"),
        (HEADER, "holds no values"),
        ("", "no header row"),
        (b"PK\x03\x04\x14\x00", "a workbook must be saved as CSV"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_doubtful_csv_is_refused_whole_with_its_line(store, bring, content, message):
    with pytest.raises(UsageError, match=message):
        bring(content)
    assert rows(store) == []


def test_a_file_past_the_limit_is_refused(bring, monkeypatch):
    monkeypatch.setattr(csv_file, "MAX_CSV_BYTES", 2**20)
    with pytest.raises(UsageError, match="limit of 1 MiB"):
        bring(CLEAN * 20_000)


def test_importing_again_adds_only_what_is_new(store, bring):
    two_in_a_day = CLEAN + "café,speed,2026-02-14,7\ncafé,speed,2026-02-14,7\n"
    assert bring(two_in_a_day) == ImportTally(added=4)
    assert bring(two_in_a_day, "copy.csv") == ImportTally(known=4)
    grown = two_in_a_day.replace("1204.5", "1205") + "café,speed,2026-02-01,3\ncafé,speed,2026-02-02,\n"
    assert bring(grown) == ImportTally(added=1, known=3, conflicting=1, empty=1)
    assert rows(store, "value") == [(3,), (1204.5,), (-0.25,), (7,), (7,)]
    assert len(set(rows(store, "run"))) == 5


def test_a_file_that_gives_no_direction_keeps_the_stored_one(store, bring):
    bring("test,metric,time,value,direction,unit\na,m,2026-01-01,1,Lower,s")
    bring("metric,value\nm,2", test="a", time="2026-01-02")
    assert rows(store, "value", "direction", "unit") == [(1, "lower", "s"), (2, "lower", "s")]


@pytest.mark.parametrize(
    ("metric", "unit", "direction", "grounds"),
    [
        ("reset", "ms", "lower", "its unit is a time"),
        ("reset", "s/episode", "lower", "its unit is a time"),
        ("peak", "MiB", "lower", "its unit is a size"),
        ("time_steps", "steps per second", "higher", "its unit is a rate"),
        ("stepLatency", "", "lower", "by its name"),
        ("time_steps_per_s", "", "higher", "by its name"),
        ("lifetime", "steps", "higher", "the default"),
    ],
)
def test_a_direction_that_is_guessed_is_told_once(store, bring, metric, unit, direction, grounds):
    told = str(bring(f"test,metric,time,value,unit\na,{metric},2026-01-01,1,{unit}"))
    assert f"a: {metric}: took {direction} as better ({grounds})." in told
    assert str(bring(f"test,metric,time,value,unit\na,{metric},2026-01-02,1,{unit}")) == "Added 1 value."
    assert rows(store, "direction") == [(direction,)] * 2


def test_a_direction_that_comes_too_late_is_not_dropped_in_silence(bring):
    bring(HEADER + "a,m,2026-01-01,1")
    assert "still higher" in str(bring("test,metric,time,value,direction\na,m,2026-01-01,1,lower"))


def test_units_are_converted_or_kept_apart_and_the_import_says_which(store, bring):
    header = "test,metric,time,value,unit,direction\n"
    tally = bring(header + "a,m,2026-01-01,990,ms,lower\na,m,2026-01-02,2,s,lower")
    assert tally.notes == ["a: m: the units ms and s are converted."]
    assert "kept apart" in str(bring(header + "a,m,2026-01-03,7,steps/s,higher"))
    moved = [(0.99, "s", "lower"), (2, "s", "lower"), (7, "steps/s", "higher")]
    assert rows(store, "value", "unit", "direction") == moved
    assert bring(exported(store), "again.csv") == ImportTally(known=3)


def test_stored_bounds_follow_an_import_into_its_unit(store, bring):
    fill(store, [990], branch=None, hardware=None, metric_rules={"speed": MetricRule(unit="ms", max=1500)})
    bring("test,metric,time,value,unit\nperf,speed,2026-02-01,2,s")
    [series] = read_series(store, None, None, None)
    assert (series.values, series.rule.max) == ([0.99, 2], 1.5)


def test_a_placeholder_is_no_commit(store, bring):
    bring("test,metric,time,value,commit\na,m,2026-01-01,1,N/A\na,m,2026-01-02,2,abc\na,m,2026-01-03,3,N/A")
    assert next(read_series(store, None, None, None)).values == [1, 2, 3]


def test_an_export_keeps_repeats_together_and_commits_in_order(store, tmp_path):
    for night, value, commit in [(0, 1, 20), (0.1, 9, 20), (0.2, 2, 20), (1, 5, 10)]:
        source = Source(commit=f"c{commit}", commit_time=commit)
        store.put_record(record(night=night, value=value, source=source, run_id=f"run-{int(night)}"))
    (file := tmp_path / "export.csv").write_text(exported(store))
    import_files(away := open_store(str(tmp_path / "away")), [file], None, None)
    assert next(read_series(away, None, None, None)).values == [5, 2]


def exported(store):
    write_csv(text := io.StringIO(), read_series(store, None, None, None))
    return text.getvalue()


def test_text_is_not_exported_as_a_formula(store):
    fill(store, [-1.5], name="=cmd()", branch="@main")
    assert exported(store).splitlines()[1].startswith("'=cmd(),speed,2026-01-01T02:00:00+00:00,-1.5,")
    assert ",'@main," in exported(store)


names = st.text("=+-@'\",;#\n aé1", min_size=1, max_size=6).filter(lambda name: name == name.strip())
values = st.floats(allow_nan=False, allow_infinity=False)
directions = st.sampled_from(["higher", "lower", None])


@given(names, names, directions, st.booleans(), st.dictionaries(st.integers(0, 10**9), values, min_size=1))
def test_an_export_moves_a_history_and_adds_nothing_at_home(
    tmp_path_factory, test, metric, direction, smoke, measured
):
    folder = tmp_path_factory.mktemp("move")
    home, away = open_store(str(folder / "home")), open_store(str(folder / "away"))
    rules = {metric: MetricRule(direction=direction)}
    for moment, value in measured.items():
        home.put_record(record(test, moment / 7e6, metrics={metric: value}, metric_rules=rules, smoke=smoke))
    (file := folder / "export.csv").write_text(exported(home))
    assert import_files(home, [file], None, None) == ImportTally(known=len(measured))
    import_files(away, [file], None, None)
    kept = [column for column in POINT_COLUMNS if column not in ("status", "run")]
    assert rows(away, *kept) == rows(home, *kept)


RESULT = {
    "perf_metrics": [{"perf_metric_name": "wait", "perf_metric_value": 8.5, "perf_metric_type": "LATENCY"}],
    "stats": {"tasks": 40},
}


def test_rays_result_files_are_named_and_versioned_by_their_path(store, bring):
    for version in ("2.5.0", "2.6.0", "2.5.0"):
        bring(json.dumps(RESULT), f"release_logs/{version}/stress_tests/many_tasks.json")
    assert rows(store, "test", "metric", "value", "direction", "versions") == [
        ("many_tasks", metric, value, direction, {"ray": version})
        for metric, value, direction in [("stats/tasks", 40, None), ("wait", 8.5, "lower")]
        for version in ("2.5.0", "2.6.0")
    ]


def test_a_result_file_is_dated_by_its_heartbeat(store, bring):
    result = json.dumps({"speed": 1, "last_update": datetime(2026, 2, 3, tzinfo=UTC).timestamp()})
    assert (bring(result, "a.json"), bring(result, "a.json")) == (ImportTally(added=1), ImportTally(known=1))
    assert rows(store, "time") == [("2026-02-03T00:00:00+00:00",)]


@pytest.mark.parametrize(
    ("content", "message"),
    [("{\n'a': 1}", "json:2: not JSON"), ("[1]", "is a JSON object"), ("[" * 100_000, "nested too deeply")],
    ids=["quotes", "list", "deep"],
)
def test_a_bad_result_file_is_refused(bring, content, message):
    with pytest.raises(UsageError, match=message):
        bring(content, "a.json")


def test_a_result_file_is_dated_by_its_own_date_or_says_that_it_has_none(store, bring):
    assert bring('{"speed": 1, "timestamp": 1770076800}', "a.json").notes == []
    assert rows(store, "metric", "time") == [("speed", "2026-02-03T00:00:00+00:00")]
    assert "b.json has no clear time, so it is dated now" in str(bring('{"speed": 1}', "b.json"))


def test_what_a_result_file_loses_is_told(store, bring):
    entries = [
        {"perf_metric_name": "speed", "perf_metric_value": "2", "perf_metric_type": "THRUPUT"},
        {"perf_metric_name": None, "perf_metric_value": 3},
    ]
    notes = bring(
        json.dumps({"last_update": "1770076800", "reward": "1.5", "perf_metrics": entries}), "a.json"
    )
    assert [note.partition("a.json: ")[2] for note in notes.notes] == [
        "the type of speed is 'THRUPUT', and only THROUGHPUT or LATENCY gives it a direction.",
        "entry 2 of perf_metrics has no perf_metric_name, and was left out.",
        "reward is in quotes, so it was taken for text and left out.",
    ]
    assert rows(store, "metric", "value") == [("speed", 2)]


def benchmark(name, median):
    stats = {"min": median / 2, "mean": median * 2, "median": median, "rounds": 5, "ops": 0.5 / median}
    return {"name": name, "fullname": f"tests/test_env.py::{name}", "params": {"size": 3}, "stats": stats}


BENCHMARKS = {
    "machine_info": {"python_version": "3.12.1", "cpu": {"brand_raw": "Xeon", "count": 4}},
    "commit_info": {"id": "ab12", "time": "2025-02-01T10:00:00+01:00", "branch": "main", "dirty": False},
    "benchmarks": [benchmark("test_reset", 0.2), benchmark("test_step[3]", 0.01)],
    "datetime": "2025-02-03T04:05:06",
    "version": "4.0.0",
}


def test_pytest_benchmark_is_read_by_its_names_dates_and_commits(store, bring):
    assert bring(json.dumps(BENCHMARKS), "0001_ab12.json") == ImportTally(added=6)
    assert bring(json.dumps(BENCHMARKS), "copy.json") == ImportTally(known=6)
    assert set(rows(store, "test", "time", "commit", "committed_at", "branch", "hardware", "unit")) == {
        (
            "tests/test_env.py",
            "2025-02-03T04:05:06+00:00",
            "ab12",
            "2025-02-01T09:00:00+00:00",
            "main",
            "4 × Xeon",
            "s",
        )
    }
    later = {"benchmarks": [benchmark("test_new", 1), benchmark("test_reset", 0.3)], "datetime": "2025-02-04"}
    bring(json.dumps(BENCHMARKS | later), "0002_cd34.json")
    watched = {
        one.metric: one.values
        for one in read_series(store, None, None, None)
        if one.rule.direction == "lower"
    }
    assert watched == {"test_new/median": [1], "test_reset/median": [0.2, 0.3], "test_step[3]/median": [0.01]}


def test_pytest_benchmark_outside_git_and_under_a_given_name(store, bring):
    outside = {"commit_info": {"id": "unversioned", "time": None, "branch": "(unknown)"}}
    bring(json.dumps(BENCHMARKS | outside), "a.json", test="micro")
    assert rows(store, "test", "metric", "commit", "branch")[0] == (
        "micro",
        "tests/test_env.py::test_reset/mean",
        None,
        None,
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (BENCHMARKS | {"datetime": None}, "has no 'datetime'"),
        (BENCHMARKS | {"datetime": "Tuesday"}, "pytest-benchmark's datetime"),
        (BENCHMARKS | {"benchmarks": []}, "holds no values"),
        (BENCHMARKS | {"benchmarks": [benchmark("a", 1)] * 2}, "two benchmarks are called"),
        (BENCHMARKS | {"benchmarks": [{"name": "a", "stats": {"mean": "fast"}}]}, "benchmarks.0.stats.mean"),
        ({"commit_hash": "ab12", "date": 1738555506000, "results": {"time_a": [[0.1]]}}, "asv is not read"),
        ({"lastUpdate": 1738555506000, "entries": {}}, "github-action-benchmark is not read"),
        ({"context": {"num_cpus": 4}, "benchmarks": []}, "Google Benchmark is not read"),
        ({"suite": {"results": [{"command": "a", "mean": 1}]}}, "'suite/results' is a list of objects"),
        ({"machine": "a", "version": 1}, "holds no values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_json_that_is_not_understood_is_refused(store, bring, content, message):
    with pytest.raises(UsageError, match=message):
        bring(json.dumps(content), "a.json")
    assert rows(store) == []

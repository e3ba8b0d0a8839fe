"""Slips and spellings that a CSV reader could take for something else, and files of many parts."""

import json
import random
from collections import Counter
from datetime import UTC, datetime

import pytest

from rollmark.errors import UsageError
from rollmark.files import csv_file, times
from rollmark.history.importing import importer
from rollmark.history.importing.importer import ImportTally, import_files
from rollmark.history.store.store import Store
from tests.history.importing.support import HEADER, rows


@pytest.fixture(autouse=True, params=[2, 1000], ids=["in parts", "whole"])
def part_size(request, monkeypatch):
    monkeypatch.setattr(csv_file, "TABLE_ROWS", request.param)
    monkeypatch.setattr(importer, "PART_VALUES", request.param)
    monkeypatch.setattr(times, "now", datetime(2026, 12, 1, tzinfo=UTC).timestamp)


def five_rows(*notes, row="t,m,2026-03-0{day},{day},{note}\n"):
    return "test,metric,time,value,note\n" + "".join(
        row.format(day=day, note=note) for day, note in enumerate([*notes, *[""] * 5][:5], 1)
    )


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (five_rows("", '"slow'), 3),
        (five_rows("", '"slow', "", '"fast"'), 3),
        (five_rows("", '"slow', "", 'fast"'), 3),
        (five_rows("", "", "", "", '"slow'), 6),
        (five_rows().replace("t,m,2026-03-02", '"t,m,2026-03-02'), 3),
        (five_rows(row='"t","m","2026-03-0{day}","{day}",""\n').replace('"2",', '"2,'), 3),
    ],
    ids=["to the end", "to another quote", "to a stray quote", "last row", "first cell", "all quoted"],
)
def test_a_quote_that_is_left_open_is_named(store, bring, content, line):
    with pytest.raises(UsageError, match=f"csv:{line}: a quote is left open"):
        bring(content)
    assert rows(store) == []


def test_harmless_quotes_are_read(bring):
    assert bring(five_rows('"a, b" ', '5" disk', '"two, three\n# lines, ""here"""')) == ImportTally(added=5)


def dated(*dates):
    return HEADER + "".join(f"t,m,{date},1\n" for date in dates)


@pytest.mark.parametrize(
    "dates",
    [
        ("26-03-01", "26-03-02"),
        ("26/03/01 02:00",),
        ("26.03.01", "26.03.02"),
        ("26-3-1", "26-3-2"),
        ("260301", "260302"),
        ("26-Mar-01", "26-Mar-02"),
        ("2026-02-27", "2026-02-28", "26-03-01"),
        ("25-03-26", "25-03-27"),
        ("27-03-01", "27-03-02"),
    ],
    ids=str,
)
def test_a_year_that_may_be_first_or_last_is_not_guessed(bring, dates):
    with pytest.raises(
        UsageError, match=r"could be 20\d\d-03-2\d or 202\d-03-\d\d; write dates as YYYY-MM-DD"
    ):
        bring(dated(*dates))


@pytest.mark.parametrize(
    ("dates", "first", "is_told"),
    [
        (("13/03/26", "14/03/26", "15/03/26"), "2026-03-13T00:00", True),
        (("01.03.26 14:05", "02.03.26 14:05"), "2026-03-01T14:05", True),
        (("14-Feb-26",), "2026-02-14T00:00", True),
        (("3/12/26 12:30 AM", "3/12/26 1:30 PM", "3/13/26 2:00 AM"), "2026-03-12T00:30", False),
        (("99-03-01", "99-03-02"), "1999-03-01T00:00", False),
    ],
    ids=str,
)
def test_two_digit_years_that_the_column_settles(store, bring, dates, first, is_told):
    assert ("with the year last" in str(bring(dated(*dates)))) == is_told
    assert rows(store, "time")[0][0].startswith(first)


def test_the_time_option_is_held_to_the_same(bring):
    with pytest.raises(UsageError, match="write a date as YYYY-MM-DD"):
        bring("metric,value\nm,1", test="t", time="26-Mar-01")


def valued(values, date="2026-03-1{}", metrics="mmm"):
    lines = (f"t,{metrics[at]},{date.format(at)},{value}\n" for at, value in enumerate(values))
    return HEADER + "".join(lines)


@pytest.mark.parametrize("delimiter", csv_file.DELIMITERS)
@pytest.mark.parametrize(
    "content",
    [
        valued([988, 990, "1.210"], "1{}.03.2026"),
        valued(["1.210", "1.188"], "1{}.03.2026"),
        valued(["1.210", 9, 988]),
    ],
    ids=["dotted dates", "dotted dates alone", "beside 988 alone"],
)
def test_a_point_that_may_group_thousands_is_not_guessed(bring, content, delimiter):
    with pytest.raises(UsageError, match=r"value '1.210' could be 1.21 or 1210.0"):
        bring(content.replace(",", delimiter))


@pytest.mark.parametrize(
    ("content", "values"),
    [
        (valued(["1.210", "1.188", 2]), [1.21, 1.188, 2]),
        (valued(["1.210", 988], metrics="mn"), [1.21, 988]),
        (valued(["1.210", 988, "0.5"], "1{}.03.2026"), [1.21, 988, 0.5]),
        (valued(["1.210", 988, "1.000.000"]), [1210, 988, 1e6]),
    ],
    ids=["alike", "two metrics", "a decimal", "a million"],
)
def test_a_point_that_the_column_settles(store, bring, content, values):
    bring(content)
    assert [value for (value,) in rows(store, "value")] == values


@pytest.mark.parametrize("mark", ["#", "# ", "  ## ", '#"'])
def test_a_row_that_is_commented_out_is_left_out_and_told(store, bring, mark):
    told = str(bring(five_rows().replace("t,m,2026-03-02", f"# slow, we think\n{mark}t,m,2026-03-02")))
    assert rows(store, "test", "value") == [("t", 1), ("t", 3), ("t", 4), ("t", 5)]
    assert "csv:4: a row that starts with # was left out." in told


def test_a_hash_that_is_no_comment(store, bring):
    bring(HEADER + '"#t",m,2026-03-01,1\nt,#m,2026-03-01,2')
    bring("build," + HEADER + "#12,u,m,2026-03-01,3\n#13,u,m,2026-03-02,4")
    assert sorted(rows(store, "value", "test")) == [(1, "#t"), (2, "t"), (3, "u"), (4, "u")]


def test_the_spelling_of_a_column_is_settled_by_its_last_row_too(store, bring):
    bring(dated("01/02/2026", "02/02/2026", "03/02/2026", "13/02/2026"))
    assert rows(store, "time")[0][0].startswith("2026-02-01")
    with pytest.raises(UsageError, match="csv:4: time '02/14/2026' is spelled unlike"):
        bring(dated("13/02/2026", "14/02/2026", "02/14/2026"))


@pytest.mark.parametrize("seed", range(5))
def test_each_point_ends_with_as_many_values_as_any_file_gave_it(store, tmp_path, seed):
    dice, most = random.Random(seed), Counter()
    for _ in range(3):
        paths = [tmp_path / f"{number}.csv" for number in range(3)]
        for path in paths:
            points = [
                (dice.choice("ab"), dice.choice("mn"), f"2026-03-0{dice.randint(1, 2)}") for _ in range(14)
            ]
            path.write_text(HEADER + "".join(f"{','.join(one)},{dice.randint(1, 2)}\n" for one in points))
            most |= Counter(points)
        before, tally = len(rows(store)), import_files(store, paths, None, None)
        assert (
            Counter((test, metric, time[:10]) for test, metric, time in rows(store, "test", "metric", "time"))
            == most
        )
        assert (tally.added, tally.added + tally.known + tally.conflicting) == (most.total() - before, 42)
        assert import_files(store, paths, None, None).added == 0


def test_many_result_files_read_the_store_once_for_a_test(store, tmp_path, monkeypatch):
    paths = [tmp_path / f"{number}.json" for number in range(20)]
    for number, path in enumerate(paths):
        path.write_text(json.dumps({"speed": number // 2, "last_update": 1.7e9 + number // 2}))
    reads, index = [], Store._index
    monkeypatch.setattr(Store, "_index", lambda *arguments: reads.append(1) or index(*arguments))
    assert import_files(store, paths, "t", None) == ImportTally(added=10, known=10)
    assert (len(reads), len(store.blobs.stamps("imports"))) == (2, 10)

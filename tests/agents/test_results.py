"""The rollouts file."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollmark.agents.results import ResultsFile
from rollmark.errors import UsageError
from tests.agents.support import read_rows, row


@given(note=st.text(st.characters()), cut=st.floats(0, 1))
def test_a_file_cut_anywhere_keeps_its_whole_rows(tmp_path_factory, note, cut):
    out = tmp_path_factory.mktemp("cut")
    file = ResultsFile(out, keep=bool)
    file.append([row(task, 0, 1.0, note=note) for task in range(4)])
    whole = file.path.read_bytes()
    file.path.write_bytes(left := whole[: int(cut * len(whole))])

    resumed = ResultsFile(out, keep=bool)
    assert len(resumed.results) >= left.count(b"\n")
    resumed.append([row(task, 0, 1.0) for task in range(4) if (task, 0) not in resumed.results])
    assert [each["_ng_task_index"] for each in read_rows(out)] == [0, 1, 2, 3]


def test_somebody_elses_file_is_left_alone(tmp_path):
    (tmp_path / "rollouts.jsonl").write_text('{"reward": 1}\n')
    with pytest.raises(UsageError, match=r"rollouts\.jsonl:1: not a row"):
        ResultsFile(tmp_path, keep=bool)
    assert (tmp_path / "rollouts.jsonl").read_text() == '{"reward": 1}\n'

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rollmark.errors import UsageError
from rollmark.files.text import read_text

CP1252 = bytes(range(1, 256)).decode("cp1252", errors="ignore").replace("\r", "")
ANY_TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"))
seeded = settings(derandomize=True, deadline=None, max_examples=60)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("text") / "file"

    def read(data):
        file.write_bytes(data)
        return read_text(file)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@seeded
@given(text=ANY_TEXT, line_end=st.sampled_from(["\n", "\r\n", "\r"]))
def test_any_text_reads_with_a_mark(read, encoding, text, line_end):
    assert read(f"\ufeff{text}".replace("\n", line_end).encode(encoding)) == text


@seeded
@given(text=ANY_TEXT)
@example(text="")
@example(text="+/v8 # coding: cp1252 Ã©")
def test_valid_utf_8_is_taken_for_nothing_else(read, text):
    assert read(text.encode()) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@seeded
@given(first=st.sampled_from("a#-{é\n"), rest=ANY_TEXT)
def test_utf_16_reads_without_a_mark(read, encoding, first, rest):
    assert read((first + rest).encode(encoding)) == first + rest


@seeded
@given(text=st.text(CP1252).map(" ".join))  # as in prose, where such bytes never line up as UTF-8
@example(text="’°,±:-c,b\n")
def test_short_and_odd_cp1252_reads(read, text):
    assert read(f"a{text} é".encode("cp1252")) == f"a{text} é"


@seeded
@given(before=ANY_TEXT, after=ANY_TEXT)
@example(before="café", after="café")
def test_a_stray_byte_changes_no_other_character(read, before, after):
    assert read(before.encode() + b"\x92" + after.encode()) == f"{before}’{after}"


@pytest.mark.parametrize("data", ["a: é".encode("utf-16")[:-1], "a: é".encode("utf-16-le")[:-1], b"a\x81"])
def test_a_damaged_file_is_refused(read, data):
    with pytest.raises(UsageError, match="save it as UTF-8"):
        read(data)

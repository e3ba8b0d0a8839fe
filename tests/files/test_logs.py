import io
import json

from rollmark.files.logs import json_with_log, last_exception, without_traceback

FRAMES = 'Traceback (most recent call last):\n  File "a.py", line 1\n    write()\n'


def test_of_tracebacks_only_the_last_error_is_left():
    text = f"The job failed:\n{FRAMES}KeyError: 1\n\nDuring handling…\n\n{FRAMES}OSError: no room\nbye"
    assert without_traceback(text) == "The job failed: OSError: no room"
    assert without_traceback("one\ntwo") == "one\ntwo"


def test_the_last_exception_is_told_from_prose():
    log = f"{FRAMES}KeyError: 1\n{FRAMES}a.b.OwnError: no room\nError loading the map\n"
    assert last_exception(log) == ("a.b.OwnError", "a.b.OwnError: no room", "\nError loading the map\n")
    assert last_exception("AssertionError\n").line == "AssertionError"
    assert last_exception("ray.RayTaskError(KeyError): 1").kind == "ray.RayTaskError"
    assert last_exception("Exception ignored in: a\n") is None


def test_a_log_as_json_is_the_same_however_its_pieces_cut_it():
    log = b"x" * (2**20 - 1) + '😀 "é"\n\\'.encode() + b"\xff\x1b[0m\xe2\x82"
    pieces = list(json_with_log({"test": 'a"b'}, io.BytesIO(log)))
    assert (
        "".join(pieces) == json.dumps({"test": 'a"b', "log": log.decode(errors="replace")}, indent=2) + "\n"
    )
    assert max(map(len, pieces)) <= 2**20

from rollmark.files.logs import without_traceback

FRAMES = 'Traceback (most recent call last):\n  File "a.py", line 1\n    write()\n'


def test_of_tracebacks_only_the_last_error_is_left():
    text = f"The job failed:\n{FRAMES}KeyError: 1\n\nDuring handling…\n\n{FRAMES}OSError: no room\nbye"
    assert without_traceback(text) == "The job failed: OSError: no room"
    assert without_traceback("one\ntwo") == "one\ntwo"

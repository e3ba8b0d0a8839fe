import os

import pytest

from rollmark.system.overrides import overridden


def test_variables_are_as_before_after_an_error(monkeypatch):
    monkeypatch.setenv("KEPT", "old")
    monkeypatch.setenv("DELETED", "old")
    before = dict(os.environ)
    with pytest.raises(ZeroDivisionError), overridden(os.environ, {"KEPT": "new", "ADDED": "new"}):
        assert (os.environ["KEPT"], os.environ["ADDED"]) == ("new", "new")
        os.environ["SET_INSIDE"] = os.environ.pop("DELETED")
        raise ZeroDivisionError
    assert dict(os.environ) == before

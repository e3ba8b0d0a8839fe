import pytest

from rollmark.envs.hosts.placement import open_host
from rollmark.envs.spec import load_spec
from rollmark.errors import UsageError


@pytest.mark.integration
def test_a_long_error_at_the_start_is_quoted_from_its_first_line(tmp_path):
    message = "\n****\n  Resource words not found.\n" + "    - looked here\n" * 20 + "****\n"
    (tmp_path / "app.py").write_text(f"app = None\nraise LookupError({message!r})")
    with open_host(load_spec(tmp_path), "server") as host, pytest.raises(UsageError) as raised:
        host.schema()
    assert "LookupError: \n  Resource words not found." in str(raised.value)
    assert len(str(raised.value).splitlines()) <= 8

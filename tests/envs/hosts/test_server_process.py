import traceback

import pydantic
import pytest

from rollmark.envs.hosts.placement import open_host
from rollmark.envs.hosts.server_process import last_exception_in
from rollmark.envs.spec import load_spec
from rollmark.errors import UsageError


@pytest.mark.integration
def test_a_long_error_at_the_start_is_quoted_from_its_first_line(tmp_path):
    message = "\n****\n  Resource words not found.\n" + "    - looked here\n" * 20 + "****\n"
    (tmp_path / "app.py").write_text(f"app = None\nraise LookupError({message!r})")
    with open_host(load_spec(tmp_path), "server") as host, pytest.raises(UsageError) as raised:
        host.schema()
    assert "LookupError:\n  Resource words not found." in str(raised.value)
    assert len(str(raised.value).splitlines()) <= 8


def test_a_logged_validation_error_names_its_fields():
    class Move(pydantic.BaseModel):
        command: str

    with pytest.raises(pydantic.ValidationError) as raised:
        Move()
    log = "".join(traceback.format_exception(raised.value))

    assert last_exception_in(log).endswith("1 validation error for Move; command: Field required")

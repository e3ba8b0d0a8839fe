from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from rollmark.system.secrets import Redactor, redact, without_secrets

VARIABLES = {"HF_TOKEN": "aab-secret", "TOKEN_PATH": "/run/token", "MAX_TOKENS": "12345678", "API_KEY": "x"}


@given(st.lists(st.sampled_from([b"aab-secret", b"aab-", b"a", b"\xff\n"])), st.lists(st.integers(1, 80)))
def test_a_secret_is_masked_wherever_the_stream_is_cut(parts, cuts):
    data = b"".join(parts)
    chunks = [data[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    redactor = Redactor(VARIABLES)
    streamed = b"".join(redactor.feed(chunk) for chunk in [*filter(None, chunks), b""])
    assert streamed == data.replace(b"aab-secret", b"[redacted]")


def test_paths_counts_and_short_values_are_no_secrets():
    assert Redactor(VARIABLES).text("/run/token 12345678 x") == "/run/token 12345678 x"


def test_all_that_is_masked_is_withheld_too_and_more():
    masked = ["HF_TOKEN", "db_passwd", "OPENAI_APIKEY", "SLACK_WEBHOOK_URL", "GOOGLE_CREDENTIALS"]
    assert all(Redactor({name: "long-enough"}).text("long-enough") == "[redacted]" for name in masked)
    names = [*masked, "SSH_KEY", "MYTOKENS", "TOKEN_PATH", "PATH", "KEYBOARD"]
    assert list(without_secrets(dict.fromkeys(names, "x"))) == ["PATH", "KEYBOARD"]


def test_a_known_key_is_masked_unless_it_is_a_placeholder():
    assert redact("bad key abc123", "abc123") == "bad key [key]"
    assert redact("max", "x") == redact("max", None) == "max"

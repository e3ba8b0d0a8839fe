import html
import json
from itertools import pairwise
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollmark.system.secrets import Redactor, naming, redact, without_secrets

VARIABLES = {"HF_TOKEN": "aab-secret", "TOKEN_PATH": "/run/token", "MAX_TOKENS": "12345678", "API_KEY": "x"}


@given(st.lists(st.sampled_from([b"aab-secret", b"aab-", b"a", b"\xff\n"])), st.lists(st.integers(1, 80)))
def test_a_secret_is_masked_wherever_the_stream_is_cut(parts, cuts):
    data = b"".join(parts)
    chunks = [data[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    redactor = Redactor(VARIABLES)
    streamed = b"".join(redactor.stream(chunks))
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


@given(st.lists(st.text("ab", min_size=8, max_size=11), min_size=1, max_size=3), st.data())
def test_a_stream_is_masked_as_its_whole_is_when_secrets_overlap(secrets, data):
    variables = {f"S{number}_TOKEN": secret for number, secret in enumerate([*secrets, secrets[0] + "ba"])}
    text = "".join(data.draw(st.lists(st.sampled_from([*variables.values(), "a", "b", " "])))).encode()
    size, redactor = data.draw(st.integers(1, 12)), Redactor(variables)
    chunks = [text[at : at + size] for at in range(0, len(text), size)]
    assert b"".join(redactor.stream(chunks)) == redactor.whole(text)
    assert bool(redactor.find(chunks)) == (redactor.whole(text) != text)


@given(st.text("\"'\\\n\t/<&é😀 x", min_size=1, max_size=8))
def test_a_secret_is_masked_as_programs_escape_it(middle):
    secret = f"Qq1Z{middle}Z2qQ"
    redactor = Redactor({"MY_TOKEN": secret})
    for write in (json.dumps, lambda text: json.dumps(text, ensure_ascii=False)):
        assert json.loads(redactor.text(write(secret))) == "[redacted]"
        assert json.loads(json.loads(redactor.text(write(write(secret))))) == "[redacted]"
    for written in (
        repr(secret),
        repr(secret.encode()),
        json.dumps(repr(secret)),
        quote(secret),
        html.escape(secret),
    ):
        assert "Qq1Z" not in redactor.text(written)


PEM = "-----BEGIN KEY-----\nb3BlbnNzaC1rZXktdjEAAAAA\nQyNTUxOQAAACB0aGVyZQ==\n-----END KEY-----\n"


@pytest.mark.parametrize(
    ("name", "value", "printed"),
    [
        ("PGPASSWORD", "postgres", "postgres"),
        ("MYSQL_PWD", "12345678", "12345678"),
        ("WANDB_KEY", "lettersonly", "lettersonly"),
        ("STRIPE_KEY", "sk_live_4eC39", "sk_live_4eC39"),
        ("HF_TOKEN", "hf_abcdefgh\n", "hf_abcdefgh"),
        ("ROLLMARK_SSH_KEY", PEM, "QyNTUxOQAAACB0aGVyZQ=="),
        ("RAY_JOB_HEADERS", '{"Authorization": "Bearer abc.def-123"}', "abc.def-123"),
        ("RAY_JOB_HEADERS", '{"X-Team": "abcdef123"}', "abcdef123"),
        ("GOOGLE_CREDENTIALS", json.dumps({"private_key": PEM}), "b3BlbnNzaC1rZXktdjEAAAAA"),
        ("DATABASE_URL", "postgres://app:hunter22@db/x", "app:hunter22"),
    ],
)
def test_these_are_secrets(name, value, printed):
    assert Redactor({name: value}).text(f"(pid=7) {printed}.") == "(pid=7) [redacted]."


@pytest.mark.parametrize(
    ("name", "value", "printed"),
    [
        ("EOS_TOKEN", "<|endoftext|>", "<|endoftext|>"),
        ("TOKEN_BUDGET", "10000000", "10000000"),
        ("METRIC_KEY", "env_runners/episode_return_mean", "env_runners/episode_return_mean"),
        ("PWD", "/gone/project", "/gone/project"),
        ("GOOGLE_APPLICATION_CREDENTIALS", __file__, __file__),
        ("RAY_JOB_HEADERS", '{"Content-Type": "application/json"}', "application/json"),
        ("GOOGLE_CREDENTIALS", '{"type": "service_account"}', "service_account"),
    ],
)
def test_these_are_none(name, value, printed):
    assert Redactor({name: value}).text(printed) == printed


def test_the_user_has_the_last_word(monkeypatch):
    monkeypatch.setenv("ROLLMARK_SECRETS", "PIN")
    variables = {"PIN": "4711", "LICENCE": "abc-def", "DB_PASSWORD": "postgres"}
    variables |= naming({"LICENCE": True, "DB_PASSWORD": False})
    assert Redactor(variables).text("4711 abc-def postgres") == "[redacted] [redacted] postgres"
    assert list(without_secrets(variables)) == ["DB_PASSWORD"]


def test_parsed_data_keeps_its_numbers_its_entries_and_its_plain_names():
    secrets = ["12345678", "rollmark", "sk-first-1", "sk-second-2"]
    redactor = Redactor({f"S{number}_PASSWORD": secret for number, secret in enumerate(secrets)})
    data = {"n": 12345678, "rollmark": ["by rollmark"], "sk-first-1": 1, "sk-second-2": 2}
    assert redactor.parsed(data) == {
        "n": 12345678,
        "rollmark": ["by [redacted]"],
        "[redacted]": 1,
        "[redacted] 4": 2,
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
def test_a_secret_is_found_in_wide_text(encoding):
    assert Redactor(VARIABLES).find(["it is aab-secret".encode(encoding)]) == "HF_TOKEN"


def test_a_secret_that_is_json_is_masked_once_parsed_too():
    redactor = Redactor({"LICENCE": '{"id": "abc"}', "ROLLMARK_SECRETS": "LICENCE"})
    assert redactor.parsed({"config": {"id": "abc"}}) == {"config": "[redacted]"}


KEY = "madeup-" + "".join(f"Fake{number:02}Zq" for number in range(12))


@given(st.integers(0, len(KEY)), st.integers(1, 200))
def test_a_key_that_is_folded_or_cut_is_masked_in_printed_text(fold, size):
    lines = [KEY[:fold], KEY[fold:]]
    data = f"| {lines[0]} |\n| {lines[1]} |\n".encode()
    left = ["[redacted]" if len(line) >= 16 else line for line in lines]
    chunks = [data[at : at + size] for at in range(0, len(data), size)]
    redactor = Redactor({"JUDGE_API_KEY": KEY})
    assert b"".join(redactor.stream(chunks)).decode() == f"| {left[0]} |\n| {left[1]} |\n"


def test_a_key_that_a_message_cut_short_is_masked_in_a_result():
    result = json.dumps({"failures": {"judge": f"401 for {KEY:.40}..."}}).encode()
    assert json.loads(Redactor({"JUDGE_API_KEY": KEY}).json(result)) == {
        "failures": {"judge": "401 for [redacted]..."}
    }


def test_words_that_are_part_of_a_secret_stay():
    redactor = Redactor({"SLACK_WEBHOOK": "https://hooks.example.invalid/services/T0/B0/abcdefgh"})
    assert redactor.text("at hooks.example.invalid/services") == "at hooks.example.invalid/services"


def test_masked_lines_of_json_keep_their_numbers_and_their_count():
    redactor = Redactor({"PIN_PASSWORD": "12345678"})
    lines = [b'{"n":12345678,"pin":"is 12345678","x":NaN}', b"12345678", b'{"a": 1.10}']
    masked = [b'{"n":12345678,"pin":"is [redacted]","x":NaN}', *lines[1:]]
    assert redactor.json_lines(b"\n".join(lines)).split(b"\n") == masked

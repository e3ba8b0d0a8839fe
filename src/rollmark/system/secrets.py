"""Keeps the values of secret variables out of logs, results and artifacts, and from code that is not ours."""

import html
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus

MASK = b"[redacted]"
# `A,B,-C`: A and B are secrets whatever they are called, and C is none. A suite's `secrets` sets it.
NAMES_VARIABLE = "ROLLMARK_SECRETS"
MIN_SECRET_LENGTH = 8  # masking a shorter value would garble ordinary text
MIN_KEY_LENGTH = 6  # for a value that is known to be a key, and may still be a placeholder such as "x"
MIN_NAMED_LENGTH = 4
_MIN_LINE_LENGTH = 16  # of one line of a secret file

_WORDS = "TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|WEBHOOK|(API|ACCESS|PRIVATE|ADMIN|SSH)_?KEY"
_LAST_WORDS = "AUTHORIZATION|COOKIE|DSN|HEADERS|KUBECONFIG|PASS|PAT|PWD|WANDB_KEY"
_ENDS_AS_SECRET = re.compile(f"({_WORDS}|(^|_)(?!PWD$)({_LAST_WORDS})|_PWD)$", re.I)
_MENTIONS_SECRET = re.compile(f"(^|_)({_WORDS})_", re.I)
_ENDS_AS_KEY = re.compile("(?<!PUBLIC)_(KEY|AUTH)$", re.I)
_MAY_BE_SECRET = re.compile(f"{_WORDS}|(^|_)KEY(_|$)", re.I)
_NAMES_A_PLACE = re.compile(r"_(PATH|FILE|DIR)$", re.I)
_PLAIN_HEADER = re.compile("accept.*|content-.*|host|user-agent", re.I)

_NUMBER = re.compile(r"[-+]?\d[\d_,.]*(e[-+]?\d+)?", re.I)
_FIELD_NAME = re.compile(r"[a-z]{1,15}([_/][a-z]{1,15})*")
_TOKENIZERS_MARK = re.compile(r"<\S+>|\[[A-Z_/]+\]")
_LOGIN_IN_URL = re.compile(r"://([^/\s:@]*:[^/\s@]+)@")


def without_secrets(variables: Mapping[str, str]) -> dict[str, str]:
    """Wider than what is masked: withholding one variable too many garbles nothing."""
    named = named_secrets(variables)
    return {
        name: value
        for name, value in variables.items()
        if not named.get(name, _MAY_BE_SECRET.search(name) or _is_secret(name, value))
    }


def redact(text: str, key: str | None) -> str:
    """For the errors of a service that may repeat the key that it was sent."""
    return text.replace(key, "[key]") if key and len(key) >= MIN_KEY_LENGTH else text


def named_secrets(variables: Mapping[str, str]) -> dict[str, bool]:
    """The variables of which the user has said whether they are secrets."""
    words = variables.get(NAMES_VARIABLE, "").replace(",", " ").split()
    return {word.removeprefix("-"): not word.startswith("-") for word in words}


def naming(secrets: Mapping[str, bool]) -> dict[str, str]:
    """The variable that says it to other processes, together with what this one was told."""
    words = [
        name if is_one else f"-{name}" for name, is_one in {**named_secrets(os.environ), **secrets}.items()
    ]
    return {NAMES_VARIABLE: ",".join(words)} if words else {}


class Redactor:
    """Masks the secrets among some variables, as they are and as programs escape them.

    It is for text alone: a mask has another length than its secret, and would break a binary format.
    """

    def __init__(self, variables: Mapping[str, str]) -> None:
        secrets = list(_secrets(variables))
        self._names = {_bytes(form): name for name, part in secrets for form in _forms(part)}
        self._pattern = _any_of(self._names)
        self._pattern_for_names = _any_of(
            form for form in self._names if not _FIELD_NAME.fullmatch(form.decode(errors="replace"))
        )
        self._documents = list(filter(None, (_as_object(part) for _, part in secrets)))
        self._held = b""

    def whole(self, data: bytes) -> bytes:
        # The search is many times faster than the pattern, and most text holds no secret.
        return self._pattern.sub(MASK, data) if any(form in data for form in self._names) else data

    def text(self, text: str) -> str:
        return self.whole(text.encode(errors="replace")).decode(errors="replace")

    def parsed(self, value: Any) -> Any:
        """A copy of JSON data with its text masked. Numbers stay numbers, and no entry is lost."""
        if isinstance(value, str):
            return value if (masked := self.whole(data := _bytes(value))) == data else _text(masked)
        if isinstance(value, list | tuple):
            return [self.parsed(item) for item in value]
        if not isinstance(value, Mapping):
            return value
        if value in self._documents:
            return _text(MASK)
        copy: dict[Any, Any] = {}
        for key, item in value.items():
            name = self.name(key)
            if name != key and (name in copy or name in value):
                name = f"{name} {len(copy) + 1}"
            copy[name] = self.name(item) if key == "perf_metric_name" else self.parsed(item)
        return copy

    def feed(self, chunk: bytes) -> bytes:
        """Masks a stream, holding back an end that may start a secret. An empty chunk ends the stream."""
        data = self._held + chunk
        cut = min((_start_of_part(data, form) for form in self._names if chunk), default=len(data))
        if cut < len(data):  # never within a whole secret
            cut = next(
                (one.start() for one in self._pattern.finditer(data) if one.start() < cut < one.end()), cut
            )
        self._held = data[cut:]
        return self.whole(data[:cut])

    def find(self, chunks: Iterable[bytes]) -> str | None:
        """The name of a variable whose secret is in the stream, which may be binary."""
        names = dict(self._names)
        for encoding in ("utf-16-le", "utf-32-le"):  # Windows' text, and NumPy's
            names |= {_text(form).encode(encoding, "replace"): name for form, name in self._names.items()}
        longest, data = max(map(len, names), default=0), b""
        for chunk in chunks if names else ():
            data = data[-longest:] + chunk
            if found := next((name for form, name in names.items() if form in data), None):
                return found
        return None

    def name(self, name: Any) -> Any:
        """For a key or a file's name, which readers look up. A word like `postgres` is in it by chance."""
        if not isinstance(name, str):
            return self.parsed(name)
        masked, count = self._pattern_for_names.subn(MASK, _bytes(name))
        return _text(masked) if count else name


def _is_secret(name: str, value: str) -> bool:
    value = value.strip()
    if _NAMES_A_PLACE.search(name) or (value.startswith("/") and os.path.exists(value)):
        return False
    if _ENDS_AS_SECRET.search(name):
        return not (name.upper().endswith("TOKEN") and _TOKENIZERS_MARK.fullmatch(value))
    if _NUMBER.fullmatch(value):  # TOKEN_BUDGET
        return False
    return bool(
        _MENTIONS_SECRET.search(name) or (_ENDS_AS_KEY.search(name) and not _FIELD_NAME.fullmatch(value))
    )


def _secrets(variables: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each text to mask, after its variable's name."""
    named = named_secrets(variables)
    for name, value in variables.items():
        if named.get(name, _is_secret(name, value)):
            shortest = MIN_NAMED_LENGTH if name in named else MIN_SECRET_LENGTH
            yield from [(name, value.strip())] * (len(value.strip()) >= shortest)
            parts = _parts(value.strip(), are_headers=name.upper().endswith("HEADERS"))
        else:
            parts = iter([] if name in named else _LOGIN_IN_URL.findall(value))
        yield from ((name, part) for part in parts if len(part) >= MIN_SECRET_LENGTH)


def _parts(secret: str, are_headers: bool = False) -> Iterator[str]:
    """What a program may print of a secret that has a structure."""
    yield from _LOGIN_IN_URL.findall(secret)
    yield from re.findall(r"\b(?:Bearer|Basic) +([\w.~+/=-]+)", secret, re.I)
    if document := _as_object(secret):
        for key, item in document.items():
            is_secret = not _PLAIN_HEADER.fullmatch(key) if are_headers else _is_secret(key, str(item))
            if is_secret and isinstance(item, str):
                yield from (item.strip(), *_parts(item))
        return
    lines = map(str.strip, secret.splitlines())  # a logger may put its prefix before each
    yield from (line for line in lines if len(line) >= _MIN_LINE_LENGTH and not line.startswith("-----"))


def _as_object(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        return json.loads(text) if text.startswith("{") else {}
    return {}


def _forms(secret: str) -> set[str]:
    def escaped(texts: set[str]) -> set[str]:
        return {json.dumps(text, ensure_ascii=only)[1:-1] for text in texts for only in (True, False)}

    # Python escapes an apostrophe only in a text that has both kinds of quotes.
    plain = {secret, repr(secret)[1:-1], repr(f'"{secret}')[2:-1], repr(_bytes(secret))[2:-1]}
    in_json = escaped(plain)
    in_script = {form.replace("<", "\\u003c") for form in in_json} | {
        form.replace("/", "\\/") for form in in_json
    }
    in_url = {quote(_bytes(secret)), quote(_bytes(secret), safe=""), quote_plus(_bytes(secret))}
    others = {html.escape(secret), secret.replace('"', '""'), secret.replace("\n", "\r\n")}
    return plain | in_json | escaped(in_json) | in_script | in_url | others


def _any_of(forms: Iterable[bytes]) -> re.Pattern[bytes]:
    return re.compile(b"|".join(map(re.escape, sorted(forms, key=len, reverse=True))) or b"(?!)")


def _start_of_part(data: bytes, form: bytes) -> int:
    """Where the data ends with the beginning of `form`; its length if it does not."""
    at = max(0, len(data) - len(form) + 1)
    while (at := data.find(form[:1], at)) >= 0:
        if form.startswith(data[at:]):
            return at
        at += 1
    return len(data)


def _bytes(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")  # as a variable's bytes were read
    except UnicodeEncodeError:
        return text.encode(errors="replace")


def _text(data: bytes) -> str:
    return data.decode(errors="replace")

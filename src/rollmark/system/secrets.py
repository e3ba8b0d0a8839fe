"""Keeps the values of secret variables out of logs, results and artifacts, and from code that is not ours."""

import html
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

MASK = b"[redacted]"
# `A,B,-C`: A and B are secrets whatever they are called, and C is none. A suite's `secrets` sets it.
NAMES_VARIABLE = "ROLLMARK_SECRETS"
# A test's wrapper names a file here, through which it learns the secrets that its script comes across.
SHARED_FILE_VARIABLE = "ROLLMARK_SECRETS_FILE"
MIN_SECRET_LENGTH = 8  # masking a shorter value would garble ordinary text
MIN_KEY_LENGTH = 6  # for a value that is known to be a key, and may still be a placeholder such as "x"
MIN_NAMED_LENGTH = 4
_MIN_LINE_LENGTH = 16  # of one line of a secret file
_PROBE_LENGTH = 8
_MIN_PIECE_LENGTH = 2 * _PROBE_LENGTH  # so that every such piece of a key holds one of its probes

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
_RANDOM_KEY = re.compile(rb"(?=.*\d)(?=.*[A-Za-z])[\w.~+/=-]{24,1024}")

_remembered: list[dict[str, str]] = []


def remember(variables: Mapping[str, str]) -> None:
    """From now on, this process masks the secrets among them, as it does those of its own environment."""
    if not variables:
        return
    variables = {**variables, **naming(named_secrets(variables))}
    secret_names = {NAMES_VARIABLE, *(name for name, _ in _secrets(variables))}
    kept = {name: value for name, value in variables.items() if name in secret_names}
    if kept.keys() - {NAMES_VARIABLE} and kept not in _remembered:
        _remembered.append(kept)
        if shared_file := os.environ.get(SHARED_FILE_VARIABLE):
            with suppress(OSError), open(shared_file, "a") as file:
                file.write(json.dumps(kept) + "\n")


def redactor() -> "Redactor":
    """For every secret that this process knows of."""
    return _redactor_for(tuple(os.environ.items()), len(_remembered))


def mask(text: str) -> str:
    """Call it where a text enters, before it is cut, wrapped or encoded."""
    return redactor().text(text)


@lru_cache(maxsize=1)
def _redactor_for(environment: tuple[tuple[str, str], ...], remembered: int) -> "Redactor":
    return Redactor(dict(environment), *_remembered[:remembered])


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

    def __init__(self, *sources: Mapping[str, str]) -> None:
        secrets = [secret for variables in sources for secret in _secrets(variables)]
        self._names = {_bytes(form): name for name, part in secrets for form in _forms(part)}
        self._pattern = _any_of(self._names)
        self._pattern_for_names = _any_of(
            form for form in self._names if not _FIELD_NAME.fullmatch(form.decode(errors="replace"))
        )
        self._documents = list(filter(None, (_as_object(part) for _, part in secrets)))
        self._keys = {_bytes(part) for _, part in secrets if _RANDOM_KEY.fullmatch(_bytes(part))}

    @property
    def is_empty(self) -> bool:
        return not self._names

    def found_in(self, text: str) -> list[str]:
        """The secrets in the text, as it spells them."""
        return [_text(form) for form in dict.fromkeys(self._pattern.findall(_bytes(text)))]

    def is_in(self, data: bytes) -> bool:
        """Many times faster than masking, and most text holds no secret."""
        return any(form in data for form in self._names)

    def whole(self, data: bytes) -> bytes:
        return self._pattern.sub(MASK, data) if self.is_in(data) else data

    def printed(self, data: bytes) -> bytes:
        """Also masks the pieces of a key that a table has folded, or a message has cut short."""
        data = self.whole(data)
        if len(data) < _MIN_PIECE_LENGTH:
            return data
        masked, done = [], 0
        for start, end in sorted(span for key in self._keys for span in _pieces_of(key, data)):
            if start >= done:
                masked += [data[done:start], MASK]
            done = max(done, end)
        return b"".join([*masked, data[done:]])

    def text(self, text: str) -> str:
        return _text(self.printed(text.encode(errors="replace")))

    def json(self, data: bytes) -> bytes:
        """The same bytes if they hold no secret. What is not JSON is masked as text."""
        try:
            if not isinstance(parsed := json.loads(data), dict | list):
                return self.printed(data)  # a file of one number is more likely a PIN than data
            masked = self.parsed(parsed)
            if masked == parsed and not self.find([data]):
                return data
            return json.dumps(masked, ensure_ascii=False).encode(errors="replace") + b"\n"
        except (ValueError, RecursionError):
            return self.printed(data)

    def json_lines(self, data: bytes) -> bytes:
        """For the JSON that Rollmark stores itself. Each line stays one line of valid JSON."""
        if not self.is_in(data):
            return data
        return b"\n".join(self._json_line(line) if self.is_in(line) else line for line in data.split(b"\n"))

    def _json_line(self, line: bytes) -> bytes:
        try:
            masked = self.parsed(json.loads(line))
        except (ValueError, RecursionError):
            return self.whole(line)
        return json.dumps(masked, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")

    def parsed(self, value: Any) -> Any:
        """A copy of JSON data with its text masked. Numbers stay numbers, and no entry is lost."""
        if isinstance(value, str):
            data = _bytes(value)
            masked = self.printed(data)
            return value if masked == data else _text(masked)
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

    def split_stream(self, data: bytes) -> tuple[bytes, bytes]:
        """The masked start of a stream, and an end that must wait for more, since it may begin a secret."""
        starts = [_start_of_part(data, form) for form in self._names]
        starts += [_start_of_piece(data, key) for key in self._keys]
        cut = min(starts, default=len(data))
        if cut < len(data):
            spans = [found.span() for found in self._pattern.finditer(data)]
            spans += [span for key in self._keys for span in _pieces_of(key, data)]
            cut = min((start for start, end in spans if start < cut < end), default=cut)
        return self.printed(data[:cut]), data[cut:]

    def stream(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        held = b""
        for chunk in chunks:
            masked, held = self.split_stream(held + chunk)
            yield masked
        yield self.printed(held)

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
            if len(value.strip()) >= shortest:
                yield name, value.strip()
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


def _pieces_of(key: bytes, data: bytes) -> Iterator[tuple[int, int]]:
    """The start and end of each long stretch of the data that is also in the key."""
    for offset in range(0, len(key) - _PROBE_LENGTH + 1, _PROBE_LENGTH):
        probe, end = key[offset : offset + _PROBE_LENGTH], 0
        while (start := data.find(probe, end)) >= 0:
            shift, end = offset - start, start + _PROBE_LENGTH
            while start > 0 and start + shift > 0 and data[start - 1] == key[start - 1 + shift]:
                start -= 1
            while end < len(data) and end + shift < len(key) and data[end] == key[end + shift]:
                end += 1
            if end - start >= _MIN_PIECE_LENGTH:
                yield start, end


def _start_of_piece(data: bytes, key: bytes) -> int:
    """Where the data ends with any stretch of the key; its length if it does not."""
    start = len(data)
    while start > 0 and data[start - 1 :] in key:
        start -= 1
    return start


def _bytes(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")  # as a variable's bytes were read
    except UnicodeEncodeError:
        return text.encode(errors="replace")


def _text(data: bytes) -> str:
    return data.decode(errors="replace")

"""Text that an env parses: JSON, calls, commands, and whatever its regular expressions match."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from random import Random
from re import _parser  # type: ignore[attr-defined]  # the standard library has no public parser of patterns
from typing import Any

from rollmark.audit.plans import NUMBER

MAX_TEMPLATE = 400
MAX_SCANNED = 4000

_QUOTED = re.compile(r"`([^`\n]+)`|(?<!\w)'([^'\n]+)'(?!\w)|(?<!\w)\"([^\"\n]+)\"")
_CALL = re.compile(r"\b[\w.]+[(\[][^()\[\]\n]*[)\]]")
_TAGGED = re.compile(r"<(\w+)[^<>]*>.*?</\1>|\\\w+\{[^{}]*\}")
_USAGE = re.compile(r"\b\w+:?(?: (?:<[\w |-]+>|\[[\w |-]+\]|\{\w+\})(?: \w+(?= [<\[{]))?)+")
_EXAMPLE = re.compile(
    r"(?i)(?:e\.g\.|such as|for example|example|format|like)[:,]?\s+([^\n]+?)\.?(?:\n|\. |$)"
)
_PLACEHOLDER = re.compile(
    r"<(\w+)>(?!.*</\1>)|<\w+[ |-][\w |-]*>|(?<= )\[[a-zA-Z][\w |-]*\]|\{\w+\}|\.\.\.|…"
)
_VALUE = re.compile(rf"{NUMBER.pattern}|[^\W\d]\w*")
_OF_OTHER_TYPES: tuple[Any, ...] = (None, True, False, 0, -1, 1e308, "", "x", [], {}, [[]], [None])
_CATEGORIES = {"CATEGORY_DIGIT": "0123456789", "CATEGORY_SPACE": " "}


def templates_in(text: str) -> Iterator[str]:
    """The parts of a description or a prompt that show how an action is written."""
    text = text[:MAX_SCANNED]
    found = [
        *_json_in(text),
        *(match[0] for sign in (_CALL, _TAGGED, _USAGE) for match in sign.finditer(text)),
    ]
    found += [match[match.lastindex or 0] for sign in (_QUOTED, _EXAMPLE) for match in sign.finditer(text)]
    return (one for one in found if len(one) <= MAX_TEMPLATE and not one.isalnum())


def filled_in(template: str, word: Callable[[], str], random: Random) -> str:
    """With a word for each placeholder, or one of the choices that it lists."""

    def value(placeholder: re.Match[str]) -> str:
        return random.choice(placeholder[0][1:-1].split("|")).strip() if "|" in placeholder[0] else word()

    return _PLACEHOLDER.sub(value, template)


def with_other_value(text: str, word: Callable[[], str], number: Callable[[], float], random: Random) -> str:
    """Of the same form, but for one word or number, all numbers, or one part of its JSON."""
    if text.lstrip().startswith(("{", "[")) and random.random() < 0.4:
        with suppress(ValueError, RecursionError):
            return json.dumps(_changed_json(json.loads(text), word, random))
    if random.random() < 0.15:
        return NUMBER.sub(random.choice(["0", "0", "1", "-1", str(number())]), text)
    if not (values := list(_VALUE.finditer(text))):
        return text
    old = random.choice([one for one in values if NUMBER.fullmatch(one[0])] * 3 + values)
    new = str(number()) if NUMBER.fullmatch(old[0]) and random.random() < 0.9 else word()
    return text[: old.start()] + new + text[old.end() :]


def matching(pattern: str, word: Callable[[], str], number: Callable[[], float], random: Random) -> str:
    """A text that the regular expression is likely to match."""

    def text_of(nodes: Any) -> str:
        return "".join(part(str(operator), argument) for operator, argument in nodes)

    def part(operator: str, argument: Any) -> str:
        match operator:
            case "LITERAL":
                return chr(argument)
            case "ANY" | "NOT_LITERAL":
                return "x"
            case "IN":
                return random.choice(_characters(argument))
            case "BRANCH":
                return text_of(random.choice(argument[1]))
            case "SUBPATTERN":
                return text_of(argument[-1])
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                return repeated(*argument)
        return ""

    def repeated(least: int, most: int, nodes: Any) -> str:
        if most > 20 and len(nodes) == 1 and str(nodes[0][0]) in ("ANY", "NOT_LITERAL", "IN"):
            allowed = _characters(nodes[0][1]) if str(nodes[0][0]) == "IN" else "x"
            if allowed.isspace():
                return " "
            return word() if any(map(str.isalpha, allowed)) else str(abs(round(number())))
        least = min(least, MAX_TEMPLATE)
        return "".join(text_of(nodes) for _ in range(random.randint(least, min(most, least + 2))))

    return text_of(_parsed(pattern))


def form_of(pattern: str) -> str | None:
    """How an answer is wrapped, if the pattern finds one after fixed words: `Guess: {}`."""
    nodes = list(_parsed(pattern))
    groups = [at for at, (operator, _) in enumerate(nodes) if str(operator) == "SUBPATTERN"]
    if len(groups) != 1:
        return None
    before, after = (
        "".join(chr(code) if str(operator) == "LITERAL" else _space(code) for operator, code in part)
        for part in (nodes[: groups[0]], nodes[groups[0] + 1 :])
    )
    return f"{before}{{}}{after}".strip() if len(before.strip()) > 2 else None


def _space(repeat: Any) -> str:
    return " " if "CATEGORY_SPACE" in str(repeat) else ""


@cache
def _parsed(pattern: str) -> Any:
    try:
        return _parser.parse(pattern)
    except (re.error, RecursionError, OverflowError):
        return []


def _characters(items: Any) -> str:
    """Some of those in a class."""
    characters = ""
    for operator, argument in items:
        match str(operator):
            case "NEGATE":
                return "x"
            case "LITERAL":
                characters += chr(argument)
            case "RANGE":
                characters += "".join(map(chr, range(argument[0], min(argument[1], argument[0] + 25) + 1)))
            case _:
                characters += _CATEGORIES.get(str(argument), "x")
    return characters.encode(errors="ignore").decode() or "x"


def _json_in(text: str) -> Iterator[str]:
    """Also with placeholders in it, so by its brackets."""
    depth = start = 0
    for bracket in re.finditer(r"[\[\]{}]", text):
        if bracket[0] in "[{":
            start, depth = start if depth else bracket.start(), depth + 1
        elif depth:
            depth -= 1
            if not depth:
                yield text[start : bracket.end()]


def _changed_json(value: Any, word: Callable[[], str], random: Random) -> Any:
    if not (isinstance(value, dict | list) and value) or random.random() < 0.15:
        return random.choice([*_OF_OTHER_TYPES, word()])
    changed: Any = value.copy()
    place = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    draw = random.random()
    if draw < 0.15:
        del changed[place]
    elif draw < 0.3 and isinstance(changed, list):
        changed.append(changed[place])
    elif draw < 0.3:
        changed[word()] = random.choice([True, 1, changed[place]])
    else:
        changed[place] = _changed_json(changed[place], word, random)
    return changed

"""Splits a bash script into its simple commands. It is no full parser, and it expands nothing."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

_BLANK = re.compile(r"(?:[ \t]|\\\n|\\\Z|#.*)*")
_REDIRECTION = r"\d*(?:<<<|<<-?|&>>?|>>|[<>]&|<>|>\||[<>](?!\())"
_OPERATOR = re.compile(rf"(?P<redirection>{_REDIRECTION})|;;&?|;&|&&|\|[|&]?|[;&\n)]|\((?!\()")
_PLAIN = re.compile(r"[^\s;&|()<>\\'\"`$]+|\\.|\$'(?:[^\\']|\\.)*'|'[^']*'|`(?:[^\\`]|\\.)*`", re.DOTALL)
_IN_QUOTES = re.compile(r'[^\\"`$]+|\\.|`(?:[^\\`]|\\.)*`', re.DOTALL)
_CLOSERS = {"(": ")", "{": "}", '"': '"'}
_ASSIGNMENT = re.compile(r"\w+(\[.*\])?\+?=")
_WRAPPERS = ("sudo", "exec", "command", "env")
_OPENING = {"if": "fi", "while": "done", "until": "done", "for": "done", "case": "esac", "{": "}", "(": ")"}
_KEYWORDS = {*_OPENING, *_OPENING.values(), "then", "elif", "else", "do", "!", "time"}


class Token(NamedTuple):
    text: str
    start: int
    end: int
    kind: str  # word, redirection or operator


@dataclass
class Command:
    words: list[Token] = field(default_factory=list)  # without its redirections
    start: int = 0
    end: int = 0
    before: str = ""  # the operator or keyword that leads to it
    after: str = ""  # the operator that follows it, or the group that it ends
    within: tuple[str, ...] = ()  # the keywords that open what it is in

    @property
    def arguments(self) -> list[str]:
        """The program and its arguments, without the variables that are set before it."""
        texts = [word.text for word in self.words]
        return texts[next((at for at, text in enumerate(texts) if not _ASSIGNMENT.match(text)), len(texts)) :]

    @property
    def program(self) -> str:
        names = (text for text in self.arguments if not (text in _WRAPPERS or _ASSIGNMENT.match(text)))
        return next(names, "").rpartition("/")[2]


def rollmark_calls(script: str, subcommand: str) -> list[str]:
    """The arguments, as text, of each call of a subcommand that matches the pattern `subcommand`."""
    call = rf"\brollmark\s+(?:--debug\s+)?(?:{subcommand})\s+([^;&|<>#\n]+)"
    return re.findall(call, script.replace("\\\n", " "))


@lru_cache(maxsize=256)
def commands_in(script: str) -> list[Command] | None:
    """None if a quote or a bracket is left open, which bash will complain of."""
    try:
        tokens = list(_tokens(script))
    except (ValueError, RecursionError):
        return None
    commands: list[Command] = []
    current: Command | None = None
    within: list[str] = []
    before = ""
    header_end = ""  # the words of `for x in …; do`, and a pattern of `case`, are no command
    stream = iter(tokens)
    for token in stream:
        text = token.text
        if header_end and text != "esac":
            header_end = "" if text == header_end else header_end
        elif token.kind == "operator" and text not in "()":
            if commands and (current or before in _OPENING.values()):
                commands[-1].after = text
            if current or text != "\n" or before not in ("&&", "||", "|", "|&", "else", "then", "do"):
                before = text
            current, header_end = None, ")" if text.startswith((";;", ";&")) else ""
        elif (text == "(" and current) or (text == "function" and not current):
            if current:
                commands.pop()  # the function's name
            within.append("function")
            current, header_end = None, "{"
        elif text == ")" or (text in _KEYWORDS and not current):
            current, header_end = None, {"for": "do", "case": ")"}.get(text, "")
            before = before if text in ("{", "(", "time") else text
            if text in _OPENING:
                within.append(text)
            elif text in _OPENING.values() and within:
                within.pop()
        elif token.kind == "redirection" and not current and before in _OPENING.values():
            next(stream, None)  # it is the group's
        else:
            if not current:
                current = Command([], token.start, 0, before, "", tuple(within))
                commands.append(current)
            if token.kind == "redirection":
                token = next(stream, token)
            else:
                current.words.append(token)
            current.end = token.end
    return commands


def _tokens(script: str) -> Iterator[Token]:
    at, heredocs, previous = 0, [], ""
    while (at := _match_end(_BLANK, script, at)) < len(script):
        if found := _OPERATOR.match(script, at):
            token = Token(found[0], at, found.end(), found.lastgroup or "operator")
        else:
            end = _word_end(script, at)
            token = Token(script[at:end].removesuffix("\\\n"), at, end, "word")
            token = token._replace(end=at + len(token.text))
            if re.fullmatch(r"\d*<<-?", previous):
                heredocs.append(re.sub(r"[\\'\"]", "", token.text))
        yield token
        at, previous = token.end, token.text
        while token.text == "\n" and heredocs:
            last_line = re.compile(rf"^\t*{re.escape(heredocs.pop(0))}$", re.MULTILINE).search(script, at)
            at = last_line.end() if last_line else len(script)


def _word_end(script: str, start: int) -> int:
    at = start
    while True:
        if (end := _part_end(script, at)) > at:
            at = end
        elif script.startswith(("<(", ">("), at):
            at = _closed_at(script, at + 1)
        elif script.startswith("(", at) and (at == start or script[at - 1] == "="):  # arithmetic; an array
            at = _closed_at(script, at)
        elif script.startswith(("'", "`"), at):
            raise ValueError("unclosed")
        elif at == start:
            at += 1  # a space that is none to bash
        else:
            return at


def _part_end(script: str, at: int, plain: re.Pattern[str] = _PLAIN) -> int:
    """Of a run of characters, a quotation or a substitution. `at` itself if none starts there."""
    if script.startswith(("$(", "${"), at):
        return _closed_at(script, at + 1)
    if script.startswith('"', at):
        return _closed_at(script, at)
    return max(_match_end(plain, script, at), at + script.startswith("$", at))


def _closed_at(script: str, start: int) -> int:
    closer, at = _CLOSERS[script[start]], start + 1
    plain = {'"': _IN_QUOTES, ")": _PLAIN, "}": re.compile(r"\\.|'[^']*'", re.DOTALL)}[closer]
    while not script.startswith(closer, at):
        if at >= len(script):
            raise ValueError("unclosed")
        opens = closer == ")" and script[at] == "("
        at = _closed_at(script, at) if opens else max(_part_end(script, at, plain), at + 1)
    return at + 1


def _match_end(pattern: re.Pattern[str], script: str, at: int) -> int:
    return found.end() if (found := pattern.match(script, at)) else at

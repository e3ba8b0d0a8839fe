"""Where a script's arguments go, and the slips that make it pass without running."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from rollmark.files.logs import shortened
from rollmark.suite.shell import Command, commands_in

STRICT = "set -eo pipefail"

_PIPES = ("|", "|&")
_ALL_ARGUMENTS = ('"$@"', "$@", '"${@}"', "${@}")
_FILTERS = {"tee", "cat", "grep", "egrep", "rg", "head", "tail", "sed", "awk", "sort", "uniq", "tr", "cut"}
_FILTERS |= {"wc", "ts", "jq", "gzip", "xz", "zstd", "column"}
# None of these is what a test is about.
_UTILITIES = _FILTERS | {"", ":", "true", "false", "yes", "echo", "printf", "[", "[[", "test", "date", "pwd"}
_UTILITIES |= {"export", "unset", "set", "shopt", "trap", "local", "umask", "sleep", "wait", "kill", "read"}
_UTILITIES |= {"exit", "return", "break", "continue", "shift", "cd", "cp", "mv", "rm", "ls", "mkdir", "touch"}
_UTILITIES |= {"chmod", "tar"}
_SHELL = re.compile("(ba|da|z)?sh")
_CURE = 'write "$@" where the arguments belong'


class Placed(NamedTuple):
    script: str
    doubt: str = ""  # why the arguments may not reach the program that was meant
    is_left_out: bool = False


def tidied(script: str) -> str:
    """A last line that is continued by nothing would hand the program a backslash."""
    return re.sub(r"(?<=[^\\])\\\Z", "", script.strip()).strip()


def is_one_command(script: str) -> bool:
    """As most scripts are, which spares a large suite their parsing."""
    return bool(re.fullmatch(r"[\w./=,: -]*", script))


def has_word(script: str, word: str) -> bool:
    """Outside comments."""
    if word not in script:
        return False
    if (commands := commands_in(script)) is None:
        return word in script.split()
    for one in commands:
        text = script[one.start : one.end]
        if word in text.split() or {f"'{word}'", f'"{word}"'} & set(one.arguments):
            return True
        if _is_shell_line(one) and word in text:
            return True
    return False


def with_arguments(script: str, arguments: Sequence[str]) -> Placed:
    """In place of `"$@"`, or else at the end of the last command that is not a filter of output."""
    if not arguments:
        return Placed(script)
    quoted, commands = shlex.join(arguments), None if is_one_command(script) else commands_in(script)
    if not commands or commands[-1].after in ("&&", "||", *_PIPES):  # there they are the next command
        return Placed(f"{script} {quoted}")
    if marks := _marks(commands):
        for start, end in reversed(marks):
            script = script[:start] + quoted + script[end:]
        return Placed(script)
    at = _receiver(commands)
    receiver, shown = commands[at], _shown(script, commands[at])
    if {"if", "case", "function"} & set(receiver.within):
        return Placed(script, f"the script ends in a branch or a function; {_CURE}", is_left_out=True)
    placed = f"{script[: receiver.end]} {_before_arguments(receiver)}{quoted}{script[receiver.end :]}"
    programs = [one for one in commands[:at] if one.program not in _UTILITIES]
    shares_pipe = programs and all(
        one.after in _PIPES for one in commands[:at] if one.start >= programs[-1].start
    )
    if shares_pipe or (programs and receiver.program in _UTILITIES):
        return Placed(placed, f"given to {shown}, and not to {_shown(script, programs[-1])}; {_CURE}")
    if _is_shell_line(receiver) and not re.search(r"\$\{?[@*\d]", " ".join(receiver.arguments)):
        return Placed(placed, f"{shown} passes no argument on; write its line as the script itself")
    return Placed(placed)


def _marks(commands: list[Command]) -> list[tuple[int, int]]:
    """Of a script that sets or shifts its own arguments, `"$@"` means those."""
    outer = [one for one in commands if "function" not in one.within]
    if any(one.program == "shift" or (one.program == "set" and "--" in one.arguments) for one in outer):
        return []
    return [(word.start, word.end) for one in outer for word in one.words if word.text in _ALL_ARGUMENTS]


def _receiver(commands: list[Command]) -> int:
    """A pipe of utilities alone, such as `cat log | grep`, gives the arguments to its last."""
    last = len(commands) - 1
    if commands[last].before in (";", "\n", "&") and _passes_status_on(commands[last]):
        while last and (_passes_status_on(commands[last]) or not commands[last].program):
            last -= 1
    at = last
    while at and commands[at].before in _PIPES and commands[at].program in _FILTERS:
        at -= 1
    return last if commands[at].program in _FILTERS else at


def _passes_status_on(command: Command) -> bool:
    """As in `train; code=$?; exit $code`, where a further argument could only be an error."""
    return command.program == "wait" or (command.program == "exit" and len(command.arguments) > 1)


def _before_arguments(command: Command) -> str:
    """An interpreter that reads its program from a heredoc or a pipe would take them for its own."""
    reads_input = command.before in _PIPES or command.end > (command.words[-1].end if command.words else 0)
    if not reads_input or not all(re.fullmatch("-[ueExBIO]+", word) for word in command.arguments[1:]):
        return ""
    if re.fullmatch(r"python[\d.]*", command.program):
        return "- "
    return "-s -- " if _SHELL.fullmatch(command.program) else ""


def _is_shell_line(command: Command) -> bool:
    return bool(_SHELL.fullmatch(command.program) and re.fullmatch(r"-\w*c", "".join(command.arguments[1:2])))


def pitfalls(script: str, *, is_prepare: bool = False) -> Iterator[str]:
    """What even `set -eo pipefail` does not mend. A prepare step may be empty, or leave a server running."""
    if (commands := commands_in(script)) is None:
        return
    if not (commands or is_prepare):
        yield "it holds only comments, so it passes without running anything"
    elif not is_prepare and commands[-1].after == "&":
        yield f"nothing waits for {_shown(script, commands[-1])}, so it passes at once; remove the `&`"
    for one, following in pairwise(commands):
        if one.after == "&" and following.arguments == ["wait"]:
            yield f"a bare `wait` passes even if {_shown(script, one)} fails; write `wait $!`"
    if any(word.text.startswith("\\ ") for one in commands for word in one.words):
        yield "a backslash before a space continues no line; remove it, or start the script with `|` in YAML"


def _shown(script: str, command: Command) -> str:
    return f"`{shortened(' '.join(script[command.start : command.end].split()), 50)}`"

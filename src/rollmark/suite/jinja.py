"""Renders a template or an app config, in Jinja's sandbox, and reads the YAML that results.

The sandbox bounds neither time nor memory, and loops, filters and operators can each take all there is of
both. So a template that does more than fill in variables is rendered by this module as a limited process.
"""

import os
import re
import resource
import signal
import subprocess
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from jinja2 import TemplateSyntaxError, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from rollmark.errors import UsageError
from rollmark.files.text import MAX_FILE_BYTES, MIB, read_text
from rollmark.files.yaml_file import parse_yaml

MAX_SECONDS = 1  # of CPU time
MAX_MEMORY = 512 * MIB
_MAX_SIMPLE_LENGTH = 2**16
_SIMPLE_NODES = (
    *(nodes.Output, nodes.TemplateData, nodes.Const, nodes.Name, nodes.Getitem, nodes.Getattr, nodes.Keyword),
    *(nodes.If, nodes.CondExpr, nodes.Compare, nodes.Operand, nodes.Test, nodes.And, nodes.Or, nodes.Not),
)
_SIMPLE_FILTERS = ("default", "d", "int", "lower", "upper", "trim")
_TOO_SLOW = f"it takes more than the limit of {MAX_SECONDS} s of CPU time"
_REFUSED = 2


def read_template(path: Path) -> Any:
    text = read_text(path)
    if re.search("{[{%#]", text):
        text = _render(text, path) if _is_simple(text) else _render_in_subprocess(text, path)
    return parse_yaml(text, str(path))


def _is_simple(text: str) -> bool:
    def is_cheap(node: nodes.Node) -> bool:
        if isinstance(node, nodes.Call):
            return isinstance(node.node, nodes.Getattr) and node.node.attr == "get"
        return (
            node.name in _SIMPLE_FILTERS
            if isinstance(node, nodes.Filter)
            else isinstance(node, _SIMPLE_NODES)
        )

    with suppress(TemplateSyntaxError, RecursionError):
        return len(text) <= _MAX_SIMPLE_LENGTH and all(
            map(is_cheap, ImmutableSandboxedEnvironment().parse(text).find_all(nodes.Node))
        )
    return True  # it does not parse, so rendering it fails at once


def _render(text: str, path: Path) -> str:
    try:
        pieces, size = [], 0
        for piece in ImmutableSandboxedEnvironment().from_string(text).generate(env=dict(os.environ)):
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_FILE_BYTES:
                raise ValueError(f"it gives more than the limit of {MAX_FILE_BYTES // MIB} MiB")
        return "".join(pieces)
    except TemplateSyntaxError as error:
        raise UsageError(f"{path}:{error.lineno}: not a valid Jinja template: {error.message}") from None
    except Exception as error:  # an expression in a template can raise anything
        too_large = f"it needs more than the limit of {MAX_MEMORY // MIB} MiB of memory"
        cause = too_large if isinstance(error, MemoryError) else error
        raise UsageError(f"{path}:{_template_line(error)}: cannot be rendered: {cause}") from None


def _template_line(error: Exception) -> int:
    frames = reversed(traceback.extract_tb(error.__traceback__))
    return next((frame.lineno or 1 for frame in frames if frame.filename == "<template>"), 1)


def _render_in_subprocess(text: str, path: Path) -> str:
    start = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import _main; _main(sys.argv[1])"
    command = [sys.executable, "-c", start, str(path), *sys.path]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    answer = done.stdout.decode(errors="surrogatepass")
    if done.returncode == _REFUSED:
        raise UsageError(answer)
    if done.returncode:
        cause = (
            _TOO_SLOW if done.returncode == -signal.SIGPROF else done.stderr.decode(errors="replace")[-200:]
        )
        raise UsageError(f"{path}: cannot be rendered: {cause}")
    return answer


def _main(path: str) -> None:
    # Its signal ends the process, also within a call that Python could not interrupt.
    signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)
    with suppress(ValueError):  # a lower one holds already
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
    try:
        answer, code = _render(sys.stdin.buffer.read().decode(), Path(path)), 0
    except UsageError as error:
        answer, code = str(error), _REFUSED
    signal.setitimer(signal.ITIMER_PROF, 0)
    sys.stdout.buffer.write(answer.encode(errors="surrogatepass"))
    sys.exit(code)

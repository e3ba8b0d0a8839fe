"""Renders a template or an app config, in Jinja's sandbox, and reads the YAML that results."""

import os
import traceback
from pathlib import Path
from typing import Any

from jinja2 import TemplateSyntaxError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment, SecurityError

from rollmark.errors import UsageError
from rollmark.files.text import MAX_FILE_BYTES, MIB, read_text
from rollmark.files.yaml_file import parse_yaml

MAX_CALLS = 10_000


def read_template(path: Path) -> Any:
    try:
        pieces, size = [], 0
        for piece in _Sandbox().from_string(read_text(path)).generate(env=dict(os.environ)):
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_FILE_BYTES:
                raise SecurityError(f"it renders to more than the limit of {MAX_FILE_BYTES // MIB} MiB")
    except UsageError:
        raise
    except TemplateSyntaxError as error:
        raise UsageError(f"{path}:{error.lineno}: not a valid Jinja template: {error.message}") from None
    except Exception as error:  # an expression in a template can raise anything
        raise UsageError(f"{path}:{_template_line(error)}: cannot be rendered: {error}") from None
    return parse_yaml("".join(pieces), str(path))


class _Sandbox(ImmutableSandboxedEnvironment):
    """Also refuses what would take for ever or fill the memory."""

    intercepted_binops = frozenset(["*", "**"])
    calls = 0

    def call(self, context: Context, function: Any, /, *arguments: Any, **options: Any) -> Any:
        self.calls += 1
        if self.calls > MAX_CALLS:
            raise SecurityError(f"it makes more than the limit of {MAX_CALLS:,} calls")
        return super().call(context, function, *arguments, **options)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [len(side) if isinstance(side, str | list | tuple) else abs(side) for side in (left, right)]
        repeats = any(isinstance(side, str | list | tuple) for side in (left, right))
        if operator == "**":
            too_large = sizes[0] > 2**64 or sizes[1] > 64
        else:
            too_large = repeats and sizes[0] * sizes[1] > MAX_FILE_BYTES
        if too_large:
            raise SecurityError(f"the result of {operator!r} is too large")
        return super().call_binop(context, operator, left, right)


def _template_line(error: Exception) -> int:
    frames = reversed(traceback.extract_tb(error.__traceback__))
    return next((frame.lineno or 1 for frame in frames if frame.filename == "<template>"), 1)

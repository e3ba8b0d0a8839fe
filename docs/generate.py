"""Writes docs/reference/ from the commands, models and docstrings. `make schemas` runs it."""

import ast
import contextlib
import io
import re
import textwrap
from pathlib import Path
from typing import get_args

import typer
from pydantic import BaseModel

import rollmark
from rollmark.agents.harbor.config import AgentConfig
from rollmark.cli.main import app
from rollmark.envs.spec import EnvSpec
from rollmark.history.record import Record
from rollmark.learning.config.experiment import ExperimentFields
from rollmark.suite.app_config import AppConfig
from rollmark.suite.entry import Entry
from rollmark.suite.templates import Template
from schemas.generate import meanings

REFERENCE = Path(__file__).with_name("reference")
NOTICE = "<!-- `make schemas` writes this page. Edit docs/generate.py, or what it reads. -->\n\n"

COMMANDS = """\
# Commands

This page holds what `rollmark COMMAND --help` prints. The options that many commands share are described \
once, here:

| Option | Meaning |
| --- | --- |
| `--suite FILE` | The [suite](../topics/suites.md). By default it is `release_tests.yaml`. |
| `--store STORE` | The [store](../topics/stores.md). By default it is the folder `.rollmark`. |
| `--on TARGET` | The [cluster](../topics/clusters.md) to run on. By default it is `local`. |
| `--json` | Print one [JSON document](json.md) on stdout, and everything else on stderr. |
| `--template FILE` | The compute template to launch with `--on`. By default it is one node of four CPUs. |
| `-h`, `--help` | Show the command's help. Every command has it. |

| Exit code | Meaning |
| --- | --- |
| 0 | All is well. |
| 1 | A test or a check failed, a change is worse, or an alarm is open. |
| 2 | An argument or a file is wrong, or no test was selected. Nothing was started. |
| 3 | Only infrastructure failed, or a record or a report could not be written. |
| 130 | The command was interrupted. |
"""
# The `cluster` commands and `prune` give `--on` other meanings, and keep their own lines.
SHARED_OPTION = re.compile(
    r"^  (--suite|--store|--on(?= TARGET +aws)|--template|--json|-h, --help) .*\n(?:   .*\n)*", re.MULTILINE
)
KEYS = """\
# File keys

This page lists every key of the files that you write. An unknown key is an error, which names its file and \
line. A key with an empty value is unset. Where text is expected, a value stays as you wrote it, so \
`3.10` and `off` need no quotes. A time is a number of seconds, or is written as `90s`, `30m`, `2h` or \
`1h 30m`. Keys that share a row go in the same place, and are most often spellings of one key. \
Ray's keys that have no effect are \
[listed apart](../topics/coming-from-ray.md#keys-with-no-effect).

For completion in an editor, point it at [the JSON Schemas](../../schemas), for example with a first line of \
`# yaml-language-server: $schema=schemas/suite.schema.json`.
"""
FILES = {
    "Suite": (Entry, "A [suite](../topics/suites.md) is a list of tests."),
    "Compute template": (Template, "A [template](../topics/suites.md#compute-templates) lists nodes."),
    "App config": (AppConfig, "An [app config](../topics/suites.md#app-configs) gives their software."),
    "Env spec": (
        EnvSpec,
        "A [spec](../topics/environments.md#env-specs) has one of `path`, `url`, `space`, `image` and `gym`.",
    ),
    "Experiment": (ExperimentFields, "A file maps names to [experiments](../topics/learning-tests.md)."),
    "Agent config": (AgentConfig, "`rollmark agent run` reads [this](../topics/agents.md#harbor-tasks)."),
}
API = """\
# Python API

These are all the names that `rollmark` exports, and every later release keeps them working. Its \
submodules are internal. `import rollmark` loads nothing heavy until a name is used. \
[Scripts](../topics/scripts.md) and [the training guide](../guides/training.md) show them at work.

Wherever they occur, `env` is any [ENV](../topics/environments.md#naming-an-env) or a spec as a mapping, and \
`placement` is [`"embedded"` or `"server"`](../topics/environments.md#placements).
"""
SHARED_ARGUMENT = re.compile(r"^(env|placement): .*\n?", re.MULTILINE)


def pages() -> dict[Path, str]:
    written = {"commands.md": _commands(), "keys.md": _keys(), "python-api.md": _api()}
    return {REFERENCE / name: NOTICE + text for name, text in written.items()} | _record()


def _commands() -> str:
    root = typer.main.get_command(app)

    def sections(command, words):
        if not hasattr(command, "commands") or "show" in command.commands or not words:
            with contextlib.redirect_stdout(shown := io.StringIO()):
                root.main([*words, "--help"], "rollmark", standalone_mode=False, terminal_width=110)
            yield f"## {' '.join(['rollmark', *words])}\n\n```text\n{_shortened(shown.getvalue())}```\n"
        for name, inner in getattr(command, "commands", {}).items():
            if name != "show":
                yield from sections(inner, [*words, name])

    return "\n".join([COMMANDS, *sections(root, [])])


def _shortened(help_text: str) -> str:
    """One line names the shared options, in the place of the last of them, which is always `--help`."""
    *shared, _ = SHARED_OPTION.findall(help_text)
    line = f"  {', '.join(shared)}\n" if shared else ""
    text = SHARED_OPTION.sub(lambda option: line if option[1] == "-h, --help" else "", help_text)
    return text.replace("Options:\n\n", "")


def _keys() -> str:
    sections = [
        f"## {title}\n\n{about}\n\n| Key | Default | Meaning |\n| --- | --- | --- |\n"
        + "".join(_key_rows(model, "", ()))
        for title, (model, about) in FILES.items()
    ]
    return "\n".join([KEYS, *sections])


def _key_rows(model, prefix, outer):
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    for keys, meaning in meanings(model).items():
        field = fields[keys[0]]
        parts = list(_parts(field.annotation))
        if choices := [f"`{part}`" for part in parts if isinstance(part, str)]:
            meaning += f" The choices are {', '.join(choices[:-1])} and {choices[-1]}."
        plain = isinstance(field.default, str | int | float) and field.default != ""
        default = f"`{str(field.default).lower() if isinstance(field.default, bool) else field.default}`"
        yield f"| `{prefix}{'`, `'.join(keys)}` | {default if plain else ''} | {meaning} |\n"
        for part in parts:
            nested = isinstance(part, type) and issubclass(part, BaseModel)
            if nested and not issubclass(part, (model, *outer)) and keys[0] != "head_node_type":
                step = {list: "[].", dict: ".NAME."}.get(getattr(field.annotation, "__origin__", None), ".")
                yield from _key_rows(part, prefix + keys[0] + step, (model, *outer))


def _parts(annotation):
    yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)


def _api() -> str:
    exports = {**rollmark._EXPORTS, "SuiteScript": "script"}
    sections, names = [], sorted(exports, key=lambda name: (name.lower().replace("_", ""), name.istitle()))
    for name in names:
        source = Path(rollmark.__file__).parent / f"{exports[name].replace('.', '/')}.py"
        node = next(one for one in ast.parse(source.read_text()).body if getattr(one, "name", "") == name)
        sections.append(_entry(node, "##", name))
        for method in node.body:
            if isinstance(method, ast.FunctionDef) and method.name[0] != "_" and ast.get_docstring(method):
                sections.append(_entry(method, "###", f"{name}.{method.name}"))
    contents = ", ".join(f"[`{name}`](#{name.lower()})" for name in names)
    return "\n".join([API, f"{contents}\n", *sections])


def _entry(node, level, name) -> str:
    maker = next((one for one in node.body if getattr(one, "name", "") == "__init__"), node)
    parts = [f"{level} {name}"]
    if isinstance(maker, ast.FunctionDef) and name != "SuiteScript":
        for argument in ast.walk(maker.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        arguments = re.sub("^self(, )?", "", ast.unparse(maker.args))
        parts.append(f"```python\n{node.name}({arguments})\n```")
    summary, *sections = re.split(r"^(\w+):\n", ast.get_docstring(node), flags=re.MULTILINE)
    parts.append(summary.strip())
    for title, indented in zip(sections[::2], sections[1::2], strict=True):
        text = SHARED_ARGUMENT.sub("", textwrap.dedent(indented)).strip()
        if title == "Example":
            parts.append(f"```pycon\n{text}\n```")
        elif title in ("Returns", "Yields"):
            parts.append(f"**{title}:** {text}")
        elif text:
            items = re.sub(r"^(\S+):", r"- `\1`:", text, flags=re.MULTILINE)
            parts.append(f"**{title.replace('Args', 'Arguments')}:**\n\n{items}")
    return "\n\n".join(parts) + "\n"


def _record() -> dict[Path, str]:
    """The sample is a real run's record. Reading it and writing it again adds the fields that are newer."""
    page = REFERENCE / "record.md"
    before, sample, after = re.split(r"(?<=```json\n)(.*?)(?=\n```)", page.read_text(), flags=re.DOTALL)
    return {page: before + Record.model_validate_json(sample).model_dump_json(indent=2) + after}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)

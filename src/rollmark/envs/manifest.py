"""What an env's folder says of itself. `openenv.yaml` has no schema, and people write it in many ways."""

import ast
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rollmark.errors import UsageError
from rollmark.files.scalars import Written, plain, with_spelling
from rollmark.files.source_files import source_files, syntax_nodes
from rollmark.files.text import read_text
from rollmark.files.yaml_file import read_yaml

MANIFEST = "openenv.yaml"
DEFAULT_APP = "server.app:app"

_APP_KEYS = re.compile(r"app|entry_?point|server|main|module|(\w+_)?command|cmd|start", re.I)
# An attribute with a capital is the env's class, which `entry_point` names as often as the app.
_TARGET = re.compile(r"(?<![\w/.:$-])(?:\./)?([A-Za-z_][\w./]*)(?::([a-z_]\w*))?(?![\w./:])")
_USUAL_APPS = ("app", "main", "server", "server.main", "app.main", "api.main")
_ID_KEYS = ("id", "task_id", "name", "task_name", "task")
_TASK_ARGUMENTS = ("task_id", "task", "task_name")
_MAKES_OPENENV_APP = re.compile(rb"import[\s(]+[\w\s,]*\bcreate_(fastapi_)?app\b")
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class BrokenManifest(UsageError):
    """It is not YAML, so the tasks that it lists are not known."""


def spec_keys_of(folder: Path, given: Collection[str]) -> dict[str, Any]:
    """The spec keys that the folder fills in, other than those `given`."""
    manifest = _read(folder, is_needed="tasks" not in given)
    found: dict[str, Any] = {"name": str(manifest.get("name") or folder.name)}
    if "app" not in given:
        found["app"] = _app(folder, manifest)
    if re.fullmatch(r"[1-9]\d*", steps := str(plain(manifest.get("max_steps")))):
        found["max_steps"] = int(steps)
    if "tasks" not in given and (ids := _task_ids(manifest)):
        found["tasks"] = _tasks(ids, reset_annotations(folder))
    return found


def sources_in(folder: Path) -> Iterator[bytes]:
    """The env's own Python files, without its tests or a virtual environment in its folder."""
    for path in source_files(folder):
        packages = path.parent.relative_to(folder).parts
        if all(name.isidentifier() and name not in ("tests", "test") for name in packages):
            with suppress(OSError):
                yield path.read_bytes()


def _read(folder: Path, *, is_needed: bool) -> dict[Any, Any]:
    try:
        manifest = read_yaml(path, problems=[]) if (path := folder / MANIFEST).exists() else {}
    except UsageError as error:
        if is_needed:
            raise BrokenManifest(f"{error}; mend it, or write a spec that has `tasks`") from error
        return {}
    return manifest if isinstance(manifest, dict) else {}


def _app(folder: Path, manifest: dict[Any, Any]) -> str:
    if re.fullmatch(r"[\w.]+:\w+", named := str(manifest.get("app"))):
        return named
    dockerfiles = [path for path in (folder / "Dockerfile", folder / "server/Dockerfile") if path.is_file()]
    commands = [line for path in dockerfiles for line in re.findall(r"(?m)^CMD.*", read_text(path))]
    own = _app_hints({"app": manifest.get("app")})
    # A server/app.py that does not use OpenEnv is often there only for `openenv validate`.
    usual = folder / "server" / "app.py"
    is_real = usual.is_file() and _MAKES_OPENENV_APP.search(usual.read_bytes())
    shipped = [] if is_real else [command for command in commands if "uvicorn" in command]
    for hint in (*own, *_targets_in(shipped), DEFAULT_APP, *_app_hints(manifest), *commands, *_USUAL_APPS):
        for place, name in _TARGET.findall(hint):
            module, name = place.removesuffix(".py").replace("/", "."), name or "app"
            if _binds(folder / f"{module.replace('.', '/')}.py", name):
                return f"{module}:{name}"
    if usual.exists():
        return DEFAULT_APP
    raise UsageError(
        f"{folder}: no OpenEnv app: it has no server/app.py, and neither {MANIFEST} nor a Dockerfile names "
        "an app; write a spec with the lines `path: FOLDER` and `app: MODULE:NAME`"
    )


def _targets_in(commands: list[str]) -> list[str]:
    return [f"{place}:{name}" for command in commands for place, name in _TARGET.findall(command) if name]


def _app_hints(mapping: dict[Any, Any], depth: int = 0) -> Iterator[str]:
    """Each may be `MODULE:NAME`, a file, or a command line."""
    for key, value in mapping.items():
        if isinstance(value, dict) and depth == 0:
            yield from _app_hints(value, 1)
        elif isinstance(value, str | list) and _APP_KEYS.fullmatch(str(key)):
            yield str(value)


def _binds(path: Path, name: str) -> bool:
    pattern = rf"(?m)^\s*({name}\s*(:.+)?=|from\s+\S+\s+import\s(.*\b{name}\b|\s*\*))"
    return os.path.isfile(path) and re.search(pattern.encode(), path.read_bytes()) is not None


def _task_ids(manifest: dict[Any, Any]) -> list[Any]:
    """Empty unless every task has an id. A title such as "Quiet the Room" is not one."""
    holders = [manifest, manifest.get("environment"), manifest.get("env")]
    tasks = next((one["tasks"] for one in holders if isinstance(one, dict) and "tasks" in one), None)
    if isinstance(tasks, dict) and all(isinstance(task, dict | None) for task in tasks.values()):
        tasks = [{"id": _id_of(key), **(task or {})} for key, task in tasks.items()]
    if not isinstance(tasks, list):
        return []
    tasks = [task if isinstance(task, dict) else {"name": task} for task in tasks]
    for key in _ID_KEYS:
        ids = [task.get(key) for task in tasks]
        if all(
            one is not None and (key.endswith("id") or re.fullmatch(r"[\w./-]+", str(one))) for one in ids
        ):
            return ids
    return []


def _id_of(key: Any) -> Any:
    """A key such as `01` is read as text, and reset may take a number."""
    return with_spelling(int(key), key) if re.fullmatch(r"0\d{1,9}", str(key)) else key


def _tasks(ids: list[Any], takes: dict[str, str]) -> list[dict[str, Any]]:
    """Under the name by which reset takes a task. A server drops any other without a word."""
    are_numbers = all(isinstance(task, int) for task in ids)
    fitting = [name for name, kind in takes.items() if are_numbers or "int" not in kind or "str" in kind]
    argument = next((name for name in _TASK_ARGUMENTS if name in fitting), _TASK_ARGUMENTS[0])

    def meant(task: Any) -> Any:
        if not isinstance(task, Written):
            return plain(task)
        typed = typed_by(takes.get(argument, ""), task)
        return task.text if typed is None else typed  # an id such as 007 or 1.10 is a name

    return [{argument: meant(task)} for task in ids]


def typed_by(annotation: str, written: Written) -> Any:
    """The value or its text, whichever the annotation allows. None if that is both or neither."""
    names = set(re.findall(r"\w+", annotation))
    kind = type(written.value).__name__
    takes_value = kind in names or (kind == "int" and "float" in names)
    takes_text = "str" in names or repr(written.text) in annotation  # the latter in a Literal
    if takes_text == takes_value:
        return None
    return written.text if takes_text else written.value


def reset_annotations(folder: Path) -> dict[str, str]:
    """Of each argument that the env's reset takes, from its source. Empty for one that has none."""
    resets: list[tuple[ast.ClassDef, _Function]] = []
    of_routes: dict[str, str] = {}
    is_openenv = False
    for source in sources_in(folder):
        is_openenv = is_openenv or bool(_MAKES_OPENENV_APP.search(source))
        for node in syntax_nodes(source) if b"reset" in source.lower() else ():
            if isinstance(node, ast.ClassDef) and "Reset" in node.name:
                fields = [line for line in node.body if isinstance(line, ast.AnnAssign)]
                of_routes |= {ast.unparse(field.target): ast.unparse(field.annotation) for field in fields}
            elif isinstance(node, ast.ClassDef) and "Client" not in "".join(map(ast.unparse, node.bases)):
                methods = [method for method in node.body if isinstance(method, _Function)]
                resets += [(node, method) for method in methods if method.name in ("reset", "reset_async")]
            elif isinstance(node, _Function) and "/reset" in "".join(map(ast.unparse, node.decorator_list)):
                of_routes |= _arguments_of(node)
    return _arguments_of_served(resets) if is_openenv else of_routes


def _arguments_of_served(resets: list[tuple[ast.ClassDef, _Function]]) -> dict[str, str]:
    """Other classes, such as a trainer's wrapper, count only if the served one may pass arguments on."""
    served = [
        method
        for holder, method in resets
        if any(re.match(r"[\w.]*Environment\b", ast.unparse(base)) for base in holder.bases)
    ]
    if not served or any(method.args.kwarg for method in served):
        served = [method for _, method in resets]
    return {name: kind for method in served for name, kind in _arguments_of(method).items()}


def _arguments_of(function: _Function) -> dict[str, str]:
    """Name → annotation, also of those that it reads as `kwargs.get("task")`."""
    read = re.findall(
        r"\b(?:kwargs|kw|body|payload|data|request)\.(?:get|pop)\('(\w+)'", ast.unparse(function)
    )
    declared = [*function.args.args, *function.args.kwonlyargs]
    return dict.fromkeys(read, "") | {
        one.arg: ast.unparse(one.annotation) if one.annotation else "" for one in declared
    }

"""The files that a rollout depends on, as far as reading its code can tell."""

import ast
import hashlib
import os
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from rollmark.envs.spec import EnvSpec
from rollmark.files.home import found_here

# Libraries read these in C, where Python does not see it.
WEIGHTS = {".safetensors", ".onnx", ".gguf", ".h5", ".hdf5", ".tflite", ".pt", ".pth", ".pb", ".ubj", ".bin"}
DATA = {
    ".json",
    ".jsonl",
    ".yaml",
    ".yml",
    ".toml",
    ".csv",
    ".tsv",
    ".txt",
    ".xml",
    ".parquet",
    ".npy",
    ".npz",
}


class Folders:
    """Names a file so that the name outlasts a move of the project, and holds on every node."""

    def __init__(self, env: str | None, policy: str | None) -> None:
        self._named_in = os.getcwd()
        given = {"env:": env, "policy:": policy, "./": self._named_in}
        self.paths = {prefix: os.path.realpath(path) for prefix, path in given.items() if path}

    def find_here(self) -> None:
        """On a node, before anything changes its working folder."""
        self.paths = {prefix: found_here(path, self._named_in) for prefix, path in self.paths.items()}

    def name_of(self, path: str | Path) -> str:
        holding = [prefix for prefix, folder in self.paths.items() if Path(path).is_relative_to(folder)]
        if prefix := max(holding, key=lambda prefix: len(self.paths[prefix]), default=None):
            return prefix + os.path.relpath(path, self.paths[prefix])
        return str(path)

    def path_of(self, name: str) -> str:
        for prefix, folder in self.paths.items():
            if name.startswith(prefix):
                return os.path.join(folder, name.removeprefix(prefix))
        return name


def digest_of(path: str | Path) -> str | None:
    """None unless it is a plain file that can be read."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return None


def stamp_of(path: str | Path) -> tuple[int, int, int] | None:
    """Changes when the file does, and costs nothing to take."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


def env_files(spec: EnvSpec) -> tuple[set[Path], set[Path]]:
    """The code in an env's folder that its app can reach, and the data that this code may read.

    Nothing is run, since the env may need an interpreter of its own. The rest of the folder does not
    count: it may be a whole project, with logs and with the script that starts the rollout.
    """
    if not spec.path:
        return set(), set()
    by_name: dict[str, list[Path]] = defaultdict(list)
    for path in _files_below(spec.folder):
        by_name[f"{path.parent.name}.py" if path.name == "__init__.py" else path.name].append(path)
    *packages, module = spec.app.partition(":")[0].split(".")
    wanted = [f"{name}.py" for name in (spec.folder.name, *packages, module)]
    package = spec.folder.joinpath(*packages) if packages else None  # it may load its files by listing them
    found = {path for paths in by_name.values() for path in paths if package and path.is_relative_to(package)}
    unread = list(found)
    while wanted or unread:
        if wanted:
            unread += (new := set(by_name.pop(wanted.pop(), ())) - found)
            found |= new
        elif (path := unread.pop()).suffix == ".py":
            with suppress(OSError):
                source = path.read_bytes()
                wanted += [
                    *(f"{name}.py" for name in _imports(source)),
                    *map(os.path.basename, texts_in(source)),
                ]
    code = {path for path in found if path.suffix == ".py"}
    return code, found - code


def named_weights(texts: Collection[str], folders: Iterable[str]) -> set[Path]:
    """The files of weights that any of the texts names, or whose own folder it names."""
    found: set[Path] = set()
    for folder in folders:
        for path in (Path(os.path.abspath(os.path.join(folder, text))) for text in texts if text.strip("./")):
            with suppress(OSError):
                files = path.iterdir() if os.path.isdir(path) else [path]
                found.update(file for file in files if file.suffix in WEIGHTS and os.path.isfile(file))
    return found


def texts_in(source: str | bytes) -> set[str]:
    constants = (node.value for node in _nodes(source) if isinstance(node, ast.Constant))
    return {value for value in constants if isinstance(value, str)}


def _imports(source: bytes) -> Iterator[str]:
    for node in _nodes(source):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for name in (getattr(node, "module", None) or "", *(alias.name for alias in node.names)):
                yield from name.split(".")


def _nodes(source: str | bytes) -> Iterable[ast.AST]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.walk(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError):  # it may be for a later Python
        return ()


def _files_below(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        is_other = parent != str(folder) and ("pyvenv.cfg" in names or ".lock" in names)  # or a rollout
        folders[:] = [name for name in folders if not (is_other or name[0] == "." or name == "node_modules")]
        for name in () if is_other else names:
            if (suffix := os.path.splitext(name)[1]) == ".py" or suffix in DATA or suffix in WEIGHTS:
                yield Path(parent, name)

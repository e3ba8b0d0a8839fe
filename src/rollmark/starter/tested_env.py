"""The env that a new suite tests: where it is, and what playing it shows."""

import os
import re
import sys
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

from rollmark.envs.hosts.interpreter import NotInstallable, own_packages_files, tells_of_missing_module
from rollmark.envs.hosts.placement import open_host
from rollmark.envs.manifest import BrokenManifest
from rollmark.envs.session import Fault
from rollmark.envs.spec import MANIFEST, EnvSpec, Json, load_spec
from rollmark.errors import InfraError, RollmarkError, UsageError
from rollmark.files.text import read_text
from rollmark.files.yaml_file import read_yaml
from rollmark.phrasing import one_line
from rollmark.starter.examining import examine_host
from rollmark.starter.facts import EnvFacts, LearningTest, RolloutForm, RolloutTest
from rollmark.starter.search_budget import SearchBudget
from rollmark.starter.spec_text import spec_text

HOME = "release_tests"
SPEC = f"{HOME}/env.yaml"
_ADVICE = re.compile(r"\n.*`requirements\b.*$")  # on packages, which have been tried since
_EXAMPLE = {
    "max_steps": 20,
    "sample_actions": [{"message": message} for message in ("", "hi", "hello there")],
    "observe": ["message_length"],
}


@dataclass(frozen=True)
class TestedEnv:
    name: str  # as an ENV
    folder: Path | None
    keys: Json  # of its spec, with a path that starts at the spec's folder
    is_kept: bool = False  # whether that spec is written already
    mistake: str = ""  # in that spec
    label: str = ""  # of its folder and its tests, where the suite has other envs too

    @property
    def home(self) -> str:
        """The folder of its spec and its other files."""
        return f"{HOME}/{self.label}".rstrip("/")

    @property
    def packages_files(self) -> list[str]:
        """What its spec could name as `requirements`, and does not."""
        return own_packages_files(self.folder) if self.folder and "requirements" not in self.keys else []


def in_own_folder(env: TestedEnv, label: str) -> TestedEnv:
    """For a suite of several envs. Its spec is one folder deeper, and so are the paths that start there."""
    deeper = {
        key: os.path.normpath(f"../{value}")
        for key, value in env.keys.items()
        if key in ("path", "image") and str(value).startswith(".")
    }
    return replace(env, keys=env.keys | deeper, label=label)


CARTPOLE = TestedEnv("gym:CartPole-v1", None, {"gym": "CartPole-v1"})


def cartpole_facts() -> EnvFacts:
    """It is too well known to need playing."""
    comments = {"gym": "For your own env, run `rollmark init --env ENV` in a folder with no suite."}
    return EnvFacts(
        was_played=True,
        comments=comments,
        rollout=RolloutTest(RolloutForm(10_000, 0, (20, 25)), RolloutForm(1000, 0, (20, 25)), 10),
        learning=LearningTest(150, 22, None),
    )


def find_envs(project: Path) -> list[Path]:
    """The nearest first, down to two levels."""
    patterns = (MANIFEST, f"[!.]*/{MANIFEST}", f"[!.]*/[!.]*/{MANIFEST}")
    found = [
        file.parent.relative_to(project) for pattern in patterns for file in sorted(project.glob(pattern))
    ]
    if not found and (project / "server" / "app.py").is_file():
        return [Path()]
    return [folder for folder in found if not _is_a_copy(folder, found)]


def _is_a_copy(folder: Path, others: list[Path]) -> bool:
    """A package inside an env often has the env's manifest too."""
    return any(parent in others for parent in folder.parents)


def env_in_folder(project: Path, folder: Path) -> TestedEnv:
    return TestedEnv(str(folder.resolve()), folder.resolve(), {"path": _from_spec(project, folder)})


def named_env(project: Path, env: str) -> TestedEnv:
    """A spec's keys are carried over as they are written, so `$NAME` stays a name."""
    path = Path(os.path.expanduser(env))
    if os.path.isdir(path) or (path.name == MANIFEST and os.path.exists(path)):
        return env_in_folder(project, path if path.is_dir() else path.parent)
    spec = load_spec(env)
    loaded, folder = spec.model_dump(by_alias=True), spec.folder if spec.path else None
    if os.path.isfile(path) and path.suffix != ".sif":
        written = {key: value for key, value in read_yaml(path).items() if value is not None}
        keys = {key: loaded[key] if key in ("env_vars", "headers") else written[key] for key in written}
        if isinstance(keys.get("tasks"), str):  # a file beside that spec
            keys["tasks"] = loaded["tasks"]
    else:
        keys = next({key: loaded[key]} for key in ("gym", "image", "space", "url") if loaded[key])
    for key, place in (("path", folder), ("image", spec.image_file)):
        if place and key in keys and "$" not in str(keys[key]):
            keys[key] = _from_spec(project, place)
    return TestedEnv(str(folder or env), folder, keys, path.resolve() == (project / SPEC).resolve())


def _from_spec(project: Path, place: Path) -> str:
    """A test runs in a copy of the project, from which no relative path leads outside."""
    project, place = project.resolve(), place.resolve()
    return (
        os.path.join("..", place.relative_to(project)).removesuffix("/.")
        if place.is_relative_to(project)
        else str(place)
    )


def kept_env(project: Path) -> TestedEnv:
    """A spec that cannot be read is kept too, and `check` fails on it."""
    try:
        return named_env(project, str(project / SPEC))
    except UsageError as error:
        return TestedEnv(str(project / SPEC), None, {}, is_kept=True, mistake=str(error))


def examine(project: Path, env: TestedEnv, search: SearchBudget) -> EnvFacts:
    """Rollmark's interpreter comes first, since only there can the env be embedded."""
    if env.mistake:
        return EnvFacts(failure=env.mistake)
    print(f"Playing {one_line(env.name)}, to see what its tests should be.", file=sys.stderr)
    found = _play(project, env, search, {})
    if found.failure:
        found = _on_own_packages(project, env, search, found)
    return _for_kept_spec(found) if env.is_kept and found.keys and not found.failure else found


def _on_own_packages(project: Path, env: TestedEnv, search: SearchBudget, first: EnvFacts) -> EnvFacts:
    """Authors often keep only one of their files of packages up to date, so each gets its turn."""
    tried: dict[str, EnvFacts] = {}
    for file in env.packages_files:
        print(f"That failed. Playing it with the packages in its {file}.", file=sys.stderr)
        tried[file] = found = _play(project, env, search, {"requirements": file})
        found.add("requirements", file, "It did not play on Rollmark's own packages.")
        if not found.failure:
            found.seen.insert(0, f"packages: its own, from {file}")
            return found
        if found.was_installed and not _lacks_module(found):
            break
    if not tried:
        return first
    # The attempt that got furthest has the cause.
    file, found = max(tried.items(), key=lambda pair: (pair[1].was_installed, not _lacks_module(pair[1])))
    ours = _ADVICE.sub("", first.failure)
    if _innermost_cause(_ADVICE.sub("", found.failure)) == _innermost_cause(ours):
        return found if _lacks_module(found) else first  # either way, other packages do not mend it
    # Packages that cannot be installed would hide from `check` what is wrong with the env itself.
    kept = found if found.was_installed or _lacks_module(first) else first
    kept.failure = f"On Rollmark's packages: {ours}\nOn those in its {file}: {found.failure}"
    return kept


def _lacks_module(found: EnvFacts) -> bool:
    return tells_of_missing_module(found.failure)


def _play(project: Path, env: TestedEnv, search: SearchBudget, more: Json) -> EnvFacts:
    example = _EXAMPLE if env.folder and _is_openenvs_example(env.folder) else {}
    keys = example | env.keys | more
    try:
        spec, unread = _loaded(project / env.home, keys)
        # On its server, which is what ships, and where it can neither hang nor end this process.
        with open_host(spec, "server") as host:
            found = examine_host(host, keys, search)
    except (RollmarkError, Fault) as error:
        if isinstance(error, InfraError) and not env.folder:
            raise  # an outage says nothing of the env
        return EnvFacts(failure=str(error), was_installed=not isinstance(error, NotInstallable | InfraError))
    if unread:
        found.unknown.insert(0, f"The manifest was not read, so the tests may miss tasks. {unread}")
        if "tasks" not in found.keys:
            found.add("tasks", [], "Without this key, the spec would need the manifest.")
    for key in [key for key in example if key not in env.keys]:
        found.add(key, example[key], "For the example that `openenv init` writes; change it with the env.")
    return found


def _loaded(home: Path, keys: Json) -> tuple[EnvSpec, str]:
    """Also what is wrong with a manifest that cannot be read. The env may play all the same."""
    try:
        return load_spec(keys, home), ""
    except BrokenManifest as error:
        return load_spec(keys | {"tasks": []}, home), str(error.__cause__)


def _for_kept_spec(found: EnvFacts) -> EnvFacts:
    """What was measured holds only for a spec with the keys that were found."""
    lines = textwrap.indent(spec_text(found.keys, found.comments), "  ")
    note = (
        f"The suite holds `check` alone. Add this to {SPEC}, delete the suite, and run `init` again:\n{lines}"
    )
    return EnvFacts(seen=found.seen, unknown=[note])


def _innermost_cause(failure: str) -> str:
    return failure.rpartition(": ")[2]


def _is_openenvs_example(env: Path) -> bool:
    """`openenv init` writes an env that echoes a message and rewards its length."""
    sources = "".join(map(read_text, [*env.glob("models.py"), *env.glob("server/*_environment.py")]))
    return all(line in sources for line in ("message: str", "echoed_message", "min(length * 0.1, 1.0)"))

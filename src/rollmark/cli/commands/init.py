"""`init`."""

import shlex
import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rollmark.cli.commands.audit import Confine
from rollmark.cli.options import JsonOption, parse_seconds, print_json
from rollmark.phrasing import one_line

if TYPE_CHECKING:
    from rollmark.starter.project import StartedEnv

app = typer.Typer()


@app.command(epilog="Example: rollmark init --env my_env")
def init(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The project's folder. No file in it is overwritten.")
    ] = Path(),
    env: Annotated[
        str | None,
        typer.Option(
            "--env",
            metavar="ENV",
            help="A folder, a spec file, a URL, docker:IMAGE, hf:OWNER/NAME or gym:ID. "
            "A suite that exists gets its tests at the end.",
            show_default="each env in DIR, or else CartPole",
        ),
    ] = None,
    no_play: Annotated[
        bool,
        typer.Option("--no-play", help="Run none of the env's code. The suite then holds `check` alone."),
    ] = False,
    budget: Annotated[str, typer.Option(metavar="TIME", help="How long to search each env.")] = "30s",
    confine: Annotated[
        Confine, typer.Option(metavar="all|files|none", help="As for `audit`, here and in the suite.")
    ] = Confine.all,
    as_json: JsonOption = False,
) -> None:
    """Search an env, and write a starter suite from what it shows, with CI workflows."""
    from rollmark.audit.sandbox import Confinement
    from rollmark.starter.project import start_project
    from rollmark.starter.search_budget import SearchBudget

    search = SearchBudget(parse_seconds("--budget", budget), confinement=Confinement(confine))
    started = start_project(folder, env, play=not no_play, search=search)
    if as_json:
        print_json(
            asdict(started)
            | {
                "env": started.envs[0].env if started.envs else None,
                "tests": started.tests,
                "seen": [line for one in started.envs for line in one.seen],
                "notes": [*(note for one in started.envs for note in one.notes), *started.notes],
                "failure": started.failure,
            }
        )
        return
    for one in started.envs:
        if len(started.envs) > 1:
            print(_name_of(one))
        for line in one.seen:
            print(f"  {one_line(line)}")
    changes = {"wrote": started.written, "kept your": started.kept, "added to": started.extended}
    for verb, names in changes.items():
        for name in names:
            print(f"{verb} {folder / name}")
    print("", *started.notes, sep="\n")
    for one in started.envs:
        print(*_verdict(one, folder), sep="\n")
    if any(not (one.failure or one.unready) for one in started.envs):
        go_there = "" if folder == Path() else f"cd {shlex.quote(str(folder))} && "
        print(f"Run it with: {go_there}rollmark run")


def _verdict(env: "StartedEnv", folder: Path) -> Iterator[str]:
    name = _name_of(env)
    yield from env.notes
    if env.failure:
        yield f"{name} does not play:\n{textwrap.indent(env.failure, '  ')}"
        yield (
            f"The suite holds `check` alone for it. Once it is mended, delete {folder / env.spec} and that "
            "test, or the whole suite, and run `init` again. To give it variables, packages or actions, "
            "write them in a spec file, and add --env FILE."
        )
        return
    if env.findings:
        yield f"`audit` will fail until these are mended, or are under `accept` in {folder / env.spec}:"
        for finding, text in env.findings.items():
            yield f"  {finding}: {one_line(text)}"
    if env.tests:
        yield f"The suite tests {name}: {', '.join(env.tests)}."
    if env.unready:
        yield f"The suite is not ready. {env.unready}"


def _name_of(env: "StartedEnv") -> str:
    return env.env.removeprefix(f"{Path.cwd()}/")

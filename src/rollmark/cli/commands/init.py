"""`init`."""

import shlex
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from rollmark.cli.options import JsonOption, print_json
from rollmark.phrasing import one_line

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
            help="A folder, a spec file, a URL, docker:IMAGE, hf:OWNER/NAME or gym:ID.",
            show_default="the env in DIR, or else CartPole",
        ),
    ] = None,
    no_play: Annotated[
        bool,
        typer.Option("--no-play", help="Run none of the env's code. The suite then holds `check` alone."),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Play an env, and write a starter suite from what it shows, with CI workflows."""
    from rollmark.starter.project import SUITE, start_project
    from rollmark.starter.tested_env import SPEC

    started = start_project(folder, env, play=not no_play)
    if as_json:
        print_json(asdict(started))
        return
    for line in started.seen:
        print(f"  {one_line(line)}")
    for verb, names in (("wrote", started.written), ("kept your", started.kept)):
        for name in names:
            print(f"{verb} {folder / name}")
    print(*["", *started.notes], sep="\n")
    name = started.env.removeprefix(f"{Path.cwd()}/")
    if started.failure:
        print(f"{name} does not play:\n{textwrap.indent(started.failure, '  ')}")
        print(
            f"The suite holds `check` alone. Once the env is mended, delete {folder / SUITE} and "
            f"{folder / SPEC}, and run `init` again. To give it variables, packages or actions, write "
            "them in a spec file, and add --env FILE."
        )
    elif SUITE in started.written:
        go_there = "" if folder == Path() else f"cd {shlex.quote(str(folder))} && "
        print(f"The suite tests {name}: {', '.join(started.tests)}. Run it with: {go_there}rollmark run")

"""`init`."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from rollmark.cli.options import JsonOption, print_json

app = typer.Typer()


@app.command(epilog="Example: rollmark init my_env")
def init(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The project's folder. No file in it is overwritten.")
    ] = Path(),
    as_json: JsonOption = False,
) -> None:
    """Write a starter suite and CI workflows, for the OpenEnv environment in DIR or else CartPole."""
    from rollmark.starter.project import SUITE, start_project

    started = start_project(folder)
    if as_json:
        print_json(asdict(started))
        return
    for verb, names in (("wrote", started.written), ("kept your", started.kept)):
        for name in names:
            print(f"{verb} {folder / name}")
    print(*["", *started.notes], sep="\n")
    if SUITE in started.written:
        go_there = "" if folder == Path() else f"cd {shlex.quote(str(folder))} && "
        env = started.env.removeprefix(f"{Path.cwd()}/")
        print(f"The suite tests {env}. Run it with: {go_there}rollmark run")

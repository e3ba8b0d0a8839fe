"""`rollmark serve`."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from rollmark.cli.commands.env import EnvArgument
from rollmark.cli.options import TargetOption, TemplateOption, parse_seconds
from rollmark.errors import UsageError
from rollmark.serving.settings import TOKEN_VARIABLE, Settings

app = typer.Typer()


@app.command(epilog="Example: rollmark serve my_env --sessions 256 --out played")
def serve(
    env: EnvArgument,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="P", help="0 takes a free one.")] = 8000,
    sessions: Annotated[
        int, typer.Option(min=1, metavar="N", help="Sessions at once. Further clients queue.")
    ] = Settings.sessions,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Record what is played, as a rollout's folder.")
    ] = None,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help=f"Where to listen. All but loopback need {TOKEN_VARIABLE}.")
    ] = Settings.host,
    processes: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="For an env whose sessions may share a process.",
            show_default="one for each CPU, and at least 8",
        ),
    ] = None,
    queue: Annotated[
        str, typer.Option(metavar="TIME", help="How long a client waits for a session before it is refused.")
    ] = f"{Settings.queue_seconds}s",
    idle: Annotated[
        str, typer.Option(metavar="TIME", help="Close a session that sends nothing for this long.")
    ] = f"{Settings.idle_seconds // 60}m",
    drain: Annotated[
        str, typer.Option(metavar="TIME", help="How long episodes may go on after Ctrl-C.")
    ] = f"{Settings.drain_seconds}s",
    rate: Annotated[
        int, typer.Option(min=1, metavar="N", help="Messages a second for one session. More are delayed.")
    ] = Settings.rate,
    target: TargetOption = "local",
    template: TemplateOption = None,
) -> None:
    """Serve an env to trainers, at one OpenEnv URL."""
    from rollmark.cli.serving_nodes import nodes_on
    from rollmark.envs.secrets import remember_secrets_of
    from rollmark.envs.spec import load_spec
    from rollmark.serving import run
    from rollmark.trajectories.manifest import has_episodes

    settings = Settings(
        host=host,
        port=port,
        sessions=sessions,
        processes=processes,
        queue_seconds=parse_seconds("--queue", queue),
        idle_seconds=parse_seconds("--idle", idle),
        drain_seconds=parse_seconds("--drain", drain),
        rate=rate,
        out=out,
        token=os.environ.pop(TOKEN_VARIABLE, "").strip(),  # so that no process of ours inherits it
    )
    remember_secrets_of(spec := load_spec(env))
    if out and has_episodes(out):
        raise UsageError(f"{out} already holds episodes; choose another --out")
    with run.listen(settings) as listener, nodes_on(target, template, spec) as nodes:
        run.serve(spec, settings, listener, nodes, partial(print, flush=True))

"""`learn`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from rollmark.cli.options import CpuFallbackOption
from rollmark.metrics import SMOKE_VARIABLE

app = typer.Typer()


@app.command(epilog="Example: rollmark learn experiments.yaml --smoke-test --checkpoints policies")
def learn(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE", help="Experiment files, or folders of them.")
    ],
    smoke_test: Annotated[
        bool, typer.Option("--smoke-test", help="Run the experiments' smoke_test blocks.")
    ] = False,
    checkpoints: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep each experiment's best policy here.")
    ] = None,
    cpu_fallback: CpuFallbackOption = False,
) -> None:
    """Train RLlib experiments on OpenEnv environments, and judge whether they learn."""
    from rollmark import script

    # In a suite's smoke run, `main` has taken the flag away.
    smoke_test = smoke_test or os.environ.get(SMOKE_VARIABLE) == "1"
    script.learn(files, smoke_test=smoke_test, checkpoints=checkpoints, cpu_fallback=cpu_fallback)

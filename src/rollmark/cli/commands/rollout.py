"""`rollmark rollout`."""

import os
import sys
from contextlib import ExitStack, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rollmark.cli.commands.agent import AllowParamFixesOption
from rollmark.cli.commands.env import EnvArgument, Where
from rollmark.cli.options import JsonOption, TargetOption, TemplateOption, print_json
from rollmark.errors import UsageError
from rollmark.metrics import RESULT_VARIABLE, comparison_pair

if TYPE_CHECKING:
    from rollmark.envs.spec import EnvSpec

app = typer.Typer()


@app.command(epilog="Example: rollmark rollout gym:CartPole-v1 --episodes 500 --out rollouts")
def rollout(
    env: EnvArgument,
    episodes: Annotated[int, typer.Option(min=1, metavar="N", help="How many the folder should hold.")] = 100,
    episode: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Play only this one of those episodes.")
    ] = None,
    policy: Annotated[
        str,
        typer.Option(
            metavar="POLICY", help="random, constant:JSON, FILE.py:NAME, model:NAME or a checkpoint's folder."
        ),
    ] = "random",
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Episode i gets this seed plus i.")] = 0,
    placement: Annotated[
        Where | None,
        typer.Option(
            metavar="embedded|server", help="Where the env runs.", show_default="embedded, if it can be"
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The folder to write.", show_default="a new one in .rollmark/rollouts"
        ),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Keep the episodes that --out holds, and play the rest.")
    ] = False,
    concurrency: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Episodes in flight.", show_default="what keeps the CPUs busy"),
    ] = None,
    model_url: Annotated[
        str | None, typer.Option(metavar="URL", help="For model:NAME, an OpenAI-compatible endpoint.")
    ] = None,
    evaluation: Annotated[
        bool, typer.Option("--evaluation", help="For model:NAME, accept an endpoint without token ids.")
    ] = False,
    allow_param_fixes: AllowParamFixesOption = False,
    max_unscored: Annotated[
        str,
        typer.Option(metavar="SHARE", help="Fail if more of the episodes than this crash or get no score."),
    ] = "50%",
    target: TargetOption = "local",
    template: TemplateOption = None,
    as_json: JsonOption = False,
) -> None:
    """Collect episodes into Parquet files."""
    from rollmark.driver import ray_driver, run_rollout
    from rollmark.envs.spec import load_spec
    from rollmark.rollout.output import describe, fresh_folder, parse_share, report_summary, require_scores
    from rollmark.trajectories.manifest import check_unused
    from rollmark.trajectories.sample import keep_in_record

    spec, model = load_spec(env), policy.removeprefix("model:") if policy.startswith("model:") else None
    if bool(model) != bool(model_url) or ((evaluation or allow_param_fixes) and not model):
        raise UsageError(
            "--policy model:NAME and --model-url URL go together, and a model's options need both"
        )
    allowed = parse_share("--max-unscored", max_unscored)
    if resume and not out:
        raise UsageError("--resume needs --out, the folder to go on in")
    is_kept = bool(out) or not os.environ.get(RESULT_VARIABLE)
    out = out or fresh_folder(spec)
    check_unused(out, resume=resume)
    seed += episodes * (comparison_pair() or 0)  # the same episodes again would pass for certainty
    settings: dict[str, Any] = {
        "episodes": episodes,
        "resume": resume,
        "seed": seed,
        "placement": placement and placement.value,
        "concurrency": concurrency,
    }
    if target != "local" or template:
        flags = {
            **settings,
            "episode": episode,
            "policy": policy,
            "model-url": model_url,
            "evaluation": evaluation,
            "allow-param-fixes": allow_param_fixes,
            "max-unscored": max_unscored,
            "json": as_json,
        }
        raise typer.Exit(play_on("rollout", target, template, env, spec, flags, out))
    with redirect_stdout(sys.stderr):  # Ray and policies print
        if model and model_url:
            from rollmark.agents.model.rollout import run_model_rollout

            if episode is not None:
                settings.update(episodes=1, first_episode=episode)
            with ExitStack() as stack:
                summary = run_model_rollout(
                    spec,
                    model=model,
                    model_url=model_url,
                    evaluation=evaluation,
                    allow_param_fixes=allow_param_fixes,
                    out=out,
                    connect=lambda: stack.enter_context(ray_driver()),
                    **settings,
                )
        else:
            summary = run_rollout(spec, policy=policy, episode=episode, out=out, **settings)
    report_summary(summary)
    keep_in_record(out, "score_mean")
    if as_json:
        print_json(
            {**asdict(summary), "unscored": summary.episodes - summary.scored, "out": str(summary.out)}
        )
    else:
        print(describe(summary, is_kept=is_kept))
    require_scores(summary, allowed)


def play_on(
    command: str,
    target: str,
    template: str | None,
    env: str,
    spec: "EnvSpec",
    flags: dict[str, Any],
    out: Path,
) -> int:
    """Runs a command that plays an env as a job on another cluster, and brings its folder back."""
    from rollmark.cli.remote import as_options, run_on
    from rollmark.envs.headers import Headers
    from rollmark.rollout.folder import record_env_folder
    from rollmark.trajectories.sample import keep_in_record

    policy = flags["policy"] or ""
    inputs = [Path(path) for path in (env, policy, policy.rpartition(":")[0]) if os.path.exists(path)]
    if spec.path:
        inputs.append(Path(os.path.relpath(spec.path)))
    secrets = Headers(spec.headers, for_space=bool(spec.space)).values()
    code = run_on(
        target, [command, env, *as_options(flags)], inputs=inputs, out=out, secrets=secrets, template=template
    )
    if any(out.glob("episodes/*")):
        record_env_folder(out, spec)
        keep_in_record(out)
        print(f"Brought back to {out}", file=sys.stderr)
    return code

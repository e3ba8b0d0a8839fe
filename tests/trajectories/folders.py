"""Rollout folders written with no Ray, and the commands that read them, run in this process."""

import json
from contextlib import closing
from random import Random
from typing import NamedTuple

from typer.testing import CliRunner

from rollmark.agents.results import ResultsFile
from rollmark.agents.rows import Ending, Transcript, Turn, make_row
from rollmark.cli.main import app
from rollmark.envs.actions import Actions
from rollmark.envs.ends import End
from rollmark.envs.hosts.placement import open_host
from rollmark.errors import RollmarkError
from rollmark.rollout.episode import play_episode
from rollmark.trajectories.batch import pack
from rollmark.trajectories.manifest import claim_folder
from rollmark.trajectories.trajectory import Trajectory, new_trajectory
from rollmark.trajectories.writer import TrajectoryWriter


class Done(NamedTuple):
    code: int
    out: str
    error: str

    @property
    def json(self):
        return json.loads(self.out)


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    if isinstance(error := result.exception, RollmarkError):
        return Done(error.exit_code, result.stdout, str(error))
    if result.exception and not isinstance(result.exception, SystemExit):
        raise result.exception
    return Done(result.exit_code, result.stdout, result.stderr)


def episode(number, score, task="a", steps=2, text="", seed=None, **fields):
    """A `score` that is a word is the end of an episode that has none."""
    is_fault = isinstance(score, str)
    seen = [json.dumps({"at_step": step, "text": text}) for step in range(steps + 1)]
    rewards = [0.0] * (steps - 1) + [0.0 if is_fault else float(score)] * bool(steps)
    ending = {"end": score, "error": f"the cause of {number}"}
    return Trajectory(
        number,
        {"task_id": task},
        number if seed is None else seed,
        observations=seen[:-1],
        actions=[json.dumps({"move": step}) for step in range(steps)],
        rewards=rewards,
        env_rewards=list(rewards),
        **(
            ending
            if is_fault
            else {"end": "done", "score": score, "score_found": True, "final_observation": seen[-1]}
        )
        | fields,
    )


def write_folder(out, *parts, **settings):
    settings = {"env": {"gym": "Toy-v0"}, "policy": "random", "seed": 0, **settings}
    with claim_folder(out, settings), TrajectoryWriter(out) as writer:
        for part in parts:
            writer.write(pack(part))
            writer.flush()
    return out


def by_task(out, **scores):
    listed = [(task, score) for task, own in scores.items() for score in own]
    return write_folder(out, [episode(n, score, task) for n, (task, score) in enumerate(listed)])


def play_folder(out, spec, episodes):
    """Random play on the real env."""
    played = [new_trajectory(spec, number, 0) for number in range(episodes)]
    with open_host(spec, "embedded") as host, closing(host.session()) as session:
        actions = Actions(spec, host.schema())
        for one in played:
            play_episode(session, spec, actions.random_player(Random(one.seed)), one)
    return write_folder(out, played, env=spec.identity())


def chat_row(given, task, repeat, end, reward, text="hello"):
    call = {"id": "1", "function": {"name": "act", "arguments": '{"move": 0}'}}
    first, reply = {"role": "user", "content": text}, {"role": "assistant", "tool_calls": [call]}
    answer = {"role": "tool", "tool_call_id": "1", "content": "it moved"}
    last = Turn([first, reply, answer], {"role": "assistant", "content": "I am done."}, "stop", None)
    ending = Ending(End(end), reward, None if reward is not None else "no sandbox")
    return make_row(
        given, task, repeat, ending, 1, 2.5, "m", Transcript([Turn([first], reply, None, None), last])
    )


def write_rows(out, rows):
    ResultsFile(out, keep=lambda row: True).append(rows)
    return out


def harbor_folder(out, text="hello", **rewards):
    with claim_folder(out, {"harbor_agent_name": "terminus-2", "model": "m"}):
        rows = [
            chat_row({"instance_id": f"t::{name}"}, task, repeat, end, reward, text)
            for task, (name, own) in enumerate(rewards.items())
            for repeat, reward in enumerate(own)
            for end in ["sandbox_error" if reward is None else "done"]
        ]
        return write_rows(out, rows)


def model_folder(out, text="hello"):
    write_folder(out, [episode(0, 1), episode(1, 0, end="max_steps"), episode(2, "lost")], policy="model:m")
    ends = [("done", 1), ("gave_up", 0), ("env_error", None)]
    return write_rows(out, [chat_row({}, n, 0, *ending, text) for n, ending in enumerate(ends)])

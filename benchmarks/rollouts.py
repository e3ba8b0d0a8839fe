"""Recorded rollouts, against a bare loop over the env's class on every core.

python benchmarks/rollouts.py                  the four envs below
python benchmarks/rollouts.py text_2kb         one of them
python benchmarks/rollouts.py SPEC --stock     any env with listed actions, also against stock servers
python benchmarks/rollouts.py mcp --profile    where a step's CPU time goes, in one process and without Ray
"""

import argparse
import asyncio
import itertools
import multiprocessing
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, ExitStack, closing, nullcontext
from pathlib import Path

import httpx
import pyarrow.dataset
from targets import Targets

from rollmark import ray_driver, run_rollout
from rollmark.envs.actions import Actions
from rollmark.envs.hosts.placement import open_host
from rollmark.envs.session import Session
from rollmark.envs.spec import load_spec
from rollmark.rollout.episode import play_episode
from rollmark.rollout.policies import RandomPolicy
from rollmark.trajectories.batch import pack
from rollmark.trajectories.encoding import encode_part
from rollmark.trajectories.trajectory import new_trajectory

HERE = Path(__file__).parent
CALLS = [
    {"type": "call_tool", "tool_name": "write", "arguments": {"text": "buy more tea"}},
    {"type": "call_tool", "tool_name": "search", "arguments": {"word": "tea"}},
]
ENVS = {  # each with its target, as a share of the bare loop
    "cartpole": ({"path": str(HERE / "cartpole_env")}, 0.45),
    "text_2kb": ({"path": str(HERE / "text_env"), "env_vars": {"PAGE_BYTES": 2000}}, 0.6),
    "text_100kb": ({"path": str(HERE / "text_env"), "env_vars": {"PAGE_BYTES": 100_000}}, 0.6),
    "mcp": ({"path": str(HERE / "tools_env"), "actions": CALLS, "max_steps": 12}, 0.6),
}
SPEC_TARGET, STOCK_TARGET = 0.65, 5  # for ReleaseOps
CORES = len(os.sched_getaffinity(0))
STOCK_SERVERS = 2 * CORES  # with one session each, as most envs admit, so that no core waits
BARE_SECONDS = 2
ROLLOUT_SECONDS = 5
ROUNDS = 4


def bare_loop(spec, seconds, clock=time.perf_counter):
    """Steps and episodes a second in one process. It checks and records nothing."""
    with open_host(spec, "embedded", policy_draws=False) as host:
        actions = Actions(spec, host.schema()).listed
        return asyncio.run(play_bare(spec, host.app.parts, actions, seconds, clock))


async def play_bare(spec, parts, actions, seconds, clock):
    env, steps, episodes = parts.factory(), 0, 0
    has_tools = hasattr(env, "mcp_session")
    async with env.mcp_session() if has_tools else nullcontext():
        began = clock()
        while clock() - began < seconds:
            observation, left = env.reset(**spec.reset_arguments(episodes, 0)), spec.max_steps
            episodes += 1
            while left and not observation.done:
                action = parts.action_class(**random.choice(actions))
                observation = await env.step_async(action) if has_tools else env.step(action)
                steps, left = steps + 1, left - 1
        elapsed = clock() - began
    return steps / elapsed, episodes / elapsed


def rollout(spec, episodes, policy="random"):
    """Steps a second, from the first episode that is handed out to the last file."""
    with tempfile.TemporaryDirectory() as folder:
        summary = run_rollout(spec, episodes=episodes, policy=policy, out=folder)
        recorded = pyarrow.dataset.dataset(Path(folder, "steps")).count_rows()
    if (summary.scored, summary.steps) != (episodes, recorded):
        raise RuntimeError(f"{recorded} steps were recorded of {summary}")
    return summary.steps_per_s


def stock_server(spec, cleanup):
    """The URL of the app on an unchanged uvicorn."""
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    command = [sys.executable, "-m", "uvicorn", spec.app, f"--fd={listener.fileno()}", "--log-level=critical"]
    variables = os.environ | spec.variables()
    server = subprocess.Popen(command, cwd=spec.folder, env=variables, pass_fds=[listener.fileno()])
    cleanup.enter_context(server)
    cleanup.callback(server.terminate)
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


async def stock_clients(spec, urls):
    """Steps a second of OpenEnv's own client. Connecting is not timed, and nothing is recorded."""
    from openenv import GenericEnvClient

    async def play(client):
        steps = 0
        while time.perf_counter() - began < BARE_SECONDS:
            result, left = await client.reset(**spec.reset_arguments(next(numbers), 0)), spec.max_steps
            while left and not result.done:
                result = await client.step(random.choice(actions))
                steps, left = steps + 1, left - 1
        return steps

    schemas = [httpx.get(f"{url}/schema", timeout=120, trust_env=False).json() for url in urls]
    actions, numbers = Actions(spec, schemas[0]).listed, itertools.count()
    async with AsyncExitStack() as opened:
        clients = [await opened.enter_async_context(GenericEnvClient(base_url=url)) for url in urls]
        began = time.perf_counter()
        return sum(await asyncio.gather(*map(play, clients))) / (time.perf_counter() - began)


def compare(targets, name, spec, target):
    with ExitStack() as cleanup:
        loops = cleanup.enter_context(ProcessPoolExecutor(CORES, multiprocessing.get_context("spawn")))

        def bare():
            rates = list(loops.map(bare_loop, [spec] * CORES, [BARE_SECONDS] * CORES))
            return [sum(column) for column in zip(*rates, strict=True)]

        urls = [stock_server(spec, cleanup) for _ in range(STOCK_SERVERS if targets.options.stock else 0)]
        bare()  # imports the app
        speed, episodes_a_second = bare()
        episodes = int(episodes_a_second * ROLLOUT_SECONDS / 2)
        theirs, ours, stock = [speed], [], []
        for _ in targets.rounds(ROUNDS):  # in turns, so that a busy spell slows both
            ours.append(rollout(spec, episodes))
            episodes = max(1, int(ours[-1] * ROLLOUT_SECONDS * episodes_a_second / speed))
            theirs.append(bare()[0])
            if urls:
                stock.append(asyncio.run(stock_clients(spec, urls)))
        shares = [one / statistics.mean(theirs[turn : turn + 2]) for turn, one in enumerate(ours)]
        targets.show(f"{name}/bare_loop", statistics.median(theirs), "steps/s")
        targets.show(f"{name}/recorded", statistics.median(ours), "steps/s")
        targets.at_least(f"{name}/share_of_bare_loop", statistics.median(shares), target, "%")
        if stock:
            ratios = [one / other for one, other in zip(ours, stock, strict=True)]
            targets.at_least(f"{name}/against_stock", statistics.median(ratios), STOCK_TARGET, "×")


def profile(spec):
    """The least CPU seconds a step of each stage, over short rounds."""
    rounds = []
    with open_host(spec, policy_draws=False) as host, closing(Session(host.connect)) as session:
        start, numbers = RandomPolicy().load(spec, host.schema()), itertools.count()
        for _ in range(20):
            env = 1 / bare_loop(spec, 0.1, time.process_time)[0]
            trajectories, began = [], time.process_time()
            while time.process_time() - began < 0.1:
                for number in itertools.islice(numbers, 6):
                    trajectories.append(trajectory := new_trajectory(spec, number, 0))
                    play_episode(session, spec, start(number, trajectory.task), trajectory)
            played = time.process_time()
            batch = pack(trajectories).masked()
            packed = time.process_time()
            encode_part(batch, None)
            stages = played - began, packed - played, time.process_time() - packed
            rounds.append([env, *(seconds / batch.totals().steps for seconds in stages)])
    env, playing, packing, writing = map(min, zip(*rounds, strict=True))
    return {"env": env, "json_and_loop": playing - env, "batching": packing, "parquet": writing}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("envs", nargs="*", default=list(ENVS))
    parser.add_argument("--stock", action="store_true")
    parser.add_argument("--profile", action="store_true")
    with Targets(parser) as targets, nullcontext() if targets.options.profile else ray_driver():
        for env in targets.options.envs:
            source, target = ENVS.get(env, (env, SPEC_TARGET))
            spec, name = load_spec(source), Path(env).stem
            if not targets.options.profile:
                compare(targets, name, spec, target)
                continue
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:  # each has a `server`
                for stage, seconds in fresh.submit(profile, spec).result().items():
                    targets.show(f"{name}/{stage}", seconds * 1e6, "µs")


if __name__ == "__main__":
    main()

"""Rollouts of a user's CartPole app, against OpenEnv's stock client and server in the same run."""

import asyncio
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from openenv import GenericEnvClient

from rollmark import make_vector_env, run_rollout
from rollmark.diagnostics.stress import stress
from rollmark.driver import ray_driver
from rollmark.envs.hosts.server import ServerHost
from rollmark.envs.spec import load_spec

APP = Path(__file__).parent / "cartpole_env"
SESSIONS = 64
ROUNDS = 3
STOCK_SECONDS = 6
URL_EPISODES = 1000
EMBEDDED_EPISODES = 40_000
SLOW_STEP = 0.05


async def stock_clients(url):
    """Steps a second, and CPU seconds a step. Connecting is not timed, and nothing is recorded."""

    async def play(client):
        steps = 0
        while time.perf_counter() - began < STOCK_SECONDS:
            result = await client.reset(seed=random.randrange(2**31))
            while not result.done:
                result = await client.step({"push": random.randrange(2)})
                steps += 1
        return steps

    clients = [GenericEnvClient(base_url=url) for _ in range(SESSIONS)]
    await asyncio.gather(*(client.connect() for client in clients))
    began, cpu_before = time.perf_counter(), time.process_time()
    steps = sum(await asyncio.gather(*map(play, clients)))
    seconds, cpu_seconds = time.perf_counter() - began, time.process_time() - cpu_before
    await asyncio.gather(*(client.close() for client in clients))
    return steps / seconds, cpu_seconds / steps


class MeteredRandom:
    """A random policy that now and then notes its process's CPU time and steps in a file."""

    def __init__(self, notes):
        self.notes, self.steps = notes, 0

    def __call__(self, observation):
        if self.steps % 1000 == 0:
            cpu = time.process_time() + sum(self.driver_cpu()[:2])
            with self.notes.open("a") as file:
                print(self.steps, cpu, file=file)
        self.steps += 1
        return {"push": random.randrange(2)}

    def driver_cpu(self):
        return psutil.Process(int(self.notes.stem)).cpu_times()


def url_rollout(url, scratch):
    """Steps a second, and CPU seconds a step of the actor and the driver together."""
    notes = scratch / f"{psutil.Process().pid}.txt"
    summary = run_rollout(url, episodes=URL_EPISODES, policy=MeteredRandom(notes), out=scratch / "url")
    steps, cpu_seconds = np.ptp(np.loadtxt(notes)[1:], axis=0)
    return summary.steps_per_s, cpu_seconds / steps


def our_rollouts(url):
    """The embedded rate, then the rate and the CPU time at the URL. Ray is gone when the baseline runs."""
    with tempfile.TemporaryDirectory() as folder, ray_driver():
        embedded = run_rollout(APP, episodes=EMBEDDED_EPISODES, out=Path(folder, "embedded"))
        return embedded.steps_per_s, *url_rollout(url, Path(folder))


def slow_vector_rate(placement):
    """Only real steps count, not the turns in which a sub-env resets."""
    spec = {"path": str(APP), "env_vars": {"STEP_SECONDS": SLOW_STEP}}
    envs = make_vector_env(spec, SESSIONS, placement=placement)
    observations, _ = envs.reset(seed=0)
    steps, ended, began = 0, np.zeros(SESSIONS, bool), time.perf_counter()
    for _ in range(60):
        steps += SESSIONS - ended.sum()
        balance = (observations[:, 2] + 0.5 * observations[:, 3] > 0).astype(int)
        observations, _, terminated, truncated, _ = envs.step(balance)
        ended = terminated | truncated
    rate = steps / (time.perf_counter() - began)
    envs.close()
    return rate


def report(name, figure, target, met):
    print(f"{'ok  ' if met else 'MISS'} {name}: {figure} (target: {target})", flush=True)
    return met


def main():
    spec, met = load_spec(APP), []
    with ServerHost(spec) as host:
        url = host.first_server().url
        theirs, ours = [asyncio.run(stock_clients(url))], []
        for _ in range(ROUNDS):  # in turns, so that a busy minute slows both
            ours.append(our_rollouts(url))
            theirs.append(asyncio.run(stock_clients(url)))
        (stock, stock_cpu), (embedded, at_url, url_cpu) = np.mean(theirs, axis=0), np.mean(ours, axis=0)
        print(f"     stock clients: {stock:,.0f} steps/s, {stock_cpu * 1e6:.0f} µs of CPU a step")
        met += [
            report(
                "embedded", f"{embedded:,.0f} steps/s, {embedded / stock:.1f}×", "15×", embedded >= 15 * stock
            ),
            report(
                "at a URL", f"{at_url:,.0f} steps/s, {at_url / stock:.2f}×", "0.95×", at_url >= 0.95 * stock
            ),
            report(
                "client CPU at a URL",
                f"{url_cpu * 1e6:.0f} µs a step, {url_cpu / stock_cpu:.2f}×",
                "at most 0.5×",
                url_cpu <= stock_cpu / 2,
            ),
        ]
    ideal = SESSIONS / SLOW_STEP
    share = slow_vector_rate("embedded") / ideal
    met.append(report("VectorEnv, 64 × 50 ms", f"{share:.0%} of {ideal:,.0f} steps/s", "85%", share >= 0.85))
    print(f"     the same through one real server: {slow_vector_rate('server') / ideal:.0%}")
    top = stress(spec, max_sessions=1024, seconds=0.5).levels[-1]
    figure = f"{top.errors} errors at {top.sessions:,} sessions, {top.steps_per_s:,.0f} steps/s"
    met.append(report("one server", figure, "none at 1,024", top.sessions == 1024 and top.held))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())

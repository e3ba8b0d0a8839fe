"""A rollout at a URL, against OpenEnv's stock client on the same server: its speed, and its CPU time."""

import asyncio
import random
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from openenv import GenericEnvClient
from targets import Targets

from rollmark import run_rollout
from rollmark.driver import ray_driver
from rollmark.envs.hosts.server import ServerHost
from rollmark.envs.spec import load_spec

APP = Path(__file__).parent / "cartpole_env"
SESSIONS = 64
ROUNDS = 3
STOCK_SECONDS = 3
EPISODES = 600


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
        steps = self.steps
        self.steps += 1  # first, or every thread that comes during the writing would write too
        if steps % 1000 == 0:
            cpu = time.process_time() + sum(self.driver_cpu()[:2])
            with self.notes.open("a") as file:
                print(steps, cpu, file=file)
        return {"push": random.randrange(2)}

    def driver_cpu(self):
        return psutil.Process(int(self.notes.stem)).cpu_times()


def url_rollout(url, scratch):
    """Steps a second, and CPU seconds a step of the actor and the driver together."""
    notes = scratch / f"{psutil.Process().pid}.txt"
    summary = run_rollout(url, episodes=EPISODES, policy=MeteredRandom(notes), out=scratch / "url")
    steps, cpu_seconds = np.ptp(np.loadtxt(notes)[1:], axis=0)
    return summary.steps_per_s, cpu_seconds / steps


def main():
    with Targets() as targets, ServerHost(load_spec(APP)) as host, ray_driver():
        url = host.first_server().url
        theirs, ours = [asyncio.run(stock_clients(url))], []
        for _ in targets.rounds(ROUNDS):  # in turns, so that a busy minute slows both
            with tempfile.TemporaryDirectory() as folder:
                ours.append(url_rollout(url, Path(folder)))
            theirs.append(asyncio.run(stock_clients(url)))
        (stock, stock_cpu), (speed, cpu) = np.mean(theirs, axis=0), np.mean(ours, axis=0)
        targets.show("stock/speed", stock, "steps/s")
        targets.show("stock/cpu_a_step", stock_cpu * 1e6, "µs")
        targets.show("cpu_a_step", cpu * 1e6, "µs")
        targets.at_least("speed_against_stock", speed / stock, 0.95, "×")
        targets.at_most("cpu_against_stock", cpu / stock_cpu, 0.4, "×")


if __name__ == "__main__":
    main()

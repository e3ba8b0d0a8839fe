"""A rollout at a URL, against OpenEnv's stock client on the same server."""

import asyncio
import random
import statistics
import tempfile
import time
from pathlib import Path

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
    """Steps a second. Connecting is not timed, and nothing is recorded."""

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
    began = time.perf_counter()
    steps = sum(await asyncio.gather(*map(play, clients)))
    seconds = time.perf_counter() - began
    await asyncio.gather(*(client.close() for client in clients))
    return steps / seconds


def main():
    with Targets() as targets, ServerHost(load_spec(APP)) as host, ray_driver():
        url = host.first_server().url
        theirs, ours = [asyncio.run(stock_clients(url))], []
        for _ in targets.rounds(ROUNDS):  # in turns, so that a busy minute slows both
            with tempfile.TemporaryDirectory() as folder:
                ours.append(run_rollout(url, episodes=EPISODES, out=folder).steps_per_s)
            theirs.append(asyncio.run(stock_clients(url)))
        stock, speed = statistics.mean(theirs), statistics.mean(ours)
        targets.show("stock/speed", stock, "steps/s")
        targets.at_least("speed_against_stock", speed / stock, 0.95, "×")


if __name__ == "__main__":
    main()

"""4,096 sessions whose step sleeps for a second. The clients share the machine, and check every reply."""

import asyncio
import time
from statistics import fmean

from gateway_support import adder, ask, client, cpu_seconds, gateway, megabytes, show_load, size_options
from targets import Targets

from rollmark.envs.hosts.wire import allow_sockets

STEPS = 20


async def measure(url, process, sessions, targets):
    async def join(session, seed):
        peer = await session.ws_connect(f"{url}/ws")
        return peer, await ask(peer, "reset", {"seed": seed})

    def is_wrong(reply, seed, total):
        seen = reply.get("observation", {})
        return (seen.get("seed"), seen.get("total")) != (seed, total)

    async def errors_of(seed, peer, first):
        errors = is_wrong(first, seed, 0)
        for step in range(STEPS):
            asked = time.monotonic()
            errors += is_wrong(await ask(peer, "step", {"amount": 1, "pause": 1}), seed, step + 1)
            delays[step].append(time.monotonic() - asked - 1)
        return errors

    delays = [[] for _ in range(STEPS)]
    async with client() as session:
        began = time.monotonic()
        joined = await asyncio.gather(*(join(session, seed) for seed in range(sessions)))
        targets.show("joining", time.monotonic() - began, "s")
        all_before, own_before = cpu_seconds(process), sum(process.cpu_times()[:2])
        began = time.monotonic()
        errors = await asyncio.gather(*(errors_of(seed, *one) for seed, one in enumerate(joined)))
        seconds, steps = time.monotonic() - began, sessions * STEPS
        targets.show("cpu_a_step/all", 1e6 * (cpu_seconds(process) - all_before) / steps, "µs")
        targets.show("cpu_a_step/gateway", 1e6 * (sum(process.cpu_times()[:2]) - own_before) / steps, "µs")
        for step in (0, 1, STEPS // 2, STEPS - 1):
            targets.show(f"mean_delay/step_{step + 1}", 1e3 * fmean(delays[step]), "ms")
        targets.show("memory/all", megabytes(process), "MB")
        targets.show("memory/gateway", process.memory_info().rss / 1e6, "MB")
        targets.at_most("errors", sum(errors), 0)
        targets.at_least("share_of_ideal_rate", STEPS / seconds, 0.9, "%")
        await asyncio.gather(*(peer.close() for peer, _ in joined))


if __name__ == "__main__":
    with Targets(size_options(4096)) as targets:
        sessions, template = targets.options.sessions, targets.options.template
        allow_sockets(sessions)
        with gateway(adder("shared"), "--sessions", sessions, template=template) as (url, process):
            asyncio.run(measure(url, process, sessions, targets))
        show_load(targets)

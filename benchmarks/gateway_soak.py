"""100,000 short sessions, while clients drop, envs raise, exit and hang, and processes are killed.

A reply is wrong if it is neither the session's own next observation nor an error without a reward, or if a
session goes on after it was lost. There are three clients for every two slots, so some always queue.
"""

import asyncio
import random
import socket
import sys
import time
from collections import Counter
from contextlib import suppress
from statistics import median

import psutil
from gateway_support import adder, ask, client, gateway, megabytes, metric, show_load, size_options
from targets import Targets

STEPS, SLOTS_A_PROCESS = 3, 8
FAULTS = {"": 1, "drop": 0.01, "raise": 0.003, "exit": 0.0002, "hang": 0.00003}  # weights, for each step
SESSIONS_A_KILL, SESSIONS_A_FORKER_KILL, SAMPLES = 1000, 20_000, 50
kills = Counter()


async def play(session, url, seed):
    """How the session ended."""
    luck, total = random.Random(seed), 0
    async with session.ws_connect(f"{url}/ws") as peer:
        reply = await ask(peer, "reset", {"seed": seed})
        for _ in range(STEPS):
            if "code" in reply:
                break
            if (reply["observation"]["seed"], reply["observation"]["total"]) != (seed, total):
                return "wrong"
            amount, [fault] = luck.randrange(1, 1000), luck.choices(list(FAULTS), FAULTS.values())
            if fault == "drop":
                await peer.send_json({"type": "step", "data": {"amount": amount, "pause": 0.01}})
                peer.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
                return "dropped"
            reply, total = await ask(peer, "step", {"amount": amount, "fault": fault}), total + amount
            if "code" not in reply and (fault or reply["reward"] != amount):
                return "wrong"
        if "code" not in reply:
            seen = reply["observation"]
            return "played" if (seen["seed"], seen["total"]) == (seed, total) else "wrong"
        goes_on = "end" in reply and "code" not in await ask(peer, "step", {"amount": 1})
        return "wrong" if goes_on or "reward" in reply else reply.get("end", reply["code"].lower())


def kill_one(process, seed, name, *, is_parent):
    """Of the gateway's own descendants. A forker has children, and a worker has none."""
    with suppress(psutil.NoSuchProcess, IndexError):
        named = [one for one in process.children(recursive=True) if name in " ".join(one.cmdline()[:2])]
        random.Random(seed).choice([one for one in named if bool(one.children()) == is_parent]).kill()
        kills["parents" if is_parent else "workers"] += 1


async def soak(url, process, sessions, slots, on_ray):
    ends, memory, seeds = Counter(), [], iter(range(1, sessions + 1))

    async def keep_playing(session):
        for seed in seeds:
            if seed % (sessions // SAMPLES) == 0:
                memory.append((process.memory_info().rss / 1e6, await asyncio.to_thread(megabytes, process)))
                print(f"{seed:,} sessions, {memory[-1][1]:.0f} MB", file=sys.stderr)
            if seed % SESSIONS_A_FORKER_KILL == SESSIONS_A_FORKER_KILL // 2:
                name = "ray::NodeActor" if on_ray else "forker.py"
                await asyncio.to_thread(kill_one, process, seed, name, is_parent=True)
            elif seed % SESSIONS_A_KILL == 0:
                await asyncio.to_thread(kill_one, process, seed, "forker.py", is_parent=False)
            end = await play(session, url, seed)
            ends[end] += 1

    async with client() as session:
        await asyncio.gather(*(keep_playing(session) for _ in range(slots * 3 // 2)))
    return ends, memory


async def slots_that_work(url, slots):
    async with client() as session:
        peers = [await session.ws_connect(f"{url}/ws") for _ in range(slots)]
        replies = await asyncio.gather(*(ask(peer, "reset", {}) for peer in peers))
        return sum("observation" in reply for reply in replies)


if __name__ == "__main__":
    parser = size_options(100_000)
    parser.add_argument("--slots", type=int, default=64)
    with Targets(parser) as targets:
        sessions, slots, template = targets.options.sessions, targets.options.slots, targets.options.template
        options = "--sessions", slots, "--processes", slots // SLOTS_A_PROCESS
        spec = adder("shared", step_timeout=3, reset_timeout=3)
        with gateway(spec, *options, template=template) as (url, process):
            began = time.monotonic()
            ends, memory = asyncio.run(soak(url, process, sessions, slots, bool(template)))
            targets.show("time", time.monotonic() - began, "s")
            time.sleep(5)
            targets.at_most("wrong_replies", ends.pop("wrong", 0), 0)
            targets.at_most("slots_held", metric(url, "sessions") + metric(url, "queue"), 0)
            targets.at_least("slots_that_work", asyncio.run(slots_that_work(url, slots)), slots)
            targets.show("processes_replaced", metric(url, "replacements_total"))
        targets.at_least("killed/workers", kills["workers"], 1)
        targets.at_least("killed/actors" if template else "killed/forkers", kills["parents"], 1)
        targets.at_least("share_played", ends["played"] / sessions, 0.85, "%")
        for end, number in ends.most_common():
            targets.show(f"sessions/{end}", number)
        fifth = len(memory) // 5
        for name, samples in zip(("gateway", "all"), zip(*memory, strict=True), strict=True):
            early, late = median(samples[fifth : 2 * fifth]), median(samples[-fifth:])
            targets.show(f"memory/{name}", late, "MB")
            targets.at_most(f"memory/{name}/last_fifth_against_second", late / early, 1.05, "×")
        show_load(targets)

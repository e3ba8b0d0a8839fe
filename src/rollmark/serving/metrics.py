"""What `/metrics` and `/health` say."""

import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from rollmark.envs.ends import End
from rollmark.serving.pool import Pool

BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
BROKEN_AFTER = 3  # failed resets, or faults, in a row
BROKEN_SECONDS = 60  # after the last of them. Or a balancer would never again send the reset that clears it
_FAULTS = (End.ENV_ERROR, End.TIMEOUT, End.LOST, End.INVALID_ACTION)


class Metrics:
    """It counts in plain lists, since the library's own histogram takes a lock for each step."""

    def __init__(self, pool: Pool) -> None:
        self.faults: Counter[str] = Counter(dict.fromkeys(_FAULTS, 0))
        self.events: Counter[str] = Counter(opened=0, refused=0, idle=0)  # of sessions
        self.is_draining = False
        self._pool = pool
        self._buckets: defaultdict[str, list[int]] = defaultdict(lambda: [0] * (len(BUCKETS) + 1))
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._failures: Counter[str] = Counter()  # in a row, by the kind of request
        self._last_failure: dict[str, tuple[float, str]] = {}
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def answered(self, kind: str, seconds: float) -> None:
        self._buckets[kind][bisect_left(BUCKETS, seconds)] += 1
        self._seconds[kind] += seconds

    def worked(self, kind: str) -> None:
        if self._failures:
            self._failures.pop(kind, None)

    def failed(self, kind: str, cause: str) -> None:
        self._failures[kind] += 1
        self._last_failure[kind] = time.monotonic(), cause

    def health(self) -> tuple[str, str]:
        """One of OpenEnv's three statuses, and why."""
        pool = self._pool
        if self.is_draining:
            return "unhealthy", "the gateway is shutting down"
        if not pool.ready:
            return "unhealthy", f"no process of the env is up: {pool.failure or 'they are being replaced'}"
        for kind, failures in self._failures.items():
            when, cause = self._last_failure[kind]
            if failures >= BROKEN_AFTER:
                status = "unhealthy" if time.monotonic() - when < BROKEN_SECONDS else "degraded"
                return status, f"the last {failures} {kind}s failed: {cause}"
        if self._failures["reset"]:
            return "degraded", f"the last reset failed: {self._last_failure['reset'][1]}"
        if pool.ready < pool.size.processes:
            return "degraded", f"{pool.ready} of the env's {pool.size.processes} processes are up"
        if pool.active >= pool.size.sessions:
            return "degraded", f"every session is in use, and the queue holds {pool.queued}"
        return "healthy", ""

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        pool = self._pool
        for name, about, value in (
            ("sessions", "Sessions that hold a slot.", pool.active),
            ("sessions_max", "Slots.", pool.size.sessions),
            ("queue", "Clients that wait for a slot.", pool.queued),
            ("processes", "Processes of the env that take sessions.", pool.ready),
        ):
            yield GaugeMetricFamily(f"rollmark_{name}", about, value)
        for name, about, label, counts in (
            ("clients", "Clients that came, were refused, or were closed as idle.", "event", self.events),
            ("faults", "Requests and sessions that ended in a fault.", "end", self.faults),
            ("replacements", "Processes that were replaced.", "end", pool.replaced),
        ):
            counter = CounterMetricFamily(f"rollmark_{name}", about, labels=[label])
            for key, number in counts.items():
                counter.add_metric([str(key)], number)
            yield counter
        about = "From a request to its reply, with any wait in the queue."
        latency = HistogramMetricFamily("rollmark_request_seconds", about, labels=["type"])
        for kind, buckets in self._buckets.items():
            bounds = [*map(str, BUCKETS), "+Inf"]
            latency.add_metric(
                [kind], list(zip(bounds, accumulate(buckets), strict=True)), self._seconds[kind]
            )
        yield latency

"""The histories behind the dashboards that these tests open. Night TODAY began a minute ago."""

from datetime import UTC, datetime, timedelta

from rollmark.diagnostics.stress import Level, StressReport, report_stress
from rollmark.history.decisions import exclude
from rollmark.history.importing.importer import import_files
from rollmark.history.record import (
    Attempt,
    MetricRule,
    Phase,
    Quarantine,
    Source,
    new_id,
)
from rollmark.learning.measures import RETURN, STEPS
from rollmark.learning.report import report_results
from rollmark.learning.results import TrialResult, judge
from tests.history.support import commit_of, fill, fill_with_regression, list_suite, reported, steady

MARKUP = '</script><img src=x onerror="throw 1"><a href="x">%{y} & #?/é</a>'
NOW = datetime.now(UTC)
TODAY = 40
FIRST = NOW - timedelta(days=TODAY, minutes=1)
EXITED = {"status": "failed", "reason": "the script exited with code 1"}
NO_METRICS = {"metrics": {}, "metric_rules": {}}


def nights(store, name, values, ago=0, **fields):
    """One run a night, the last of them `ago` nights back."""
    return fill(store, values, name, start=TODAY - ago - len(values) + 1, first=FIRST, **fields)


def curve(kind, *labels):
    lines = [{"label": label, "x": [1, 2, 16], "y": [1, None, 3]} for label in labels]
    return {"name": kind, "kind": kind, "x_label": MARKUP, "y_label": "y", "lines": lines, "threshold": 2}


def logged(store, folder, text, status="passed"):
    """The fields of a run with this log."""
    key = f"files/{new_id()}/log.txt"
    (folder / "log").write_text(text)
    store.put_file(key, folder / "log")
    exit_code = int(status == "failed")
    return {"attempts": [Attempt(status=status, started_at=FIRST, log=key, exit_code=exit_code)]}


def learned(folder, mean):
    curve = [(1000, 20), (2000, (20 + mean) / 2), (3000, mean)]
    trial = TrialResult(0, {RETURN: mean, STEPS: 3000}, curve)
    return reported(folder, report_results, [judge("ppo", {RETURN: 450}, [trial])])


def stressed(folder, breaks_at):
    levels = [
        Level(
            sessions=count,
            steps=99,
            steps_per_s=100.0 * count**0.5,
            p50_ms=count,
            p95_ms=2 * count,
            p99_ms=3 * count,
            errors=int(count == breaks_at),
            resets=0,
            **dict.fromkeys(["first_error", "memory_mb", "memory_growth_mb"]),
            **dict.fromkeys(["reset_p50_ms", "reset_p95_ms", "reset_share"]),
        )
        for count in (1, 2, 4, 8, 16)
    ]
    report = StressReport("env", "server", levels)
    if breaks_at:
        report.limit = f"at {breaks_at} sessions, lost: the server died"
    return reported(folder, report_stress, report)


def import_rows(store, folder, *rows):
    (folder / "old.csv").write_text("\n".join(["test,metric,time,value,unit,direction", *rows]))
    import_files(store, [folder / "old.csv"], None, None)


def tour(store, folder):
    """A little of everything, with markup wherever a user's text can be."""
    first = NOW - timedelta(days=14, minutes=1)
    curves = [curve("learning", "seed 0", MARKUP), curve("stress", "p50"), "not a curve"]
    fill_with_regression(store, first=first, result={"rollmark": {"curves": curves}})
    fill_with_regression(store, "experiment", first=first, branch="feature")
    fill(store, [1], "forgotten", first=first, frequency="nightly")
    fill(store, [1], "wobbly", start=14, first=first, flaky=True)
    (log := folder / "log").write_bytes(b"x" * 200_000 + f"\n\x1b[31m{MARKUP}\x1b[0m".encode() + b"\xff")
    store.put_file("files/log", log)
    phases = [Phase(name="wait_for_nodes", seconds=3)]
    attempts = [
        Attempt(status="infra_error", started_at=first, log="../log"),
        Attempt(status="failed", started_at=first, phases=phases, log="files/log", exit_code=7),
    ]
    awkward = {"metrics": {MARKUP: 1}, "versions": {"ray": MARKUP}, "attempts": attempts, "reason": MARKUP}
    fill(store, [1, 1], MARKUP, start=13, first=first, status="failed", **awkward)
    import_rows(store, folder, f"imported,speed,{first.isoformat()},5,,higher")
    store.blobs.put("records/perf/0-broken.json", b"{")


def branches(store, folder):
    """Main is green, with values of 100. The branch `feature` is in trouble, with values of 7."""
    for name in ("stale", "wobbly", "perf", "only_main"):
        nights(store, name, [100] * 3, frequency="nightly")
    nights(store, "bare", [0], frequency="nightly", **NO_METRICS)
    feature = {"source": Source(commit="f" * 40, branch="feature"), "frequency": "nightly"}
    nights(store, "stale", [7], ago=5, **feature)
    nights(store, "wobbly", [7], ago=3, flaky=True, **feature | {"frequency": "weekly"})
    nights(store, "perf", [7, 7], ago=1, **feature)
    nights(store, "bare", [0], ago=1, **feature, **EXITED, **NO_METRICS)
    nights(store, "perf", [55], ago=35, branch="abandoned", frequency="nightly", **EXITED)


def states(store, folder):
    """A suite with a test in each state that the gate knows."""
    unstable = [f"a_unstable_{number}" for number in range(4)]
    names = [
        *unstable,
        "z_blocker",
        "never_ran",
        "held",
        "skips",
        "smoke_only",
        "moved",
        "twins",
        "ahead",
        "outage",
    ]
    tests = [{"name": name, "stable": name not in unstable} for name in names]
    listing = list_suite(store, tests, TODAY, first=FIRST)

    def ran(name, values, **fields):
        return nights(store, name, values, listing=listing, frequency="nightly", **fields)

    for name in unstable:
        ran(name, [1], stable=False, **EXITED)
    ran("z_blocker", [1], **EXITED)
    ran("held", steady(12) + steady(3, 50))
    until = NOW + timedelta(days=3)
    store.put_quarantine(
        Quarantine(id=new_id(), test="held", reason="a known bug", by="ci", at=NOW, until=until)
    )
    ran("skips", [1], skipped_parts={"two-gpu": "no GPU"})
    ran("smoke_only", [1], smoke=True)
    ran("outage", [1], status="infra_error", reason="no capacity", hardware=None)
    ran("moved", steady(12), ago=3)
    ran("moved", steady(3, 50), hardware="c7g")
    for hardware in ("m5", "c7g"):
        ran("twins", steady(12) + steady(3, 80), hardware=hardware)
    import_rows(store, folder, f"twins,speed,{NOW - timedelta(days=2):%Y-%m-%d},5,,higher")
    ran("ahead", steady(5))
    ran("ahead", [99], ago=-365, source=Source(commit=commit_of(TODAY), branch="main"))
    nights(store, "removed", [1], ago=3, **EXITED)


def runs(store, folder):
    """Tests whose runs are easy to misread."""
    nights(store, "new_hardware", steady(17), ago=3)
    nights(store, "new_hardware", [0] * 3, hardware="c7g", **EXITED, **NO_METRICS)

    nights(store, "long", steady(120))
    nights(store, "drift", [value - 0.01 * night for night, value in enumerate(steady(400))])

    many = {f"metric_{number:02}": MetricRule(direction="higher") for number in range(30)}
    for ago, value in enumerate(reversed(steady(12) + steady(3, 80))):
        metrics = dict.fromkeys(many, 100 - 30 * (ago == 2)) | {"metric_29": value}
        nights(store, "many", [0], ago=ago, metrics=metrics, metric_rules=many)

    for ago, ending in ((1, "step 7: fine"), (0, "step 7: fell back to the CPU")):
        lines = [f"2026-01-0{ago + 1} 02:00:0{ago},5 (pid={ago}) step {step % 50}" for step in range(300)]
        lines[150] = ending
        nights(store, "logs", [1], ago=ago, **logged(store, folder, "\n".join(lines)))

    nights(store, "excluded", [100], ago=3)
    exclude(store, nights(store, "excluded", [30], ago=2)[0].id, "a noisy neighbour")
    nights(store, "excluded", [0], ago=1, status="infra_error", hardware=None, **NO_METRICS)
    nights(store, "excluded", [101])

    def latency(value, ago, unit):
        rules = {"latency": MetricRule(unit=unit, direction="lower")}
        nights(store, "units", [0], ago=ago, metrics={"latency": value}, metric_rules=rules)

    latency(0.5, 1, "s")
    latency(400, 0, "ms")
    import_rows(store, folder, f"units,latency,{NOW:%Y-%m-%dT%H:%M:%S},0.4,s,lower")

    bounded = {"metric_rules": {"speed": MetricRule(direction="higher", min=0.99995)}}
    nights(store, "bound", [0.99999] * 9, ago=1, **bounded)
    nights(store, "bound", [0.999949], status="failed", reason="speed is below its minimum", **bounded)

    floor = {"metric_rules": {"speed": MetricRule(direction="higher", min=90, max=200)}}
    for name, ending in {
        "nan": {"metrics": {"speed": None}},
        "crashes": EXITED | NO_METRICS,
        "fails": EXITED | {"metrics": {"speed": 100}},
    }.items():
        nights(store, name, steady(12), ago=5, **floor)
        nights(store, name, [0] * 5, **floor | ending)

    nights(store, "learning", [0], ago=1, **learned(folder, 460))
    nights(store, "learning", [0], **EXITED, **learned(folder, 30))
    nights(store, "stress", [0], ago=1, **stressed(folder, None))
    nights(store, "stress", [0], status="failed", reason="sessions_held is 8", **stressed(folder, 16))
    log = logged(store, folder, "8 sessions: kill node\nerror: waited 300 s in vain for recovery\n", "failed")
    nights(store, "chaos", [0], **EXITED, **NO_METRICS, **log)

    crash = 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 7\n'
    log = logged(store, folder, crash + "(raylet) shutting down\n" * 8000, "failed")
    nights(store, "noisy_crash", [0], **EXITED, **NO_METRICS, **log)
    nights(store, "NaN", [1])

    nights(store, "timed_out", [0], ago=1, **learned(folder, 460))
    nights(store, "timed_out", [0], status="timeout", metrics={"time_taken": 600})

    for ago, value in enumerate(steady(365)):
        versions = {"torch": f"2.14.dev{365 - ago}", "ray": "2.61" if ago > 9 else "2.62"}
        nights(store, "nightly_torch", [value], ago=ago, versions=versions)

    nights(store, "rerun", steady(12) + steady(3, 80), ago=1)
    nights(store, "rerun", [100], source=Source(commit=commit_of(30), branch="main"))

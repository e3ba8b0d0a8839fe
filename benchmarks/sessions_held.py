"""How many sessions one real server holds, by `stress`: all play at once, and none may meet an error."""

from pathlib import Path

from targets import Targets

from rollmark.diagnostics.stress import stress
from rollmark.envs.spec import load_spec

APP = Path(__file__).parent / "cartpole_env"
SESSIONS = 4096


def main():
    with Targets() as targets:
        report = stress(load_spec(APP), max_sessions=SESSIONS, seconds=0.5)
        print(f"     the ramp ended at: {report.limit}")
        top = report.highest_held
        targets.at_least("sessions_held", top.sessions if top else 0, SESSIONS, "sessions")
        if top:
            targets.show("speed", top.steps_per_s, "steps/s")
            targets.show("server_memory", top.memory_mb, "MB")


if __name__ == "__main__":
    main()

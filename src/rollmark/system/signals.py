"""The signals that ask a command to stop."""

import signal


def stop_signals() -> list[signal.Signals]:
    """SIGHUP is not among them where it is ignored, as under `nohup`."""
    signals = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signals.append(signal.SIGHUP)
    return signals

"""The warnings that RLlib gives in every process, whatever the config."""

import logging
import re
import warnings

_ROUTINE = re.compile(
    r"You are running \w+ on the new API stack|RLModule\(config=|APPOTorchRLModule|Trainable.setup took"
)
_LOGGERS = (
    "rllib.algorithms.algorithm_config",
    "rllib.algorithms.sac.sac",
    "tune.trainable.trainable",
    "_common.deprecation",
)


def hide_routine_warnings() -> None:
    for logger in _LOGGERS:
        logging.getLogger(f"ray.{logger}").addFilter(_is_not_routine)
    warnings.filterwarnings("ignore", ".*Overriding environment rllib-single-agent-env")
    warnings.filterwarnings("ignore", category=FutureWarning, module=r"ray\.rllib\.")  # from a newer NumPy


def _is_not_routine(line: logging.LogRecord) -> bool:
    return not _ROUTINE.search(line.getMessage())

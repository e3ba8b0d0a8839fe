"""Actions for random play, where the schema leaves it guessing. It sends them with no sandbox."""

import json
import re
from collections.abc import Sequence
from typing import Any

from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import leaves
from rollmark.envs.reported_errors import failed_step
from rollmark.envs.spec import Json

MAX_OF_WORDS = 48
MAX_OF_PHRASES = 8
_WORD = re.compile(r"(\w[\w.:/-]{0,63})?")
_PHRASE = re.compile(r"""[\w ,:"'{}\[\]]{0,64}""")  # no path, option, pipe or call


def sample_actions(episodes: Sequence[PlayOutcome]) -> list[Json]:
    """Those of single words that the env answered. If it takes none, as with SQL, the shortest phrases."""
    answered = answered_actions(episodes)
    words = [action for action in answered if _is_made_of(_WORD, action)]
    if sum(any(value for _, value in leaves(action)) for action in words) > 1:
        return words[:MAX_OF_WORDS]
    phrases = [action for action in answered if action in words or _is_made_of(_PHRASE, action)]
    return sorted(phrases, key=lambda action: len(str(action)))[:MAX_OF_PHRASES] if len(phrases) > 1 else []


def answered_actions(episodes: Sequence[PlayOutcome]) -> list[Json]:
    """Each once, if the env reported no error for it."""
    answered = {
        json.dumps(action, sort_keys=True): action
        for episode in episodes
        for action, reply in zip(episode.actions, episode.replies[1:], strict=False)
        if not failed_step(reply)
    }
    return list(answered.values())


def _is_made_of(pattern: re.Pattern[str], value: Any) -> bool:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return all(_is_made_of(pattern, item) for item in items)
    return bool(pattern.fullmatch(value)) if isinstance(value, str) else value == value  # NaN is not JSON

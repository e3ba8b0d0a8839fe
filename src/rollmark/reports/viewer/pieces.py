"""Packs episodes into compressed pieces, so that a browser unpacks only those that it shows."""

import base64
import gzip
import zlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import orjson

from rollmark.system.secrets import redactor

Json = dict[str, Any]

PIECE_CHARACTERS = 2**20
_ITEM_CHARACTERS = 20  # of quotes, commas and a reward
_STEP_PARTS = ("observations", "actions", "env_rewards")


class Pieces:
    """One long list of items, cut into files. An episode's items are its header, then one for each step."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self.folder = folder
        self.files: list[Path] = []
        self.starts: list[int] = []  # the position of each file's first item
        self.size = 0
        self._count = 0
        self._items: list[Any] = []
        self._characters = 0

    def add_episode(self, episode: Json) -> int:
        """Returns the position of its header."""
        position = self._count
        header = {key: value for key, value in episode.items() if key not in _STEP_PARTS}
        # As text, since JavaScript would round a large one.
        header["seed"] = "not given" if episode["seed"] is None else str(episode["seed"])
        self._add(header, len(orjson.dumps(header)))
        for observation, action, sent in zip(*(episode[name] for name in _STEP_PARTS), strict=True):
            self._add((observation, action, sent), len(observation) + len(action))
        return position

    def flush(self) -> None:
        if not self._items:
            return
        packed = _packed(self._items)
        # Named for its content, so that a page never takes another rollout's steps for its own.
        key = f"piece-{len(self.files)}-{zlib.crc32(packed):08x}"
        file = self.folder / f"{key}.js"
        self.size += file.write_text(_script(key, packed))
        self.files.append(file)
        self.starts.append(self._count - len(self._items))
        self._items, self._characters = [], 0

    def _add(self, item: Any, characters: int) -> None:
        self._items.append(item)
        self._count += 1
        self._characters += characters + _ITEM_CHARACTERS
        if self._characters > PIECE_CHARACTERS:
            self.flush()


def pack_episodes(episodes: Iterable[Json], pieces: Pieces) -> Json:
    """Returns the index: what the list shows, in columns, and where each episode is among the pieces."""
    tasks: dict[str, int] = {}
    ends: dict[str, int] = {}
    columns: dict[str, list[Any]] = defaultdict(list)
    partner_items, partner_scores = {}, {}
    for episode in episodes:
        item = pieces.add_episode(episode)
        if "partner_of" in episode:
            partner_items[episode["partner_of"]] = item
            partner_scores[episode["partner_of"]] = episode["score"]
            continue
        columns["item"].append(item)
        for name in ("episode", "score", "steps"):
            columns[name].append(episode[name])
        columns["task"].append(tasks.setdefault(episode["task"], len(tasks)))
        columns["end"].append(ends.setdefault(episode["end"], len(ends)))
        columns["retried"].append(len(episode.get("retried", ())))  # an older record's sample lacks it
        if "kept_as" in episode:
            columns["keptAs"].append(episode["kept_as"])
    pieces.flush()
    numbers = columns.get("episode", [])
    if partner_items:
        columns["partner"] = [partner_items.get(number) for number in numbers]
        columns["partnerScore"] = [partner_scores.get(number) for number in numbers]
    order = sorted(range(len(numbers)), key=lambda row: numbers[row])
    return {
        "episodes": {name: [values[row] for row in order] for name, values in columns.items()},
        "tasks": list(tasks),
        "ends": list(ends),
        "pieces": pieces.starts,
        "pieceKeys": [file.stem for file in pieces.files],
    }


def as_script(key: str, data: object) -> str:
    return _script(key, _packed(data))


def _packed(data: object) -> bytes:
    return gzip.compress(redactor().json_lines(orjson.dumps(data)), compresslevel=3, mtime=0)


def _script(key: str, packed: bytes) -> str:
    """In Base64, so that no text of an env's can end the script."""
    return f'receive("{key}", "{base64.b64encode(packed).decode()}");\n'

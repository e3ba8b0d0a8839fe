"""Where records, logs and artifacts are kept: the same keys in a folder, a bucket and a git branch.

    records/TEST/ID.json     files/ID/NAME          written once, by `run`
    comparisons/TEST/ID.json                        written once, for every other purpose
    bisections/TEST/ID.json                         written once, by `bisect`
    confirmations/TEST/ID[.routine].json            written once, by `run --confirm`
    imports/TEST/HASH.json   decisions/ID.json      written once, by `history import` and `regressions`
    suites/FILE/BRANCH/ID-COMMIT.json               written once, by `run`
    quarantines/ID.json                             written once, by `quarantine`
    prunings/ID.json                                written once, by `prune`, which removes from files/
    receipts/HASH.json                              written once, by `history import FOLDER`
    index/TEST.runs                                 rewritten; a cache
    announced.json                                  rewritten; it may be deleted

Writers never share a key that matters, so they need no lock.
"""

import hashlib
import json
import logging
import re
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import BinaryIO, NamedTuple

from rollmark.errors import InfraError, UsageError
from rollmark.files.home import state_dir
from rollmark.history.record import (
    Bisection,
    Confirmation,
    Decision,
    Document,
    Imported,
    Pruning,
    Quarantine,
    Record,
    SuiteListing,
    decode,
    encode,
    id_at,
)
from rollmark.history.run import Run, run_of_record, runs_of_import
from rollmark.history.store.blobs import Blobs, FolderBlobs
from rollmark.history.store.index import Index, is_due
from rollmark.history.store.outbox import OutboxBlobs
from rollmark.history.store.owed import OwedBlobs
from rollmark.system.git import without_credentials

_RUN_FOLDERS = ("records", "imports")

log = logging.getLogger(__name__)


def file_key(record_id: str, name: str) -> str:
    return f"files/{record_id}/{name}"


def open_store(location: str) -> "Store":
    if found := re.fullmatch(r"s3://([\w.-]+)(?:/(.*))?", location, re.IGNORECASE):
        from rollmark.history.store.s3 import S3Blobs

        bucket, prefix = found[1], (found[2] or "").strip("/")
        local_dir = state_dir() / "stores" / safe_name(f"{bucket}/{prefix}")
        return Store(location, OutboxBlobs(S3Blobs(bucket, prefix), local_dir / "outbox"), local_dir)
    if location.startswith("git:"):
        from rollmark.history.store.git import GitBlobs
        from rollmark.history.store.git_outbox import GitOutbox
        from rollmark.history.store.git_remote import find_remote

        remote = find_remote(location)
        local_dir = state_dir() / "stores" / safe_name(f"{remote.address}#{remote.branch}")
        return Store(location, GitOutbox(GitBlobs(remote, local_dir), local_dir / "outbox"), local_dir)
    if re.match(r"\w{2,}:/|git@[\w.-]+:", location) or not location.strip():
        kinds = "a folder, s3://bucket/prefix or git:REMOTE#BRANCH"
        raise UsageError(f"the store must be {kinds}, not {without_credentials(location)!r}")
    root = Path(location).expanduser()
    if file := next((path for path in (root, *root.parents) if path.exists() and not path.is_dir()), None):
        raise UsageError(f"the store must be a folder, but {file} is a file")
    return Store(location, FolderBlobs(root), root)


def safe_name(name: str) -> str:
    """A file name for any text, distinct also where the disk ignores case."""
    readable = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:60]
    return f"{readable}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"


class ListingKey(NamedTuple):
    """A suite listing's key. It says where the listing belongs even when the listing is damaged or lost."""

    file: str  # a safe name
    branch: str  # a safe name
    id: str
    commit_time: int  # 0 if the file was not as committed
    commit_depth: int  # 0 if unknown

    @classmethod
    def of(cls, listing: SuiteListing) -> "ListingKey":
        source, place = listing.source, (0, 0)
        if listing.committed and source.commit_time:
            # A commit cannot be made after its run.
            place = int(min(source.commit_time, listing.at.timestamp())), source.commit_depth or 0
        return cls(safe_name(listing.file), safe_name(source.branch or ""), listing.id, *place)

    @classmethod
    def parse(cls, key: str) -> "ListingKey | None":
        found = re.fullmatch(r"suites/([^/]+)/([^/]+)/([^/]+)-(\d{1,20})-(\d{1,20})\.json", key)
        return cls(found[1], found[2], found[3], int(found[4]), int(found[5])) if found else None

    @property
    def committed(self) -> bool:
        return self.commit_time > 0

    def __str__(self) -> str:
        return f"suites/{self.file}/{self.branch}/{self.id}-{self.commit_time}-{self.commit_depth}.json"


class Store:
    def __init__(self, location: str, blobs: Blobs, local_dir: Path) -> None:
        self.location = location
        self.blobs = blobs
        self.local_dir = local_dir  # on this machine for every store; the runner keeps `running/` in it
        self.damaged: dict[str, str] = {}  # key → what is wrong, for those met so far
        self.owed_records: list[Record] = []  # those that it could not take, and that a journal holds
        self._owed: dict[str, bytes | Path] = {}
        self._packages: dict[str, dict[str, str]] = {}
        self._folder = blobs if isinstance(blobs, FolderBlobs) else None

    def put_record(self, record: Record) -> None:
        """Raises FileExistsError rather than replace a record."""
        self.blobs.put(*_stored_form(record), overwrite=False)

    def put_file(self, key: str, source: Path) -> None:
        self.blobs.put(key, source)

    def move_file(self, key: str, source: Path) -> None:
        """As `put_file`, for a source that is needed no more: a log may not fit on one disk twice."""
        if self._folder:
            self._folder.move(key, source)
        else:
            self.put_file(key, source)

    def owe_record(self, record: Record) -> None:
        """For one that could not be put: this process reads it as if it had been."""
        self.owed_records.append(record)
        self.owe_file(*_stored_form(record))

    def owe_file(self, key: str, content: bytes | Path) -> None:
        self._owed[key] = content
        if not isinstance(self.blobs, OwedBlobs):
            self.blobs = OwedBlobs(self.blobs, self._owed)

    def put_pruning(self, pruning: Pruning) -> None:
        self.blobs.put(f"prunings/{pruning.id}.json", encode(pruning), overwrite=False)
        vars(self).pop("_prunings", None)

    def pruned_on(self, record_id: str) -> str | None:
        """For a record whose file is missing: the day on which a pruning took it, if one did."""
        return next((f"{one.at:%Y-%m-%d}" for one in self._prunings if record_id < id_at(one.before)), None)

    @cached_property
    def _prunings(self) -> list[Pruning]:
        return [one for _, one in self._load(Pruning, sorted(self._stamps("prunings")))]

    def put_packages(self, versions: dict[str, str]) -> str:
        """Returns the key, which all runs with these versions share."""
        data = json.dumps(versions, sort_keys=True).encode()
        self.blobs.put(key := file_key("packages", f"{hashlib.sha256(data).hexdigest()[:20]}.json"), data)
        return key

    def packages(self, key: str | None) -> dict[str, str]:
        """Each package's version. It is empty for a run that listed none, or whose list is lost."""
        if key is None:
            return {}
        return self.package_lists([key])[key]

    def package_lists(self, keys: Collection[str]) -> dict[str, dict[str, str]]:
        """As `packages`, for many at once."""
        unread = [key for key in keys if key not in self._packages]
        for key, data in zip(unread, self.blobs.read(unread), strict=True):
            try:
                self._packages[key] = dict(json.loads(data or b"{}"))
            except (TypeError, ValueError):
                self._packages[key] = {}
        return {key: self._packages[key] for key in keys}

    def put_imports(self, documents: Iterable[tuple[str, bytes]]) -> None:
        """Takes each with its test. None is stored until all are made, and a git store gets them at once."""
        with tempfile.TemporaryDirectory() as folder:
            new: dict[str, Path] = {}
            for number, (test, data) in enumerate(documents):
                (path := Path(folder, str(number))).write_bytes(data)
                new[f"imports/{safe_name(test)}/{hashlib.sha256(data).hexdigest()[:20]}.json"] = path
            self.blobs.add(new)

    def put_decision(self, decision: Decision) -> None:
        self.blobs.put(f"decisions/{decision.id}.json", encode(decision), overwrite=False)

    def put_bisection(self, bisection: Bisection) -> None:
        self.blobs.put(_record_key(bisection.test, bisection.id, "bisections"), encode(bisection))

    def bisections(self, test: str | None = None) -> list[Bisection]:
        """Oldest first, for each test."""
        return [one for _, one in self._load(Bisection, sorted(self._stamps("bisections", test)))]

    def put_confirmation(self, confirmation: Confirmation) -> None:
        name = f"{confirmation.id}.routine" if confirmation.routine else confirmation.id
        self.blobs.put(_record_key(confirmation.test, name, "confirmations"), encode(confirmation))

    def confirmations(self, test: str | None = None, *, routine: bool = False) -> list[Confirmation]:
        """Oldest first, for each test. Most are routine, and reading them would slow every command."""
        keys = sorted(self._stamps("confirmations", test))
        wanted = [key for key in keys if routine or not key.endswith(".routine.json")]
        return [one for _, one in self._load(Confirmation, wanted)]

    def put_quarantine(self, quarantine: Quarantine) -> None:
        self.blobs.put(f"quarantines/{quarantine.id}.json", encode(quarantine), overwrite=False)

    def put_listing(self, listing: SuiteListing) -> str:
        """Returns its key."""
        key = str(ListingKey.of(listing))
        self.blobs.put(key, encode(listing), overwrite=False)
        return key

    def open_file(self, key: str) -> BinaryIO:
        """Raises FileNotFoundError."""
        return self.blobs.open(key)

    def latest_record(self, test: str) -> Record | None:
        for key in sorted(self._stamps("records", test), reverse=True):
            for _, record in self._load(Record, [key]):
                return record
        return None

    def records(self, test: str | None = None) -> list[Record]:
        """Oldest first."""
        found = self._load(Record, list(self._stamps("records", test)))
        return sorted((record for _, record in found), key=lambda record: record.id)

    def comparison_records(self, test: str | None = None) -> list[Record]:
        """Those whose purpose is not the suite's own run, oldest first."""
        found = self._load(Record, list(self._stamps("comparisons", test)))
        return sorted((record for _, record in found), key=lambda record: record.id)

    def records_of(self, runs: Sequence[Run]) -> list[Record]:
        return [record for _, record in self._load(Record, [_record_key(run.test, run.id) for run in runs])]

    def decisions(self) -> list[Decision]:
        return [decision for _, decision in self._load(Decision, sorted(self._stamps("decisions")))]

    def quarantines(self) -> list[Quarantine]:
        """Oldest first."""
        return [one for _, one in self._load(Quarantine, sorted(self._stamps("quarantines")))]

    def listing_keys(self) -> list[ListingKey]:
        return sorted(filter(None, map(ListingKey.parse, self._stamps("suites"))))

    def listings(self, keys: Sequence[ListingKey]) -> dict[ListingKey, SuiteListing]:
        """Those that can be read."""
        by_text = {str(key): key for key in keys}
        return {by_text[text]: listing for text, listing in self._load(SuiteListing, list(by_text))}

    def count_tests(self) -> int:
        """Of those with records."""
        return len({key.split("/")[1] for key in self._stamps("records")})

    def runs_by_test(self, test: str | None = None) -> Iterator[list[Run]]:
        """Each test's runs, oldest first. One test is in memory at a time."""
        for folder, stamps in self._stamps_by_test(test):
            if runs := self._indexed_runs(folder, stamps):
                yield sorted(runs, key=attrgetter("time"))

    def _stamps_by_test(self, test: str | None) -> Iterable[tuple[str, dict[str, str]]]:
        folders: dict[str, dict[str, str]] = defaultdict(dict)
        for top in _RUN_FOLDERS:
            for key, stamp in self._stamps(top, test).items():
                folders[key.split("/")[1]][key] = stamp
        return sorted(folders.items())

    def _stamps_of_runs(self, folder: str) -> dict[str, str]:
        return self._stamps(f"records/{folder}") | self._stamps(f"imports/{folder}")

    def each_run(self, test: str) -> Iterator[Run]:
        """In no order, with one file in memory at a time beside the index. A copied run comes twice."""
        stamps = self._stamps_of_runs(safe_name(test))
        index = self._index(safe_name(test), stamps)
        yield from index.runs
        for _, runs in self._runs_in(stamps.keys() - index.keys):
            yield from runs

    def _indexed_runs(self, folder: str, stamps: dict[str, str]) -> Iterable[Run]:
        index = self._index(folder, stamps)
        indexed = len(index.runs)
        index.add(self._runs_in(stamps.keys() - index.keys))
        if is_due(folder, indexed, len(index.runs)):
            with suppress(InfraError):  # a reader may lack the right to write
                self.blobs.put(_index_key(folder), index.encode(stamps))
        return {run.id: run for run in index.runs}.values()  # a copy counts once

    def _index(self, folder: str, stamps: dict[str, str]) -> Index:
        """It only saves reading: an entry counts while its file's stamp is unchanged."""
        [data] = self.blobs.read([_index_key(folder)])
        return Index.decode(data, stamps)

    def _runs_in(self, keys: set[str]) -> Iterator[tuple[str, list[Run]]]:
        imports = {key for key in keys if key.startswith("imports/")}
        for key, record in self._load(Record, sorted(keys - imports)):
            yield key, [run_of_record(record)]
        for key, imported in self._load(Imported, sorted(imports)):
            yield key, runs_of_import(imported)

    def _stamps(self, folder: str, test: str | None = None) -> dict[str, str]:
        return _json_only(self.blobs.stamps(f"{folder}/{safe_name(test)}" if test else folder))

    def _load(self, kind: type[Document], keys: Sequence[str]) -> Iterator[tuple[str, Document]]:
        for key, data in zip(keys, self.blobs.read(keys), strict=True):
            try:
                if data is None:
                    raise ValueError("it cannot be read")
                yield key, decode(kind, data)
            except ValueError as error:
                if key not in self.damaged:
                    log.warning(f"warning: passed over {self.location.rstrip('/')}/{key}: {error}")
                self.damaged[key] = str(error)


def _stored_form(record: Record) -> tuple[str, bytes]:
    try:
        decode(Record, data := encode(record))
    except (ValueError, RecursionError):
        note = "The result is nested too deeply for the record; see the result.json artifact."
        data = encode(record.model_copy(update={"result": None, "notes": [*record.notes, note]}))
    # A folder apart, so that no reader of history can mistake a comparison's run for the suite's.
    return _record_key(
        record.name, record.id, "records" if record.purpose == "suite" else "comparisons"
    ), data


def _json_only(stamps: dict[str, str]) -> dict[str, str]:
    for key in [key for key in stamps if not key.endswith(".json")]:
        del stamps[key]
    return stamps


def _record_key(test: str, record_id: str, folder: str = "records") -> str:
    return f"{folder}/{safe_name(test)}/{record_id}.json"


def _index_key(folder: str) -> str:
    """Not the first release's key, or machines that share a store would keep undoing each other's index."""
    return f"index/{folder}.runs"

"""Reads and writes through the host. Documents are dictionaries in relaxed Extended JSON."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Any

from wit_world.imports import extended_json, lookup, mongodb, runtime

from . import job, lines

Document = dict[str, Any]

# How many payloads go to the host at once.
BATCH = 1000


def now() -> datetime:
    """The time of a delivery's or a transformer's call. It is the same when that is repeated."""
    return lines.EPOCH + timedelta(milliseconds=runtime.call_time())


def look_up(collection: str, keys: Iterable[Document]) -> list[list[Document]]:
    """For each key, the documents that hold its values. The job's `host.lookup` must allow it."""
    return [from_bson(found) for found in lookup.find(collection, to_bson(*keys))]


def to_bson(*documents: Document) -> bytes:
    return extended_json.to_bson("".join(map(lines.line, documents)))


def from_bson(documents: bytes) -> list[Document]:
    return lines.parse(extended_json.from_bson(documents, False))


class Writer:
    """Queues the writes of one message. `raw` is the `writer` of wit/imports.wit."""

    def __init__(self, raw: mongodb.Writer, message: int) -> None:
        self.raw = raw
        self.message = message
        self.count = 0

    def insert(self, document: Document) -> None:
        self.raw.insert(to_bson(document), [self.origin()])

    def update(self, key: Document, update: Document, **options: Any) -> None:
        """Applies operators to the document with this key. An option is `upsert=True`."""
        self.raw.update(statement(key, update=update, **options), [self.origin()])

    def replace(self, key: Document, replacement: Document, **options: Any) -> None:
        self.raw.replace(statement(key, replacement=replacement, **options), [self.origin()])

    def delete(self, key: Document, **options: Any) -> None:
        self.raw.delete(statement(key, **options), [self.origin()])

    def origin(self) -> mongodb.Origin:
        """Numbers the message's next write."""
        self.count += 1
        return mongodb.Origin(self.message, self.count - 1)


def statement(key: Document, **rest: Any) -> bytes:
    return to_bson({"filter": {path: {"$eq": value} for path, value in key.items()}, **rest})


class Run:
    """A collector's run. `raw` and `reader` are the `run` and the `reader` of wit/imports.wit."""

    def __init__(self, raw: runtime.Run, reader: mongodb.Reader, checkpoint_format: int) -> None:
        self.raw = raw
        self.reader = reader
        self.checkpoint_format = checkpoint_format
        self.parameters: Document = json.loads(raw.parameters())
        self.waiting: list[str] = []

    def find(self, **query: Any) -> Iterator[Document]:
        """Reads the job's collection, by any of `filter`, `projection`, `sort` and `limit`."""
        return documents(self.reader.find(job["collection"], to_bson(query)))

    def aggregate(self, pipeline: list[Document]) -> Iterator[Document]:
        return documents(self.reader.aggregate(job["collection"], to_bson({"pipeline": pipeline})))

    def checkpoint(self, scope: str) -> Any:
        """The state of the last commit, or None. `scope` names what it follows, such as a field."""
        stored = self.raw.checkpoint(scope)
        return stored and json.loads(stored.state)

    def emit(self, payload: Any) -> None:
        self.waiting.append(lines.line(payload))
        if len(self.waiting) == BATCH:
            self.flush()

    def commit(self, state: Any) -> None:
        """Makes the payloads so far durable, together with this state."""
        self.flush()
        text = lines.line(state).rstrip()
        self.raw.commit(runtime.Checkpoint(self.checkpoint_format, text.encode()), None)

    def more(self) -> None:
        """Says that documents are still waiting, so that the next run may start at once."""
        self.raw.more()

    def flush(self) -> None:
        if self.waiting:
            self.raw.emit("".join(self.waiting), [])
            self.waiting.clear()


def documents(cursor: mongodb.Cursor) -> Iterator[Document]:
    with cursor:
        while batch := cursor.next():
            yield from from_bson(batch)

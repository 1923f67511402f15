"""What a parent's journal says of its sandbox, in the order in which things happened."""

import math
from collections import defaultdict
from typing import Self

from attrs import define, field

import hab
from hab.record.journal import Journal
from hab.record.query import Entry

#: The kind of an operation, its command or path, and the hash of its variables or of the data that it puts.
type Key = tuple[str, str, str | None]


@define(eq=False)
class Operation:
    """A `run`, `stream`, `put` or `get` of the harness."""

    #: Equal for a later one that repeats it.
    key: Key
    place: str
    #: The journal's line with its result, and the number of the first model call after that.
    result: hab.Json | None = None
    before_call: float = math.inf


@define
class Activity:
    """An attempt from before journals has none."""

    #: In the order in which they ended.
    operations: list[Operation] = field(factory=list)
    #: False if the agent ran inside its sandbox, or the record is from before results were kept.
    has_results: bool = False
    #: Its requests are what its harness made of those results. A branch's may have been given its parent's history.
    is_exact: bool = False
    #: The number of service calls before each model call.
    exchanges_before: dict[int, int] = field(factory=dict)

    def written(self) -> dict[str, set[str]]:
        """The hashes of what the harness put at each path."""
        hashes = defaultdict(set)
        for kind, path, sha256 in (each.key for each in self.operations):
            if kind == "put" and sha256:
                hashes[path].add(sha256)
        return hashes

    @classmethod
    def read(cls, parent: Entry) -> Self:
        if parent.attempt.journal is None:
            return cls()
        path = parent.run.file(parent.attempt.journal)
        try:
            return cls()._read(Journal(path))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise hab.HabError(f"{path} is damaged ({error!r}).", "Restore it.") from error

    def _read(self, journal: Journal) -> Self:
        running: dict[int, Operation] = {}
        n_calls = n_exchanges = 0
        is_inside = has_differed = False
        for at, (kind, line) in enumerate(journal.lines(), 1):
            ended = None
            if kind == "request":
                n_calls += 1
                self.exchanges_before[n_calls] = n_exchanges
            elif kind == "service":
                n_exchanges += 1
            elif kind == "differs":
                has_differed = True
            elif kind == "checkpoint":
                self.has_results = True
            # A command with no number went through Harbor's environment.
            elif kind == "expose" or (kind == "command" and "number" not in line):
                is_inside = True
            elif kind == "command":
                key = "stream" if line.get("is_stream") else "run", line["text"], line.get("env")
                running[line["number"]] = Operation(key, f"line {at}")
            elif kind == "exit":
                ended = running.pop(line["number"])
                self.has_results |= bool(line.get("is_kept"))
            elif kind in ("put", "get"):
                ended = Operation((kind, line["path"], line["sha256"] if kind == "put" else None), f"line {at}")
            if ended:
                ended.result, ended.before_call = line, n_calls + 1
                self.operations.append(ended)
        self.operations += running.values()
        self.has_results = self.has_results and not is_inside
        self.is_exact = self.has_results and not has_differed
        return self

"""Judged collections that tasks are built from, and auditors that check their judgments."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from attrs import frozen

from hab.agents import Model
from hab.conversation import Json


class Source(Protocol):
    """Topics, judgments and documents. Subclass this; the constructor must not read any data."""

    name: str
    #: Goes into task names, and seeds an audit's sample. If None, `name` is used.
    year: int | None = None
    dataset: str = ""
    dataset_url: str = ""
    #: The terms on which the topics may be shared, and who made the collection. Both appear in dataset cards.
    licence: str = ""
    credit: str = ""
    #: Sources with the same value here share their documents, so that one `fetch` serves them all.
    snapshot: str = ""
    #: Traces and exports of its tasks stay on this machine unless the user asks otherwise.
    restricted: bool = False
    #: An answer passes if all the gold is among this many of its first trials.
    cutoff: int = 50

    @abstractmethod
    def topics(self) -> Mapping[str, str]:
        """Each topic's id, and its text exactly as an agent is shown it."""

    @abstractmethod
    def judgments(self) -> Mapping[str, Mapping[str, int]]:
        """For each judged topic, its documents' grades: 0 not relevant, 1 excluded, 2 eligible."""

    @abstractmethod
    def documents(self, ids: Collection[str]) -> Mapping[str, bytes]:
        """The documents' bytes as they are in the corpus. An id that the corpus lacks is left out."""

    def fetch(self, ids: Collection[str]) -> None:
        """Download these documents in bulk, so that `documents` needs no network."""
        return

    def index(self) -> Path | None:
        """A file of index rows that ships with the source, so that everyone gets the same gold."""
        return None

    def pick_pool(self, note: str) -> Sequence[str] | None:
        """The ids of a topic's pool, for a topic without judgments. If None, the pool is drawn from its judgments."""
        return None

    def retrieve(self, note: str, size: int) -> Sequence[str] | None:
        """The ids of the `size` documents that fit a topic best, if the source can search."""
        return None

    def task_metadata(self) -> Json:
        """Facts that every task of this source should carry, such as the date of its records."""
        return {}


@frozen
class Vote:
    """`eligible`, `borderline` or `not_eligible`; or `abstain` or `parse_error`, which do not count as verdicts."""

    verdict: str
    confidence: float = 0.0
    reason: str = ""


class Auditor(Protocol):
    """Votes on one topic and one document. Subclass this; constructor arguments are `--option`s."""

    name: str
    #: Identifies the prompt or rules. Stored votes are reused only while it stays the same.
    version: str = "1"
    needs_model: bool = False

    @abstractmethod
    async def vote(self, topic: str, document: bytes, model: Model | None) -> Vote:
        """Judge the pair. Do not catch `Fault`: the next audit then retries the pair."""

"""What a format provides. Choosing attempts, splits, images, the card and the folder are done for it."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from attrs import frozen

import hab
from hab.files import dump_json
from hab.record import query
from hab_analysis.export.dialects import Chat
from hab_analysis.export.labels import Labels
from hab_analysis.export.options import ExportOptions
from hab_analysis.export.sample import Sample


@frozen(kw_only=True)
class Row:
    """One row of a split's file, and what belongs with it."""

    data: hab.Json
    #: The same row of the split's labels file, for a format whose readers allow no other column.
    labels: hab.Json | None = None
    #: The images that the row names.
    images: Sequence[hab.Image] = ()
    #: What a trainer would render, for the token lengths and for `--chat-template`.
    chats: Sequence[Chat] = ()


class RowWriter(Protocol):
    """A split's file, open for writing."""

    def write(self, row: hab.Json) -> None: ...

    def close(self) -> None: ...


class JsonLinesWriter:
    """Writes one JSON object a line."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")

    def write(self, row: hab.Json) -> None:
        self._file.write(dump_json(row) + b"\n")

    def close(self) -> None:
        self._file.close()


class Format:
    """One export in one format. A subclass needs only `description` and `rows`."""

    #: What a row is, for the card.
    description: str
    extension = "jsonl"
    #: Whether rows are chats for a model to imitate, so that attempts with no model are of no use.
    is_chat = False
    #: Whether `groups` applies `--cause` itself.
    filters_causes = False
    #: Whether attempts that said the same as an earlier one are still of use.
    keeps_copies = False
    #: Whether an attempt may be in several groups.
    reuses_attempts = False

    def __init__(self, options: ExportOptions, labels: Labels) -> None:
        self.options = options
        self.labels = labels
        #: The columns' types, for the card. Left to guess them, a loader fails at the first row that differs.
        self.types: dict[str, object] = {}
        #: The same for the labels file.
        self.label_types: dict[str, object] = {}

    def entries(self, runs: Sequence[hab.Run]) -> Iterator[query.Entry]:
        """The attempts to choose from."""
        return query.scan_named(runs)

    def has_label(self, sample: Sample) -> bool:
        """Whether the attempt has the label that a row needs."""
        return True

    def groups(self, samples: Iterator[Sample]) -> Iterator[Sequence[Sample]]:
        """The attempts that make rows together. Those of one group must be about one patient."""
        return ([sample] for sample in samples)

    def rows(self, *group: Sample) -> Iterable[Row]:
        raise NotImplementedError

    def open(self, path: Path) -> RowWriter:
        return JsonLinesWriter(path)

    def finish(self, paths: Sequence[Path]) -> None:
        """Called with the splits' files once they are closed."""

    def warnings(self) -> Iterable[str]:
        """What a user might not expect of the rows, for the terminal and the card."""
        return ()

    def trainer_settings(self, max_length: int | None) -> str | None:
        """Python that sets a trainer up for these rows, for the card."""
        return None

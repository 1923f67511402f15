"""The base class of export formats, and the options and rows that it works with.

A format turns attempts into rows. The exporter handles selection, splits, images, the card and the folder.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

from attrs import asdict, evolve, frozen

import hab
from hab.files import dump_json
from hab.record import query
from hab.terminal import say
from hab.where import Where, fits
from hab_analysis.export.chats import Chat
from hab_analysis.export.sample import ExportSample, Labeller

if TYPE_CHECKING:
    from hab_analysis.export.summary import ExportSummary

type Dialect = Literal["openai", "trl"]

#: The keys that only fails have. In a format of pairs, they choose the rejected side.
_OF_FAILS = ("cause", "causes", "label_step", "label_origin", "decisive_step", "locate_status", "rollout_model")
_VERDICTS = ("verdict", "passed", "gt_event_identified")


@frozen(kw_only=True)
class AttemptFilters:
    """The user's choice of attempts. `verdict`, `causes`, `models`, `harnesses` and `variants` add to `where`."""

    where: Where = Where()
    verdict: str | None = None
    min_reward: float | None = None
    min_graded_reward: float | None = None
    causes: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    harnesses: tuple[str, ...] = ()
    variants: tuple[str, ...] = ()
    full_context: bool = False
    keep_padded: bool = False
    share_restricted: bool = False

    @functools.cached_property
    def wanted(self) -> Where:
        verdict = None if self.verdict == "any" else self.verdict
        return self.where.also(
            verdict=verdict, cause=self.causes, model=self.models, harness=self.harnesses, variant=self.variants
        )

    @property
    def chooses_verdict(self) -> bool:
        return bool(self.wanted.only(*_VERDICTS))

    @property
    def asks_for_fails(self) -> bool:
        """Whether the user chose attempts by their verdict, or by something that only fails have."""
        of_fails = self.wanted.only(*_OF_FAILS).patterns.values()
        return bool(self.verdict) or self.chooses_verdict or any(not fits(None, p) for each in of_fails for p in each)

    @property
    def chooses_outcome(self) -> bool:
        by_reward = self.wanted.only("reward", "graded_reward")
        return self.asks_for_fails or bool(by_reward) or (self.min_reward, self.min_graded_reward) != (None, None)

    def admit(self, entry: query.Entry) -> bool:
        """Apply the filters that need only the ledger, except for those of `admit_causes`."""
        return (
            self.wanted.without(*_OF_FAILS).matches(entry)
            and _is_at_least(entry.attempt.reward, self.min_reward)
            and _is_at_least(graded_reward(entry), self.min_graded_reward)
        )

    def admit_causes(self, entry: query.Entry) -> bool:
        """Apply the filters on a fail's causes and labels."""
        return self.wanted.only(*_OF_FAILS).matches(entry)

    def check(self, runs: Sequence[hab.Run]) -> None:
        """Refuse what no attempt has. One `--cause` is enough, so that one list serves runs that lack some of them."""
        found = tuple(c for c in self.causes if any(map(Where({"cause": (c,)}).matches, query.scan(runs))))
        if wanted := evolve(self, causes=found or self.causes).wanted:
            wanted.check(query.scan_named(runs))
        for cause in sorted(set(self.causes).difference(found)):
            say(f"Warning: no attempt has the cause {cause}.")

    def to_json(self, *, is_withheld: bool) -> hab.Json:
        """For the card and the manifest. A value of `--where` may name a patient whose data is withheld."""
        where = [f"{key}={'...' if is_withheld else text}" for key, text in self.where.shown().items()]
        return {**asdict(self), "where": tuple(where)}


def graded_reward(entry: query.Entry) -> float | None:
    """The suite's reward for training, which padding lowers. If it has none, the ordinary reward."""
    reward: float | None = entry.attempt.metadata.get("graded_reward", entry.attempt.reward)
    return reward


def _is_at_least(value: float | None, minimum: float | None) -> bool:
    return minimum is None or (value is not None and value >= minimum)


@frozen(kw_only=True)
class ExportOptions:
    """The flags of `hab export`."""

    format: str
    dialect: Dialect | None = None
    each_step: bool = False
    chat_template: str | None = None
    keep_unrendered: bool = False
    balance: bool = False
    filters: AttemptFilters = AttemptFilters()

    @property
    def test_fraction(self) -> float:
        return self.filters.where.test_fraction

    @property
    def format_flags(self) -> list[str]:
        """The given flags that only some formats accept."""
        values = {
            "--dialect": self.dialect,
            "--each-step": self.each_step,
            "--chat-template": self.chat_template,
            "--keep-unrendered": self.keep_unrendered,
            "--keep-padded": self.filters.keep_padded,
            "--balance": self.balance,
        }
        return [flag for flag, value in values.items() if value]


@frozen(kw_only=True)
class DatasetRow:
    """One row of a split's file, with its labels, images and chats."""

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
    """Writes one JSON object per line."""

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
    #: Which of `ExportOptions.format_flags` it accepts. The flags for chats follow from `is_chat`.
    flags: tuple[str, ...] = ()
    #: Whether rows are chats for a model to imitate. If so, padded passes and attempts with no model are left out.
    is_chat = False
    #: Whether a trainer renders those chats with a chat template.
    is_for_templates = True
    #: Whether only passes are exported, unless a filter chooses the outcome.
    defaults_to_passes = False
    #: Whether `groups` applies `--cause` itself.
    filters_causes = False
    #: Whether to keep an attempt whose conversation and answer equal an earlier attempt's.
    keeps_copies = False
    #: Whether an attempt may be in several groups.
    reuses_attempts = False

    def __init__(self, options: ExportOptions, labels: Labeller) -> None:
        self.options = options
        self.labels = labels
        #: The columns' types, for the card. A loader that has to guess them fails at the first row that differs.
        self.types: dict[str, object] = {}
        #: The same for the labels file.
        self.label_types: dict[str, object] = {}

    @classmethod
    def accepted_flags(cls) -> tuple[str, ...]:
        return (*cls.flags, "--chat-template", "--keep-unrendered", "--keep-padded") if cls.is_chat else cls.flags

    def entries(self, runs: Sequence[hab.Run]) -> Iterator[query.Entry]:
        """The attempts to choose from."""
        return query.scan_named(runs)

    def has_label(self, sample: ExportSample) -> bool:
        """Whether the attempt has the label that a row needs."""
        return True

    def groups(self, samples: Iterator[ExportSample]) -> Iterator[Sequence[ExportSample]]:
        """Group the attempts that make rows together. A group's attempts must be about the same patient."""
        return ([sample] for sample in samples)

    def rows(self, *group: ExportSample) -> Iterable[DatasetRow]:
        raise NotImplementedError

    def open(self, path: Path) -> RowWriter:
        return JsonLinesWriter(path)

    def finish(self, paths: Sequence[Path]) -> None:
        """Called with the splits' files once they are closed."""

    def warnings(self) -> Iterable[str]:
        """Warnings about the rows, for the terminal and the card."""
        return ()

    def notes(self, summary: "ExportSummary") -> Iterable[str]:
        """Advice for the terminal."""
        return ()

    def card_blocks(self, summary: "ExportSummary") -> Iterable[str]:
        """Blocks of Markdown for the card. They come after its section on training and before the counts."""
        return ()

    def trainer_settings(self, max_length: int | None) -> str | None:
        """Python code that configures a TRL trainer for these rows, for the card."""
        return None

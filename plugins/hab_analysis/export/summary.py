"""Counting what an export wrote and left out, and printing the counts."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import attrs
from attrs import define, field, frozen

import hab
from hab.privacy import is_restricted
from hab.record.variants import Variant
from hab.terminal import count, print_table, printable, say
from hab_analysis.export.format import DatasetRow, Format
from hab_analysis.export.sample import ExportSample
from hab_analysis.export.selection import REASONS
from hab_analysis.results.suite_columns import is_set

#: Keys of the trace metadata whose distinct values the card lists.
_PROVENANCE = ("run_id", "hab_version", "sampling", "judge", "gt_event", "quote_warning")
#: The length at which TRL's trainers truncate a row by default.
DEFAULT_MAX_LENGTH = 1024


@frozen(order=True)
class DataCredit:
    """Where a task's data comes from."""

    dataset: str
    dataset_url: str
    licence: str
    credit: str


@define
class ExportSummary:
    """What one export read, wrote and left out."""

    format: Format
    #: Whether `lengths` were counted by a tokenizer, and not estimated.
    counts_tokens: bool = False
    #: The user's filters, as they may be shown.
    filters: hab.Json = field(factory=dict)
    n_read: int = 0
    left_out: Counter[str] = field(factory=Counter)
    #: Rows by split, and the patients that they are about.
    rows: Counter[str] = field(factory=Counter)
    subjects: defaultdict[str, set[str]] = field(factory=lambda: defaultdict(set))
    #: By split, the other subjects that have some of its patients, each with a task that says so.
    overlaps: defaultdict[str, dict[str, str]] = field(factory=lambda: defaultdict(dict))
    #: Rows by their length in tokens, and by why the chat template cannot render them whole.
    lengths: Counter[int] = field(factory=Counter)
    unrendered: Counter[str] = field(factory=Counter)
    n_images: int = 0
    #: Attempts by `passed`, for each suite, variant and model.
    verdicts: defaultdict[tuple[str, str, str], Counter[bool | None]] = field(factory=lambda: defaultdict(Counter))
    causes: Counter[str] = field(factory=Counter)
    #: How many attempts are flagged as `hidden_outputs`, as `restricted`, or by a count that a suite declares.
    flagged: Counter[str] = field(factory=Counter)
    #: The number of readers' marks on each attempt that was not exported.
    unexported_marks: dict[str, int] = field(factory=dict)
    credits: set[DataCredit] = field(factory=set)
    provenance: defaultdict[str, set[str]] = field(factory=lambda: defaultdict(set))
    _counted: set[str] = field(factory=set, init=False)

    @property
    def n_exported(self) -> int:
        return sum(counts.total() for counts in self.verdicts.values())

    @property
    def reasons(self) -> dict[str, int]:
        return {reason: self.left_out[reason] for reason in REASONS if self.left_out[reason]}

    @property
    def splits(self) -> list[str]:
        return sorted(self.rows, reverse=True)

    @property
    def tokens(self) -> dict[str, int]:
        """The median, 95th percentile and maximum length of a row. It is empty if rows are not chats."""
        ordered = sorted(self.lengths.elements())
        shares = {"median": 0.5, "p95": 0.95, "max": 1} if ordered else {}
        return {name: ordered[min(int(share * len(ordered)), len(ordered) - 1)] for name, share in shares.items()}

    def data_file(self, split: str) -> str:
        return f"{split}.{self.format.extension}"

    def labels_file(self, split: str) -> str:
        # A different extension, so that `*.jsonl` matches only training rows.
        return f"labels/{split}.ndjson"

    def add_row(self, split: str, row: DatasetRow, n_tokens: int) -> None:
        self.rows[split] += 1
        if row.chats:
            self.lengths[n_tokens] += 1

    def add_attempt(self, split: str, sample: ExportSample) -> None:
        attempt, metadata = sample.attempt, sample.attempt.metadata
        self.unexported_marks.pop(sample.original_id, None)
        if self.format.reuses_attempts:
            if attempt.attempt_id in self._counted:
                return
            self._counted.add(attempt.attempt_id)
        columns, name = self.format.labels.columns, str(sample.agent)
        # A variant with other settings is listed by its name, so that different variants are not pooled.
        agent = attempt.harness if name == str(Variant(attempt.harness, attempt.model)) else name
        self.subjects[split].add(sample.subject)
        if other := metadata.get("overlaps_subject"):
            self.overlaps[split].setdefault(str(other), attempt.task_id)
        self.verdicts[attempt.suite, agent, attempt.model or "none"][attempt.passed] += 1
        self.causes.update(metadata.get("causes") or ())
        self.flagged["hidden_outputs"] += bool(sample.inexact_steps)
        self.flagged["restricted"] += is_restricted(metadata)
        self.flagged.update(key for key, column in columns.items() if is_set(column, attempt))
        self.credits.add(
            DataCredit(*(str(metadata.get(name) or "not stated") for name in attrs.fields_dict(DataCredit)))
        )
        for key in (*_PROVENANCE, *(key for key, column in columns.items() if column.kind == "caution")):
            if metadata.get(key):
                self.provenance[key].add(str(metadata[key]))

    def warnings(self) -> Iterator[str]:
        yield from self.format.warnings()
        yield from sorted(self.provenance["quote_warning"])

    def to_json(self) -> hab.Json:
        options = self.format.options
        return {
            "dataset_format": options.format,
            "dialect": options.dialect,
            "each_step": options.each_step,
            "balance": options.balance,
            "filters": self.filters,
            "test_fraction": options.test_fraction,
            "n_read": self.n_read,
            "n_exported": self.n_exported,
            "rows": dict(sorted(self.rows.items())),
            "left_out": self.reasons,
            "credits": [attrs.asdict(credit) for credit in sorted(self.credits)],
            "n_images": self.n_images,
            "tokens": {**self.tokens, "estimated": not self.counts_tokens} if self.tokens else None,
            "unrendered": dict(self.unrendered.most_common()),
        }


def print_summary(summary: ExportSummary, out: Path) -> None:
    """Print the counts, notes and warnings."""
    options = summary.format.options
    print(printable(f"Exported {summary.n_exported} of {count(summary.n_read, 'attempt')} to {out}\n"))
    print_table(("file", "rows"), ((summary.data_file(split), summary.rows[split]) for split in summary.splits))
    if summary.reasons:
        print()
        print_table(("left out", "attempts", "why"), ((why, n, REASONS[why]) for why, n in summary.reasons.items()))
    if n_marks := sum(summary.unexported_marks.values()):
        print(f"The attempts that are left out have {count(n_marks, 'mark')} by readers.")
    if summary.unrendered:
        print()
        title = f"a chat template cannot render them whole ({'kept' if options.keep_unrendered else 'left out'})"
        print_table(("rows", title), ((n, problem) for problem, n in summary.unrendered.most_common()))
    for note in summary.format.notes(summary):
        say(f"Note: {note}")
    if "train" not in summary.rows:
        say("Note: every patient fell in the test split. --test-fraction 0 puts all in train.")
    if summary.format.trainer_settings(None) and summary.tokens.get("max", 0) > DEFAULT_MAX_LENGTH:
        say(f"Note: TRL cuts rows at {DEFAULT_MAX_LENGTH:,} tokens by default. README.md has the settings to use.")
    for warning in summary.warnings():
        say(f"Warning: {warning}")

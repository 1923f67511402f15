"""An export from end to end, one attempt at a time."""

import importlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import hab
from hab.files import make_private
from hab.privacy import is_restricted
from hab.record import splits
from hab.terminal import count, progress
from hab_analysis.export import card, folder
from hab_analysis.export.formats.base import Format, JsonLinesWriter, Row, RowWriter
from hab_analysis.export.labels import Labels
from hab_analysis.export.options import ExportOptions
from hab_analysis.export.sample import Sample, image_path
from hab_analysis.export.selection import REASONS, ExportFilter
from hab_analysis.export.summary import Summary
from hab_analysis.export.templates import ChatTemplate, common_problem, estimate_tokens


def export(runs: Sequence[hab.Run], options: ExportOptions, out: Path) -> Summary:
    module = importlib.import_module(f"hab_analysis.export.formats.{options.format.replace('-', '_')}")
    options.filters.check(runs)
    by_suite = Counter(attempt.suite for run in runs for attempt in run.attempts())
    dataset_format: Format = module.FORMAT(options, Labels(by_suite, runs))
    if options.chat_template and not dataset_format.is_chat:
        raise hab.HabError(f"The rows of {options.format} are no chats.", "Leave out --chat-template.")
    template = ChatTemplate(options.chat_template) if options.chat_template else None
    summary = Summary(dataset_format, counts_tokens=bool(template and template.counts_tokens))
    summary.unexported_marks = {name: len(own) for name, own in dataset_format.labels.marks.items()}

    with folder.build_dataset(out) as draft:
        with closing(SplitWriter(draft, summary)) as writer, progress("Exporting", by_suite.total()) as advance:
            for group in dataset_format.groups(_samples(runs, summary, advance)):
                _write_group(group, writer, template, summary)
        summary.left_out["no_partner"] = summary.n_read - summary.n_exported - summary.left_out.total()
        attempts = (attempt for run in runs for attempt in run.attempts())
        if options.filters.share_restricted and any(is_restricted(attempt.metadata) for attempt in attempts):
            make_private(draft)
        if not summary.rows:
            raise _nothing_to_export(summary)
        dataset_format.finish([draft / summary.data_file(split) for split in summary.splits])
        sha256 = folder.checksums(draft)
        (draft / "README.md").write_text(card.render(summary, sha256), "utf-8", "replace")
        folder.write_manifest(draft, summary.to_json(), sha256)
    return summary


class SplitWriter:
    """Writes rows to their split's files, which it opens as they are needed, and each image once."""

    def __init__(self, draft: Path, summary: Summary) -> None:
        self._draft = draft
        self._summary = summary
        self._files: dict[str, RowWriter] = {}
        self._stack = ExitStack()

    def write(self, split: str, row: Row) -> None:
        self._file(self._summary.data_file(split), self._summary.format.open).write(row.data)
        if row.labels is not None:
            self._file(self._summary.labels_file(split), JsonLinesWriter).write(row.labels)
        for image in row.images:
            if not (path := self._draft / image_path(image)).exists():
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(image.data)
                self._summary.n_images += 1

    def close(self) -> None:
        self._stack.close()

    def _file(self, name: str, open_file: Callable[[Path], RowWriter]) -> RowWriter:
        if name not in self._files:
            (self._draft / name).parent.mkdir(exist_ok=True)
            self._files[name] = self._stack.enter_context(closing(open_file(self._draft / name)))
        return self._files[name]


def _samples(runs: Sequence[hab.Run], summary: Summary, advance: Callable[[int], None]) -> Iterator[Sample]:
    with closing(ExportFilter(summary.format)) as export_filter:
        export_filter.reserve(runs)
        for entry in summary.format.entries(runs):
            summary.n_read += 1
            outcome = export_filter.admit(entry)
            if isinstance(outcome, Sample):
                yield outcome
            else:
                summary.left_out[outcome] += 1
            advance(1)


def _write_group(group: Sequence[Sample], writer: SplitWriter, template: ChatTemplate | None, summary: Summary) -> None:
    options = summary.format.options
    split = splits.split_of(group[0].subject, options.test_fraction)
    n_before = summary.rows[split]
    for row in summary.format.rows(*group):
        chats = row.chats if template or options.dialect != "openai" else ()
        if problem := next(filter(None, map(template.problem if template else common_problem, chats)), None):
            summary.unrendered[problem] += 1
            if not options.keep_unrendered:
                continue
        writer.write(split, row)
        summary.add_row(split, row, max(map(template.n_tokens if template else estimate_tokens, row.chats), default=0))
    if summary.rows[split] == n_before:
        summary.left_out["unrendered"] += len(group)
        return
    for sample in group:
        summary.add_attempt(split, sample)


def _nothing_to_export(summary: Summary) -> hab.HabError:
    lines = [f"There is nothing to export from {count(summary.n_read, 'attempt')}."]
    lines += [f"  {n} {reason}: {REASONS[reason]}" for reason, n in summary.reasons.items()]
    lines += [f"  {count(n, 'row')}: {problem}." for problem, n in summary.unrendered.most_common()]
    fix = (
        "Try --each-step, another --chat-template, or --keep-unrendered."
        if summary.unrendered
        else "Give other runs, filters or another --format."
    )
    return hab.HabError("\n".join(lines), fix)

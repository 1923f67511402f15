"""Running an export: streaming attempts through a format into the dataset's folder."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Literal

from attrs import frozen

import hab
from hab.files import build_folder, dump_json, load_json, make_private
from hab.privacy import is_restricted
from hab.record import splits
from hab.terminal import count, progress
from hab_analysis.export import card, formats
from hab_analysis.export.chats import ChatTemplate, common_problem, estimate_tokens
from hab_analysis.export.format import DatasetRow, ExportOptions, Format, JsonLinesWriter, RowWriter
from hab_analysis.export.sample import ExportSample, Labeller, image_path
from hab_analysis.export.selection import REASONS, ExportFilter
from hab_analysis.export.summary import ExportSummary

_MANIFEST = "manifest.json"


def export(runs: Sequence[hab.Run], options: ExportOptions, out: Path) -> ExportSummary:
    format_class: type[Format] = formats.load(options.format).FORMAT
    refuse_other_flags(options, format_class.accepted_flags())
    by_suite, has_restricted = Counter[str](), False
    for attempt in (attempt for run in runs for attempt in run.attempts()):
        by_suite[attempt.suite] += 1
        has_restricted |= is_restricted(attempt.metadata)
    dataset_format = format_class(options, Labeller(by_suite, runs))
    options.filters.check(runs)
    template = ChatTemplate(options.chat_template) if options.chat_template else None
    summary = ExportSummary(dataset_format, counts_tokens=bool(template and template.counts_tokens))
    summary.filters = options.filters.to_json(is_withheld=has_restricted and not options.filters.share_restricted)
    summary.unexported_marks = {name: len(marks) for name, marks in dataset_format.labels.marks.items()}

    with draft_folder(out) as draft:
        with closing(SplitWriter(draft, summary)) as writer, progress("Exporting", by_suite.total()) as advance:
            for group in dataset_format.groups(_samples(runs, summary, advance)):
                _write_group(group, writer, template, summary)
        summary.left_out["no_partner"] = summary.n_read - summary.n_exported - summary.left_out.total()
        if options.filters.share_restricted and has_restricted:
            make_private(draft)
        if not summary.rows:
            raise _nothing_to_export(summary)
        _check_no_shared_patient(summary)
        dataset_format.finish([draft / summary.data_file(split) for split in summary.splits])
        sha256 = _checksums(draft)
        (draft / "README.md").write_text(card.render(summary, sha256), "utf-8", "replace")
        write_manifest(draft, summary.to_json(), sha256)
    return summary


def refuse_other_flags(options: ExportOptions, accepted: Sequence[str]) -> None:
    for flag in options.format_flags:
        if flag not in accepted:
            raise hab.HabError(
                f"{flag} is for {', '.join(formats.accepting(flag))}, not {options.format}.", "Leave it out."
            )


class SplitWriter:
    """Writes rows to their split's files, which it opens on first use, and writes each image once."""

    def __init__(self, draft: Path, summary: ExportSummary) -> None:
        self._draft = draft
        self._summary = summary
        self._files: dict[str, RowWriter] = {}
        self._stack = ExitStack()

    def write(self, split: str, row: DatasetRow) -> None:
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


def _samples(runs: Sequence[hab.Run], summary: ExportSummary, advance: Callable[[int], None]) -> Iterator[ExportSample]:
    export_filter = ExportFilter(summary.format)
    export_filter.reserve(runs)
    for entry in summary.format.entries(runs):
        summary.n_read += 1
        outcome = export_filter.admit(entry)
        if isinstance(outcome, ExportSample):
            yield outcome
        else:
            summary.left_out[outcome] += 1
        advance(1)


def _write_group(
    group: Sequence[ExportSample], writer: SplitWriter, template: ChatTemplate | None, summary: ExportSummary
) -> None:
    options = summary.format.options
    split = splits.split_of(group[0].subject, options.test_fraction)
    n_before = summary.rows[split]
    for row in summary.format.rows(*group):
        chats = row.chats if template or summary.format.is_for_templates else ()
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


def _check_no_shared_patient(summary: ExportSummary) -> None:
    for split, other in itertools.permutations(summary.splits, 2):
        for subject in summary.overlaps[split].keys() & summary.subjects[other]:
            raise hab.HabError(
                f"{summary.overlaps[split][subject]} falls in {split}, and shares patients with {subject} in {other}.",
                "Leave out the runs of one of them, or put all in train with --test-fraction 0.",
            )


def _nothing_to_export(summary: ExportSummary) -> hab.HabError:
    lines = [f"There is nothing to export from {count(summary.n_read, 'attempt')}."]
    lines += [f"  {n} {reason}: {REASONS[reason]}" for reason, n in summary.reasons.items()]
    lines += [f"  {count(n, 'row')}: {problem}." for problem, n in summary.unrendered.most_common()]
    fix = (
        "Try --each-step, another --chat-template, or --keep-unrendered."
        if summary.unrendered
        else "Give other runs, filters or another --format."
    )
    return hab.HabError("\n".join(lines), fix)


@frozen
class Manifest:
    """The part of `manifest.json` that identifies an earlier export."""

    written_by: Literal["hab export"]
    sha256: dict[str, str]


@contextmanager
def draft_folder(out: Path) -> Iterator[Path]:
    """Yield an empty folder that becomes `out` on success. It replaces only an earlier export that is unchanged."""
    out = out.expanduser().resolve()
    _require_replaceable(out)
    with build_folder(out, replace=True) as draft:
        yield draft
        # An export can take minutes, so a file may have been added meanwhile.
        _require_replaceable(out)


def _checksums(folder: Path) -> dict[str, str]:
    return {name: _sha256(folder / name) for name in _names(folder)}


def write_manifest(folder: Path, summary: hab.Json, sha256: dict[str, str]) -> None:
    """`sha256` has the checksums that are already computed."""
    checksums = {name: sha256.get(name) or _sha256(folder / name) for name in _names(folder)}
    manifest = {"written_by": "hab export", "format": 1, **summary, "sha256": checksums}
    (folder / _MANIFEST).write_bytes(dump_json(manifest, indent=2) + b"\n")


def _require_replaceable(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise hab.HabError(f"{out} is a file.", "Give --out a folder.")
    if not out.exists() or not any(out.iterdir()):
        return
    fix = "Give a new or empty folder."
    try:
        exported = load_json((out / _MANIFEST).read_bytes(), Manifest).sha256
    except (OSError, ValueError) as error:
        raise hab.HabError(f"{out} holds files that `hab export` did not write.", fix) from error
    for name in _names(out):
        if name != _MANIFEST and (name not in exported or _sha256(out / name) != exported[name]):
            raise hab.HabError(f"{out / name} was added or changed after the export.", fix)


def _names(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

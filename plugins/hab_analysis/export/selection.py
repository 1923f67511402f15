"""Choosing the attempts to export, and the reason for leaving out each of the others."""

import contextlib
import hashlib
import itertools
import re
from collections.abc import Sequence

import hab
from hab.files import dump_json
from hab.privacy import is_withheld
from hab.record import labels, marks, query
from hab.terminal import say
from hab_analysis.export.format import Format
from hab_analysis.export.sample import ExportSample, texts_of
from hab_models import chat_messages as chat

#: Why an attempt is left out. It is counted under the first that applies.
REASONS = {
    "error": "It ended in an error or was cancelled, so it has no verdict.",
    "duplicate": "It is a replay, or a copy of another attempt or of its conversation and answer on that task.",
    "filtered": "A filter did not select it.",
    "not_a_pass": "It did not pass; --verdict any includes it, and --min-reward chooses by reward.",
    "padded": "It passed with a padded answer, which should not be imitated; --keep-padded includes it.",
    "restricted": "Its task's data is restricted; --share-restricted includes it.",
    "no_trajectory": "It has no trajectory, or its files cannot be read.",
    "no_model": "No model took part, so there is nothing to imitate.",
    "no_label": "It lacks what this format needs: a verdict, an error step from `hab locate` or `hab inject`, "
    "a step after a slip or edit, or the ids that `--option token_ids=true` records.",
    "steps_missing": "Its trajectory is known to lack steps.",
    "call_without_result": "A tool call has no result.",
    "secret": "It contains a key, or a placeholder where a key was redacted.",
    "label_in_text": "Its text names a label, so the agent may have seen one.",
    "unrendered": "A chat template cannot render any of its rows whole.",
    "no_partner": "No attempt at the same task with another outcome was left to pair it with.",
}

# Each pattern starts with literal text, so separate searches are many times faster than one combined pattern.
_SECRETS = [
    re.compile(pattern)
    for pattern in (
        r"\[redacted\]",
        r"sk-(?<![A-Za-z0-9]sk-)(?:(?:ant|proj|or|svcacct)-[\w-]{20}|[A-Za-z0-9]{32})",
        r"AKIA[0-9A-Z]{16}\b",
        r"gh[pousr]_[A-Za-z0-9]{36}",
        r"hf_[A-Za-z]{34}",
        r"-----BEGIN [A-Z ]*PRIVATE KEY",
    )
]

#: An attempt's trajectory and answer.
type _AttemptFiles = tuple[hab.Trajectory | None, bytes | None]


class ExportFilter:
    """Admits the attempts that are fit to train on. To find duplicates, it holds only ids and hashes."""

    def __init__(self, dataset_format: Format) -> None:
        self._format = dataset_format
        self._seen: set[str] = set()

    def reserve(self, runs: Sequence[hab.Run]) -> None:
        """Register attempts with marks or a located error step first, so that their copies count as the duplicates."""
        folders = (run.path / name for run in runs for name in (marks.FOLDER, labels.FOLDER))
        if self._format.keeps_copies or not any(folder.is_dir() for folder in folders):
            return
        for entry in self._format.entries(runs):
            if not self._screen(entry, "reserving") and self._is_annotated(entry):
                with contextlib.suppress(hab.HabError, OSError):  # `admit` reports the damage.
                    self._read(entry, _files(entry))

    def admit(self, entry: query.Entry) -> ExportSample | str:
        """The attempt with its trajectory, or one of `REASONS`."""
        if reason := self._screen(entry, "admitting"):
            return reason
        try:
            files = _files(entry)
        except (hab.HabError, OSError) as error:
            say(f"Warning: attempt {entry.attempt.attempt_id} is damaged, and is left out: {error}")
            return "no_trajectory"
        return self._read(entry, files)

    def _screen(self, entry: query.Entry, stage: str) -> str | None:
        """The reason to leave the attempt out, if the ledger alone gives one."""
        attempt, filters = entry.attempt, self._format.options.filters
        if attempt.status != "scored":
            return "error"
        # Before the filters, or a rescored attempt could enter one export as a pass and another as a fail.
        if attempt.is_replay or not self._is_new(f"{stage} {entry.original_id}"):
            return "duplicate"
        if not filters.admit(entry) or not (self._format.filters_causes or filters.admit_causes(entry)):
            return "filtered"
        if attempt.model or not self._format.is_chat:  # Otherwise the reason is `no_model`.
            if self._format.defaults_to_passes and not filters.chooses_outcome and not attempt.passed:
                return "not_a_pass"
            if self._format.is_chat and attempt.passed and attempt.metadata.get("padded") and not filters.keep_padded:
                return "padded"
        return "restricted" if is_withheld(attempt.metadata, filters.share_restricted) else None

    def _read(self, entry: query.Entry, files: _AttemptFiles) -> ExportSample | str:
        run, attempt, (trajectory, answer) = entry.run, entry.attempt, files
        if trajectory is None:
            return "no_trajectory"
        sample = ExportSample(run, labels.with_labels(run, attempt), trajectory, agent=entry.agent)
        if self._format.options.filters.full_context and sample.hidden_from_step:
            return "filtered"
        if self._format.is_chat and attempt.model is None:
            return "no_model"
        if not self._format.has_label(sample):
            return "no_label"
        texts = [text for event in sample.events() for text in texts_of(event)]
        marked = self._format.labels.marks_on(entry)
        if reason := _incompleteness(sample) or _leak(sample, "\n".join(texts), answer, marked):
            return reason
        if self._format.keeps_copies or self._is_new(digest([attempt.task_id, repr(answer), *texts])):
            return sample
        return sample if self._is_annotated(entry) else "duplicate"

    def _is_annotated(self, entry: query.Entry) -> bool:
        found = labels.location(entry.run, entry.attempt)
        return bool((found and found.decisive_step) or self._format.labels.marks_on(entry))

    def _is_new(self, name: str) -> bool:
        is_new = name not in self._seen
        self._seen.add(name)
        return is_new


def digest(value: object) -> str:
    return hashlib.sha256(dump_json(value)).hexdigest()[:32]


def _files(entry: query.Entry) -> _AttemptFiles:
    return entry.run.trajectory(entry.attempt), entry.run.submission(entry.attempt).answer


def _incompleteness(sample: ExportSample) -> str | None:
    """The reason to leave the attempt out, if its trajectory is incomplete."""
    trajectory, attempt, metadata = sample.trajectory, sample.attempt, sample.attempt.metadata
    turns = trajectory.turns
    is_cut = len(turns) != metadata.get("num_steps", len(turns))
    opening = itertools.takewhile(lambda step: isinstance(step, hab.Message), trajectory.steps)
    has_exchange = turns and any(isinstance(step, hab.Message) and step.role == "user" for step in opening)
    if (
        metadata.get("incomplete")
        or trajectory.notes.get("incomplete")
        or is_cut
        or (attempt.model and not has_exchange)
    ):
        return "steps_missing"
    # A conversation may end with a call, such as one that submits or kills the agent, whose result reaches no model.
    may_end_in_call = {max(each.steps, default=0) for each in sample.conversations}
    is_from_traffic = sample.has_requests or metadata.get("trajectory_source") == "traffic"
    if turns and not (is_from_traffic and trajectory.steps[-1] is turns[-1]):
        may_end_in_call.discard(len(turns))
    answered = (turn for step, turn in enumerate(turns, 1) if step not in may_end_in_call)
    return "call_without_result" if any(not result for turn in answered for _, result in chat.paired(turn)[0]) else None


def _leak(sample: ExportSample, conversation: str, answer: bytes | None, marked: Sequence[hab.Json]) -> str | None:
    """The reason to leave the attempt out, if it contains a secret or a label."""
    tools = [chat.tools(each.tools) for each in sample.conversations]
    other_data = dump_json([sample.attempt.metadata, sample.trajectory.notes, marked, tools]) + (answer or b"")
    for text in (conversation, other_data.decode("utf-8", "replace")):
        if hab.redact(text) != text or any(pattern.search(text) for pattern in _SECRETS):
            return "secret"
    return "label_in_text" if "gt_event_identified" in conversation else None

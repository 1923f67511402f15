"""Uploading traces and their labels, and verifying that they arrived.

Laminar stores a span each time it is sent, so an upload tracks which spans have been acknowledged.
"""

import itertools
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from attrs import frozen
from opentelemetry.proto.trace.v1.trace_pb2 import Span as EncodedSpan

import hab
from hab.files import append_json, dump_json, read_log
from hab.record import labels
from hab.terminal import say
from hab_laminar import api, spans
from hab_laminar.project import Project

_FORMAT = 1
_PAUSES_SEC = (0.5, 2)
_REQUIRED_KEYS = ("source", "domain", "generated", "harness", "model", "num_steps")
_TRACES_PER_QUERY = 20
#: Laminar stores spans a little after it acknowledges them. These are the waits before resending, and after.
_SETTLE_SEC = (3.0,)
_CONFIRM_SEC = (1.0, 2.0, 4.0, 8.0, 15.0)


class Uploader:
    """Sends traces to one project, from any number of threads."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._is_down = False

    def deliver(self, run: hab.Run, attempt: hab.Attempt) -> None:
        """Send the spans that no earlier try has sent, in this process or another."""
        self.send(run, attempt, self._sent_before(run, attempt))

    def send(self, run: hab.Run, attempt: hab.Attempt, stored_ids: Collection[str]) -> None:
        """Send the spans whose ids are not in `stored_ids`. Until all are acknowledged, a log records the progress."""
        log = self._progress_log(run, attempt)
        log.parent.mkdir(parents=True, exist_ok=True)
        missing = (span for span in spans.trace(run, attempt) if span.id not in stored_ids)
        for batch in api.batches(attempt.trace_id, missing):
            append_json(log, {"format": _FORMAT, "state": "sending"})
            try:
                self._post(list(batch.values()))
            except api.NotDelivered as error:
                append_json(log, {"format": _FORMAT, "state": "unsure" if error.unsure else "refused"})
                raise
            append_json(log, {"format": _FORMAT, "state": "acknowledged", "spans": list(batch)})
        # The caller records this too, but a process that died in between would send the whole trace again.
        run.mark_delivered(self._project.destination, attempt)
        log.unlink(missing_ok=True)

    def _post(self, batch: list[EncodedSpan]) -> None:
        # In a long outage each trace gets one try, so that the pauses do not delay the end of the run.
        for pause in (*(() if self._is_down else _PAUSES_SEC), None):
            try:
                api.send(self._project, batch)
            except api.NotDelivered as error:
                if pause is None or error.unsure or not error.is_outage:
                    self._is_down = error.is_outage
                    raise
                time.sleep(pause)
            else:
                self._is_down = False
                return

    def _sent_before(self, run: hab.Run, attempt: hab.Attempt) -> set[str]:
        lines = list(read_log(self._progress_log(run, attempt)))
        sent = {span_id for line in lines for span_id in line.get("spans", ())}
        states = [line["state"] for line in lines]
        if states.count("sending") > states.count("acknowledged") + states.count("refused"):
            # A request got no answer, or the process died waiting for one. Only Laminar knows if it arrived.
            try:
                sent.update(api.stored_span_ids(api.plain_query(self._project), [attempt])[attempt.trace_id])
            except api.Unreadable:
                # If spans cannot be read back, repeating one is better than losing it. This raises in an outage.
                api.send(self._project, [])
        return sent

    def _progress_log(self, run: hab.Run, attempt: hab.Attempt) -> Path:
        name = uuid.UUID(attempt.trace_id).hex
        return run.path / "delivered" / f"{self._project.destination}.{name}.partial"


def send_labels(project: Project, run: hab.Run, attempts: Iterable[hab.Attempt]) -> tuple[int, list[str]]:
    """Add new labels from `hab locate` to delivered traces. Returns the number updated, and any errors."""
    receipts = run.path / "delivered" / f"{project.destination}.labels"
    delivered, sent = run.delivered(project.destination), {line["id"]: line["patch"] for line in read_log(receipts)}
    n_sent, errors = 0, []
    for attempt in (each for each in attempts if each.attempt_id in delivered and labels.location(run, each)):
        patch = labels.label_metadata(run, attempt)
        if sent.get(attempt.attempt_id) == patch:
            continue
        body = dump_json({"traceId": attempt.trace_id, "metadata": patch})
        try:
            api.post(project, "/v1/traces/metadata", body, {"Content-Type": "application/json"})
        except api.NotDelivered as error:
            errors.append(str(error))
            if error.is_outage:
                break
        else:
            append_json(receipts, {"id": attempt.attempt_id, "patch": patch})
            n_sent += 1
    return n_sent, errors


@frozen(kw_only=True)
class TraceState:
    """How a trace in Laminar differs from its record."""

    attempt: hab.Attempt
    stored_ids: frozenset[str]
    n_missing: int
    n_repeated: int
    missing_keys: tuple[str, ...]

    @property
    def is_complete(self) -> bool:
        return not self.n_missing and not self.missing_keys


@frozen
class Verification:
    """The final state of each trace, and the number of traces for which spans were sent."""

    traces: list[TraceState]
    n_sent: int


def verify(project: Project, run: hab.Run, attempts: Sequence[hab.Attempt]) -> Verification:
    """Compare the attempts with what Laminar has stored, and send the missing spans."""
    query, uploader = api.lmnr_query(project), Uploader(project)
    found = {each.attempt.attempt_id: each for each in _compare(query, run, attempts)}

    def wait_for(ids: set[str], pauses: Sequence[float]) -> None:
        for pause in pauses:
            if late := [each.attempt for name, each in found.items() if name in ids and not each.is_complete]:
                time.sleep(pause)
                found.update((each.attempt.attempt_id, each) for each in _compare(query, run, late))

    acknowledged = run.delivered(project.destination)
    wait_for(acknowledged, _SETTLE_SEC)
    sent: set[str] = set()
    for name, each in found.items():
        if each.n_missing:
            try:
                uploader.send(run, each.attempt, each.stored_ids)
            except api.NotDelivered as error:
                say(f"Trace {each.attempt.trace_id} was not sent: {error}")
                continue
            sent.add(name)
        elif name not in acknowledged:
            run.mark_delivered(project.destination, each.attempt)
    wait_for(sent, _CONFIRM_SEC)
    return Verification(list(found.values()), len(sent))


def _compare(query: api.Query, run: hab.Run, attempts: Sequence[hab.Attempt]) -> Iterator[TraceState]:
    for group in itertools.batched(attempts, _TRACES_PER_QUERY):
        span_ids, metadata = api.stored_span_ids(query, group), api.stored_metadata(query, group)
        for attempt in group:
            stored_ids = frozenset(span_ids[attempt.trace_id])
            try:
                n_missing = sum(span.id not in stored_ids for span in spans.trace(run, attempt))
            except hab.Fault as damage:
                say(f"Warning: trace {attempt.trace_id} cannot be compared with its record: {damage}")
                continue
            yield TraceState(
                attempt=attempt,
                stored_ids=stored_ids,
                n_missing=n_missing,
                n_repeated=len(span_ids[attempt.trace_id]) - len(stored_ids),
                missing_keys=tuple(key for key in _required(attempt) if key not in metadata[attempt.trace_id]),
            )


def _required(attempt: hab.Attempt) -> tuple[str, ...]:
    return _REQUIRED_KEYS if attempt.passed is None else (*_REQUIRED_KEYS, "gt_event_identified")

"""Adding the labels that `hab locate` found to traces that were delivered before it ran."""

from collections.abc import Iterable

import hab
from hab.files import append_json, dump_json, read_log
from hab.record import labels
from hab_laminar import otlp
from hab_laminar.project import Project


def send_labels(project: Project, run: hab.Run, attempts: Iterable[hab.Attempt]) -> tuple[int, list[str]]:
    """Patch the metadata of each trace whose labels are new. Returns how many were, and why any was not."""
    receipts = run.path / "delivered" / f"{project.destination}.labels"
    delivered, sent = run.delivered(project.destination), {line["id"]: line["patch"] for line in read_log(receipts)}
    n_sent, errors = 0, []
    for attempt in (each for each in attempts if each.attempt_id in delivered and labels.location(run, each)):
        patch = labels.label_metadata(run, attempt)
        if sent.get(attempt.attempt_id) == patch:
            continue
        body = dump_json({"traceId": attempt.trace_id, "metadata": patch})
        try:
            otlp.post(project, "/v1/traces/metadata", body, {"Content-Type": "application/json"})
        except otlp.NotDelivered as error:
            errors.append(str(error))
            if error.is_outage:
                break
        else:
            append_json(receipts, {"id": attempt.attempt_id, "patch": patch})
            n_sent += 1
    return n_sent, errors

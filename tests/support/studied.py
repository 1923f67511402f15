"""A run with all that can be kept beside one: a located fail, its rollouts, an injection and predictions."""

import json
from types import SimpleNamespace

from hab.record import labels
from support.records import RunBuilder, conversation

NOTE, LISTING = ("cat topic.txt", "A 58-year-old woman."), ("ls trials", "a.xml\nb.xml")
WHOLE, CUT = ("cat a.xml b.xml", "record a\nrecord b"), ("cat a.xml b.xml | head -n 1", "record a")
SUBMIT = ("submit", "Saved.")


def branch_of(parent, step, kind="rollout", **more):
    own = {"branch_kind": kind, "branch_id": f"{kind}{step}", "branch_step": step}
    return {"parent_attempt_id": parent.attempt_id, **own, **more}


def studied_run(path):
    """The fail went wrong at step 3. The pass beside it has one more step before that, and other reasoning."""
    run = RunBuilder(path)
    fail = run.add(passed=False, trajectory=conversation(NOTE, LISTING, CUT, SUBMIT))
    steps = conversation(NOTE, LISTING, ("pwd", "/"), WHOLE, SUBMIT, reasoning="Next.")
    right = run.add(harness="pi", trajectory=steps, answer=b"right")
    for harness in ("bash-loop", "pi"):
        run.add("task_2", harness=harness, answer=b"right")
    slip = {"injected": True, "slip": "cut_output", "slip_step": 4, "error_step": 4}
    injected = run.add(harness="pi", passed=False, trajectory=steps, metadata=branch_of(right, 4, "injection", **slip))

    rollouts = RunBuilder(run.path / "rollouts")
    drifted = ("ls trials", "b.xml\na.xml")
    for step, passed in ((3, True), (3, True), (3, False), (4, False), (4, False)):
        steps = conversation(NOTE, drifted, WHOLE if passed else CUT, SUBMIT)
        rollouts.add(passed=passed, trajectory=steps, metadata=branch_of(fail, step))
    rollouts.add(error="provider", metadata=branch_of(fail, 4))
    rollouts.add(metadata=branch_of(fail, 4, "branch", branch_edits=["message"]))
    found = {"status": "located", "decisive_step": 3, "detail": "2 of 3 rollouts passed from just before it."}
    labels.store_location(run.run, labels.Location(attempt_id=fail.attempt_id, task_id=fail.task_id, **found))

    rows = [(fail, 0.9, 2, "It lists too early."), (right, 0.8, None, "<b>Too long.</b>"), (injected, 0.7, 4, "")]
    (run.path / "predictions").mkdir()
    (run.path / "predictions" / "mine.jsonl").write_text(
        "".join(
            json.dumps({"attempt_id": attempt.attempt_id, "score": score, "step": step, "reason": reason}) + "\n"
            for attempt, score, step, reason in rows
        )
    )
    return SimpleNamespace(builder=run, run=run.run, path=run.path, rollouts=rollouts, fail=fail, right=right)

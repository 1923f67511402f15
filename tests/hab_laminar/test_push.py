"""`hab push`. It runs in this process where it can, so that lmnr is imported once."""

import shutil

import pytest
from click.testing import CliRunner

import hab
from hab_laminar import upload
from hab_laminar.push import push
from support import commands
from support.laminar import Laminar


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(upload, "_SETTLE_SEC", (0,))
    monkeypatch.setattr(upload, "_CONFIRM_SEC", (0, 0))


def pushed(*arguments, expect=0):
    done = CliRunner().invoke(push, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == expect, done.output
    return done


@pytest.mark.slow
def test_push_sends_each_project_only_what_it_lacks(laminar, run):
    first = run.add()
    run.add(error="sandbox", trajectory=None)
    assert "1 trace sent to laminar, 0 there already" in commands.hab("push", run.path).stdout
    second = run.add(passed=False)
    assert "1 trace sent to laminar, 1 there already" in pushed(run.path, run.path).stdout
    assert [span.trace_id for span in laminar.spans] == [first.trace_id] * 4 + [second.trace_id] * 4

    with Laminar() as other:
        commands.hab("push", run.path, env=other.env)
    assert other.spans == laminar.spans
    stored = b"".join(bytes(path) + path.read_bytes() for path in run.path.rglob("*") if path.is_file())
    assert laminar.key.encode() not in stored


def test_an_outage_leaves_the_attempts_for_the_next_push(laminar, run):
    run.add()
    laminar.outage = 503
    assert "1 left (Laminar at" in pushed(run.path, expect=1).stdout
    laminar.outage = None
    pushed(run.path)
    assert len(laminar.traces()) == 1


def test_restricted_traces_stay_unless_shared(laminar, run):
    run.add(metadata={"restricted": True})
    assert "--share-restricted" in pushed(run.path, "--verify").stderr
    assert not laminar.spans
    pushed(run.path, "--share-restricted")
    assert len(laminar.traces()) == 1


def test_bad_input_is_refused(laminar, run, monkeypatch, tmp_path):
    with pytest.raises(hab.HabError, match="neither a run nor a Harbor job"):
        pushed(tmp_path / "absent")
    monkeypatch.setenv("HAB_LMNR_PROJECT_API_KEY", "a-wrong-key")
    with pytest.raises(hab.HabError, match="401"):
        pushed(run.path)
    monkeypatch.delenv("HAB_LMNR_PROJECT_API_KEY")
    with pytest.raises(hab.HabError, match="Set HAB_LMNR_PROJECT_API_KEY"):
        pushed(run.path)


def test_verify_resends_just_the_spans_that_were_acknowledged_and_lost(laminar, run):
    for number in range(25):
        run.add(f"task_{number % 2}", error="provider" if number == 3 else None, model=None if number == 4 else "a/b")
    laminar.fail = {2: "lost"}.get
    pushed(run.path)
    del laminar.spans[-2]
    assert "25 of 25 traces whole in Laminar, 2 sent now" in pushed(run.path, "--verify").stdout
    assert len({span.span_id for span in laminar.spans}) == len(laminar.spans) == 100


def test_verify_sends_nothing_again_when_the_receipts_are_gone(laminar, run):
    run.add()
    pushed(run.path)
    shutil.rmtree(run.path / "delivered")
    pushed(run.path, "--verify")
    pushed(run.path)
    assert len(laminar.spans) == 4


def test_verify_names_missing_keys_and_spans_that_never_arrive(laminar, run):
    keyless, lost = run.add(), run.add()
    laminar.fail = lambda number: "lost" if number > 1 else None
    pushed(run.path)
    for key in ("domain", "gt_event_identified"):
        del laminar.traces()[keyless.trace_id].root.attributes[f"lmnr.association.properties.metadata.{key}"]
    assert pushed(run.path, "--verify", expect=1).stdout.splitlines() == [
        f"trace {keyless.trace_id} (task_1) lacks required metadata: domain, gt_event_identified",
        f"trace {lost.trace_id} (task_1) lacks 4 spans",
        f"{run.path}: 0 of 2 traces whole in Laminar, 1 sent now",
    ]


def test_verify_with_a_key_that_cannot_read_says_so(laminar, run):
    run.add()
    laminar.sql = False
    with pytest.raises(hab.Fault, match="key with read access"):
        pushed(run.path, "--verify")


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--verify",)])
def test_damaged_trajectories_are_named_and_do_not_stop_the_rest(laminar, run, flags):
    damaged = [run.add() for _ in range(4)]
    sound = run.add()
    for attempt in damaged:
        (run.path / attempt.trajectory).write_text('{"steps": [')
    done = commands.hab("push", run.path, *flags, expect=1)
    assert set(laminar.traces()) == {sound.trace_id}
    assert all(attempt.attempt_id in done.stderr for attempt in damaged)

"""Which project gets the traces, and what happens when it does not take them."""

import json
import uuid

import pytest

import hab
from hab_laminar import api, spans
from hab_laminar.sink import LaminarSink
from support.laminar import Laminar
from support.records import conversation

LONG = conversation(*(("cat", f"{number} " * 500) for number in range(12)))


def destination(monkeypatch, key, url):
    monkeypatch.setenv("HAB_LMNR_PROJECT_API_KEY", key)
    monkeypatch.setenv("HAB_LMNR_BASE_URL", url)
    return LaminarSink().destination()


def test_each_project_and_server_has_its_own_destination(monkeypatch):
    pairs = [(key, url) for key in ("key-of-one", "key-of-two") for url in ("http://localhost:1", "http://localhost:2")]
    names = [destination(monkeypatch, *pair) for pair in pairs]
    assert len(set(names)) == 4
    assert not any("key-of" in name or "/" in name for name in names)
    assert destination(monkeypatch, " key-of-one\n", "http://LOCALHOST:1/v1/traces") == names[0]
    assert destination(monkeypatch, "k", "https://localhost/") == destination(monkeypatch, "k", "https://localhost:443")


def test_laminars_own_variables_are_never_used(laminar, run, monkeypatch):
    monkeypatch.setenv("LMNR_PROJECT_API_KEY", "another-projects-key")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer another-projects-key")
    LaminarSink().deliver(run.run, run.add())
    assert laminar.spans
    monkeypatch.delenv("HAB_LMNR_PROJECT_API_KEY")
    assert LaminarSink().destination() is None
    assert LaminarSink().doctor_check().ok is None


@pytest.mark.parametrize("url", ["localhost:8000", "ftp://localhost", "http://localhost:x", "http://me:pw@localhost"])
def test_a_bad_address_is_refused(monkeypatch, url):
    with pytest.raises(hab.HabError, match="HAB_LMNR_BASE_URL"):
        destination(monkeypatch, "key", url)


def test_the_check_refuses_a_wrong_key_and_stores_nothing(laminar, monkeypatch):
    LaminarSink().check()
    assert LaminarSink().doctor_check().ok
    assert not laminar.spans
    monkeypatch.setenv("HAB_LMNR_PROJECT_API_KEY", "a-wrong-key")
    with pytest.raises(hab.HabError, match=r"401.*HAB_LMNR_PROJECT_API_KEY"):
        LaminarSink().check()
    assert LaminarSink().doctor_check().ok is False


@pytest.mark.parametrize("status", [503, 400])
def test_the_check_only_warns_of_an_outage(laminar, monkeypatch, capsys, status):
    laminar.outage = 404
    with pytest.raises(hab.HabError, match="HAB_LMNR_BASE_URL"):
        LaminarSink().check()
    laminar.outage = status
    LaminarSink().check()
    with Laminar() as stopped:
        monkeypatch.setenv("HAB_LMNR_BASE_URL", stopped.url)
    LaminarSink().check()
    refused, unreachable = capsys.readouterr().err.splitlines()
    assert str(status) in refused
    assert "no answer" in unreachable


@pytest.fixture
def long_attempt(run, monkeypatch):
    """An attempt whose trace takes several requests, and the ids of its spans."""
    monkeypatch.setattr(api, "MAX_REQUEST_BYTES", 30_000)
    attempt = run.add(trajectory=LONG)
    return attempt, [span.id for span in spans.trace(run.run, attempt)]


def test_a_brief_refusal_is_waited_out(laminar, run, long_attempt):
    attempt, ids = long_attempt
    laminar.fail = {2: 429, 3: 503}.get
    LaminarSink().deliver(run.run, attempt)
    assert [span.span_id for span in laminar.spans] == ids


@pytest.mark.parametrize(
    ("fault", "can_read", "n_queries"), [(503, False, 0), (403, False, 0), ("unanswered", True, 1), (504, True, 1)]
)
def test_a_partly_sent_trace_has_no_labels_and_is_finished_without_repeats(
    laminar, run, long_attempt, fault, can_read, n_queries
):
    attempt, ids = long_attempt
    laminar.sql = can_read
    laminar.fail = lambda number: fault if number >= 3 else None
    with pytest.raises(api.NotDelivered):
        LaminarSink().deliver(run.run, attempt)
    assert 0 < len(laminar.spans) < len(ids)
    assert not laminar.traces()[attempt.trace_id].metadata

    laminar.fail = lambda _: None
    LaminarSink().deliver(run.run, attempt)
    assert [span.span_id for span in laminar.spans] == ids
    assert len(laminar.queries) == n_queries
    # With no caller to note it, as when the process dies at this point.
    assert run.run.delivered(LaminarSink().destination()) == {attempt.attempt_id}
    assert not list(run.path.glob("delivered/*.partial"))


@pytest.mark.parametrize("answer", [(404, ""), (500, ""), (None, ""), (200, ""), (200, "{}"), (200, '{"data": [1]}')])
def test_a_server_that_cannot_be_read_gets_an_unanswered_request_again_and_loses_nothing(laminar, run, answer):
    attempt = run.add()
    laminar._query, laminar.fail = lambda **_: answer, {1: "unanswered"}.get
    with pytest.raises(api.NotDelivered):
        LaminarSink().deliver(run.run, attempt)
    LaminarSink().deliver(run.run, attempt)
    assert len(laminar.request_sizes) == 2


def test_a_delivery_that_the_first_release_left_half_done_is_finished_without_repeats(laminar, run):
    attempt = run.add(attempt_id="a" * 32)
    # The ids that commit ea68d7a gave this attempt's spans, in the order in which it sent them.
    ids = [
        f"00000000-0000-0000-{end}"
        for end in ("831c-0ff4839c73c4", "086c-eb016f327589", "9550-4d1cc65f6469", "4900-ac519f673fdf")
    ]
    lines = [{"format": 1, "state": "sending"}, {"format": 1, "state": "acknowledged", "spans": ids[:2]}]
    journal = run.path / "delivered" / f"{LaminarSink().destination()}.{uuid.UUID(attempt.trace_id).hex}.partial"
    journal.parent.mkdir()
    journal.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    LaminarSink().deliver(run.run, attempt)
    assert [span.span_id for span in laminar.spans] == ids[2:]

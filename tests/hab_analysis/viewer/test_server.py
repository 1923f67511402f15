import contextlib
import http.client
import itertools
import json
import signal
import socket
import subprocess

import httpx
import pytest

from hab.record.marks import read_marks
from hab_analysis.viewer.server import Viewer
from support.commands import HAB
from support.findings import READING
from support.records import RunBuilder


@pytest.fixture
def run(tmp_path):
    run = RunBuilder(tmp_path / "run")
    run.add(trajectory=READING)
    return run


@pytest.fixture(scope="module")
def client():
    with httpx.Client(trust_env=False) as client:
        yield client


def origin(url):
    return url.rsplit("/", 2)[0]


@pytest.mark.slow
def test_view_serves_on_loopback_until_interrupted(run, client):
    with subprocess.Popen([*HAB, "view", run.path, "--port", "0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            assert run.attempts[0].attempt_id in client.get(url).text
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 130


def test_trajectories_are_sent_on_demand_and_a_reload_shows_new_attempts(run, serve, client):
    url = serve(run.run)
    later = run.add("task_2", trajectory=READING)
    page = client.get(url).text
    assert (later.attempt_id in page, "a long record" in page) == (True, False)
    detail = client.get(f"{url}attempts/{later.attempt_id}")
    assert "a long record" in detail.text and detail.headers["Content-Length"] == str(len(detail.content))


def test_only_loopback_names_and_known_attempts_are_answered(run, serve, client):
    url = serve(run.run)
    for path in ("", f"attempts/{run.attempts[0].attempt_id}"):
        for host, status in (("localhost:9000", 200), ("example.org", 403), ("127.0.0.1.example.org", 403), ("", 403)):
            assert client.get(url + path, headers={"Host": host}).status_code == status
    for path in ("attempts.jsonl", "attempts/..%2Fattempts.jsonl", run.attempts[0].trajectory):
        assert client.get(url + path).status_code == 404


def test_nothing_is_read_or_marked_without_the_token(run, serve, client):
    url, other, name = serve(run.run), serve(run.run), run.attempts[0].attempt_id
    token, others_token = (each.split("/")[3] for each in (url, other))
    for start in ("", "/", f"{others_token}/", f"{token[:-1]}/", f"{token}0/", "%C3%A9/", f"?token={token}&"):
        base = f"{origin(url)}/{start}"
        replies = [client.get(base + route) for route in ("", "stamp", "overview", f"attempts/{name}")]
        replies += [client.post(f"{base}marks/{name}", headers={"Origin": origin(url)}, json={"step": 1, "note": "x"})]
        replies += [client.get(base, headers={"Host": "example.org"})]
        assert {(reply.status_code, token in reply.text, name in reply.text) for reply in replies} == {
            (403, False, False)
        }
    assert not list(run.path.glob("marks/*"))


def test_a_damaged_trajectory_is_reported_and_the_rest_still_loads(run, serve, client):
    (run.path / run.attempts[0].trajectory).write_text("{")
    detail = client.get(f"{serve(run.run)}attempts/{run.attempts[0].attempt_id}").json()
    assert "is not an ATIF trajectory" in detail["problems"][0]
    assert ["task_id", "task_1"] in detail["metadata"]


def test_a_port_that_is_taken_is_refused(run, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in command("view", run.path, "--port", taken.getsockname()[1], expect=2).err


def test_view_starts_with_a_filter_that_nothing_matches_yet(run, command, monkeypatch):
    monkeypatch.setattr(Viewer, "serve_forever", lambda _: None)
    done = command("view", run.path, "--port", "0", "--where", "verdict=fail")
    assert done.out.startswith("http://127.0.0.1:") and "No verdict matches 'fail'" in done.err


def test_only_the_viewers_own_page_may_mark_and_only_within_bounds(run, serve, client):
    url, name = serve(run.run), run.attempts[0].attempt_id
    own, note = {"Origin": origin(url)}, {"step": 2, "note": "A slip."}
    for headers, path, body, status in (
        ({}, name, note, 403),
        ({"Origin": "null"}, name, note, 403),
        ({"Origin": "http://example.org"}, name, note, 403),
        ({"Origin": "http://127.0.0.1:1"}, name, note, 403),
        ({"Origin": "http://example.org", "Host": "example.org"}, name, note, 403),
        (own, "..%2Fattempts", note, 404),
        (own, name, note | {"step": 5}, 400),
        (own, name, note | {"step": 1.5}, 400),
        (own, name, note | {"note": None}, 400),
        (own, name, [], 400),
        (own, name, note | {"note": "x" * 100_001}, 400),
    ):
        assert client.post(f"{url}marks/{path}", headers=headers, json=body).status_code == status, (headers, body)
    too_long = http.client.HTTPConnection(origin(url).removeprefix("http://"))
    too_long.request("POST", f"{httpx.URL(url).path}marks/{name}", headers=own | {"Content-Length": "2500001"})
    with contextlib.closing(too_long):
        assert too_long.getresponse().status == 413
    assert not list(run.path.glob("marks/*"))
    for before, text in itertools.pairwise(("", "One.", "\U0001fa7a" * 100_000, "\U0001fa7b" * 100_000)):
        body = json.dumps(note | {"note": text, "replaces": before, "author": "someone else"})
        assert client.post(f"{url}marks/{name}", headers=own, content=body).status_code == 200
    assert [(mark.note, mark.author) for mark in read_marks(run.run, name)] == [(text, "first reader")]


def test_a_damaged_file_beside_the_record_is_named_and_never_written_over(run, serve, client):
    name = run.add(passed=False).attempt_id
    files = [run.path / path for path in (f"labels/{name}.json", "predictions/mine.jsonl", f"marks/{name}.json")]
    for path in files:
        path.parent.mkdir()
        path.write_text("not JSON\n")
    url = serve(run.run)
    problems = " ".join(client.get(f"{url}overview").json()["problems"])
    assert all(str(path) in problems for path in files)
    assert client.get(f"{url}attempts/{name}").json()["threads"]
    refusal = client.post(f"{url}marks/{name}", headers={"Origin": origin(url)}, json={"step": 1, "note": "x"})
    assert ("is damaged" in refusal.text, files[-1].read_text()) == (True, "not JSON\n")

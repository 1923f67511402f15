"""`hab fetch` as a process: interrupted, side by side, out of disk, and its exit statuses."""

import os
import resource
import signal
import subprocess
import threading
from collections import Counter

import pytest

from support.commands import HAB, hab, install_plugin
from support.corpora import JUDGED, PLUGIN, ZIPS, declare, records
from support.corpus_host import Reply

pytestmark = pytest.mark.slow

FETCH = ["fetch", "--source", "invented"]


@pytest.fixture(autouse=True)
def _plugin(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", install_plugin(tmp_path / "site", "invented", PLUGIN)["PYTHONPATH"])


def start(**options):
    return subprocess.Popen([*HAB, *FETCH], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options)


def cached(home):
    return len(list(home.rglob("*.record")))


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_an_interrupted_fetch_resumes(serve, home, sent, status):
    midway = threading.Event()

    def stall_midway(request, reply):
        if request.number > 60:
            midway.set()
            reply.cut_at, reply.stall = 0, 1000

    host = serve(stall_midway, many="first")
    with start(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        assert midway.wait(200)
        process.send_signal(sent)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == status
    kept = cached(home)
    assert 20 < kept < len(JUDGED)
    host = serve(many="first")
    assert declare().documents(JUDGED) == records(JUDGED)
    assert sum(len(request.ranges) == 1 for request in host.requests) == len(JUDGED) - kept


def test_processes_share_a_cache_and_fetch_each_record_once(serve, home):
    host = serve(many="first", latency=0.02)
    for process in [start(), start()]:
        errors = process.communicate()[1]
        assert process.returncode == 0, errors
    asked = Counter((request.name, *request.ranges) for request in host.requests if request.name in ZIPS)
    assert sum(times == 1 for times in asked.values()) >= len(JUDGED) == cached(home)


def test_a_full_disk_is_resumable_and_corrupts_nothing(serve, home):
    serve()
    declare().judgments(), declare().topics(), declare().fetch([JUDGED[0], "NCT90000001"])
    # A limit on the size of a file fails a write half-way, as a full disk does.
    with start(
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    ) as process:
        errors = process.stderr.read()
    assert process.returncode == 1
    assert "Make room, or set HAB_HOME" in errors
    assert cached(home) == 2 and not list(home.rglob("*.part"))
    assert declare().documents(JUDGED) == records(JUDGED)


@pytest.mark.parametrize(("reply", "status"), [(Reply(503, headers={"Retry-After": "3600"}), 1), (Reply(404), 2)])
def test_an_outage_exits_1_and_a_wrong_mirror_2(serve, reply, status):
    serve(lambda request, _: reply if request.name in ZIPS else None)
    errors = hab(*FETCH, expect=status).stderr
    assert f"HTTP {reply.status}" in errors and "HAB_MIRROR" in errors
    assert "no record" not in errors

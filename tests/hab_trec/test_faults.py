"""Fetching from a host that misbehaves. The result is the right records or an error, never a wrong or absent one."""

import email.utils
import random
import socket
import time
import zipfile
from collections import Counter

import pytest

import hab
from hab.files import web as client
from hab_trec import Download
from hab_trec.remote import zips
from support.corpora import ABSENT, IDS, JUDGED, ORIGIN, ZIPS, declare, records, write_mirror, write_zip
from support.corpus_host import Reply

PAGE = Reply(200, b"<!DOCTYPE html><html><body>Down for maintenance</body></html>", {"Content-Type": "text/html"})


def flip(reply, at):
    reply.body = reply.body[:at] + bytes([reply.body[at] ^ 1]) + reply.body[at + 1 :]


def loaded(reply):
    if reply.file:
        reply.body, reply.file = reply.file.read_bytes(), None
    return reply


def corrupt(reply, chance):
    flip(loaded(reply), chance.randrange(len(reply.body)))


def cut(reply, chance):
    reply.cut_at = chance.randrange(len(loaded(reply).body))


def shorten(reply, chance):
    reply.body = loaded(reply).body[: chance.randrange(len(reply.body))]


FAULTS = {
    "corrupt": corrupt,
    "cut": cut,
    "short, with a length to match": shorten,
    "429": lambda *_: Reply(429, b"slow down", {"Retry-After": "0"}),
    "500": lambda *_: Reply(500),
    "503": lambda *_: Reply(503, PAGE.body, {"Retry-After": "soon"}),
    "web page": lambda *_: PAGE,
}


def now_and_then(fault, seed):
    """Corrupts a quarter of the replies. The choice does not depend on the order in which requests arrive."""
    seen = Counter()

    def tamper(request, reply):
        key = (request.name, *request.ranges)
        seen[key] += 1
        chance = random.Random(f"{seed}:{key}:{seen[key]}")
        return fault(reply, chance) if chance.random() < 0.25 else None

    return tamper


@pytest.mark.parametrize("many", ["multipart", "first"])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("seed", range(2))
def test_transient_faults_are_retried(serve, fault, many, seed):
    serve(now_and_then(FAULTS[fault], seed), many=many)
    source = declare()
    assert source.topics() == {"1": "A man with gout."}
    assert source.documents(source.judgments()["1"]) == records(JUDGED)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_lasting_fault_is_an_outage_and_no_trial_becomes_absent(serve, fault):
    host = serve()
    declare().fetch(IDS[:1])
    host.tamper = lambda request, reply: FAULTS[fault](loaded(reply), random.Random(request.number))
    if fault == "corrupt":
        host.tamper = lambda request, reply: setattr(
            reply, "body", random.Random(request.number).randbytes(len(loaded(reply).body))
        )
    source = declare()
    for work in (source.topics, lambda: source.documents(IDS[1:3]), lambda: source.documents([ABSENT])):
        with pytest.raises(hab.Fault, match=r"Cannot get http://127.*again later"):
            work()
    host.tamper = None
    assert source.documents(IDS[:3]) == records(IDS[:3])


@pytest.mark.parametrize("field", ["name", "crc", "size", "offset", "name length", "signature"])
def test_one_wrong_byte_in_a_directory_loses_no_trial(serve, field):
    name = f"{ZIPS[0][:-4]}/NCT9000xxxx/{IDS[6]}.xml".encode()
    shift = {"name": len(name) - 5, "crc": -30, "size": -22, "offset": -4, "name length": -18, "signature": -46}[field]
    spoiled = []

    def tamper(request, reply):
        if reply.body.startswith(b"PK\1\2") and name in reply.body and not spoiled:
            spoiled.append(flip(reply, reply.body.index(name) + shift))

    serve(tamper)
    assert declare().documents(IDS[6:8]) == records(IDS[6:8])
    assert spoiled


def test_a_host_with_no_suffix_ranges_is_never_asked_for_one(serve):
    statuses = []
    serve(lambda request, reply: statuses.append(reply.status))
    assert declare().documents(JUDGED) == records(JUDGED)
    assert set(statuses) == {206}


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_redirects_are_followed(serve, status):
    def redirect(request, reply):
        return (
            None if request.path.startswith("/moved") else Reply(status, headers={"Location": f"/moved/{request.name}"})
        )

    serve(redirect)
    assert declare().topics()
    assert declare().documents(JUDGED) == records(JUDGED)


def test_a_host_that_is_down_is_an_outage(home, monkeypatch):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HAB_MIRROR", f"http://127.0.0.1:{not_listening.getsockname()[1]}")
        monkeypatch.setattr(client, "STALL_SEC", 1)  # Some systems leave such a connection waiting.
        with pytest.raises(hab.Fault, match="Cannot get"):
            declare().documents(IDS[:1])


def test_a_redirect_loop_ends(serve):
    serve(lambda request, reply: Reply(302, headers={"Location": request.path}))
    with pytest.raises(hab.Fault, match="redirects in a loop"):
        declare().topics()


@pytest.mark.parametrize(
    ("status", "header"), [(429, lambda: "1"), (503, lambda: email.utils.formatdate(time.time() + 2, usegmt=True))]
)
def test_retry_after_pauses_every_connection(serve, status, header):
    host = serve(
        lambda request, reply: Reply(status, headers={"Retry-After": header()}) if request.number == 8 else None,
        many="first",
    )
    host.latency = 0.02
    assert declare().documents(JUDGED[:60]) == records(JUDGED[:60])
    refused = host.requests[8]
    again = next(each for each in host.requests[9:] if each.ranges == refused.ranges)
    assert again.at - refused.at >= 1
    assert host.requests[-10].at - refused.at >= 1


def test_a_pause_of_hours_is_reported_not_waited_for(serve):
    serve(lambda *_: Reply(429, headers={"Retry-After": "7200"}))
    with pytest.raises(hab.Fault, match="pause of 7200 s"):
        declare().fetch(IDS[:1])


@pytest.mark.parametrize("when", ["before the headers", "in the body"])
def test_a_stall_is_abandoned_and_tried_again(serve, monkeypatch, when):
    def stall(request, reply):
        if request.number == 6:
            reply.cut_at, reply.stall = 10, 1000
            if when == "before the headers":
                host.closing.wait(1000)

    monkeypatch.setattr(client, "STALL_SEC", 0.5)
    host = serve(stall)
    assert declare().documents(IDS[:2]) == records(IDS[:2])
    assert [request.ranges for request in host.requests].count(host.requests[6].ranges) > 1


def test_a_host_that_ignores_range_is_refused_without_taking_the_file(serve, mirror):
    with (mirror / ZIPS[0]).open("r+b") as file:
        file.truncate(500 << 20)
    host = serve(lambda request, reply: Reply(200, file=mirror / request.name))
    with pytest.raises(hab.HabError, match=r"ignores Range.*Download the zips into a folder"):
        declare().fetch(IDS[:1])
    assert host.bytes_sent < 20 << 20


def test_a_part_without_content_range_is_refused(serve):
    serve(lambda request, reply: reply.headers.clear())
    with pytest.raises(hab.HabError, match="no usable Content-Range"):
        declare().fetch(IDS[:1])


def test_a_part_from_the_wrong_place_is_never_a_record(serve, mirror):
    host = serve()
    declare().fetch(IDS[:1])
    with zipfile.ZipFile(mirror / ZIPS[0]) as archive:
        other = (mirror / ZIPS[0]).read_bytes()[archive.filelist[9].header_offset :]
    host.tamper = lambda _, reply: (
        setattr(reply, "body", other[: len(reply.body)]) if reply.body[:4] == b"PK\3\4" else None
    )
    with pytest.raises(hab.Fault, match=f"{IDS[1]} is not where"):
        declare().documents(IDS[1:2])


def test_a_repacked_zip_is_followed(serve, mirror):
    serve()
    declare().fetch(IDS[:5])
    write_mirror(mirror, step=-1)
    assert declare().documents(JUDGED) == records(JUDGED)


@pytest.mark.parametrize("moment", ["between fetches", "during a fetch"])
def test_a_zip_whose_records_changed_is_refused(serve, mirror, moment):
    host = serve(many="first")
    declare().fetch(IDS[:5])
    change_at = len(host.requests) + (0 if moment == "between fetches" else 20)
    later = write_mirror(mirror.with_name("later"), edition="second edition")
    host.folder = later if moment == "between fetches" else mirror
    host.tamper = lambda request, _: setattr(host, "folder", later) if request.number == change_at else None
    for _ in range(2):
        with pytest.raises(hab.HabError, match=r"part1.zip has changed.*delete /"):
            declare().documents(JUDGED)
    host.folder = mirror
    assert declare().documents(JUDGED) == records(JUDGED)


def test_a_missing_zip_is_an_error_not_absent_trials(serve, mirror, monkeypatch):
    (mirror / ZIPS[1]).unlink()
    host = serve()
    monkeypatch.setenv("HAB_MIRROR", host.url.replace("//", "//me:hunter2@") + "?token=hunter2")
    with pytest.raises(hab.HabError, match=r"part2.zip: HTTP 404") as caught:
        declare().documents(JUDGED)
    assert "hunter2" not in str(caught.value)
    monkeypatch.setenv("HAB_MIRROR", str(mirror))
    with pytest.raises(hab.HabError, match=f"has no {ZIPS[1]}. Download {ORIGIN}"):
        declare().documents(JUDGED)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "cut short"),
        (lambda path: path.write_bytes(b""), "not a zip"),
        (lambda path: write_zip(path, {f"{IDS[0]}.xml": b"x" * 5000}), "over the limit"),
        (lambda path: write_zip(path, {f"{IDS[0]}.xml": b"x"}, zipfile.ZIP_BZIP2), "method 12"),
    ],
)
def test_a_bad_zip_in_a_mirror_folder_is_bad_input(mirror, home, monkeypatch, spoil, message):
    monkeypatch.setenv("HAB_MIRROR", str(mirror))
    monkeypatch.setattr(zips, "MAX_RECORD_BYTES", 4000)
    spoil(mirror / ZIPS[0])
    with pytest.raises(hab.HabError, match=message):
        declare().fetch(IDS[:1])


def test_a_file_with_the_wrong_checksum_is_refused_and_not_cached(serve, mirror, home):
    serve()
    (mirror / "qrels.txt").write_text(f"1 0 {IDS[0]} 2\n")
    with pytest.raises(hab.HabError, match=r"qrels.txt has the SHA-256 checksum \w{64}, not \w{64}"):
        declare().judgments()
    assert not list(home.rglob("qrels.txt"))


def test_a_download_with_no_checksum_still_refuses_a_web_page(serve, mirror):
    serve(lambda request, reply: PAGE if request.number < 2 else None)
    assert Download(f"{ORIGIN}/qrels.txt").path().read_bytes() == (mirror / "qrels.txt").read_bytes()

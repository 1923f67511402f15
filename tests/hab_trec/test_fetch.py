"""Fetching from a host that behaves."""

import asyncio
import shutil
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab_trec import Download, TrecSource
from hab_trec.remote import ranges
from support.corpora import ABSENT, IDS, JUDGED, ORIGIN, ZIPS, declare, record, records, write_mirror, write_zip
from support.corpus_host import Reply


def test_a_selection_takes_few_requests_and_no_spare_bytes(serve, mirror):
    host = serve()
    assert declare().documents(JUDGED) == records(JUDGED)
    assert len(host.requests) <= 12
    needed = 0
    for name in ZIPS:
        with zipfile.ZipFile(mirror / name) as archive:
            needed += (mirror / name).stat().st_size - archive.start_dir
            needed += sum(
                len(m.FileHeader()) + m.compress_size for m in archive.filelist if m.filename[-15:-4] in JUDGED
            )
    assert needed < host.bytes_sent < needed + 150 * len(JUDGED)


def test_neighbours_share_one_range(serve):
    host = serve(many="whole")
    declare().fetch(IDS[:1])
    host.requests.clear()
    assert declare().documents(IDS[1:20]) == records(IDS[1:20])
    assert [len(request.ranges) for request in host.requests] == [1]


@pytest.mark.parametrize("many", ["whole", "first", "merged", "refused"])
def test_a_host_that_takes_one_range_is_asked_for_more_only_once(serve, many):
    host = serve(many=many)
    assert declare().documents(JUDGED) == records(JUDGED)
    assert sum(len(request.ranges) > 1 for request in host.requests) == 1


@pytest.mark.parametrize("failure", [Reply(500), Reply(206, b"never sent", cut_at=0)], ids=["500", "hangs up"])
def test_a_host_that_fails_on_several_ranges_is_asked_for_one(serve, failure):
    failure.headers["Content-Type"] = "multipart/byteranges"
    serve(lambda request, _: failure if len(request.ranges) > 1 else None)
    assert declare().documents(JUDGED) == records(JUDGED)


def test_a_fetch_also_gets_the_gold_that_replaces_an_absent_trial(serve, mirror, tmp_path, monkeypatch):
    qrels = tmp_path / "qrels.txt"
    qrels.write_text("".join(f"1 0 {trial} 2\n" for trial in [*IDS[:11], ABSENT]))
    host = serve()

    def opened(_registry, _name):
        zips = [f"{ORIGIN}/{each}" for each in ZIPS]
        return TrecSource(name="invented", topics=mirror / "topics.xml", qrels=qrels, trials=zips)

    monkeypatch.setattr(type(hab.registry()), "source", opened)
    suite, selection = hab.registry().suite("trial-matching"), hab.Selection(sources=("invented",))
    ids = [listing.id for listing in suite.tasks(selection)]
    suite.fetch(selection, ids)
    host.requests.clear()
    [case] = suite.cases(selection, ids)
    assert (case.metadata["missing_trials"], case.metadata["n_gold"], host.requests) == ([ABSENT], 10, [])


def test_a_host_that_limits_the_number_of_ranges(serve):
    host = serve(lambda request, reply: Reply(416) if len(request.ranges) > 10 else None)
    assert declare().documents(JUDGED) == records(JUDGED)
    assert any(len(request.ranges) > 10 for request in host.requests)


def test_at_most_eight_connections_are_used_and_reused(serve):
    host = serve(many="first", latency=0.005)
    declare().fetch(JUDGED)
    assert len(host.requests) > len(JUDGED)
    assert 1 < host.most_at_once <= 8
    assert host.connections <= 9  # The question about several ranges may cost one.


def test_a_directory_is_read_once_and_cached(serve):
    host = serve()
    declare().fetch(IDS[:1])
    host.requests.clear()
    assert declare().documents(IDS[-1:]) == records(IDS[-1:])
    assert len(host.requests) == 1


def test_a_second_reading_needs_no_host_even_for_an_absent_trial(serve, capsys):
    host = serve()
    first = declare()
    before = (first.topics(), first.judgments(), first.documents([*JUDGED, ABSENT]))
    host.requests.clear()
    second = declare()
    assert (second.topics(), second.judgments(), second.documents([*JUDGED, ABSENT])) == before
    assert before[2] == records(JUDGED)
    assert not host.requests
    assert (
        f"qrels.txt, line 135: {ABSENT} is judged but has no record in the snapshot Trials.2030"
        in capsys.readouterr().err
    )


@pytest.mark.parametrize("as_text", [str, lambda folder: folder.as_uri()])
def test_a_folder_can_be_the_mirror_and_is_not_needed_afterwards(mirror, home, monkeypatch, as_text):
    monkeypatch.setenv("HAB_MIRROR", as_text(mirror))
    assert declare().documents([*JUDGED, ABSENT]) == records(JUDGED)
    shutil.rmtree(mirror)
    assert declare().documents([*JUDGED, ABSENT]) == records(JUDGED)
    with pytest.raises(hab.HabError, match="neither a folder nor"):
        declare().fetch(IDS)


def test_with_no_mirror_the_declared_addresses_are_used(serve, monkeypatch):
    host = serve()
    monkeypatch.delenv("HAB_MIRROR")
    assert declare(origin=f"{host.url}/official").documents(IDS[:2]) == records(IDS[:2])
    assert {request.path for request in host.requests} == {f"/official/{name}" for name in ZIPS}


def test_a_proxy_is_used(serve, monkeypatch):
    proxy, host = serve(), serve()
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "")
    assert declare().documents(IDS[:2]) == records(IDS[:2])
    assert proxy.requests and not host.requests


def test_two_snapshots_do_not_share_records(serve, mirror):
    serve()
    declare().fetch(IDS[:2])
    write_mirror(mirror, edition="later")
    assert declare(origin="https://corpus.invalid/later").documents(IDS[:2]) == records(IDS[:2], "later")
    assert declare().documents(IDS[:2]) == records(IDS[:2])


@pytest.mark.parametrize("spoil", [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"a", b"b")])
def test_a_corrupt_cache_is_repaired(serve, home, spoil):
    serve()
    expected = (declare().topics(), declare().documents(IDS[:3]))
    for path in home.rglob("*"):
        if path.is_file():
            path.write_bytes(spoil(path.read_bytes()))
    assert (declare().topics(), declare().documents(IDS[:3])) == expected


@pytest.mark.parametrize("spoil", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[::-1])])
def test_fetching_repairs_any_one_file_of_the_cache(mirror, home, monkeypatch, spoil):
    def read():
        unpinned = Download("https://corpus.invalid/qrels.txt").path().read_bytes()
        return unpinned, declare().topics(), declare().judgments(), declare().documents(IDS[:3])

    monkeypatch.setenv("HAB_MIRROR", str(mirror))
    expected = read()
    for path in [path for path in home.rglob("*") if path.is_file()]:
        spoil(path)
        monkeypatch.setenv("HAB_MIRROR", str(mirror))
        declare().fetch(IDS[:3])
        if path.suffix == ".record":
            monkeypatch.setenv("HAB_MIRROR", str(home / "out of reach"))
        assert read() == expected, path


def test_a_download_cached_with_no_checksum_works_offline_and_is_guarded_from_then_on(mirror, home, monkeypatch):
    monkeypatch.setenv("HAB_MIRROR", str(mirror))
    download = Download("https://corpus.invalid/qrels.txt")
    path = download.path()
    path.with_name("qrels.txt.sha256").unlink()
    shutil.rmtree(mirror)
    assert download.path() == path
    path.write_text("changed")
    with pytest.raises(hab.HabError, match="HAB_MIRROR"):
        download.path()


def test_fetching_works_from_inside_a_coroutine(serve):
    async def read():
        return declare().documents(IDS[:2])

    serve()
    assert asyncio.run(read()) == records(IDS[:2])


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("zip64", [False, True])
def test_zips_as_tools_write_them(serve, mirror, home, monkeypatch, method, zip64):
    names = ["{}.xml", "a/b/{}.XML", "a\\{}.xml", "../../../{}.xml", "é/{}.xml"]
    members = {name.format(trial.lower()): record(trial) for name, trial in zip(names, IDS, strict=False)}
    if zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    write_zip(mirror / ZIPS[0], {**members, f"__MACOSX/._{IDS[0]}.xml": b"fork", f"old{IDS[5]}.xml": b"no"}, method)
    with zipfile.ZipFile(mirror / ZIPS[0], "a") as archive:
        archive.comment = b"PK\5\6" + b"comment " * 500
    serve()
    assert declare().documents(IDS[:6]) == records(IDS[:5])
    assert not [path for path in home.parent.rglob("*") if path.stem.upper() in IDS and path.parent.name != "trials"]


@given(st.lists(st.tuples(st.integers(0, 200_000), st.integers(1, 700_000)), max_size=150), st.booleans())
def test_a_plan_covers_each_span_once_within_its_limits(steps, many):
    spans, at = [], 0
    for gap, size in steps:
        spans.append((at + gap, at := at + gap + size))
    requests = ranges.plan(spans, multi_range=many)
    asked = [span for request in requests for span in request]
    assert all(sum(a <= start and end <= b for a, b in asked) == 1 for start, end in spans)
    assert all(sum(b - a for a, b in request) <= ranges.REQUEST_BYTES for request in requests)
    assert many or all(len(request) == 1 for request in requests)


def test_a_large_plan_reads_through_its_narrowest_gaps():
    spans = [(n * n, n * n + 100) for n in range(1000, 7000)]
    requests = ranges.plan(spans, multi_range=False)
    assert 1900 < len(requests) < 2100
    assert requests[-1] == [spans[-1]]

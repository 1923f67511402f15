"""Fetching from the registry, against a stand-in."""

import json
import shutil
from datetime import UTC, datetime

import pytest

import hab
from hab.files import web
from hab_matching.sources import ctgov_api as api
from support.matching import build, nct
from support.registry import Registry, study, write_clinic

STUDIES = [study(n, status="COMPLETED" if n % 5 == 0 else "RECRUITING") for n in range(45)]
WANTED = [nct(n) for n in range(45) if n % 3 == 0 and n % 5]
QUERY = '[ctgov]\ncondition = "asthma"\nstatus = ["Recruiting", "not yet recruiting"]\n'


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setattr(api, "INTERVAL_SEC", 0)
    monkeypatch.setattr(web, "BACKOFF_SEC", (0.001, 0.001))
    with Registry(STUDIES) as server:
        monkeypatch.setenv("HAB_MIRROR", server.url)
        yield server


@pytest.fixture
def clinic(tmp_path):
    return write_clinic(tmp_path / "clinic", settings=QUERY)


def pool(folder):
    return hab.registry().source(str(folder)).pick_pool("")


def test_a_search_is_followed_through_empty_pages_and_sends_no_note(registry, clinic):
    assert pool(clinic) == WANTED
    search = {"query.cond": "asthma", "filter.overallStatus": "NOT_YET_RECRUITING,RECRUITING", "pageSize": "1000"}
    assert [{**each, "pageToken": ""} for each in registry.requests] == [{**search, "pageToken": ""}] * 5


def test_fetched_studies_are_pinned_with_their_date_and_move_with_the_folder(registry, clinic, tmp_path):
    before = datetime.now(UTC).date().isoformat()
    first = build(tmp_path / "a", clinic)
    assert before <= first[0].metadata["registry_date"] <= datetime.now(UTC).date().isoformat()
    registry.studies, n_requests = [study(99, "Asthma")], len(registry.requests)
    second = build(tmp_path / "b", shutil.copytree(clinic, tmp_path / "elsewhere" / "clinic"))
    assert [task.sha256() for task in first] == [task.sha256() for task in second]
    assert len(registry.requests) == n_requests


def test_ids_are_requested_in_batches_and_missing_ids_are_named(registry, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(api, "IDS_PER_SEARCH", 2)
    ids = [nct(1), nct(2).lower(), nct(5), nct(77)]
    assert pool(write_clinic(tmp_path, settings=f"[ctgov]\nids = {json.dumps(ids)}")) == [nct(1), nct(2), nct(5)]
    assert len(registry.requests) == 2
    assert f"no study came for 1 id: {nct(77)}" in capsys.readouterr().err


def test_several_conditions_mean_any(registry, tmp_path):
    assert len(pool(write_clinic(tmp_path, settings='[ctgov]\ncondition = ["asthma", "gout"]'))) == 30


@pytest.mark.parametrize(("interval", "is_refused"), [(0.05, False), (0, True)])
def test_requests_are_spaced_and_wait_longer_after_a_429(registry, clinic, monkeypatch, interval, is_refused):
    registry.interval = 0.05
    registry.trouble = {2: (429, "Too Many Requests")} if is_refused else {}
    monkeypatch.setattr(api, "INTERVAL_SEC", interval)
    monkeypatch.setattr(api, "AFTER_REFUSAL_SEC", 0.05)
    assert pool(clinic) == WANTED
    assert (429 in registry.statuses) == is_refused
    assert "429, 429" not in str(registry.statuses)


@pytest.mark.parametrize("reply", [(503, ""), (200, "<html>Down for maintenance</html>"), (200, '{"studies": [{')])
def test_a_bad_reply_is_asked_for_again(registry, clinic, reply):
    registry.trouble = {3: reply}
    assert pool(clinic) == WANTED


@pytest.mark.parametrize(("forgets", "n_more"), [(False, 3), (True, 6)])
def test_an_outage_gives_no_tasks_and_the_fetch_resumes_later(registry, clinic, forgets, n_more):
    registry.trouble = dict.fromkeys(range(3, 3 + web.TRIES), (503, ""))
    with pytest.raises(hab.Fault, match="What was downloaded is saved"):
        pool(clinic)
    n_requests = len(registry.requests)
    if forgets:
        registry.tokens.clear()
    assert pool(clinic) == WANTED
    assert len(registry.requests) == n_requests + n_more


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("source.toml", QUERY.replace("asthma", "gout"), "was fetched for another .* move .*ctgov out"),
        ("ctgov/page-0002.json", '{"studies": []}', "page-0002.json is not as it was fetched on 2"),
        ("ctgov/page-0002.json", None, "page-0002.json is not as it was fetched"),
        ("ctgov/pin.json", "{", "Cannot read .*pin.json"),
    ],
)
def test_a_pin_is_never_changed_silently(registry, clinic, name, text, message):
    pool(clinic)
    (clinic / name).write_text(text) if text else (clinic / name).unlink()
    with pytest.raises(hab.HabError, match=message):
        pool(clinic)


def test_a_search_that_fails_pins_nothing(registry, clinic):
    registry.trouble = {1: (400, "Error parsing query")}
    with pytest.raises(hab.HabError, match="refuses the search: Error parsing query"):
        pool(clinic)
    with pytest.raises(hab.HabError, match="No study of the registry matches"):
        pool(write_clinic(clinic, settings=QUERY.replace("asthma", "ashtma")))
    assert pool(write_clinic(clinic, settings=QUERY)) == WANTED


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("[ctgov]", "does not say what to fetch"),
        ("[ctgov]\nstatus = 'recruting'", "Did you mean RECRUITING"),
        ("[ctgov]\nids = 'NCT12'", "'NCT12' is not a trial's id"),
        ("[ctgov]\ncondition = gout", "not valid TOML"),
        (f"{QUERY}cutoff = 5", r"Other settings go above \[ctgov\]"),
        ("cutof = 5", "Did you mean cutoff"),
        ("cutoff = 0", "a whole number from 1"),
        ("restricted = 'false'", "true or false, without quotes"),
    ],
)
def test_a_bad_setting_is_refused(tmp_path, settings, message):
    with pytest.raises(hab.HabError, match=message):
        pool(write_clinic(tmp_path, settings=settings))

"""The results and the list of attempts in Chromium: what they claim, searching them, and keeping one's place."""

import itertools
import threading
from pathlib import Path

import click
import pytest
from playwright.sync_api import expect

import hab
from hab_analysis.viewer import server
from hab_analysis.viewer.results_data import results
from hab_engine.plan import Agent, Plan
from hab_engine.run_folder import RunFolder
from support.records import RunBuilder

pytestmark = pytest.mark.slow

LONG_NAME = "clinical_trial_matching_2022_task_"


class Yearly(hab.Suite):
    name = "invented"
    report_by = ("year",)
    tasks = cases = score = None


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = RunBuilder(tmp_path_factory.mktemp("browsing") / "run")
    for number in range(130):
        for harness in ("bash-loop", "pi"):
            run.add(
                f"{LONG_NAME}{number}",
                harness=harness,
                model="anthropic/claude-haiku-4-5",
                passed=number % 10 > 0,
                error="provider" if number == 3 else None,
                trajectory=None,
                metadata={"year": 2021 + (number < 3)},
            )
    run.task("survival_1", suite="survival")
    run.add("survival_1", passed=None, reward=0.25)
    return run


@pytest.fixture
def url(run, serve, install):
    install(Yearly())
    return serve(run.run)


def test_searches_and_links_find_what_they_name(page, url):
    page.goto(url)
    search, status = page.get_by_role("searchbox"), page.get_by_role("status")
    search.fill("task 12")
    expect(page.locator(".grid tbody th")).to_have_text([f"{LONG_NAME}12"])
    search.fill("nothing")
    expect(page.get_by_text("No task matches this search.")).to_be_visible()
    page.locator("a[href*='2022'][href*='by='][href*='agent=pi']").click()
    expect(status).to_have_text("3 of 261")
    page.goto(f"{url}#/attempts")
    for query, found in (("task_7", 2), ("fail", 26), ("task 4", 2), ("pi task 10 fail", 1), ("error", 2)):
        search.fill(query)
        expect(status).to_have_text(f"{found} of 261")


def test_the_page_starts_before_its_results_are_computed(page, run, serve, monkeypatch):
    may_sum = threading.Event()
    monkeypatch.setattr(server, "results", lambda contents: may_sum.wait(60) and results(contents))
    page.goto(serve(run.run), wait_until="commit")
    expect(page.locator("main")).to_have_text("Summarising 261 attempts…")
    may_sum.set()
    expect(page.locator(".grid")).to_be_visible()


def test_a_failure_to_compute_the_results_is_shown(page, tmp_path, serve):
    run = RunBuilder(tmp_path / "run")
    run.add(passed=False, metadata={"cause_counts": ["no counts"]})
    page.goto(serve(run.run))
    expect(page.locator("main")).to_contain_text("The results cannot be computed: AttributeError")


def test_an_exact_half_is_rounded_as_in_the_terminal(page, tmp_path, serve, command):
    run = RunBuilder(tmp_path / "run")
    for harness, passes in (("bash-loop", 9), ("pi", 3)):
        for number in range(16):
            run.add(harness=harness, passed=number < passes, trajectory=None)
    page.goto(serve(run.run))
    expect(page.locator(".results .lead")).to_have_text(["56.2%", "18.8%"])
    assert all(figure in command("report", run.path).out for figure in ("56.2%", "18.8%"))


def test_back_and_the_tabs_return_to_the_same_place(page, url):
    page.goto(url)
    page.get_by_role("button", name="Effort").click()
    page.get_by_role("searchbox").fill("matching")
    page.get_by_role("button", name="Hardest").click()
    rows = page.locator(".grid tbody tr")
    for shown in range(25, 130, 25):
        expect(rows).to_have_count(shown)
        rows.last.scroll_into_view_if_needed()
    square = rows.nth(125).locator(".square").first
    square.click()
    expect(page.locator(".reader")).to_be_visible()
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(square).to_be_focused()
        expect(square).to_be_in_viewport()
        expect(page.get_by_role("searchbox")).to_have_value("matching")
        for name in ("Effort", "Hardest"):
            expect(page.get_by_role("button", name=name)).to_have_attribute("aria-pressed", "true")

    page.get_by_role("link", name="survival", exact=True).click()
    expect(page.locator("h1")).to_have_text("survival")
    page.locator("#to-attempts").click()
    expect(page.get_by_role("status")).to_have_text("1 of 261")
    page.locator("#to-results").click()
    expect(page.locator("h1")).to_have_text("survival")
    page.locator(".grid a.square").click()
    expect(page.locator(".reader")).to_be_visible()
    page.reload()
    page.locator("#to-attempts").click()
    expect(page.get_by_role("status")).to_have_text("1 of 261")

    page.goto(f"{url}#/attempts")
    page.locator(".attempts tbody tr").nth(100).evaluate("row => row.scrollIntoView()")
    page.keyboard.press("j")
    assert page.evaluate("document.activeElement.closest('tr').sectionRowIndex") in (99, 100)
    page.set_viewport_size({"width": 390, "height": 700})
    page.evaluate("scrollTo(0, 0)")
    expect(page.locator(".attempts .badge").first).to_be_in_viewport(ratio=1)


def test_an_attempt_keeps_its_list_and_a_reload_keeps_the_scroll(page, url):
    page.goto(f"{url}#/attempts?verdict=fail&q=pi")
    page.locator(".attempts tbody a").first.click()
    place = page.get_by_role("navigation", name="Attempts")
    expect(place).to_contain_text("1 of 13")
    page.keyboard.press("]")
    page.reload()
    expect(place).to_contain_text("2 of 13")

    page.goto(f"{url}#/attempts")
    row = page.locator(".attempts tbody tr").nth(100)
    row.scroll_into_view_if_needed()
    page.keyboard.press("a")
    page.reload()
    expect(row).to_be_in_viewport()


@pytest.mark.parametrize("view", ["results", "attempts"])
def test_the_row_being_read_stays_put_in_a_wide_and_growing_run(page, tmp_path, serve, view):
    run = RunBuilder(tmp_path / "run")

    def add(numbers, times):
        for number, model, _ in itertools.product(numbers, "abcde", range(times)):
            run.add(f"{LONG_NAME}{number}", model=f"anthropic/{model}", trajectory=None)

    add([10], 12)
    add(range(11, 35), 1)
    page.goto(f"{serve(run.run)}#/{view}")
    name = page.locator("tbody th a", has_text=f"{LONG_NAME}22").first
    name.evaluate("link => { link.scrollIntoView(); link.focus() }")
    before = name.bounding_box()
    assert before["height"] < 25
    add([1, 2], 1)
    expect(page.locator(".facts")).to_contain_text("190")
    expect(name).to_be_focused()
    assert name.bounding_box()["y"] == pytest.approx(before["y"], abs=2)


@pytest.mark.parametrize(
    ("arguments", "more"),
    [
        (["report"], ""),
        (["compare"], ""),
        (["compare", "--a=harness=pi", "--b=harness=bash*"], " and A's harness=pi and B's harness=bash*"),
    ],
)
def test_a_filtered_page_says_so(page, run, command, tmp_path, arguments, more):
    done = command(*arguments, run.path, "--where", "verdict=fail", "--html", tmp_path / "page.html")
    assert f"Only attempts with verdict=fail{more} are counted." in " ".join(done.out.split())
    page.goto(f"{(tmp_path / 'page.html').as_uri()}#/results")
    expect(page.locator("#notices")).to_have_text(f"Only attempts with verdict=fail{more} are counted.")
    expect(page.get_by_text("not over the whole run")).to_be_visible()


def test_a_live_run_updates_with_errors_and_retries_and_ends_as_stopped(page, tmp_path, serve):
    run = RunBuilder(tmp_path / "live")
    (run.path / "attempts.jsonl").unlink()
    plan = Plan(agents=(Agent("bash-loop", "anthropic/model-a"),), tasks=dict.fromkeys(["task_1", "task_2", "task_3"]))
    notices = page.locator("#notices")
    with RunFolder.create(run.path, plan):
        run.add("task_1")
        page.goto(f"{serve(run.run, task_id='task_2')}#/attempts")
        expect(notices).to_contain_text("live is unfinished, with 1 of 3 attempts scored. It is still running.")
        page.get_by_role("searchbox").fill("task ")
        run.add("task_2", error="provider")
        run.add("task_2", passed=False)
        expect(page.locator(".attempts .badge")).to_have_text(["error", "fail"])
        expect(notices).to_contain_text("2 of 3 attempts scored. It is still running.")
        expect(page.get_by_role("searchbox")).to_be_focused()
        expect(page.get_by_role("searchbox")).to_have_value("task ")
    expect(notices).to_contain_text("2 of 3 attempts scored. hab resume continues it.")
    page.goto(serve(run.run))
    expect(notices).to_have_text("live is unfinished, with 2 of 3 attempts scored. hab resume continues it.")


def test_open_brings_a_browser_to_the_page_with_no_token_in_its_command_line(page, run, command, monkeypatch):
    launched, serve_forever = [], server.Viewer.serve_forever

    def browse(viewer):
        threading.Thread(target=serve_forever, args=(viewer, 0.02), daemon=True).start()
        try:
            (address,) = launched
            assert viewer.token not in address
            assert Path(address.removeprefix("file://")).parent.stat().st_mode & 0o077 == 0
            page.goto(address, wait_until="commit")
            page.get_by_role("link", name="Attempts").click()
            page.reload()
            page.locator(".attempts tbody a").first.click()
            expect(page.locator("main")).to_contain_text("NCT90000001")
            assert page.url.startswith(viewer.url) and page.context.cookies() == []
            page.goto("about:blank")
        finally:
            viewer.shutdown()

    monkeypatch.setattr(click, "launch", launched.append)
    monkeypatch.setattr(server.Viewer, "serve_forever", browse)
    command("view", run.path, "--port", "0", "--open")
    assert not Path(launched[0].removeprefix("file://")).exists()

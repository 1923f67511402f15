"""The viewer in Chromium. Any error in its console, or any request to elsewhere, fails the test."""

import pytest
from playwright.sync_api import expect

import hab
import hab_analysis.viewer.page
from support.findings import CRITERIA, READING, Explaining
from support.records import RunBuilder, conversation

pytestmark = pytest.mark.slow

HOSTILE = (
    '</script><script>window.ran=1</script><!--<script><img src=x onerror="window.ran=1">'
    '<svg onload="window.ran=1"></pre></style><a href="javascript:window.ran=1">$data ${x}\u2028'
)


@pytest.fixture
def run(tmp_path, install):
    install(Explaining())
    run = RunBuilder(tmp_path / "run")
    run.add("task_1", passed=False, trajectory=READING)
    run.add("task_2", answer=b"right")
    run.add("task_1", harness="pi", answer=b"right", usage=hab.Usage(5, 5, 0, None))
    run.add("task_2", harness="pi", error="provider", trajectory=None, answer=None)
    run.task("survival_1", suite="survival")
    run.add("survival_1", passed=None, reward=0.25)
    return run


def test_one_click_leads_from_the_results_to_a_miss_and_its_evidence(page, run, write):
    page.goto(write(run))
    expect(page.locator(".results tbody tr").last).to_contain_text("50.0%-1.3% to 98.7%")
    expect(page.locator(".scatter circle")).to_have_count(1)
    expect(page.get_by_text("price unknown")).to_be_visible()
    expect(page.locator(".stack a")).to_have_attribute("title", "bash-loop model-a: 2 misses, never opened")
    page.locator(".grid a[data-verdict=fail]").click()
    page.locator("summary", has_text="NCT90000002").click()

    def shows_the_miss():
        expect(page.locator("#step-2 mark")).to_have_text(CRITERIA.rstrip("."))
        expect(page.locator("#step-2 mark")).to_be_in_viewport()
        expect(page.locator(".finding[open] .text")).to_have_text(["A 58-year-old woman.", CRITERIA])

    shows_the_miss()
    page.reload()
    shows_the_miss()
    page.go_back()
    page.get_by_role("link", name="survival", exact=True).click()
    expect(page.locator(".results thead")).to_contain_text("Mean reward")
    expect(page.locator(".grid .square")).to_have_text("0.250")


def test_steps_fold_search_and_filter_when_served(page, run, serve):
    page.goto(f"{serve(run.run)}#/attempt/{run.attempts[0].attempt_id[:8]}?step=2")
    second, shown = page.locator("#step-2"), page.locator(".step:visible")
    expect(second).to_be_focused()
    expect(second).not_to_contain_text("line 200")
    ending = "pre => getComputedStyle(pre, '::after').content"
    assert "…" in second.locator(".output pre").evaluate(ending)
    second.get_by_role("button", name="Show all").click()
    expect(second).to_contain_text("line 200")
    assert "…" not in second.locator(".output pre").evaluate(ending)
    second.get_by_role("button", name="Fold").click()
    page.get_by_role("searchbox").fill("LINE 250 of")
    expect(shown).to_have_count(1)
    expect(page.locator("mark")).to_have_text("line 250 of")
    page.get_by_role("searchbox").fill("(.*")
    expect(page.get_by_role("status")).to_have_text("0 of 4 steps")
    page.get_by_role("searchbox").fill("")
    page.get_by_role("button", name="Reasoning").click()
    expect(page.locator(".reasoning:visible")).to_have_count(0)
    page.locator(".toolbar").get_by_role("button", name="Misses").click()
    expect(shown).to_have_id("step-2")


def test_the_keyboard_is_enough(page, run, write):
    page.goto(write(run))

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    expect(page.locator(".grid")).to_be_visible()
    press("j", "ArrowRight", "ArrowRight", "Enter")
    expect(page.locator("h1")).to_have_text("task_1 fail")
    press("j", "j", "j")
    expect(page.locator("#step-1")).to_be_focused()
    press("m", "o")
    expect(page.locator("#step-2")).to_contain_text("line 100")
    press("[")  # The grid has the better agent first.
    expect(page.locator("h1")).to_have_text("task_1 pass")
    press("a")
    expect(page.locator(".attempts tbody tr")).to_have_count(5)
    press("/", *"provider")
    expect(page.locator(".attempts tbody tr")).to_have_count(1)
    press("Escape", "j", "Enter")
    expect(page.locator(".warning")).to_have_text("provider: An invented provider fault.")
    press("?")
    expect(page.get_by_role("dialog")).to_be_visible()


def test_the_page_follows_the_theme_and_fits_a_phone(page, run, write):
    def is_dark():
        return page.evaluate("parseInt(getComputedStyle(document.body).backgroundColor.slice(4))") < 50

    url = write(run)
    page.set_viewport_size({"width": 360, "height": 700})
    for view, part in (
        ("results", ".grid"),
        ("attempts", ".attempts"),
        (f"attempt/{run.attempts[0].attempt_id}", ".reader"),
    ):
        page.goto(f"{url}#/{view}")
        expect(page.locator(part)).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.keyboard.press("t")
    assert not is_dark()


@pytest.mark.parametrize("is_served", [False, True])
def test_html_and_script_in_a_record_stay_text(page, tmp_path, install, write, serve, is_served):
    install(Explaining(HOSTILE))
    run = RunBuilder(tmp_path / "run")
    run.task("task", metadata={"credit": HOSTILE})
    run.add(
        "task",
        attempt_id=HOSTILE,
        passed=False,
        harness=HOSTILE,
        stop_reason=HOSTILE,
        trajectory=conversation((HOSTILE, HOSTILE), instruction=HOSTILE, closing=HOSTILE, reasoning=HOSTILE),
        answer=HOSTILE.encode(),
        metrics={HOSTILE: 1},
        metadata={HOSTILE: HOSTILE, "nan": float("nan"), "causes": [HOSTILE], "cause_counts": {HOSTILE: 1}},
    )

    def shows_as_text(selector):
        expect(page.locator(selector).first).to_contain_text(HOSTILE)
        assert (
            page.evaluate("[window.ran, document.querySelector('main :is(img, script), [href^=java]')]") == [None] * 2
        )

    page.goto(serve(run.run) if is_served else write(run))
    for selector in (".results .agent", ".notes", ".cause", "#credits"):
        shows_as_text(selector)
    page.locator("a.square").click()
    page.locator(".seen").click()
    for selector in (".reasoning", ".call", ".output", ".message", ".about"):
        shows_as_text(selector)
    for tab in ("Answer", "Details"):
        page.get_by_role("button", name=tab).click()
        shows_as_text(".panel")


def test_the_policy_stops_a_script_that_is_inserted_into_the_page(browser, run, write, tmp_path):
    url, file = write(run), tmp_path / "report.html"
    file.write_text(file.read_text().replace("<body>", "<body><script>window.ran=1</script>"))
    with browser.new_page() as page:
        page.goto(url)
        expect(page.locator(".grid")).to_be_visible()
        assert page.evaluate("window.ran") is None


def test_a_full_page_keeps_failures_and_points_to_the_server(page, run, tmp_path, command, monkeypatch):
    large = conversation(("cat", "x" * 200_000))
    passed, failed = (run.add("task_3", passed=verdict, trajectory=large) for verdict in (True, False))
    monkeypatch.setattr(hab_analysis.viewer.page, "MAX_EMBEDDED_BYTES", 300_000)
    file = tmp_path / "report.html"
    assert "lacks the steps of 1 attempt." in command("report", run.path, "--html", file).err
    page.goto(f"{file.as_uri()}#/attempt/{failed.attempt_id}")
    expect(page.get_by_role("button", name="Show all 200,000 characters")).to_be_visible()
    page.goto(f"{file.as_uri()}#/attempt/{passed.attempt_id}")
    expect(page.locator(".warning")).to_contain_text("hab view")

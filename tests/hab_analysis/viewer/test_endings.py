"""In Chromium: how attempts ended, the bounds of a pass rate, and rows that differ only in their address."""

import pytest
from playwright.sync_api import expect

from support.records import RunBuilder
from support.studied import branch_of

pytestmark = pytest.mark.slow


def test_results_and_compare_show_endings_and_bounds_for_each_address(page, tmp_path, write):
    run = RunBuilder(tmp_path / "run")
    run.add(metadata={"model_address": "a1"})
    run.add(passed=False, stop_reason="exit_status", metadata={"model_address": "a2"})
    run.add(metadata={"model_address": "a2"})
    run.add(error="filtered", metadata={"model_address": "a2"})
    page.goto(write(run))
    expect(page.locator("table.results tbody tr").nth(1)).to_contain_text("model_address=a250.0%33.3% to 66.7%")
    expect(page.locator("table.endings thead th")).to_have_text(
        ["Agent", "Completed", "Exit status", "Error: filtered"]
    )
    expect(page.locator("table.endings td")).to_have_text(["1", "0", "0", "1", "1", "1"])
    page.get_by_role("link", name="Compare").click()
    expect(page.locator(".versus")).to_contain_text("Bounds: 33.3% to 66.7%")


def test_an_endings_count_leads_to_those_attempts_alone(page, tmp_path, write):
    run = RunBuilder(tmp_path / "run")
    judged = run.add(metadata={"judge": "openai/judge-a"})
    stopped = run.add("task_2", passed=False, stop_reason="timeout")
    run.add("task_2", stop_reason="timeout", metadata=branch_of(stopped, 2))
    errors = [run.add("task_3", error=kind) for kind in ("judge", "timeout")]
    page.goto(write(run))
    expect(links := page.locator(".endings a")).to_have_text(["1"] * 4)
    for href, attempt in zip(
        links.evaluate_all("all => all.map(a => a.href)"), [judged, stopped, *errors], strict=True
    ):
        page.goto(href)
        expect(page.locator(".attempts code")).to_have_text([attempt.attempt_id[:8]])

"""In Chromium: the address decides where a view opens and which list the keys follow, and every table fits a phone."""

import re

import pytest
from playwright.sync_api import expect

from hab.record.marks import Mark, store_mark
from support.records import RunBuilder, conversation

pytestmark = pytest.mark.slow

NAME = "clinical_trial_matching_2022_task_"


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Eight agents on 30 tasks. The later a task, the more of them fail it. The first attempt has 30 steps."""
    run = RunBuilder(tmp_path_factory.mktemp("places") / "run")
    run.add(f"{NAME}0", trajectory=conversation(*((f"cat {n}", f"record {n}.\n" * 6) for n in range(1, 30))))
    for number in range(30):
        for at, model in enumerate("abcdefgh"):
            run.add(f"{NAME}{number}", model=f"anthropic/model-{model}", passed=number < 29 - 3 * at, trajectory=None)
    return run


def test_a_link_opens_at_one_spot_and_only_a_return_restores_the_scroll(page, wide, serve):
    url, attempt = serve(wide.run), wide.attempts[0]
    store_mark(wide.run, attempt.attempt_id, Mark(20, "Here.", "Ann", "2026-01-01"))
    step = page.locator("#step-20")

    def read_elsewhere():
        expect(step).to_be_in_viewport()
        page.evaluate("scrollTo(0, 0)")
        expect(step).not_to_be_in_viewport()

    page.goto(f"{url}#/marks")
    for _ in range(2):
        page.locator(".attempts tbody a").click()
        read_elsewhere()
        page.go_back()
    page.go_forward()
    for _ in range(2):
        expect(page.locator(".reader")).to_be_visible()
        expect(page.locator("h1")).to_be_in_viewport()
        page.reload()
    for _ in range(2):  # The second time, the reader is already there.
        page.goto(f"{url}#/attempt/{attempt.attempt_id}?step=20")
        read_elsewhere()


def test_a_search_that_follows_a_key_outlasts_a_reload_and_the_next_attempt(page, wide, serve):
    page.goto(f"{serve(wide.run)}#/attempt/{wide.attempts[0].attempt_id}?step=3")
    expect(page.locator("#step-3")).to_be_focused()
    page.keyboard.press("j")
    page.get_by_role("searchbox").fill("record 25.")
    expect(page).to_have_url(re.compile("q=record"))
    page.reload()
    expect(page.get_by_role("searchbox")).to_have_value("record 25.")
    expect(page.locator("mark").first).to_be_visible()
    page.get_by_role("searchbox").fill("record 26.")
    for key in ("Escape", "]"):
        page.keyboard.press(key)
    expect(page.get_by_role("navigation", name="Attempts")).to_contain_text("2 of 241")
    page.keyboard.press("[")
    expect(page.locator("mark").first).to_have_text("record 26.")


def test_the_grid_keeps_its_names_in_view_and_its_order_for_the_keys(page, wide, serve):
    page.goto(serve(wide.run))
    box, names = page.locator(".tall"), page.locator(".grid tbody th")
    for width in (390, 900):
        page.set_viewport_size({"width": width, "height": 720})
        box.evaluate("box => box.scrollIntoView()")
        names.nth(20).evaluate("name => name.closest('.tall').scrollTo(9999, name.parentNode.offsetTop - 200)")
        assert box.evaluate("box => box.scrollLeft > 100 && box.scrollTop > 100")
        for part in (names.nth(20), page.locator(".grid thead th").last):
            expect(part).to_be_in_viewport(ratio=0.99)
    page.get_by_role("button", name="Hardest").click()
    expect(names.first).to_have_text(f"{NAME}29")
    assert box.evaluate("box => box.scrollTop") == 0

    page.locator(".grid tbody tr").first.locator(".square").last.click()
    expect(page.get_by_role("navigation", name="Attempts")).to_contain_text("8 of 241")
    page.keyboard.press("]")
    expect(page.locator("h1")).to_contain_text(f"{NAME}26")
    page.keyboard.press("r")
    expect(page.locator(".grid tbody tr").nth(1).locator(".square").first).to_be_focused()

    # The row that an address names is drawn, however far down it is.
    page.goto(f"{page.url.partition('#')[0]}#/attempts?at={wide.attempts[-1].attempt_id[:8]}")
    expect(page.locator(".attempts tbody a").last).to_be_focused()
    expect(page.locator(".attempts tbody a").last).to_be_in_viewport()
    page.get_by_label("verdict").evaluate("menu => { menu.value = 'fail'; menu.dispatchEvent(new Event('change')) }")
    expect(page.locator(".attempts tbody a").first).to_be_in_viewport()


def test_the_keys_stay_in_the_list_that_the_reader_came_from_even_in_a_new_tab(page, studied, serve):
    for at, (attempt, step) in enumerate(((studied.fail, 1), (studied.right, 2), (studied.fail, 3), (studied.fail, 3))):
        store_mark(studied.run, attempt.attempt_id, Mark(step, f"Odd {at}" if at else "Fine", "Ann", f"2026-01-0{at}"))
    for task in ("task_3", "task_4"):
        for harness in ("bash-loop", "pi"):
            studied.builder.add(task, harness=harness, passed=(harness == "pi") == (task == "task_4"))
    url, other = serve(studied.run), page.context.new_page()
    for address, size in (
        ("detectors", 2),
        ("marks?q=odd", 3),
        ("compare?a=bash-loop+model-a&b=pi+model-a&flips=B+better", 2),
        ("attempts?agent=bash-loop+model-a&verdict=pass", 2),
    ):
        tab = address.partition("?")[0]
        page.bring_to_front()
        page.goto(f"{url}#/{address}")
        expect(page.locator(f"#to-{tab}")).to_have_attribute("aria-current", "page")
        links = page.locator("tbody th a")
        expect(links).to_have_count(size)
        first, *rest = links.evaluate_all("links => links.map((link) => link.href)")
        other.bring_to_front()
        other.goto(first.replace("#", f"?{tab}#"))  # It loads afresh, and knows nothing but the address.
        arrows = other.get_by_role("navigation", name="Attempts")
        for number, href in enumerate(rest, 1):
            expect(arrows).to_have_text(f"←{number} of {size}→")
            expect(arrows.get_by_label("Next attempt")).to_have_js_property("hash", href[href.index("#") :])
            other.keyboard.press("j")
            other.keyboard.press("]")
        expect(arrows).to_have_text(f"←{size} of {size}→")
        other.locator(f"#to-{tab}").click()
        expect(other.locator("tbody th a")).to_have_count(size)
        expect(other.locator("tbody th a").last).to_be_focused()


#: What cannot be read without scrolling sideways, or has lost its column's title. Only the grid of tasks may scroll.
UNREADABLE = """() => {
  const problems = document.documentElement.scrollWidth > innerWidth ? ["the page is too wide"] : [];
  for (const table of document.querySelectorAll("table:not(.grid)")) {
    const axes = [...table.querySelectorAll(".interval")].map((plot) => plot.offsetWidth);
    if (new Set(axes).size > 1) problems.push(`its plots have different axes: ${axes}`);
    const titles = [...table.querySelectorAll("thead th:not(.plot)")].map((head) => head.textContent);
    for (const cell of table.querySelectorAll("tbody :is(th, td)")) {
      if (!cell.textContent || cell.matches(".plot") || !table.checkVisibility()) continue;
      const { left, right, width } = cell.getBoundingClientRect();
      const isCut = !width || left < 0 || right > innerWidth || cell.scrollWidth > width + 1;
      const title = getComputedStyle(cell, "::before").content.slice(1, -1);
      const isUntitled = cell.matches("td:not(:has(> .squares))") && !titles.includes(title);
      if (isCut || isUntitled) problems.push(`${isCut ? "cut" : "untitled"}: ${cell.textContent}`);
    }
  }
  return problems;
}"""
#: Press each button that changes a table, and give what then cannot be read.
UNREADABLE_IN_ANY_CHOICE = f"""async () => {{
  const look = {UNREADABLE};
  const problems = look();
  for (const button of document.querySelectorAll(".card:has(table) .switcher button")) {{
    button.click();
    await null;
    problems.push(...look());
  }}
  return problems;
}}"""


def test_every_table_of_every_view_can_be_read_on_a_phone(page, studied, serve):
    store_mark(studied.run, studied.fail.attempt_id, Mark(3, "It cuts the record. " * 9, "Ann", "2026-01-01"))
    studied.builder.add(f"{NAME}1", error="provider", model="anthropic/claude-sonnet-4-5-20250929")
    url, seen, waiting = serve(studied.run), set(), ["#/results"]
    page.set_viewport_size({"width": 390, "height": 700})
    for address in waiting:
        if (view := re.split("[/?]", address)[1]) in seen:
            continue
        seen.add(view)
        page.evaluate("document.querySelector('h1')?.remove()")
        page.goto(url + address)
        expect(page.locator("h1")).to_be_visible()
        assert page.evaluate(UNREADABLE_IN_ANY_CHOICE) == [], view
        waiting += page.locator("a[href^='#/']:visible").evaluate_all("links => links.map((link) => link.hash)")
    views = re.search(r"const VIEWS = \{(.*?)\}", page.content(), re.DOTALL)[1]
    assert seen == set(re.findall(r"(\w+):", views))

    page.goto(f"{url}#/results")
    for tab, title in (("Overview", "Scored"), ("Metrics", "recall"), ("Effort", "Steps")):
        page.get_by_role("button", name=tab).click()
        cell = page.locator(f".results td[data-title='{title}']").first
        cell.evaluate("cell => scrollBy(0, cell.getBoundingClientRect().top - 200)")
        expect(cell).to_be_in_viewport(ratio=1)

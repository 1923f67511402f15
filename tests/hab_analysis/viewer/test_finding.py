"""Finding things in a large attempt, in Chromium: the names of its calls, a search's matches, and what is drawn."""

import json
import re

import pytest
from playwright.sync_api import expect

import hab
from support.findings import Explaining
from support.records import RunBuilder, conversation
from support.trial_calls import NOTE, a_call_for_each, a_step_for_each, record, title, trial_id

pytestmark = pytest.mark.slow

WRAPPED = "allergy to drug 7 or to any of its ingredients"
#: Counts the elements that the page makes.
COUNTING = """{
  window.nMade = 0;
  const make = document.createElement.bind(document);
  document.createElement = (tag) => (window.nMade++, make(tag));
}"""


class Quoting(Explaining):
    def explain(self, task, submission, trajectory):
        return [hab.Finding(item=trial_id(7), cause="read_and_rejected", step=7, evidence=WRAPPED)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = RunBuilder(tmp_path_factory.mktemp("finding") / "run")
    text = record(7)
    numbered = "".join(f"7.xml-{n}-{line}" for n, line in enumerate(text.splitlines(keepends=True)))
    for task, trajectory in {
        "calls": a_call_for_each(f"{NOTE}\n{record(n)}" for n in range(1, 61)),
        "forms": conversation(("cat", text), ("grep -Hn", numbered), (json.dumps({"text": text}), "x " * 2500)),
        "long": a_step_for_each(record(n, 30) for n in range(1, 500)),
    }.items():
        run.add(task, passed=False, trajectory=trajectory)
    return run


@pytest.fixture
def read(page, run, serve, install):
    install(Quoting())
    url = serve(run.run)

    def read(task, parameters=""):
        [attempt] = (each for each in run.attempts if each.task_id == task)
        page.goto(f"{url}#/attempt/{attempt.attempt_id}{parameters}")
        expect(page.locator(".reader")).to_be_visible()
        return page.get_by_role("searchbox"), page.get_by_role("status")

    return read


def test_each_call_is_named_as_in_the_terminal_and_a_match_says_which_call_it_is_in(page, run, read, command):
    search, status = read("calls")
    names = [f"{trial_id(n)} {title(n)}" for n in range(1, 61)]
    expect(page.locator(".tree .name")).to_have_text(names)
    expect(page.locator(".tree .reply")).to_have_text(["No."] * 6 + ["Yes."] + ["No."] * 53)
    assert f"(step 7): {names[6]} -> Yes." in command("show", run.path, "calls").out

    page.set_viewport_size({"width": 390, "height": 700})
    search.fill("allergy to drug 7 ")
    page.get_by_role("button", name="Next match").click()
    card = page.locator(".step:visible")
    for part in (card.get_by_text("input of step 7"), card.get_by_text(names[6]), card.get_by_text("Yes."), status):
        expect(part).to_be_in_viewport()
    expect(card.locator("pre")).to_contain_text(re.compile(r"Known allergy to drug 7 or.*\s+ingredients"))
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    card.get_by_text("input of step 7").click()
    for _ in range(2):
        expect(page.locator("#step-7")).to_be_focused()
        expect(status).to_have_text("1 match in 1 of 60 steps")
        page.reload()


def test_a_phrase_matches_across_wrapped_lines_as_in_the_terminal(page, run, read, command):
    search, status = read("forms")
    for query, found in {
        WRAPPED: "3 matches in 3 of 4 steps",
        "its&#xD;      ingredients": "3 matches in 3 of 4 steps",
        r"ITS&#xD;\r\n  ingredients": "3 matches in 3 of 4 steps",
        'a "severe" illness with platelets < 50 and age ≥ 80': "3 matches in 3 of 4 steps",
        "x x": "1,250 matches in 1 of 4 steps",
        "bash(": "3 matches in 3 of 4 steps",
        "any ingredients": "0 of 4 steps",
    }.items():
        search.fill(query)
        expect(status).to_have_text(found)
        assert command("show", run.path, "forms", "--search", query).out.endswith(f"{found}\n")

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("(text) => navigator.clipboard.writeText(text)", "any of\r\nits&#xD;\r\n     ingredients\n")
    search.clear()
    search.press("ControlOrMeta+v")
    expect(status).to_have_text("3 matches in 3 of 4 steps")


def test_evidence_is_found_across_wrapped_lines_and_keeps_the_search(page, read):
    search, _ = read("calls", "?q=drug+12")
    page.keyboard.press("m")
    for _ in range(2):
        expect(page.locator("mark:visible").first).to_have_text(re.compile(r"^allergy.*\s+ingredients$"))
        expect(page.locator("mark:visible").first).to_be_in_viewport()
        expect(search).to_have_value("drug 12")
        page.reload()


def test_no_key_draws_more_than_a_few_of_500_steps_and_every_match_can_be_reached(page, read):
    page.add_init_script(COUNTING)
    _, status = read("long")
    current = page.locator("mark.current")

    def n_made():
        """Since the last call, and with what a frame has brought into view."""
        page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        return page.evaluate("[window.nMade, window.nMade = 0][0]")

    assert n_made() < 1200  # An empty element for each step, and the first screens.
    for key in ("j", "/", *"exclusion", "Enter", "Escape", "N", "N", "e", "e"):
        page.keyboard.press(key)
        assert n_made() < 1200, key
    expect(status).to_have_text("15,468 of 15,469 matches in 499 of 500 steps")
    for _ in range(2):
        expect(page.locator("#step-499 mark.current")).to_be_in_viewport()
        expect(page.locator(".where")).to_have_text("Step 499")
        page.reload()

    read("forms", "?q=x&open=all&match=2400")
    expect(status).to_contain_text("2,400 of 2,5")
    expect(current).to_be_in_viewport()


def test_steps_are_drawn_as_they_are_scrolled_to_and_the_reader_stays_in_place(page, read):
    read("long", "?step=300")
    page.keyboard.press("w")
    page.keyboard.type("Not saved yet")
    page.locator("#step-200").evaluate("step => step.scrollIntoView()")
    expect(page.locator("#step-197")).to_contain_text("cat 197.xml")
    expect(page.locator("#step-200")).to_be_in_viewport()
    page.get_by_role("searchbox").fill("exclusion")
    expect(page.locator("#step-200 mark").first).to_be_in_viewport()
    expect(page.locator("#step-300 textarea")).to_have_value("Not saved yet")
    page.locator("#step-300 textarea").evaluate("box => { box.value = ''; box.dispatchEvent(new Event('input')) }")
    top = page.locator("#step-200").bounding_box()["y"]
    page.reload()
    expect(page.locator("#step-200")).to_be_in_viewport()
    assert page.locator("#step-200").bounding_box()["y"] == pytest.approx(top, abs=2)

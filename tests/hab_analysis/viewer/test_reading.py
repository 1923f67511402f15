"""Reading one attempt in Chromium: its conversations, images and damage, searching it, and keeping one's place."""

import re

import pytest
from playwright.sync_api import expect

import hab
from support.findings import CRITERIA, Citing, derived, fan_out, masking, picture
from support.records import RunBuilder, conversation

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path, install):
    install(Citing())
    return RunBuilder(tmp_path / "run")


@pytest.fixture
def read(page, run, serve):
    """Record an attempt, and open it."""
    url = serve(run.run)

    def read(trajectory, **fields):
        attempt = run.add(trajectory=trajectory, **{"passed": False} | fields)
        page.goto(f"{url}?{attempt.attempt_id}#/attempt/{attempt.attempt_id}")
        expect(page.locator(".reader")).to_be_visible()
        return attempt

    return read


def test_a_rewritten_history_is_one_thread_and_a_miss_lands_on_the_result_before_its_step(page, read):
    read(derived(masking()))
    expect(page.locator(".step h3")).to_have_text(["system", "user", "Step 1", "Step 2", "Step 3", "Step 4"])
    expect(page.locator(".tree")).to_have_count(0)
    expect(page.locator(".rewrite").first).to_contain_text("dropped. These items were new:result of step 1[masked]")
    page.locator("#step-3 .seen").click()
    expect(page.locator("#step-2 mark")).to_have_text(CRITERIA.rstrip("."))
    expect(page.locator("#step-2 mark")).to_be_in_viewport()
    page.locator("#step-4 summary").click()
    for _ in range(2):
        expect(page.locator("#step-4 .history .output pre")).to_have_text(["[masked]", "[masked]", "record 3"])
        page.reload()


def test_independent_calls_are_browsed_as_a_tree(page, read):
    read(derived([*masking(2), *fan_out()]))
    steps = page.locator(".step[id]:visible h3")
    expect(steps).to_have_text(["Step 1", "Step 2"])
    page.locator(".tree summary", has_text="220 conversations1 with a missIs the patient eligible?").click()
    page.locator(".tree a", has_text="Trial 40: children").click()
    page.reload()
    expect(steps).to_have_text(["Step 42"])
    page.keyboard.press("m")
    expect(steps).to_have_text(["Step 152"])
    expect(page.locator(".prompt mark")).to_be_in_viewport()
    expect(page.locator(".tree [aria-current]")).to_contain_text("step 152miss")
    page.keyboard.press("j")
    expect(steps).to_have_text(["Step 153"])
    page.get_by_role("searchbox").fill("No 7.")
    expect(steps).to_have_text(["Step 9"])


def test_groups_whose_system_prompts_begin_alike_are_distinguished(page, read):
    systems = [hab.Message("system", "You match patients to trials. " * 10 + job) for job in ("Screen.", "Judge.")]
    read(derived([([system, asked], reply) for system in systems for (_, asked), reply in fan_out(5)]))
    expect(page.locator(".tree summary .hint")).to_have_text(["... Screen.", "... Judge."])


@pytest.mark.parametrize("is_served", [False, True])
def test_an_image_in_a_result_is_shown(page, run, write, serve, is_served):
    attempt = run.add(trajectory=picture())
    page.goto(f"{serve(run.run) if is_served else write(run)}#/attempt/{attempt.attempt_id}")
    expect(page.locator("#step-1 .output img")).to_have_js_property("naturalWidth", 40)


def test_the_page_reports_faults_limits_and_damaged_files(page, run, read, command):
    damaged = read(conversation(("head -c 200 \u202e/bin/ls", "\x1b[2Jone\rtwo\r\nth\u2060ree\U000e0041")))
    expect(page.locator(".control")).to_have_text(["U+202E", "ESC", "CR", "U+2060", "U+E0041"])
    assert r"th\u2060ree\U000e0041" in command("show", run.path).out
    for name in ("U+202E", "ESC", "CR"):
        page.get_by_role("searchbox").fill(name)
        expect(page.locator("mark .control")).to_have_text(name)
    page.get_by_role("searchbox").fill("")
    assert not set(page.locator("main").inner_text()) & set("\u202e\x1b")
    expect(page.locator(".call .label")).to_have_text("bash(command)")

    (run.path / damaged.trajectory).write_text("{")
    page.reload()
    expect(page.locator(".warning")).to_contain_text("The trajectory cannot be read.")
    expect(page.locator(".answer")).to_have_text(["NCT90000001", "An invented illness."])
    (run.path / damaged.answer).unlink()
    page.reload()
    expect(page.locator(".panel")).to_contain_text("An answer was stored, but it cannot be read.")

    cut_off = derived(masking()[:1])
    read(cut_off, stop_reason="time_limit")
    expect(page.locator(".warning")).to_contain_text("Stopped early: time limit.")
    expect(page.locator("#step-1 .note")).to_contain_text("cut off: time limit")
    expect(page.locator("#step-1 header")).to_have_text("Step 1")
    read(cut_off, status="cancelled", error="interrupted", metadata={"agent_time_sec": None})
    expect(page.locator(".facts")).to_contain_text("3.0s with set-up")
    expect(page.locator("#step-1 .note")).to_contain_text("cut off: interrupted")


def test_a_search_counts_every_match_and_goes_from_one_to_the_next(page, read):
    output = "\n".join(f"line {n}{' needle' * (n % 10 == 9)}" for n in range(1000))
    read(conversation(("cat a", output), ("cat b", output)))
    search, status, current = page.get_by_role("searchbox"), page.get_by_role("status"), page.locator("mark.current")
    search.fill("needle")
    expect(page.locator("mark")).to_have_count(16)
    expect(page.locator(".fold")).to_contain_text(["with 92 more matches"] * 2)
    for key in ("Enter", "Enter", "Shift+Enter", "Shift+Enter"):
        search.press(key)
    expect(status).to_have_text("200 of 200 matches in 2 of 3 steps")
    expect(current).to_be_in_viewport()
    page.locator("#step-2").get_by_role("button", name="Show all").click()
    expect(page.locator("#step-2")).to_contain_text("line 998")
    expect(page.locator("#step-2 mark")).to_have_count(100)
    expect(current).to_be_in_viewport()
    search.fill("BASH")
    expect(page.locator(".label mark")).to_have_count(2)


def test_the_reader_keeps_their_place(page, read):
    read(conversation(*((f"cat {n}", f"record {n}.\n" * 20) for n in range(1, 41))))
    page.locator("#step-20").evaluate("step => step.scrollIntoView()")
    page.keyboard.press("j")
    expect(page.locator("#step-19:focus, #step-20:focus")).to_be_in_viewport()
    search = page.get_by_role("searchbox")
    search.fill("record 30.")
    search.fill("")
    expect(page.locator("#step-30")).to_be_in_viewport()
    search.fill("nowhere")
    search.fill("")
    expect(page.locator("#step-30")).to_be_in_viewport()
    page.keyboard.press("Escape")
    for key in "jee":
        page.keyboard.press(key)
        expect(page.locator(".step:focus")).to_be_in_viewport()
    search.fill("cat")
    search.press("Enter")
    expect(page.get_by_role("status")).to_contain_text(re.compile(r"^(2[5-9]|3[0-2]) of 40 matches"))

    search.fill("record 3")
    page.get_by_role("button", name="Commands").click()
    page.get_by_role("button", name="Details").click()
    page.locator("#step-31").get_by_role("button", name="Show all").click()
    page.get_by_role("link", name="Step 32").click()
    for _ in range(2):
        expect(page.locator("#step-32")).to_be_focused()
        expect(search).to_have_value("record 3")
        expect(page.locator("#step-31 .output")).to_have_class(re.compile("open"))
        expect(page.locator(".call:visible")).to_have_count(0)
        expect(page.locator(".panel")).to_contain_text("Metadata")
        page.reload()

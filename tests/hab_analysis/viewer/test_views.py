"""In Chromium: attempts side by side, labels and branches, comparisons, detectors, marks, and a page without text."""

import json
import shutil

import pytest
from playwright.sync_api import expect

import hab
from hab.record.marks import Mark, store_mark
from hab_matching.criteria.verdicts import CriterionVerdict
from hab_matching.suite import TrialMatching
from support.findings import CRITERIA, READING, Explaining, derived, fan_out
from support.records import RunBuilder
from support.studied import branch_of

pytestmark = pytest.mark.slow


def fits_a_phone(page):
    size = page.viewport_size
    page.set_viewport_size({"width": 390, "height": 700})
    width = page.evaluate("document.documentElement.scrollWidth")
    page.set_viewport_size(size)
    return width <= 390


def test_two_attempts_are_aligned_and_open_where_they_diverge(page, studied, write):
    page.goto(f"{write(studied)}#/attempt/{studied.fail.attempt_id}")
    page.get_by_role("link", name="Side by side").click()
    expect(page.locator("#row-3:focus .parting")).to_be_in_viewport()
    expect(page.locator(".row > summary b")).to_have_text(["Step 1", "Step 2", "Steps 4 and 5", "Steps 5 and 6"])
    expect(page.locator("#row-1")).to_contain_text("the same, worded differently")
    expect(page.locator("#row-3 .step")).to_contain_text(["A has no such step.", "B, step 3"])
    expect(page.locator("#row-4 h3")).to_have_text(["A, step 3", "B, step 4"])
    for key in "kon":
        page.keyboard.press(key)
    expect(page.locator("#row-2 .output")).to_have_count(2)
    page.keyboard.press("n")
    page.reload()
    expect(page.locator("#row-4")).to_be_focused()
    expect(page.locator("#row-2 .output")).to_have_count(2)
    assert fits_a_phone(page)


def test_side_by_side_claims_no_more_than_the_records_show(page, tmp_path, install, serve):
    install(Explaining())
    run = RunBuilder(tmp_path / "run")

    def calling(**arguments):
        return hab.Trajectory(steps=(hab.Turn(hab.Reply(tool_calls=(hab.ToolCall("a", "bash", arguments),))),))

    first, damaged, lost_answer = (run.add(trajectory=calling(command="ls")) for _ in range(3))
    (run.path / lost_answer.answer).unlink()
    (run.path / damaged.trajectory).write_text("{")
    calls = fan_out(6)
    gapped = [run.add(trajectory=derived(calls[:at] + calls[at + 1 :])) for at in (2, 4)]
    cases = {
        "They took the same steps.": lost_answer,
        "They took the same steps, but their answers differ.": run.add(trajectory=calling(command="ls"), answer=b"2"),
        "They took the same steps, but their verdicts differ.": run.add(trajectory=calling(command="ls"), passed=False),
        "They diverge at step 1 of A and step 1 of B · 1 of 1 row differ": run.add(trajectory=calling(cmd="ls")),
        "B's steps cannot be read.": damaged,
        "No steps of B were recorded.": run.add(trajectory=None),
    }
    url = serve(run.run)
    for claim, other in cases.items():
        page.goto(f"{url}#/pair/{first.attempt_id}/{other.attempt_id}")
        expect(page.locator(".facts")).to_have_text(claim)
    page.goto(f"{url}#/pair/{gapped[0].attempt_id}/{gapped[1].attempt_id}")
    expect(page.locator(".row > summary b")).to_have_text(["Step 1", "Step 2", "Steps 3 and 4", "Step 5"])


def test_an_error_step_links_to_its_step_and_its_branches(page, studied, serve):
    page.goto(serve(studied.run, verdict="fail"))
    page.get_by_role("link", name="Error step 3").click()
    expect(page.locator("#step-3:focus .badge")).to_have_text(["error step, located", "0 of 2 pass after it"])
    expect(page.locator(".strip b")).to_have_text(["2 of 3", "0 of 2"])
    page.get_by_role("link", name="7 branches").click()
    rates = page.locator(".branches .lead")
    expect(rates).to_have_text(["2 of 3", "1 of 1", "0 of 2"])
    expect(page.locator(".branches .interval")).to_have_count(2)
    expect(page.locator("tr.blamed").first).to_contain_text("branch with a message")
    assert fits_a_phone(page)

    studied.rollouts.add(error="rate_limit", metadata=branch_of(studied.fail, 3))
    studied.rollouts.add(metadata=branch_of(studied.fail, 3))
    expect(rates).to_have_text(["3 of 4", "1 of 1", "0 of 2"])
    page.locator(".branches [data-verdict=pass]").first.click()
    # The listing of step 2 differs too, but that was replayed.
    expect(page.locator("#row-3:focus mark")).to_have_text(["| head -n 1", "record b"])
    page.get_by_role("link", name="B, step 3").click()
    expect(page.locator("h1 .badge")).to_have_text(["pass", "rollout"])
    expect(page.locator(".step .badge", has_text="replayed")).to_have_count(2)


def test_an_injection_is_marked_everywhere_and_its_parent_opens_from_the_runs_copy(page, studied, tmp_path, write):
    new = RunBuilder(tmp_path / "injected")
    new.add(passed=False, trajectory=READING, metadata=studied.builder.attempts[-1].metadata)
    shutil.copytree(studied.path / "attempts", new.path / "parents" / "attempts")
    (new.path / "parents" / "attempts.jsonl").write_text(json.dumps(studied.right.to_json()) + "\n")
    page.goto(write(new))
    expect(page.locator(".results .lead")).to_have_text("-")
    expect(page.locator(".grid .branched")).to_have_accessible_name(
        "task_1, bash-loop model-a: fail, injected: cut output, never opened"
    )
    page.keyboard.press("a")
    expect(page.locator(".attempts .badge")).to_have_text(["fail", "injected: cut output", "error step 4, injected"])
    page.get_by_role("searchbox").fill("step 4")
    page.locator(".attempts tbody a").click()
    expect(page.locator("h1")).to_have_text("task_1 fail injected: cut output")
    page.keyboard.press("l")
    expect(page.locator("#step-4:focus")).to_contain_text("error step, injected")
    page.get_by_role("link", name="Its parent", exact=True).click()
    expect(page.locator("h1")).to_have_text("task_1 pass")
    expect(page.locator(".answer")).to_have_text("right")
    expect(page.locator(".warning")).to_have_count(0)


def test_the_comparison_is_that_of_the_command_and_follows_a_live_run(page, studied, serve, command):
    page.goto(f"{serve(studied.run)}#/compare?a=bash-loop+model-a&b=pi+model-a")
    finding = page.locator(".card h2").first
    expect(finding).to_contain_text("B - A: +50.0 points")
    assert finding.inner_text() in " ".join(command("compare", studied.path).out.split())
    assert fits_a_phone(page)
    page.get_by_role("link", name="Swap").click()
    page.get_by_role("button", name="A better").click()
    studied.builder.add("task_3", passed=False)
    studied.builder.add("task_3", harness="pi", error="provider")
    studied.builder.add("task_3", harness="pi")
    expect(page.locator(".flips tbody th")).to_have_text(["task_1", "task_3"])
    expect(page.locator(".large")).to_have_text(["100.0%", "33.3%"])
    expect(page.get_by_role("button", name="A better")).to_have_attribute("aria-pressed", "true")
    page.get_by_role("link", name="task_3", exact=True).click()
    expect(page.locator(".side .badge")).to_have_text(["pass", "fail"])


def test_compare_writes_a_page_that_keeps_two_runs_of_one_variant_apart(page, tmp_path, command):
    for name, passed in (("old", True), ("new", False)):
        RunBuilder(tmp_path / name).add(passed=passed)
    command("compare", tmp_path / "old", tmp_path / "new", "--html", tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    expect(page.locator(".large")).to_have_text(["100.0%", "0.0%"])
    expect(page.locator(".flips .square")).to_have_count(2)
    page.keyboard.press("r")
    expect(page.locator(".results .agent")).to_have_text(["A: bash-loop model-a", "B: bash-loop model-a"])


def test_where_a_detector_and_the_label_disagree(page, studied, write):
    page.goto(write(studied))
    page.get_by_role("link", name="Detectors").click()
    expect(page.locator(".facts")).to_contain_text("on 2 of 3 attempts")
    rows = page.locator(".attempts tbody tr")
    expect(rows).to_contain_text(["False alarm0.8<b>Too long.</b>", "Wrong step0.9step 2error step 3, located"])
    assert fits_a_phone(page)
    page.get_by_role("searchbox").fill("early")
    page.reload()
    rows.get_by_role("link").click()
    expect(page.locator("#step-2")).to_be_focused()
    expect(page.locator(".known")).to_contain_text(
        "mine scores it 0.9, which predicts a fail, at step 2. It lists too early."
    )


def test_marks_stay_beside_the_record_and_are_exported_with_their_authors(page, studied, serve, command, tmp_path):
    def record():
        return {path: path.read_bytes() for path in studied.path.rglob("*") if path.is_file()}

    before, box = record(), page.get_by_role("textbox")
    for author, note in (("first reader", "<i>head</i> cuts it."), ("second reader", "Agreed, jkr.")):
        page.goto(f"{serve(studied.run, author)}#/attempt/{studied.fail.attempt_id}?step=3")
        expect(page.locator("#step-3")).to_be_focused()
        page.keyboard.press("w")
        page.keyboard.type(note)
        page.keyboard.press("Control+Enter")
        expect(page.locator("#step-3 .remark").last).to_contain_text(note + author)
    page.get_by_role("button", name="Mark step 1").click()
    box.fill("A mistake of mine.")
    page.get_by_role("button", name="Save").click()
    expect(page.locator(".remark")).to_have_count(3)
    page.get_by_role("button", name="Mark step 1").click()
    expect(box).to_have_value("A mistake of mine.")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Remove").click()
    expect(page.locator(".remark")).to_have_count(2)
    page.get_by_role("link", name="Marks").click()
    expect(page.locator(".prose")).to_have_text(["Agreed, jkr.", "<i>head</i> cuts it."])
    page.get_by_role("searchbox").fill("agreed")
    page.reload()
    expect(page.locator(".prose")).to_have_text(["Agreed, jkr."])

    after = record()
    assert after.pop(studied.path / "marks" / f"{studied.fail.attempt_id}.json") and after == before
    command("export", studied.path, "--format", "detection", "--out", tmp_path / "out")
    rows = [json.loads(line) for path in (tmp_path / "out").rglob("*.jsonl") for line in path.read_text().splitlines()]
    marks = [(row["attempt_id"], mark["step"], mark["author"]) for row in rows for mark in row.get("marks", ())]
    assert marks == [(studied.fail.attempt_id, 3, author) for author in ("first reader", "second reader")]


def test_a_draft_is_kept_and_another_readers_mark_arrives(page, studied, serve):
    page.goto(f"{serve(studied.run)}#/attempt/{studied.fail.attempt_id}")
    page.get_by_role("button", name="Mark step 2").click()
    page.keyboard.type("Half a tho")
    store_mark(studied.run, studied.fail.attempt_id, Mark(3, "It cuts here.", "second reader", "2026-01-01"))
    expect(page.locator("#step-3 .remark")).to_contain_text("It cuts here.")
    page.get_by_role("link", name="Side by side").click()
    expect(page.locator("#row-4 .remark")).to_contain_text("It cuts here.")
    expect(page.locator("#row-2 textarea")).to_have_value("Half a tho")
    page.go_back()
    expect(page.locator("#step-2 textarea")).to_have_value("Half a tho")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel").click()


def test_an_update_that_was_under_way_does_not_hide_a_new_note(page, studied, serve):
    page.goto(f"{serve(studied.run)}#/attempt/{studied.fail.attempt_id}")
    page.get_by_role("button", name="Mark step 2").click()
    page.keyboard.type("Just saved.")
    held = []
    page.route("**/overview", lambda route: held.append((route, route.fetch())))
    studied.builder.add("task_3", metadata={"credit": "A new credit."})
    while not held:
        page.wait_for_timeout(50)
    page.keyboard.press("Control+Enter")
    expect(page.locator(".remark")).to_have_count(1)
    route, stale = held.pop()
    route.fulfill(response=stale)
    expect(page.locator("#credits")).to_contain_text("A new credit.")
    expect(page.locator("#credits")).to_contain_text("Licence of Invented trials: MIT")
    assert page.locator(".remark").count() == 1
    page.unroute_all(behavior="ignoreErrors")


def test_a_page_without_text_has_results_and_causes_and_no_word_of_the_record(page, studied, command, tmp_path):
    secret = {"diagnosis": "confidential", "incomplete": "confidential"}
    read = studied.builder.add("task_3", passed=False, trajectory=READING, metadata=secret, answer=b"confidential")
    studied.builder.add("task_3", error="provider")
    (studied.path / "marks").mkdir()
    mark = {"step": 1, "note": "confidential", "author": "reader", "marked_at": "2026-01-01"}
    (studied.path / "marks" / f"{read.attempt_id}.json").write_text(json.dumps({"format": 1, "marks": [mark]}))
    file, texts = tmp_path / "page.html", ("confidential", "58-year-old", CRITERIA, "too early", "provider fault")
    command("view", studied.path, "--html", file)
    assert all(text in file.read_text() for text in texts)
    command("view", studied.path, "--html", file, "--no-text")
    assert not any(text in file.read_text() for text in texts)

    page.goto(f"{file.as_uri()}#/attempt/{read.attempt_id}?item=NCT90000002")
    expect(page.locator("#notices")).to_contain_text("Without text")
    expect(page.locator(".finding[open]")).to_have_text("NCT90000002read and rejectedstep 2")
    page.get_by_role("button", name="Answer").click()
    expect(page.locator(".panel")).to_contain_text("recall0.5")
    page.goto(f"{file.as_uri()}#/branches/{studied.fail.attempt_id}")
    expect(page.locator(".branches .lead")).to_have_text(["2 of 3", "1 of 1", "0 of 2"])


def test_variants_by_name_an_attempt_with_no_verdict_and_verdicts_on_criteria(page, tmp_path, install, write):
    install(type("Assessing", (Explaining,), {"assessments": TrialMatching.assessments})())
    run = RunBuilder(tmp_path / "run")
    verdicts = [
        CriterionVerdict(trial="NCT90000001", kind="inclusion", criterion="Adult", verdict="met"),
        CriterionVerdict(trial="NCT90000002", kind="inclusion", criterion="Adult", verdict="met"),
        CriterionVerdict(
            trial="NCT90000002", kind="exclusion", criterion="Smokes", verdict="met", evidence=("a pipe",)
        ),
    ]
    answer = "\n".join(each.to_line() for each in verdicts).encode()
    run.add(variant="terse", passed=False, answer=answer)
    run.add(variant="thorough", metadata={"options": "max_steps=200"})
    unjudged = run.add("task_2", variant="terse")
    ledger = run.path / "attempts.jsonl"
    lines = [each.to_json() | ({"passed": None, "reward": None} if each is unjudged else {}) for each in run.attempts]
    ledger.write_text("".join(json.dumps(line) + "\n" for line in lines))
    page.goto(write(run))
    expect(page.locator(".results .agent")).to_have_text(["thorough", "terse"])
    expect(page.locator(".results .lead")).to_have_text(["100.0%", "0.0%"])
    expect(page.get_by_role("link", name="task_2, terse: no verdict")).to_be_visible()
    page.locator(".grid a[data-verdict=fail]").click()
    page.get_by_role("button", name="Criteria").click()
    page.locator(".panel summary", has_text="missedruled out by 1 criterion").click()
    expect(page.locator(".criterion")).to_have_text(["exclusion: metSmokesa pipe", "inclusion: metAdult"])


def test_one_declaration_adds_a_column_to_the_page(page, tmp_path, extra_column, write):
    run = RunBuilder(tmp_path / "run")
    run.add(metadata={"num_tool_calls": 4321})
    page.goto(write(run))
    expect(page.locator(".results thead")).to_contain_text("ErrorsCalls")
    expect(page.locator(".results tbody")).to_contain_text("4,321")

"""A note is never lost: not to another tab, author or server, not to a failed save, and not on the way elsewhere."""

import errno
import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect

import hab
from hab.record.marks import Mark, read_marks, store_mark
from hab_analysis.viewer.contents import Scope, ViewedRuns
from hab_analysis.viewer.page_data import annotations
from hab_analysis.viewer.server import open_viewer

pytestmark = pytest.mark.slow


def notes(studied):
    return [(mark.author, mark.note) for mark in read_marks(studied.run, studied.fail.attempt_id)]


def write_on_step_2(tab, text=None):
    tab.bring_to_front()  # A tab at the back draws slowly, and a click waits for it.
    tab.get_by_role("button", name="Mark step 2").click()
    if text is not None:
        tab.get_by_role("textbox").fill(text)


def press(tab, name):
    tab.bring_to_front()
    tab.get_by_role("button", name=name, exact=True).click()


def test_a_save_or_a_removal_keeps_what_another_tab_saved_meanwhile(page, studied, serve):
    url, other = f"{serve(studied.run, 'Ann')}#/attempt/{studied.fail.attempt_id}", page.context.new_page()
    other.route("**/stamp", lambda _: None)  # It hears of nothing between its saves.
    for tab, text in ((page, "One."), (other, "Two.")):
        tab.goto(url)
        write_on_step_2(tab, text)
    press(page, "Save")
    expect(page.locator(".remark")).to_have_count(1)
    press(other, "Save")
    expect(other.locator(".remark")).to_contain_text(["One.Ann", "Two.Ann"])
    expect(other.get_by_role("alert")).to_contain_text("Both are kept: your note, and what another tab saved")

    expect(page.locator(".remark")).to_have_count(2)
    write_on_step_2(page, "Two, and more.")
    press(page, "Save")
    expect(page.locator(".remark")).to_contain_text(["One.", "Two, and more."])
    expect(page.get_by_role("alert")).to_have_count(0)
    write_on_step_2(other)
    other.once("dialog", lambda dialog: dialog.accept())
    press(other, "Remove")
    expect(other.get_by_role("alert")).to_have_text("What another tab saved meanwhile is kept, not removed.")
    assert notes(studied) == [("Ann", "One."), ("Ann", "Two, and more.")]

    page.get_by_role("button", name="Edit this note").first.click()
    store_mark(studied.run, studied.fail.attempt_id, Mark(2, "One.", "Bob", "2026-01-01"))
    page.get_by_role("textbox").fill("Three.")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("what Bob saved meanwhile")
    assert notes(studied) == [("Ann", "Two, and more."), ("Bob", "One."), ("Ann", "Three.")]


def test_two_servers_keep_every_note_that_is_saved_at_one_instant(studied, serve):
    urls, start = [serve(studied.run, "Ann") for _ in range(2)], threading.Barrier(12)

    def save(number):
        url, body = urls[number % 2], {"step": 2, "note": f"Note {number // 2 * 2}", "replaces": "The first."}
        start.wait()
        headers = {"Origin": url.rsplit("/", 2)[0]}
        return client.post(f"{url}marks/{studied.fail.attempt_id}", json=body, headers=headers).status_code

    store_mark(studied.run, studied.fail.attempt_id, Mark(2, "The first.", "Ann", "2026-01-01"))
    with httpx.Client(trust_env=False, timeout=30) as client, ThreadPoolExecutor(12) as pool:
        assert set(pool.map(save, range(12))) == {200}
    # Each was sent twice, as when a reply is lost.
    assert sorted(notes(studied)) == sorted(("Ann", f"Note {number}") for number in range(0, 12, 2))


def test_the_notes_of_a_run_and_of_its_copy_are_shown_together(studied, tmp_path, command):
    name = studied.fail.attempt_id
    store_mark(studied.run, name, Mark(2, "In both.", "Ann", "2026-01-01"))
    copy = hab.Run(shutil.copytree(studied.path, tmp_path / "copy"))
    studied.builder.add("task_3")
    for run in (studied.run, copy):
        store_mark(run, name, Mark(2, f"In {run.path.name}.", "Ann", "2026-01-02"))
    assert command("show", studied.path, copy.path, name).out.count("note on step 2") == 3
    for runs in ([studied.run, copy], [copy, studied.run]):
        shown = annotations(ViewedRuns(Scope(runs)))["marks"][name]
        assert sorted(mark["note"] for mark in shown) == ["In both.", "In copy.", "In run."]


@contextmanager
def serving(run, port, author):
    with open_viewer(Scope([run]), port, author) as viewer:
        threading.Thread(target=viewer.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield viewer
        finally:
            viewer.shutdown()


def test_a_failed_save_keeps_the_text_and_a_restart_signs_it_as_shown(page, studied, problems, monkeypatch):
    box, address = page.get_by_role("textbox"), f"#/attempt/{studied.fail.attempt_id}"
    file, text = studied.path / "marks" / f"{studied.fail.attempt_id}.json", "  Indented,\nand long. " * 400 + "End."
    store_mark(studied.run, studied.fail.attempt_id, Mark(2, "Bob's.", "Bob", "2026-01-01"))
    whole = file.read_bytes()

    def is_refused(why, text=text):
        before = file.read_bytes()
        press(page, "Save")
        expect(page.get_by_role("alert")).to_contain_text(re.compile(f"^Not saved.*{why}"))
        assert (box.input_value(), box.is_editable(), file.read_bytes()) == (text, True, before)

    page.on("dialog", lambda dialog: dialog.accept())
    with serving(studied.run, 0, "Bob") as viewer:
        page.goto(viewer.url + address)
        write_on_step_2(page, "")
        page.keyboard.insert_text(too_long := "Too long. " * 10_000 + "!")
        is_refused("100,000 characters, and this one has 100,001", too_long)
        box.fill(text)
        for code in (errno.ENOSPC, errno.EROFS):

            def refuse(*_, code=code):
                raise OSError(code, os.strerror(code))

            with monkeypatch.context() as patch:
                patch.setattr(os, "fsync", refuse)
                is_refused(f"Cannot write .*{os.strerror(code)}")
        file.write_bytes(whole[:-9])
        is_refused("is damaged")
        expect(page.locator("#notices")).to_contain_text("is damaged")
        file.write_bytes(whole)
        expect(page.locator("#notices")).to_be_empty()
    is_refused("The server has stopped")
    with serving(studied.run, viewer.server_address[1], "Ann") as viewer:
        is_refused("Its token is new at each start")
        page.goto(viewer.url + address)
        expect(page.locator("#step-2 .marks")).to_contain_text(re.compile("Bob's.*Signed Ann"))
        press(page, "Save")
        expect(page.locator(".remark")).to_have_count(2)
        page.goto("about:blank")
    assert notes(studied) == [("Bob", "Bob's."), ("Ann", text)]
    problems[:] = [each for each in problems if not str(each).startswith("Failed to load resource")]


def test_a_draft_outlasts_news_escape_another_attempt_and_a_reload(page, studied, serve):
    box, warned = page.get_by_role("textbox"), []
    page.on("dialog", lambda dialog: (warned.append(dialog.type), dialog.accept()))
    page.goto(f"{serve(studied.run)}#/attempt/{studied.fail.attempt_id}")
    write_on_step_2(page, "Half a")
    studied.builder.add("task_3")
    store_mark(studied.run, studied.fail.attempt_id, Mark(2, "Another view.", "Bob", "2026-01-01"))
    expect(page.locator("#step-2 .remark")).to_contain_text("Another view.")
    page.keyboard.type(" thought")
    for key in ("Escape", "j", "]"):
        page.keyboard.press(key)
    expect(page.locator(".unsaved")).to_have_text("Your note on task_1, step 2 is not saved yet.")
    page.reload()
    page.locator(".unsaved a").click()
    expect(box).to_have_value("Half a thought")
    press(page, "Cancel")
    page.reload()
    expect(page.locator("#step-2 .remark")).to_be_visible()
    assert (box.count(), warned) == (0, ["beforeunload", "confirm"])


def test_a_restricted_draft_stays_off_the_disk_and_a_slip_of_the_finger_loses_nothing(page, studied, serve):
    attempt, box = studied.builder.add("task_3", metadata={"restricted": True}), page.get_by_role("textbox")
    store_mark(studied.run, attempt.attempt_id, mark := Mark(2, "Zyxomma has gout.", "Ann", "2026-01-01"))
    page.goto(f"{serve(studied.run, 'Ann')}#/attempt/{attempt.attempt_id}")
    write_on_step_2(page, "Zyxomma is 58.")
    for button in ("Cancel", "Remove"):  # Each asks, and Playwright declines.
        press(page, button)
    page.get_by_role("link", name="Attempts", exact=True).click()
    page.locator(".unsaved a").click()
    expect(box).to_have_value("Zyxomma is 58.")
    expect(box).to_have_attribute("autocomplete", "off")
    assert "Zyxomma" not in page.evaluate("JSON.stringify([{ ...sessionStorage }, { ...localStorage }, history.state])")
    assert read_marks(studied.run, attempt.attempt_id) == (mark,)


def test_the_terminal_shows_notes_whole_and_goes_on_past_a_damaged_file(studied, command):
    name, text = studied.fail.attempt_id, "\n".join(f"Line {number}\x1b[2J" for number in range(30))
    store_mark(studied.run, name, Mark(2, text, "Ann", "2026-01-01T10:00:00"))
    assert re.findall(r"(?m)^(\w+) .* yes *$", command("show", studied.path).out) == [name[:8]]
    for flags in ((), ("--step", 2)):
        printed = command("show", studied.path, name, *flags).out
        assert "note on step 2 by Ann, 2026-01-01 " in printed and "Line 29" in printed and "\x1b[2J" not in printed
    assert "note on step" not in command("show", studied.path, name, "--step", 1).out
    (studied.path / "marks" / f"{name}.json").write_text("{")
    assert "is damaged" in command("show", studied.path, name).err

"""In Chromium: the difference between two attempts, served and in a file."""

import pytest
from playwright.sync_api import expect

from support.findings import Explaining, derived, fan_out
from support.pairs import WIDE, parted_run
from support.records import RunBuilder, conversation

pytestmark = pytest.mark.slow


@pytest.fixture
def parted(tmp_path, install):
    install(Explaining())
    return parted_run(tmp_path / "run")


def pair(url, a, b):
    return f"{url}#/pair/{a.attempt_id}/{b.attempt_id}"


def test_it_opens_past_a_files_time_and_says_why_one_lost(page, parted, write):
    page.goto(pair(write(parted), parted.right, parted.fail))
    expect(page.locator("#row-3:focus .parting")).to_be_in_viewport()
    expect(page.locator("#row-3 mark")).to_have_text(["100", "300"])
    expect(page.locator("#row-1")).to_contain_text("the same, but for times or ids")
    for lost in ("B", "A"):  # The file holds the pair in one order.
        expect(page.locator(".side").nth("AB".index(lost))).to_contain_text("Missed NCT90000002 (read and rejected)")
        expect(page.locator("#answers .step", has_text=f"{lost}, the answer")).to_contain_text("Missed NCT90000003")
        expect(page.locator("#row-4 .line:has(.named)").first).to_have_attribute("data-remark", f"missed by {lost}")
        page.get_by_role("link", name="Swap").click()
    page.locator(".side").get_by_role("link", name="step 4").click()
    expect(page.locator("#row-4")).to_be_focused()


def test_both_sides_are_marked_at_any_length_and_no_missed_item_is_folded(page, parted, serve):
    page.goto(pair(serve(parted.run), parted.right, parted.fail))
    expect(page.locator("#row-4 .output")).to_contain_text(["NCT90000002.xml: A study of gout"] * 2)
    expect(page.locator(".kept .line")).to_have_text(f"… {WIDE[-120:]}")
    page.locator("#row-4 .output .fold").first.click()  # The text beside it opens too.
    for side in page.locator("#row-4 .output").all():
        expect(side.locator("mark")).to_have_count(2 * 199)
    page.reload()
    expect(page.locator("#row-4 mark")).to_have_count(4 * 199)
    page.set_viewport_size({"width": 390, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_shared_lines_are_level_and_marks_keep_their_place_after_an_emoji(page, parted, serve):
    start = "\N{PILL}\N{MATHEMATICAL BOLD CAPITAL A} " * 400
    shared = [f"criterion {n}" for n in range(40)]
    outputs = (
        [f"{start}10 mg NCT90000002", *shared[:20], *["a line that wraps " * 9] * 3, *shared[20:]],
        [f"{start}20 mg NCT90000002", *shared],
    )
    a, b = (
        parted.builder.add(passed=passed, answer=b"NCT90000001", trajectory=conversation((call, "\n".join(lines))))
        for passed, call, lines in zip((True, False), ("cat a", "cat \\\n a"), outputs, strict=True)
    )
    page.goto(pair(serve(parted.run), a, b))
    for _ in ("folded", "open"):
        expect(page.locator("#row-1 .output [data-line='1'] mark")).to_have_text(["10", "20"])
        expect(page.locator("#row-1 .named")).to_have_text(["NCT90000002"] * 2)
        left, right = (line.bounding_box()["y"] for line in page.get_by_text("criterion 20", exact=True).all())
        assert abs(left - right) < 2
        page.locator("#row-1 .output .fold").first.click()


def test_answers_in_another_order_differ_and_calls_in_another_order_do_not(page, parted, serve):
    calls = fan_out(60)
    fans = [parted.builder.add("task_2", trajectory=derived(each)) for each in (calls, calls[::-1])]
    url = serve(parted.run)
    page.goto(pair(url, parted.fail, parted.turned))
    expect(page.locator("#answers")).to_contain_text("The answers have the same lines, in another order.")
    expect(page.locator("#answers .moved mark")).to_have_count(2)
    page.goto(pair(url, *fans))
    expect(page.locator(".facts")).to_have_text("They took the same steps.")
    expect(page.locator("#row-2")).to_contain_text("Steps 2 and 59")
    assert len(set(page.locator("summary .call-name").all_text_contents())) == 60
    page.set_viewport_size({"width": 390, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_compare_opens_like_with_like(page, tmp_path, command):
    old, new = RunBuilder(tmp_path / "old"), RunBuilder(tmp_path / "new")
    for model, before, after in (("a", False, False), ("b", True, True), ("c", False, True)):
        old.add(model=f"anthropic/model-{model}", passed=before)
        new.add(model=f"anthropic/model-{model}", passed=after)
    command("compare", old.path, new.path, "--html", tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    page.get_by_role("link", name="task_1", exact=True).click()
    expect(page.locator(".side :checked")).to_contain_text(["model-c · fail", "model-c · pass"])
    expect(page.locator(".facts")).to_have_text("They took the same steps, but their verdicts differ.")


def test_a_file_says_how_to_see_a_pair_that_it_lacks(page, parted, write, monkeypatch):
    monkeypatch.setattr("hab_analysis.viewer.embedded_pairs.MAX_PAIRS", 1)
    page.goto(pair(write(parted), parted.fail, parted.turned))
    ids = f"{parted.fail.attempt_id[:8]} {parted.turned.attempt_id[:8]}"
    expect(page.locator(".facts")).to_contain_text(f"hab show RUN {ids}")
    expect(page.locator(".side :checked")).to_contain_text(["not in this file"] * 2)

"""In Chromium: a search for a prompt, a fix's rescues, published results, and a fail by wrongly included items."""

import re

import pytest
from playwright.sync_api import expect

import hab
from hab.record import optimization
from hab.record.optimization import Candidate, FinalTest, Optimization
from support.findings import READING, Explaining
from support.records import RunBuilder
from support.studied import branch_of

pytestmark = pytest.mark.slow


def searched_run(path, restricted):
    run = RunBuilder(path)
    for task, sampling in (("task_1", "search"), ("task_2", "fixed")):
        for name in ("start", "prompt-2"):
            run.add(
                task, variant=name, passed=name != "start", metadata={"sampling": sampling, "restricted": restricted}
            )
    candidates = (
        Candidate(name="start", text="Be brief.", status="accepted", score=0.5),
        Candidate(name="prompt-1", text=None, parent="start", status="rejected", reason="it has a gold id"),
        Candidate(name="prompt-2", text="<b>Read every record.</b>", parent="start", status="accepted", score=1),
    )
    figures = {"n_tasks": 1, "start": 0, "winner": 1, "difference_ci": None, "p_value": 1}
    test = FinalTest(outcome="no_better", measure="pass_rate", finding="Too few tasks.", **figures)
    tasks = {"train_tasks": ("task_1",), "validation_tasks": ("task_1",), "test_tasks": ("task_2",)}
    settings = {"reflection_model": "a/b", "max_attempts": 9, "test_fraction": 0.5, "restricted": restricted}
    found = Optimization(
        target="system_prompt", candidates=candidates, winner="prompt-2", test=test, **tasks, **settings
    )
    optimization.store(run.run, found)
    return run


def says_all_of(card, printed, title):
    """Whether the card has the words that the terminal prints from this title on."""
    return set(printed[printed.index(title) :].lower().split()) - {"-"} <= set(card.inner_text().lower().split())


def test_a_search_shows_its_prompts_and_leads_to_their_attempts_and_its_test(page, tmp_path, install, command):
    install(Explaining())
    run, file = searched_run(tmp_path / "run", restricted=False), tmp_path / "page.html"
    printed = command("report", run.path, "--html", file).out
    page.goto(file.as_uri())
    card = page.locator(".card").first
    assert says_all_of(card, printed, "The search for") and "rejected: it has a gold id" in printed
    assert "optimization.json" in printed
    page.get_by_text("The text of prompt-2").click()
    expect(page).to_have_url(re.compile("texts="))
    page.reload()
    expect(card.locator("pre:visible")).to_have_text("<b>Read every record.</b>")
    page.get_by_role("link", name="prompt-2 (winner)").click()
    expect(page.locator(".attempts tbody th")).to_have_text(["task_1", "task_2"])
    page.go_back()
    page.get_by_role("link", name="The test, task by task").click()
    expect(page.locator(".flips tbody th")).to_have_text(["task_2"])


@pytest.mark.parametrize(
    ("restricted", "flags", "is_shown"),
    [(False, ["--no-text"], False), (True, [], False), (True, ["--share-restricted"], True)],
)
def test_prompts_are_withheld_with_the_text(tmp_path, command, restricted, flags, is_shown):
    run, file = searched_run(tmp_path / "run", restricted), tmp_path / "page.html"
    command("report", run.path, "--html", file, *flags)
    assert ("Read every record" in file.read_text()) == is_shown and "it has a gold id" in file.read_text()


def test_a_fixs_rescues_lead_to_each_fails_branches(page, tmp_path, install, command):
    install(Explaining())
    run, file = RunBuilder(tmp_path / "run"), tmp_path / "page.html"
    fail = RunBuilder(run.path / "parents").add(passed=False, trajectory=READING)
    run.add(repeat=0, metadata=branch_of(fail, 2, "branch", branch_edits=["model"]), model="openai/other")
    run.add(repeat=0, passed=False, metadata=branch_of(fail, 2))
    printed = command("report", run.path, "--html", file).out
    page.goto(file.as_uri())
    card = page.locator(".card").first
    assert says_all_of(card, printed, "Does the fix") and "1 of 1 fail rescued" in printed
    assert "branches passed" not in (printed + page.inner_text("main")).lower()  # It would pool the two sides.
    card.get_by_role("link", name="task_1").click()
    expect(page.locator(".branches td .hint")).to_have_text(["branch with another model or setting", "rollout"])
    expect(page.locator(".branches .interval")).to_have_count(1)


def test_a_fail_by_wrongly_included_items_opens_on_them(page, tmp_path, install, write):
    extra = hab.Finding(item="pat_0000001", kind="extra", cause="false_alarm", detail="The limit is 1.")
    install(type("Alarmed", (Explaining,), {"explain": lambda *_: [extra]})())
    run = RunBuilder(tmp_path / "run")
    fail = run.add(passed=False)
    page.goto(f"{write(run)}#/attempt/{fail.attempt_id}")
    expect(page.get_by_text("The limit is 1.")).to_be_visible()


def test_published_results_make_a_page_alone_and_beside_their_run(page, tmp_path, command, serve):
    run, published, file = tmp_path / "run", tmp_path / "published", tmp_path / "page.html"
    hab.run(harness="random", source="sample", limit=1, out=run)
    command("export", run, "--format", "results", "--out", published)
    command("compare", run, published, "--html", file)
    page.goto(file.as_uri())
    expect(page.locator(".versus .agent")).to_have_text(["A: random", "B: random"])
    command("view", published, "--html", file)
    page.goto(serve(hab.Run(published)))
    page.locator(".grid a[data-verdict=fail]").click()
    expect(page.locator(".panel")).to_contain_text("Only the causes are known")
    expect(page.locator(".warning")).to_have_count(0)

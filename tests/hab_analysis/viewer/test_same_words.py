"""In Chromium: the page says what the terminal says, over several kinds of run."""

import json
import re
import xml.etree.ElementTree as ET

import attrs
import pytest
from playwright.sync_api import expect

import hab
from support.findings import Explaining
from support.records import SHORT, RunBuilder
from support.studied import branch_of, studied_run

pytestmark = pytest.mark.slow

JUDGED = {"judge": "openai/judge-a"}


@pytest.fixture(autouse=True)
def suite(install):
    install(Explaining())


def plain(text):
    """Without what is only layout: letter case, spacing, underscores, bullets and code marks."""
    return " ".join(re.sub(r"^- |`", "", text, flags=re.MULTILINE).replace("_", " ").lower().split())


def shown(page, url):
    page.goto("about:blank")
    page.goto(url)
    expect(page.locator("h1")).to_be_visible()
    return plain(page.locator("body").inner_text())


def planned(run, n_tasks):
    agents, tasks = [{"harness": "bash-loop", "model": "anthropic/model-a"}], [f"task_{n}" for n in range(n_tasks)]
    (run.path / "run.json").write_text(json.dumps({"format": 1, "agents": agents, "tasks": dict.fromkeys(tasks)}))


def with_errors(run):
    planned(run, 3)
    run.add("task_0")
    run.add("task_1", passed=False, stop_reason="exit_status")
    run.add("task_2", error="provider")
    return "is unfinished, with 2 of 3 attempts scored. Every attempt was tried."


def interrupted(run):
    planned(run, 3)
    run.add("task_0")
    return "is unfinished, with 1 of 3 attempts scored. `hab resume` continues it."


def only_branches(run):
    for passed in (True, False):
        run.add(passed=passed, metadata={"parent_attempt_id": "0" * 32, "branch_kind": "branch", "branch_step": 2})
    return "In all: 1 agent, 1 task, 2 attempts, cost $0.020."


def judged(run):
    run.add(metadata=JUDGED, judge_usage=hab.Usage(9, 9, 0, 0.5))
    return "The verdicts are a judge's: the model openai/judge-a gave them"


def with_no_pass_mark(run):
    for number, reward in enumerate((0.25, 1234.5)):
        run.add(f"task_{number}", passed=None, reward=reward, usage=hab.Usage(5, 5, 0, None))
    return "cost unknown."


@pytest.mark.parametrize("kind", [with_errors, interrupted, only_branches, judged, with_no_pass_mark])
def test_every_sentence_and_row_of_a_report_is_on_its_page(page, tmp_path, command, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    wanted = kind(RunBuilder(tmp_path / "run"))
    printed = command("report", "run", "--html", "page.html", columns=1000).out
    assert wanted in printed and "$0.00 " not in f"{printed} ".replace("\n", " ")
    text, rows = shown(page, (tmp_path / "page.html").as_uri()), []
    for tab in page.get_by_role("button", name=re.compile("^(Overview|Metrics|Effort)$")).all():
        tab.click()
        rows += page.locator("tbody tr, .bars").all_inner_texts()
    cells = set(plain(" ".join(rows)).split())
    cells |= set(plain(" ".join(a.get_attribute("title") for a in page.locator(".stack a").all())).split())
    for line in printed.splitlines():
        if line.endswith("."):
            assert plain(line) in text
        elif line.startswith("bash-loop model-a"):
            assert set(plain(line).split()) <= cells, line
    assert "stopped early" not in page.locator("#notices").inner_text()


@pytest.mark.parametrize(
    ("flags", "status", "outcome"),
    [
        (("--a", "harness=pi", "--b", "harness=bash-loop", "--fail-if-worse", 0.1), 1, "Gate failed"),
        (("--factor", "harness"), 0, "These tasks do not show which harness is better."),
    ],
)
def test_a_comparisons_page_has_its_outcome_and_the_rollouts(page, tmp_path, command, flags, status, outcome):
    studied, file = studied_run(tmp_path / "run"), tmp_path / "page.html"
    printed = command("compare", studied.path, *flags, "--html", file, expect=status, columns=1000).out
    text = shown(page, file.as_uri())
    assert outcome in printed and outcome in page.locator(".card h2").first.inner_text()
    for line in printed.splitlines():
        assert line.endswith(".") or not line.startswith(("Gate", "Flipped")) or plain(line) in text
        assert all(plain(part) in text for part in line.split(". ") if line.endswith("."))
    page.goto(f"{file.as_uri()}#/attempt/{studied.fail.attempt_id}")
    expect(page.locator(".strip b")).to_have_text(["2 of 3", "0 of 2"])


def test_an_attempt_has_its_judge_helper_ending_and_rollouts_in_the_terminals_words(page, tmp_path, command, write):
    run = RunBuilder(tmp_path / "run")
    steps = [*SHORT.steps[:-1], attrs.evolve(SHORT.steps[-1], helper="openai/small")]
    fail = run.add(
        passed=False,
        trajectory=attrs.evolve(SHORT, steps=tuple(steps)),
        stop_reason="exit_status",
        metrics={"reason": "It names a symptom."},
        metadata={**JUDGED, "stop_message": "It exited with 3."},
        judge_usage=hab.Usage(9, 9, 0, 0.5),
    )
    blank = run.add("task_2", passed=False, metadata={**JUDGED, "causes": ["no_submission"]})
    long = run.add("task_3", passed=False, metadata={**JUDGED, "causes": ["invalid_submission"]})
    rollouts = RunBuilder(run.path / "rollouts")
    rollouts.add(passed=False, metadata=branch_of(fail, 2, model_address="elsewhere"))
    run.add(model="openai/other", metadata=branch_of(fail, 2, "branch"))
    printed = command("show", run.path, fail.attempt_id).out
    url = write(run)
    text = shown(page, f"{url}#/attempt/{fail.attempt_id}")
    for words in (
        "task_1  fail (judge)",
        "2 steps, 4.0s, 2.0k tokens in, 200 out, cost $0.51 (judge's part $0.50)",
        "The verdict is a judge's: the model openai/judge-a gave it",
        "The judge's reason: It names a symptom.",
        "It exited with 3.",
        "by openai/small",
    ):
        assert words in printed and plain(words) in text
    assert "bash-loop model-a · 2 steps" in text
    assert "After step 1: 1 of 1 passed (branch, by bash-loop other)." in printed
    [bar] = page.locator(".strip > span").all()
    assert bar.get_attribute("title") == "After step 1: 0 of 1 passed (rollout, by bash-loop model-a)."
    assert bar.get_attribute("title") in printed
    assert not any("judge" in command("show", run.path, each.attempt_id).out for each in (blank, long))
    page.goto(f"{url}#/attempts?kind=fresh")
    expect(page.locator(".attempts [data-verdict]")).to_have_text(["fail (judge)", "fail", "fail"])


def test_a_detector_is_cut_on_its_own_scale_and_a_strangers_file_matches_nothing(page, tmp_path, command, write):
    run = RunBuilder(tmp_path / "run")
    scores = {run.add(f"task_{n}", passed=n < 2).attempt_id: score for n, score in enumerate((5, 70, 90, 60))}
    (folder := run.path / "predictions").mkdir()
    for name, rows in (("percent", scores), ("stranger", {"f" * 32: 0.9})):
        (folder / f"{name}.csv").write_text("attempt_id,score\n" + "".join(f"{k},{v}\n" for k, v in rows.items()))
    url = write(run)
    printed = command("score-detector", run.path, "--predictions", folder / "percent.csv").out
    text = shown(page, f"{url}#/detectors?detector=percent")
    assert "on 1 of 4 attempts: 1 false alarm. Its scores run from 5 to 90" in (summary := printed.splitlines()[1])
    assert "50 or more predicts a fail: the middle of a scale of 0 to 100, which is guessed" in summary
    assert plain(summary) in text
    expect(page.locator(".attempts tbody th")).to_have_text(["task_1"])
    error = command("score-detector", run.path, "--predictions", folder / "stranger.csv", expect=2).err
    text = shown(page, f"{url}#/detectors?detector=stranger")
    assert plain(error[error.index("stranger.csv has no score for any attempt") :]) in text
    assert "there are none" not in text
    command("view", run.path, "--threshold", 80, "--html", tmp_path / "report.html")
    text = shown(page, f"{url}#/detectors?detector=percent")
    assert "1 of 4 attempts: 1 missed fail" in text and "80 or more predicts a fail." in text


def test_a_page_without_text_has_no_warning_of_quotes_and_no_link_to_a_step(page, tmp_path, command):
    studied, file = studied_run(tmp_path / "run"), tmp_path / "page.html"
    studied.builder.add("task_3", metadata={"quote_warning": "Trajectories quote the notes."})
    command("view", studied.path, "--html", file)
    assert "Trajectories quote" in file.read_text()
    command("view", studied.path, "--html", file, "--no-text")
    assert "Trajectories quote" not in file.read_text()
    fail, rollout = studied.fail.attempt_id, studied.rollouts.attempts[0].attempt_id
    for view in ("results", "compare", "detectors", f"attempt/{fail}", f"attempt/{rollout}", f"branches/{fail}"):
        shown(page, f"{file.as_uri()}#/{view}")
        assert page.locator("a[href*='step='], a[href*='#/pair']").count() == 0, view


def test_an_agent_keeps_its_colour_in_every_view_and_plot(page, tmp_path, command, serve):
    def colours():
        read = "e => [e.textContent, getComputedStyle(e, '::before').backgroundColor]"
        return dict(page.locator(".agent").evaluate_all(f"all => all.map({read})"))

    run, file = RunBuilder(tmp_path / "run"), tmp_path / "page.html"
    run.add(harness="pi", passed=False)
    run.add()
    shown(page, serve(run.run))
    first = colours()
    assert len(set(first.values())) == 2
    run.add("task_2", harness="pi")
    run.add("task_3", harness="pi")
    run.add("task_2", passed=False)
    run.add(harness="aider")
    assert "aider" in shown(page, page.url) and first.items() < colours().items()
    command("compare", run.path, "--a", "harness=bash-loop", "--b", "harness=pi", "--html", file)
    shown(page, file.as_uri())
    assert colours() == first
    command("report", run.path, "--where", "harness=bash-loop", "--html", file, "--svg", tmp_path / "plot.svg")
    shown(page, file.as_uri())
    [plotted] = {circle.get("fill") for circle in ET.parse(tmp_path / "plot.svg").iterfind(".//{*}circle")}
    rgb = "rgb({}, {}, {})".format(*bytes.fromhex(plotted[1:]))
    assert colours() == {"bash-loop model-a": rgb} and first["bash-loop model-a"] == rgb

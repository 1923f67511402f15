import csv
import io
import shutil

import attrs
import pytest
from scipy.stats import binomtest

import hab
from hab.record import labels
from support.commands import hab as run_hab
from support.records import RunBuilder

HOSTILE = '=HYPERLINK("x") | <b>[a](b)</b> \x1b[31m [bold]\nnext'


class Invented(hab.Suite):
    name = "invented"
    report_by = ("year", "system", "gold_source")
    tasks = cases = score = None


@pytest.fixture
def run(tmp_path):
    return RunBuilder(tmp_path / "run")


@pytest.fixture
def group(run, command):
    def only(*arguments):
        [found] = command("report", run.path, "--json", *arguments).json()["groups"]
        return found

    return only


def test_a_task_counts_once_however_often_it_was_tried(run, group):
    for _ in range(9):
        run.add("easy")
    run.add("hard", passed=False)
    found = group()
    assert (found["harness"], found["model"]) == ("bash-loop", "anthropic/model-a")
    assert (found["n_tasks"], found["n_scored"], found["n_passed"], found["pass_rate"]) == (2, 10, 9, 0.5)
    assert found["pass_rate_ci"] == pytest.approx(list(binomtest(1, 2).proportion_ci()))
    assert found["metrics"]["recall"] == 0.75
    assert found["causes"] == {"never_opened": 2}


def test_pass_at_k_goes_as_far_as_every_task_was_tried(run, group):
    for passed in (True, True, True, False):
        run.add("a", passed=passed)
    for passed in (True, False, False):
        run.add("b", passed=passed)
    found = group()
    assert found["pass_at_k"] == pytest.approx({"1": (3 / 4 + 1 / 3) / 2, "2": (1 + 2 / 3) / 2, "3": 1})
    assert found["pass_all_k"] == pytest.approx({"1": (3 / 4 + 1 / 3) / 2, "2": 1 / 4, "3": 1 / 8})


def test_errors_are_not_fails_but_their_cost_counts(run, group):
    run.add("a", error="rate_limit", usage=hab.Usage(500, 5, 0, 0.25))
    outage = run.add("a", error="judge", usage=hab.Usage(100, 10, 40, 1.0), judge_usage=hab.Usage(cost_usd=0.125))
    run.add("a", regrades=outage.attempt_id, usage=hab.Usage(), judge_usage=hab.Usage(9, 9, 0, 0.5))
    run.add("b", status="cancelled", error="interrupted", usage=hab.Usage(1, 1, 0, 2.0))
    found = group()
    assert (found["pass_rate"], found["n_tasks"], found["n_scored"]) == (1, 1, 1)
    assert (found["n_error"], found["n_cancelled"], found["n_unscored_tasks"]) == (2, 1, 1)
    assert found["errors"] == {"rate_limit": 1, "judge": 1}
    assert (found["input_tokens"], found["output_tokens"], found["cached_tokens"]) == (601, 16, 40)
    assert (found["cost_usd"], found["judge_cost_usd"]) == (3.875, 0.625)
    assert (found["mean_steps"], found["mean_time_sec"]) == (2, 4)


def test_with_no_verdict_there_is_no_rate(run, group, command):
    run.add(error="auth", trajectory=None, answer=None)
    assert (group()["pass_rate"], group()["pass_rate_ci"], group()["n_error"]) == (None, None, 1)
    assert "%" not in command("report", run.path).out.replace("95%", "")


def test_an_unknown_price_is_not_zero(run, group, command):
    run.add("a")
    run.add("b", usage=hab.Usage(10, 10, 0, None))
    assert group()["cost_usd"] is None
    table = command("report", run.path).out
    assert "unknown" in table
    assert "$" not in table


def test_suites_are_never_pooled_and_one_may_have_no_pass_mark(run, command):
    run.add("a")
    for task, reward in (("b", 0.2), ("c", 0.5)):
        run.task(task, suite="survival", metadata={"chance": None})
        run.add(
            task, passed=None, reward=reward, metrics={"ctd": reward, "ece": None, "why": "text", "x": float("nan")}
        )
    marked, unmarked = command("report", run.path, "--json").json()["groups"]
    assert (marked["suite"], marked["pass_rate"], marked["n_tasks"]) == ("invented", 1, 1)
    assert (unmarked["pass_rate"], unmarked["mean_reward"], unmarked["metrics"]) == (None, 0.35, {"ctd": 0.35})
    assert unmarked["mean_reward_ci"][0] < 0.35 < unmarked["mean_reward_ci"][1]
    survival = command("report", run.path).out.partition("survival")[2]
    assert "mean reward" in survival
    assert "pass rate" not in survival


def test_partial_credit_shows_beside_the_pass_rate(run, command):
    run.add(passed=False, reward=0.375, metrics={})
    assert "0.375" in command("report", run.path).out


def test_an_attempt_that_is_given_twice_counts_once(run, tmp_path, command):
    run.add()
    copy = shutil.copytree(run.path, tmp_path / "copy")
    other = RunBuilder(tmp_path / "other")
    other.add(passed=False)
    [found] = command("report", run.path, run.path, copy, other.path, "--json").json()["groups"]
    assert (found["n_scored"], found["pass_rate"]) == (2, 0.5)


def test_breakdowns_are_the_suites_own_where_they_vary(run, command, install):
    run.add("a", metadata={"year": 2021, "system": ["heart", "lung"]})
    run.add("b", passed=False, metadata={"year": "sample", "system": ["heart"]})
    run.add("c", metadata={"year": None, "system": []})

    def breakdowns(*arguments):
        found = command("report", run.path, "--json", *arguments).json()["breakdowns"]
        return [(each["by"], each["value"], each["n_tasks"], each["pass_rate"]) for each in found]

    assert breakdowns() == []
    install(Invented())
    assert breakdowns() == [
        ("year", 2021, 1, 1),
        ("year", "sample", 1, 0),
        ("year", None, 1, 1),
        ("system", "heart", 2, 0.5),
        ("system", "lung", 1, 1),
        ("system", None, 1, 1),
    ]
    run.add("a", passed=False, stop_reason="max_steps")
    assert breakdowns("--by", "stop_reason") == [
        ("stop_reason", "completed", 3, pytest.approx(2 / 3)),
        ("stop_reason", "max_steps", 1, 0),
    ]
    assert "Did you mean year?" in command("report", run.path, "--by", "yaer", expect=2).err


def test_where_keeps_the_attempts_that_match(run, group, command):
    run.add("a", harness="pi", metadata={"year": 2022})
    run.add("b", harness="pi", passed=False)
    run.add("a", model="openai/model-b")
    assert group("--where", "harness=pi", "--where", "year=2022")["n_scored"] == 1
    assert group("--where", "model=model-b")["harness"] == "bash-loop"
    assert group("--where", "model=OpenAI/*")["harness"] == "bash-loop"
    assert group("--where", "verdict=fail")["pass_rate"] == 0
    assert "Did you mean bash-loop?" in command("report", run.path, "--where", "harness=bashloop", expect=2).err


@pytest.mark.parametrize("form", ["table", "json", "csv", "markdown"])
def test_every_format_carries_the_cautions(tmp_path, command, form):
    run = RunBuilder(tmp_path / "run", "trial-matching")
    run.add(metadata={"sampling": "until-failures", "gold_source": "qrels-unaudited", "padded": True})
    run.add(task_sha256="other", metadata={"instruction_sha256": "other"})
    text = " ".join(command("report", run.path, "--format", form).out.split())
    for words in ("Biased", "Unaudited gold", "1 padded answer", "versions of 1 task", "instructions"):
        assert words in text


def test_a_clean_run_has_no_cautions_and_shows_the_chance_of_luck(run, group, command):
    run.add("a", metadata={"chance": 0.1})
    run.add("b", metadata={"chance": 0.3})
    assert (group()["notes"], group()["biased"], group()["chance"]) == ([], False, 0.2)
    assert "20.0%" in command("report", run.path).out


@pytest.mark.parametrize("columns", [80, 100])
def test_tables_fit_the_terminal_and_lose_no_figure(run, command, columns):
    metrics = {f"a_long_metric_{n}": n / 10 for n in range(8)}
    for _ in range(2):
        run.add(model="anthropic/claude-sonnet-4-5-20250929", metrics=metrics, metadata={"sampling": "until-passes"})
    table = command("report", run.path, "--by", "year", columns=columns).out
    assert max(map(len, table.splitlines())) <= columns
    assert all(name[-8:] in table and f"{value:.3f}" in table for name, value in metrics.items())


def test_text_from_the_record_stays_text(run, command):
    run.add(harness=HOSTILE, model=None, metrics={"@SUM(A1)": -0.5})
    table = command("report", run.path).out
    assert "\x1b" not in table
    assert r"\x1b[31m [bold] next" in table
    markdown = command("report", run.path, "--format", "markdown").out
    assert r"\| \<b\>\[a\](b)\</b\>" in markdown
    [row] = csv.DictReader(io.StringIO(command("report", run.path, "--format", "csv").out))
    assert row["harness"].startswith("'=HYPERLINK")
    assert (row["metrics.@SUM(A1)"], row["pass_rate_ci_high"], row["model"]) == ("-0.5", "1.0", "")


def test_an_empty_run_and_a_torn_last_line_are_read(run, group, command):
    assert command("report", run.path, "--json").json() == {"groups": [], "breakdowns": []}
    run.add()
    with (run.path / "attempts.jsonl").open("a") as ledger:
        ledger.write('{"format": 1, "attempt_')
    assert group()["n_scored"] == 1


def test_bad_usage_is_refused(run, tmp_path, command):
    run.add()
    assert "is not a run" in command("report", tmp_path, expect=2).err
    assert "different things" in command("report", run.path, "--json", "--format", "csv", expect=2).err
    assert "is not an HTML file" in command("report", run.path, "--html", run.path / "attempts.jsonl", expect=2).err
    assert "Cannot write" in command("report", run.path, "--html", run.path / "attempts.jsonl" / "x", expect=2).err


@pytest.mark.slow
def test_help_loads_no_statistics():
    imports = run_hab("report", "--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "hab_analysis.commands" in imports
    assert "scipy" not in imports


def test_incomplete_trajectories_are_counted(run, group, command):
    run.add()
    assert "incomplete" not in command("report", run.path).out
    run.add(metadata={"incomplete": "a step is missing"})
    assert (group()["n_incomplete"], "Incomplete trajectory in 1 attempt" in group()["notes"][0]) == (1, True)
    assert "incomplete" in command("report", run.path).out


def test_a_filtered_table_says_so(run, command):
    run.add(passed=False)
    assert "Only attempts with verdict=fail" in command("report", run.path, "--where", "verdict=fail").out


def test_a_report_has_its_suites_columns_and_no_other_suites(run, group, command, install):
    columns = (
        hab.Column(kind="rate", key="prior", field="prior", title="base rate"),
        hab.Column(kind="count", key="hedged", field="n_hedged", title="hedged", note="{n} hedge{s}, {passed} passed."),
        hab.Column(kind="caution", key="origin", matching="web*", field="scraped", title="scraped cases"),
    )
    install(type("Declaring", (Invented,), {"columns": columns})())
    run.add("a", metadata={"prior": 0.25, "hedged": True, "origin": "website"})
    run.add("b", passed=False, metadata={"prior": 0.5, "hedged": True, "origin": "journal"})
    wanted = {"prior": 0.375, "n_hedged": 2, "scraped": True, "chance": 0.001}
    assert wanted.items() <= group().items()
    assert not group().keys() & {"n_padded", "unaudited", "ndcg_at_10"}
    table = command("report", run.path).out
    assert all(text in table for text in ("base rate", "37.5%", "2 hedges, 1 passed.", "50.0%*", "* scraped cases"))


@pytest.mark.parametrize("form", ["table", "json", "csv", "markdown", "latex"])
def test_one_declaration_adds_a_column_to_every_format(run, command, extra_column, form):
    run.add(metadata={"num_tool_calls": 4321})
    text = command("report", run.path, "--format", form, columns=200).out
    assert all(part in text for part in (("n_calls", "4321") if form in ("json", "csv") else ("calls", "4,321")))


def test_a_mean_column_is_measured_for_attempts_that_were_stored_without_it(run, group, command, install):
    column = hab.Column(kind="mean", key="size", field="size", title="Size@1", note="In bytes.")
    measures = lambda self, task, submission: {"size": len(submission.answer)}  # noqa: E731
    install(type("Measuring", (Invented,), {"columns": (column,), "measures": measures})())
    run.add("a", metadata={"size": 1, "mrr": 0.5})
    run.add("a", answer=b"123")
    lost = run.add("b", answer=b"123456")
    assert (group()["size"], group()["metrics"]["size"], group()["notes"]) == (4, 4, ["In bytes."])
    assert "Size@1" in command("report", run.path).out
    (run.path / lost.answer).unlink()
    assert group()["size"] == 2
    assert "leave out 1 older attempt" in group()["notes"][1]


def test_a_fail_with_no_error_step_shows_its_evidence_step(run, command, install):
    install(Invented())
    run.add(passed=False, metadata={"explained_step": 2})
    for name in ("explain", "show"):
        assert "Evidence step 2. This step was the first" in command(name, run.path).out


def test_error_steps_reach_filters_show_and_explain(run, group, command, install):
    install(Invented())
    run.add("a", passed=False)
    fail = run.add("b", passed=False)
    found = labels.Location(attempt_id=fail.attempt_id, task_id="b", status="located", detail="Why.", decisive_step=2)
    labels.store_location(run.run, found)
    assert group("--where", "label_origin=located")["n_scored"] == 1
    planted = run.add("c", passed=False, metadata={"injected": True, "slip": "typo", "slip_step": 1})
    assert "Error step 2 (located). Why." in command("explain", run.path).out
    labels.store_location(run.run, attrs.evolve(found, attempt_id=planted.attempt_id, task_id="c"))
    shown = command("show", run.path, "--where", "task_id=c").out
    assert all(text in shown for text in ("Error step 2 (located). Why.", "step 1 is a planted slip (typo)"))

"""What each slip changes, that its form does not give it away, and the test that decides whether it is blamed."""

import ast
import math
import re
import sqlite3
import subprocess
from random import Random
from types import SimpleNamespace

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hab
from hab_branch.injecting import chosen_slips
from hab_branch.search import Count
from hab_branch.slip_tests import is_shown, next_stage
from hab_matching import scoring
from support import slip_forms, working_agents
from support.records import conversation
from support.slipping import build_tasks

LISTING = "\n".join(f"NCT9000{n:04}" for n in range(12))
OTHER_TASK = SimpleNamespace(suite="automd")
SCRIPT = "for row in rows:\n    if row.age < 18:\n        continue\n    print(row)\n"


def outcomes(name, *steps, task=OTHER_TASK, trajectory=None):
    """Every form that a slip gives to the last of these steps."""
    trajectory = trajectory or conversation(*((step, "") if isinstance(step, str) else step for step in steps))
    slip = hab.registry().slips()[name]
    replies = (slip.plant(task, trajectory, len(trajectory.turns) - 1, Random(seed)) for seed in range(40))
    return {reply.tool_calls[0].arguments["command"] if reply.tool_calls else reply.text for reply in replies if reply}


@pytest.mark.parametrize(
    ("name", "command", "expected"),
    [
        (
            "narrow_filter",
            "grep -lE 'gout|uric acid|tophi' *",
            {"grep -lE 'gout|tophi' *", "grep -lE 'gout|uric acid' *"},
        ),
        ("narrow_filter", r'grep -ril "gout\|uric" .', {'grep -ril "gout" .', r'grep -rl "gout\|uric" .'}),
        ("narrow_filter", "grep -e gout -e 'uric acid' a", {"grep -e gout a", "grep -e 'uric acid' a"}),
        (
            "narrow_filter",
            "WHERE itemid IN (50912, 50971, 50983)",
            {"WHERE itemid IN (50912, 50983)", "WHERE itemid IN (50912, 50971)"},
        ),
        ("narrow_filter", "df[df.age >= 65]", {"df[df.age > 65]"}),
        ("narrow_filter", "re.search('gout', text, re.I)", {"re.search('gout', text)"}),
        ("narrow_filter", "echo $(ls|wc -l) | grep -viE 'child|infant'; run(['ls', '-l']); x in ('a', 'b')", set()),
        ("skipped_exclusion", "cat a | grep -v 'x y' | sort > b", {"cat a | sort > b"}),
        ("skipped_exclusion", "grep -ivE 'child|infant' a", {"grep -ivE 'child' a"}),
        ("skipped_exclusion", "ls | xargs grep -Li pregnan 2>/dev/null", {"ls 2>/dev/null"}),
        ("skipped_exclusion", "if ok and not any(w in t for w in bad):", {"if ok:"}),
        ("skipped_exclusion", "WHERE a > 1 AND unit NOT IN ('mg') ORDER BY a", {"WHERE a > 1 ORDER BY a"}),
        ("skipped_exclusion", "df[(df.a > 1) & ~df.b.isin(bad)]", {"df[(df.a > 1)]"}),
        ("skipped_exclusion", "df = df[~df.dead]\nprint(df)", {"print(df)"}),
        ("skipped_exclusion", SCRIPT, {"for row in rows:\n    print(row)\n"}),
        ("skipped_exclusion", "grep -iE 'gout|uric' a || grep -v x b", set()),
        ("misread_negation", "smoker = False  # from the note", {"smoker = True  # from the note"}),
        ("misread_negation", "p = {'smoker': 'no', 'age': 3}", {"p = {'smoker': 'yes', 'age': 3}"}),
        (
            "misread_negation",
            "echo 'She has no history of stroke' >> notes",
            {"echo 'She has history of stroke' >> notes"},
        ),
        ("misread_negation", "df.to_csv('a', index=False); grep -v x a", set()),
        (
            "dropped_line",
            "cat > a <<EOF\nNCT90000001\nNCT90000002\nEOF",
            {f"cat > a <<EOF\nNCT9000000{n}\nEOF" for n in (1, 2)},
        ),
        ("dropped_line", "import re\nimport os\nage = 58\nlimit = 20\nprint(age)", set()),
        ("wrong_id", "cat NCT90000001.xml", set()),
        ("misread_number", "age=58", set()),
    ],
)
def test_a_slip_changes_one_thing_and_only_where_it_fits(name, command, expected):
    assert outcomes(name, command) == expected


def test_a_misread_number_is_one_that_was_shown_and_is_wrong_wherever_the_reply_has_it():
    note = "cat note", "A woman of 58, seen 2021-03-20. Pulse 72, for 20 days. Creatinine 1.4."
    found = outcomes("misread_number", note, "echo 58; awk '$2 > 58' data/58/a | head -n 20; sleep 30")
    numbers = {
        re.fullmatch(r"echo (\d\d); awk '\$2 > \1' data/58/a \| head -n 20; sleep 30", each)[1] for each in found
    }
    assert {"72", "85"} <= numbers <= {"72", "85", "38", "48", "68", "78"}
    assert outcomes("misread_number", note, "cr = 1.4") == {"cr = 2.4", "cr = 3.4"}


def test_a_wrong_id_is_a_neighbour_of_the_right_one():
    found = outcomes("wrong_id", ("ls", LISTING), "echo NCT90000000 NCT90000001")
    assert {each for command in found for each in command.split()[1:]} == set(LISTING.split()[:5])
    assert all(len(set(command.split())) == 3 for command in found)
    assert outcomes("wrong_id", ("q", "10014729\n10003400"), "WHERE id = 10014729") == {"WHERE id = 10003400"}


def test_output_is_cut_only_as_the_agent_itself_cuts_it():
    assert outcomes("cut_output", ("ls | head -20", LISTING)) == {"ls | head -3", "ls | head -5"}
    assert outcomes("cut_output", "cat a |head -n 4", ("ls", LISTING)) == {"ls |head -n 4"}
    assert outcomes("cut_output", ("print(text[:3000])", "x" * 1000)) == {f"print(text[:{n}])" for n in (200, 300, 500)}
    assert outcomes("cut_output", ("ls", LISTING)) == outcomes("cut_output", ("ls | head -20", "one")) == set()


def test_an_editing_tools_quotation_of_the_file_is_left_alone():
    arguments = {"path": "a", "edits": [{"oldText": "x >= 1", "newText": "x >= 2"}]}
    turn = hab.Turn(hab.Reply(tool_calls=(hab.ToolCall("1", "edit", arguments),)))
    reply = hab.registry().slips()["narrow_filter"].plant(None, hab.Trajectory(steps=(turn,)), 1, Random(0))
    assert reply.tool_calls[0].arguments["edits"] == [{"oldText": "x >= 1", "newText": "x > 2"}]


def test_an_early_stop_is_planted_only_on_request():
    assert outcomes("early_stop", "ls", "ls") == {"The answer is written."} and outcomes("early_stop", "ls") == set()
    assert "early_stop" not in [slip.name for slip in chosen_slips()]
    assert [slip.name for slip in chosen_slips(["early_stop"])] == ["early_stop"]


@pytest.mark.parametrize(
    "form", ["echo {} {} {}", "ids = ['{}', '{}', '{}']", r'printf "{}\n{}\n{}\n"', "cat a/{}.xml a/{}.xml a/{}.xml"]
)
def test_a_trial_leaves_or_joins_a_list_in_the_lists_own_form(tasks, form):
    task = tasks[0]
    a, b, c = task.private("gold.txt").decode().split()[:3]
    excluded = next(line.split()[0] for line in task.private("grades.txt").decode().splitlines() if line.endswith(" 1"))
    _, between, *_ = form.split("{}")
    short, long = form.replace("{}" + between, "", 1), form.replace("{}", "{}" + between + "{}", 1)
    assert outcomes("dropped_trial", form.format(a, b, c), task=task) == {
        short.format(*two) for two in ((a, b), (a, c), (b, c))
    }
    steps, graded = (("ls", excluded), form.format(a, b, c)), attrs.evolve(task, metadata={"scoring": "judged"})
    expected = {long.format(a, excluded, b, c), long.format(a, b, excluded, c)}
    assert outcomes("excluded_trial", *steps, task=graded) == expected
    assert outcomes("excluded_trial", *steps, task=task) == outcomes("excluded_trial", steps[1], task=graded) == set()
    assert outcomes("dropped_trial", steps[1], task=attrs.evolve(task, suite="other")) == set()


@pytest.mark.slow
def test_an_exclusion_is_skipped_only_where_that_can_fail_the_answer(tasks):
    task, graded = tasks[0], attrs.evolve(tasks[0], metadata={"scoring": "judged"})
    excluded = next(line.split()[0] for line in task.private("grades.txt").decode().splitlines() if line.endswith(" 1"))
    command = f"printf '%s\\n' {' '.join(task.private('gold.txt').decode().split())} {excluded} | grep -v {excluded}"
    (slipped,) = outcomes("skipped_exclusion", command, task=graded)
    answers = [hab.Submission(answer=subprocess.check_output(["bash", "-c", each])) for each in (command, slipped)]
    assert [scoring.score(each, answer).passed for each in (graded, task) for answer in answers] == [1, 0, 1, 1]
    assert outcomes("skipped_exclusion", command, task=task) == set()


_CONDITIONS = ["a >= 1", "b != 2", "not f(a, 'x)')", "a not in [1, 2]", "b in ('x', 'y', 'z')", "not a or b <= 3"]
_CLAUSES = ["a >= 1", "b <> 2", "b NOT IN (1, 2)", "a IN ('x', 'y''s', 'z')", "NOT (a OR b)", "b NOT LIKE '%x%'"]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(*(st.lists(st.sampled_from(each), min_size=1, max_size=4) for each in (_CONDITIONS, _CLAUSES)))
def test_python_and_sql_still_parse(conditions, clauses):
    test, query = " and ".join(conditions), f"SELECT 1 FROM (SELECT 1 a, 2 b) WHERE {' AND '.join(clauses)} LIMIT 5"
    database = sqlite3.connect(":memory:")
    for name in ("narrow_filter", "skipped_exclusion"):
        for script in outcomes(
            name, f"for a in x:\n    if {test}:\n        continue\n    y = [a for a in x if {test}]"
        ):
            ast.parse(script)
        for changed in outcomes(name, query):
            database.execute(changed)
    database.close()


@pytest.mark.slow
def test_no_shortcut_finds_the_slips_by_their_form(tasks, tmp_path):
    workspaces = [slip_forms.Workspace(task, tmp_path / task.id) for task in tasks]
    injected = slip_forms.inject(workspaces, range(6), slips_each=4)
    assert {each.slip for each in injected} == {slip.name for slip in chosen_slips()} - {
        "excluded_trial",
        "skipped_exclusion",
    }
    assert len({each.slip for each in injected if not each.child.passed}) >= 6
    calls = [call for each in injected for call in each.child.trajectory.turns[each.step - 1].reply.tool_calls]
    subprocess.run(
        ["bash", "-n"], input="\n".join(call.arguments.get("command", "") for call in calls), text=True, check=True
    )
    figures = slip_forms.shortcuts(injected)
    for name, (with_slip, without) in figures.items():
        assert with_slip <= (0.75 if "auroc" in name else min(without + 0.1, 0.5)), figures

    # The measure does find a slip that has a telling form.
    stopped = slip_forms.inject(workspaces, range(2), slips_each=2, slips=chosen_slips(["early_stop"]))
    with_slip, without = slip_forms.shortcuts(stopped)["last_step (step_accuracy)"]
    assert (with_slip, without) == (1, 0)


def chance_of_blame(with_rate, without_rate, with_slip=Count(), without=Count()):  # noqa: B008
    """Exactly, over every result that the stages can have."""
    if not (stage := next_stage(with_slip, without)):
        return is_shown(with_slip, without)

    def grown(count, size, rate):
        n = size - count.rollouts
        return [
            (Count(count.passes + k, size), math.comb(n, k) * rate**k * (1 - rate) ** (n - k)) for k in range(n + 1)
        ]

    return sum(
        p * q * chance_of_blame(with_rate, without_rate, one, other)
        for one, p in grown(with_slip, stage[0], with_rate)
        for other, q in grown(without, stage[1], without_rate)
    )


def test_a_harmless_slip_is_seldom_blamed_at_any_pass_rate_and_a_harmful_one_mostly_is():
    assert max(chance_of_blame(n / 20, n / 20) for n in range(21)) < 0.03
    assert chance_of_blame(0, 1) == 1 and chance_of_blame(0, 0.8) > 0.95
    assert next_stage(Count(1, 1), Count()) is None
    assert next_stage(Count(0, 3), Count(0, 2)) == (3, 3), "A rollout with no verdict is replaced."


@pytest.mark.slow
def test_slips_in_real_pools_fail_pi_and_are_labelled(server, real_data, tmp_path):
    source = real_data / "pools" / "ct2022"
    server.script = working_agents.script(
        [working_agents.Pool(task) for task in build_tasks([source], tmp_path / "tasks")]
    )
    run = hab.run(harness="pi", model="anthropic/a", source=source, out=tmp_path / "run")
    slips = hab.inject(run, kind="dropped_trial", out=tmp_path / "slips", yes=True)
    (parent,), (attempt,) = run.attempts(), slips.attempts()
    step = attempt.metadata["error_step"]
    assert slips.trajectory(attempt).turns[: step - 1] == run.trajectory(parent).turns[: step - 1]
    assert attempt.metrics["n_false_negatives"] == 1

import hashlib
import re
import shutil
import uuid

import attrs
import pytest

import hab
from support.findings import CRITERIA, READING, Citing, Explaining, derived, fan_out, masking, picture
from support.records import RunBuilder, conversation


@pytest.fixture
def run(tmp_path):
    run = RunBuilder(tmp_path / "run")
    run.add("task_1", passed=False, trajectory=READING)
    run.add("task_2", answer=b"right")
    run.add("task_3", error="provider", trajectory=None, answer=None)
    return run


def test_explain_lists_misses_and_on_request_false_positives(run, command, install):
    install(Explaining())
    keys = ("attempt_id", "task_id", "nct_id", "cause", "step")
    assert [tuple(each[key] for key in keys) for each in command("explain", run.path, "--json").json()] == [
        (run.attempts[0].attempt_id, "task_1", "NCT90000002", "read_and_rejected", 2),
        (run.attempts[0].attempt_id, "task_1", "NCT90000003", "never_opened", None),
    ]
    extra = command("explain", run.path, "--json", "--false-positives").json()[-1]
    assert (extra["kind"], extra["cause"]) == ("extra", "excluded")
    text = " ".join(command("explain", run.path).out.split())
    assert f'NCT90000002: read_and_rejected at step 2. Seen: "{CRITERIA}"' in text
    assert len(command("explain", run.path, "--format", "csv").out.splitlines()) == 3


def test_explain_names_a_suite_that_is_not_installed(run, command, install):
    assert "Only the suite invented" in command("explain", run.path, expect=2).err
    install(Explaining())
    run.task("other", suite="absent")
    run.add("other", passed=False)
    done = command("explain", run.path, "--json")
    assert (len(done.json()), "absent is not installed" in done.err) == (2, True)


def test_show_lists_attempts_until_one_is_chosen(run, command):
    listing = command("show", run.path).out.splitlines()
    assert [line.split()[0] for line in listing[1:]] == [attempt.attempt_id[:8] for attempt in run.attempts]
    by_id = command("show", run.path, run.attempts[0].attempt_id[:8]).out
    assert by_id == command("show", run.path, "*_1").out == command("show", run.path, "--where", "verdict=fail").out
    assert by_id == command("show", run.path, run.attempts[0].trace_id).out
    assert "An invented provider fault" in command("show", run.path, "task_3").out
    assert "Did you mean task_" in command("show", run.path, "task_9", expect=2).err


def test_show_folds_long_output_and_places_each_miss(run, command, install):
    install(Explaining())
    folded = command("show", run.path, "task_1").out
    second = folded.partition("-- step 2")[2].partition("-- step 3")[0]
    assert all(part in second for part in ("I will weigh", "$ cat trials/", "more characters", "missed NCT90000002"))
    assert "line 299" not in folded
    assert "line 299" in command("show", run.path, "task_1", "--full").out
    alone = command("show", run.path, "task_1", "--step", "2").out
    assert ("line 299" in alone, "step 1" in alone) == (True, False)
    assert "has 4 steps" in command("show", run.path, "task_1", "--step", "5", expect=2).err


def test_show_does_without_the_suite_or_the_tasks(run, command, install):
    assert "Causes are not shown" in command("show", run.path, "task_1").err
    install(type("Failing", (Explaining,), {"explain": lambda *_: 1 / 0})())
    assert "ZeroDivisionError" in command("show", run.path, "task_1").err
    shutil.rmtree(run.path / "tasks")
    assert "cat topic.txt" in command("show", run.path, "task_1").out


def test_a_regraded_attempt_shows_what_its_answer_cost_and_the_judges_reason(tmp_path, command, install):
    install(type("Silent", (Explaining,), {"explain": lambda *_: ()})())
    run = RunBuilder(tmp_path / "run")
    first = run.add(error="judge", usage=hab.Usage(700, 7, 0, 2.0))
    second = run.add(error="judge", regrades=first.attempt_id, usage=hab.Usage())
    run.add(passed=False, regrades=second.attempt_id, usage=hab.Usage(), metrics={"reason": "Another disease."})
    shown = command("show", run.path, "--where", "verdict=fail").out
    assert "700 tokens in, 7 out, cost $2.00" in shown and "reason: Another disease." in shown
    assert "no cause for 1 failed attempt" in command("explain", run.path).err


def test_results_follow_their_own_calls_and_none_is_lost(tmp_path, command):
    calls = (hab.ToolCall("a", "edit", {"path": "x", "lines": [1]}), hab.ToolCall("b", "bash", malformed="{oops"))
    results = (hab.ToolResult("b", "second", True), hab.ToolResult("", "loose"), hab.ToolResult("a", "first"))
    run = RunBuilder(tmp_path / "run")
    run.add(trajectory=hab.Trajectory(steps=(hab.Turn(hab.Reply(tool_calls=calls), results),)))
    assert "edit $ path: x $ lines: [1] | first bash $ {oops ! second | loose" in " ".join(
        command("show", run.path).out.split()
    )


def test_a_trajectory_cannot_steer_the_terminal(tmp_path, command, install):
    text = "\x1b]0;title\x07\x1b[2J\rover\u202e\n-- answer --"
    install(Explaining(text))
    run = RunBuilder(tmp_path / "run")
    run.add(trajectory=conversation((text, text), instruction=text, closing=text, reasoning=text), answer=text.encode())
    for output in (command("show", run.path).out, command("explain", run.path).out):
        assert not set(output) & set("\x1b\x07\r\u202e")
        assert r"\x1b[2J" in output
        assert "\n-- answer --\n" not in output


@pytest.mark.parametrize("file", ["trajectory", "answer"])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_damaged_file_is_named_and_the_rest_is_still_shown(tmp_path, command, install, file, is_deleted):
    install(Explaining())
    run, answer = RunBuilder(tmp_path / "run"), b"NCT90000001"
    graded = {"answer": answer, "answer_sha256": hashlib.sha256(answer).hexdigest()}
    damaged, whole = (run.add(task, passed=False, trajectory=READING, **graded) for task in ("task_1", "task_2"))
    path = run.path / getattr(damaged, file)
    path.unlink() if is_deleted else path.write_bytes(path.read_bytes()[:5])

    explained = command("explain", run.path, "--json")
    assert {each["attempt_id"] for each in explained.json()} == {whole.attempt_id}
    assert f"attempt {damaged.attempt_id[:8]} at task_1. The {file} cannot be read." in explained.err
    shown = command("show", run.path, "task_1")
    assert f"The {file} cannot be read." in shown.err
    assert ("cat topic.txt" in shown.out, "answer ---" in shown.out) == (file == "answer", True)
    assert ("stored, but it cannot be read" in shown.out) == (file == "answer")
    assert "(none)" not in shown.out and "missed" not in shown.out and "4 steps" in shown.out
    command("report", run.path, "--html", tmp_path / "page.html")
    assert f"The {file} cannot be read." in (tmp_path / "page.html").read_text()


@pytest.fixture
def show(tmp_path, command, install):
    def show(trajectory, *arguments, **fields):
        install(Citing())
        run = RunBuilder(tmp_path / uuid.uuid4().hex)
        run.add(passed=False, trajectory=trajectory, **fields)
        return " ".join(re.sub("-{3,}|={3,}", "", command("show", run.path, *arguments).out).split())

    return show


def test_a_step_is_shown_after_its_latest_input(show):
    assert "| A 58-year-old woman. -- step 2" in show(READING, "--step", "2")
    assert "-- system You work in a sandbox. -- user List every" in show(READING, "--step", "1")


def test_a_history_that_is_rewritten_each_turn_reads_as_one_thread(show):
    trajectory = derived(masking())
    assert len(trajectory.conversations()) == 3
    whole = show(trajectory)
    assert "conversation" not in whole
    assert (whole.count("Find the trials."), whole.count("$ cat 1.xml"), whole.count("[masked]")) == (1, 1, 2)
    assert "1 earlier item changed or dropped. -- shown as the result of c1 | [masked] -- step 3" in whole
    last = show(trajectory, "--step", "4", "--full")
    assert (last.count("[masked]"), "record 3" in last, "record 1" in last, CRITERIA in last) == (2, True, False, False)


def test_independent_calls_are_listed_and_those_with_a_miss_printed(show):
    whole = show(derived(fan_out(20, cited=15)))
    assert "-- 20 conversations conversation 1 (step 1): Trial 1: children only. -> No 1." in whole
    assert "No 15. missed NCT90000002" in whole and "-- step 14" not in whole and "19 single calls not printed" in whole
    assert "Trial 14: children only. -- step 14 No 14." in show(derived(fan_out(20)), "--step", "14")


def test_a_side_call_branches_from_the_main_thread_and_does_not_replace_it(show):
    calls = masking(5)
    calls.insert(2, ([*calls[2][0], hab.Message("user", "Summarise.")], hab.Reply(text="A summary.")))
    listing = "(5 steps, 1 to 6): Find the trials. -> Done. conversation 2 (step 3, from step 2): Summarise. -> A"
    assert listing in show(derived(calls))


def test_show_names_images_a_lone_argument_and_the_reference(show):
    trajectory = picture()
    [image] = trajectory.turns[0].results[0].images
    shown = show(trajectory)
    assert f"view_image(path) $ scan.png image {image.name} (image/png, {len(image.data)} bytes)" in shown
    assert "-- reference diagnosis An invented illness." in shown


def test_show_says_what_a_limit_cut_off(show):
    shown = show(derived(masking()[:1]), stop_reason="time_limit")
    assert "Stopped early: time limit." in shown
    assert "$ cat 1.xml No result reached the model. The attempt was cut off: time limit." in shown


def test_output_that_no_model_was_sent_is_marked(show):
    shown = show(attrs.evolve(picture(), notes={"unsent_results": [1]}))
    assert "bytes) The harness reported this output, but the model was never sent it. -- step 2" in shown

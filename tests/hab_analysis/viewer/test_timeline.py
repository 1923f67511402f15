"""Each step's files and score, from real attempts: in Python, in `hab show` and in the viewer."""

import asyncio
import shutil

import pytest
from playwright.sync_api import expect

import hab
from hab.record import labels
from hab.record.checkpoints import ARCHIVE
from hab.record.timeline import Change, StepState, Timeline
from hab.testing import Call, Say, ScriptedModel
from hab_analysis.results import timelines
from hab_engine.checkpoints.store import Store
from hab_engine.rescoring import Changes, rescore
from hab_sandbox.sandbox import GuestSandbox
from support.manual import examples

pytestmark = pytest.mark.slow

ANSWER = "/workspace/submission/eligible_trials.txt"


def run_commands(out, commands, **options):
    def reply(request):
        gold = " ".join(next(out.glob("tasks/*/tests/gold.txt")).read_text().split())
        if request.turn == len(commands):
            return Say("Done.")
        return Call("bash", {"command": commands[request.turn].replace("GOLD", f"printf '%s\\n' {gold}")})

    with ScriptedModel(reply) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.env.items():
            patch.setenv(name, value)
        return hab.run(source="sample", limit=1, model="anthropic/m", out=out, **{"harness": "bash-loop", **options})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    commands = [
        r"mkdir -p notes/empty; echo $RANDOM > notes/n; touch $'/tmp/a\nb\e<i>'; sleep 500 > /dev/null 2>&1 &",
        f"GOLD > {ANSWER}",
        f"touch {ANSWER} f{{1..20}}; chmod +x notes/n",
        f"sed -i 1d {ANSWER}; rm -r notes",
    ]
    return run_commands(tmp_path_factory.mktemp("timeline") / "run", commands, harness=["bash-loop", "pi"])


def verdicts(timeline):
    return [step.score and step.score.passed for step in timeline.steps]


def test_steps_have_their_files_and_scores_under_either_kind_of_agent(run):
    attempts = list(run.attempts())
    assert sorted(attempt.harness for attempt in attempts) == ["bash-loop", "pi"]
    for attempt in attempts:
        timeline = run.timeline(attempt)
        assert verdicts(timeline) == [False, True, True, False, False]
        assert (timeline.broken_at, timeline.last_answer_step, timeline.note) == (4, 4, None)
        first, second, third, fourth, fifth = timeline.steps
        assert [each.path for each in first.changes] == [
            "/tmp/a\nb\x1b<i>",
            "/workspace/notes/empty/",
            "/workspace/notes/n",
        ]
        assert [each.started for each in timeline.steps] == [("sleep 500",), (), (), (), ()]
        assert second.changes == (Change(ANSWER, "added", 60),)
        assert (third.answer_changed, len(third.changes), third.changes[-1].kind) == (False, 21, "changed")
        assert [each.kind for each in fourth.changes] == ["changed", "removed", "removed"]
        assert fifth.changes == ()
        assert timeline.read(1, ANSWER) is None
        assert timeline.read(3, ANSWER).split()[1:] == run.submission(attempt).answer.split()


def test_the_manuals_example_prints_the_last_right_answer(run, capsys):
    (example,) = examples("reference/checkpoints.md", "Each step's files and score", "python")
    exec(example.replace("runs/first", str(run.path)))
    assert capsys.readouterr().out.count(repr(run.timeline(next(run.attempts())).read(2, ANSWER))) == 2


def test_a_rescored_copy_is_graded_by_its_own_gold(run, tmp_path):
    attempt = next(run.attempts())
    dropped = run.timeline(attempt).read(2, ANSWER).split()[0].decode()
    (tmp_path / "review.csv").write_text(f"Topic,Trial,Grade,Reviewer,Reason\n1,{dropped},0,a model,Wrong disease.\n")
    rescore(run, tmp_path / "rescored", Changes(corrections=(tmp_path / "review.csv",)))
    moved = hab.Run(shutil.move(tmp_path / "rescored", tmp_path / "moved"))
    timeline = moved.timeline(next(moved.attempts()))
    assert (verdicts(timeline), timeline.broken_at) == ([False, True, True, True, True], None)
    assert timeline.steps[1].score.metrics["n_false_positives"] == 1


def test_the_terminal_says_where_the_answer_went_wrong(run, command, tmp_path):
    attempt = next(run.attempts())
    said = command("show", run.path, attempt.attempt_id).out
    assert "step 1: no answer; steps 2-3: pass; steps 4-5: fail\nThe answer passed until step 4 made it fail." in said
    assert "added   /tmp/a\\nb\\x1b<i> (0 bytes)\n" in said
    assert "9 more files" in said
    assert [line for line in said.splitlines() if line.startswith("answer now")] == [
        "answer now: pass",
        "answer now: fail (was pass)",
    ]

    damaged = shutil.copytree(run.path, tmp_path / "damaged")
    (damaged / "attempts" / attempt.attempt_id / ARCHIVE).unlink()
    said = command("show", damaged, attempt.attempt_id).out
    assert "The checkpoints cannot be read." in said
    assert "-- step 5" in said
    assert "answer now" not in said


def test_the_viewer_leads_to_that_step(run, page, write, command, tmp_path):
    page.goto(f"{write(run)}#/attempt/{next(run.attempts()).attempt_id}")
    expect(page.locator(".spans b")).to_have_text(["no answer", "pass", "fail"])
    page.get_by_text("The answer passed until step 4 made it fail.").click()
    expect(page.locator("#step-4")).to_be_focused()
    expect(page.locator("#step-4 .badge")).to_have_text("answer now: fail (was pass)")
    expect(page.locator("#step-1 .changes")).to_contain_text("<i> (0 bytes)")
    page.get_by_text("15 more files").click()
    expect(page.locator("#step-3 dd").last).to_be_visible()

    command("report", run.path, "--no-text", "--html", tmp_path / "bare.html")
    assert "notes/n" in (tmp_path / "report.html").read_text()
    assert "notes/n" not in (tmp_path / "bare.html").read_text()


def test_a_page_without_text_leaves_out_what_a_search_could_not_restore(run, command, tmp_path):
    copy = hab.Run(shutil.copytree(run.path, tmp_path / "run"))
    attempt, detail = next(copy.attempts()), "Not restored in some rollouts: tail -f zebrafinch.txt"
    names = {"attempt_id": attempt.attempt_id, "task_id": attempt.task_id}
    labels.store_location(copy, hab.Location(**names, status="located", decisive_step=4, detail=detail))
    for name, flags in (("whole", []), ("bare", ["--no-text"])):
        command("report", copy.path, *flags, "--html", page := tmp_path / f"{name}.html")
        assert ("zebrafinch" in page.read_text()) == (name == "whole")


def test_a_suite_that_needs_a_judge_says_so_and_still_lists_files(run, monkeypatch):
    monkeypatch.setattr(type(hab.registry().suite("trial-matching")), "default_judge", lambda *_: "openai/judge")
    timeline = run.timeline(next(run.attempts()))
    assert timeline.note == "Steps have no scores, since a judge model grades this task."
    assert (verdicts(timeline), timeline.last_answer_step) == ([None] * 5, 4)


def test_a_slow_checkpoint_holds_the_reply_and_costs_the_agent_no_time(tmp_path, monkeypatch):
    changed_files = GuestSandbox.changed_files

    async def slowly(*arguments):
        await asyncio.sleep(1)
        return await changed_files(*arguments)

    monkeypatch.setattr(GuestSandbox, "changed_files", slowly)
    run = run_commands(tmp_path / "run", [f"GOLD > {ANSWER}"], time_limit=1.5)
    (attempt,) = run.attempts()
    assert (attempt.stop_reason, attempt.passed) == ("completed", True)
    assert run.timeline(attempt).steps[0].changes == (Change(ANSWER, "added", 60),)


def test_a_failed_checkpoint_changes_no_verdict(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Store, "receive", fail)
    run = run_commands(tmp_path / "run", ["true", f"GOLD > {ANSWER}"])
    (attempt,) = run.attempts()
    assert (attempt.stop_reason, attempt.passed) == ("completed", True)
    timeline = run.timeline(attempt)
    assert [step.changes for step in timeline.steps] == [(), None, None]
    assert timeline.note.startswith("No more checkpoints were taken: one failed ([Errno 28] No space left")


@pytest.mark.parametrize(
    ("scores", "step"),
    [
        ([(0, False), (1, True), (0, False), (1, True), (0, False), (0, False)], 5),
        ([(1, True), (0, False), (1, True)], None),
        ([(0, False), (0, False)], None),
        ([(1, True), None, (0, False)], None),
        ([(0.2, None), (0.8, None), (0.8, None), (0.5, None)], 4),
        ([(0.2, None), (0.1, None), (0.8, None)], None),
    ],
)
def test_only_a_lasting_fall_at_a_known_step_is_pointed_out(scores, step):
    steps = (StepState(step=n, has_answer=True, score=s and hab.Score(*s)) for n, s in enumerate(scores, 1))
    assert (timelines.downturn(Timeline(tuple(steps))) or [None])[0] == step

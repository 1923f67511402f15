"""Running attempts again from their record, with no model."""

import asyncio
import itertools
import json
import re
import shutil
import subprocess
from random import Random

import attrs
import pytest

import hab
from hab.files import home
from hab.record.checkpoints import Checkpoints
from hab.record.journal import Journal
from hab.record.seal import sealed
from hab.testing import Fail, Say, Stall
from promises.workspace import workspace
from support import commands
from support.slipping import bash, branch, replay

pytestmark = pytest.mark.slow

FIRST_TASK = {"source": "sample", "limit": 1}
WRITE = bash("ls data/trials | head -3 > $HAB_ANSWER_PATH")
THINK = Say("Looking.", reasoning="The note comes first.")
SCRIPTS = {
    "plain": [[THINK, bash("cat data/topic.txt")], WRITE],
    "drifts": [bash("date +%T.%N; mktemp"), lambda asked: bash(f"ls {asked.results[0].split()[-1]}"), WRITE],
    "overflows": [WRITE, Fail("context_overflow")],
    "is-filtered": [WRITE, Fail("content_filter")],
    "prints-noise": [bash("ls"), bash("echo $RANDOM$RANDOM"), WRITE],
    "submits-noise": [bash("echo $RANDOM$RANDOM > $HAB_ANSWER_PATH")],
    "tells-time": [bash("date +%T.%N"), WRITE],
}


def by_name(request):
    steps = SCRIPTS[request.body["model"]]
    step = steps[request.turn] if request.turn < len(steps) else Say("Done.")
    return step(request) if callable(step) else step


def results_by_model(run, out, **options):
    results = replay(run, out, **options)
    return {attempt.model: results[attempt.attempt_id] for attempt in run.attempts()}


@pytest.fixture(scope="module")
def run(server, tmp_path_factory):
    server.script = by_name
    models = [*(f"anthropic/{name}" for name in SCRIPTS), "local/plain", "openai/plain"]
    return hab.run(harness=["bash-loop", "bm25"], model=models, **FIRST_TASK, out=tmp_path_factory.mktemp("a") / "run")


def test_the_command_says_which_attempts_reproduce_with_no_key(run, no_model, tmp_path):
    no_model()
    done = commands.hab("replay", run.path, "--out", tmp_path / "new", "--json")
    models = {attempt.attempt_id: attempt.model for attempt in run.attempts()}
    results = {models[each["attempt_id"]]: each for each in json.loads(done.stdout)}
    unsure = {model: each for model, each in results.items() if each["result"] != "reproduced"}
    found = {model: [(d["step"], d["varies"]) for d in each["differences"]] for model, each in unsure.items()}
    assert len(results) == 10 and {each["result"] for each in unsure.values()} == {"unconfirmed"}
    assert found == {
        "anthropic/drifts": [(1, True), (1, True)],  # Its output and its file. The next step finds the recorded name.
        "anthropic/prints-noise": [(2, True)],
        "anthropic/submits-noise": [(1, True)],
    }
    (noise,) = unsure["anthropic/prints-noise"]["differences"]
    assert re.match(r"A command's output differs. The record has '\d+", noise["detail"])
    assert results["anthropic/tells-time"]["drift"] == ["times"]
    assert json.loads((tmp_path / "new/replays.json").read_text()) == json.loads(done.stdout)

    originals = {attempt.attempt_id: attempt for attempt in run.attempts()}
    replays = list((new := hab.Run(tmp_path / "new")).attempts())
    assert len(replays) == 13, "only those with a step that differs are replayed again, until it has varied"
    for again in replays:
        original = originals[again.metadata["parent_attempt_id"]]
        assert (again.usage, again.stop_reason, again.reward) == (hab.Usage(), original.stop_reason, original.reward)
        assert new.trajectory(again).steps == run.trajectory(original).steps
        assert again.metadata.get("unconfirmed_steps", []) == sorted({step for step, _ in found.get(again.model, ())})


def edited(run, folder, model, names, old, new, seal=None):
    """A copy with one model's attempt, and bm25's. `seal` is what a forger does about the record's hash."""
    copy = hab.Run(shutil.copytree(run.path, folder))
    kept = [attempt for attempt in copy.attempts() if attempt.model in (model, None)]
    (copy.path / "attempts.jsonl").unlink()
    for attempt in kept:
        for path in (copy.path / "attempts" / attempt.attempt_id / name for name in names if attempt.model):
            data = path.read_bytes()
            if path.name == "journal.jsonl" and not callable(new):  # It refers to a repeated text by its hash.
                lines = json.loads(json.dumps(list(Journal(path).lines())).replace(old, new))
                path.unlink()
                list(itertools.starmap(Journal(path).write, lines))
            else:
                path.write_bytes(new(data) if callable(new) else data.replace(old.encode(), new.encode()))
            assert path.read_bytes() != data
        if attempt.model and not names:
            attempt = attrs.evolve(attempt, **{old: new})
        copy.append(seal(copy, attempt) if seal else attempt)
    return copy


def unsealed(_, attempt):
    return attrs.evolve(attempt, record_sha256=None)


BOTH = ("journal.jsonl", "trajectory.json")


@pytest.mark.parametrize(
    ("names", "old", "new", "seal", "result", "detail"),
    [
        ((), "passed", True, None, "not_replayable", "has been changed"),
        (["trajectory.json"], "Looking.", "Reading.", None, "not_replayable", "has been changed"),
        (BOTH, "-year-old", "-week-old", None, "not_replayable", "has been changed"),
        (["answer"], "NCT", "nct", None, "not_replayable", "not as it was when it was graded"),
        (["checkpoints.tar"], "", lambda data: data[:530] + b"x" + data[531:], None, "not_replayable", "or changed"),
        # A forger who computes the hash again, or removes it.
        ((), "passed", True, sealed, "diverged", "The verdict differs"),
        (["trajectory.json"], "Looking.", "Reading.", sealed, "not_replayable", "one of them has been changed"),
        (BOTH, "by yourself", "with a hint", sealed, "diverged", "Before step 1: A system message differs"),
        (BOTH, "-year-old", "-week-old", unsealed, "diverged", "After step 1: A command's output differs"),
    ],
)
def test_a_record_that_was_edited_does_not_reproduce(run, tmp_path, names, old, new, seal, result, detail):
    copy = edited(run, tmp_path / "copy", "local/plain", names, old, new, seal)
    found = results_by_model(copy, tmp_path / "new")["local/plain"]
    assert found.result == result and detail in found.detail


def as_a_touched_folder(data):
    """The last checkpoint plants a file, in an entry that claims to be no change."""
    planted = {"/workspace/planted": {"kind": "file", "is_only_touched": True, "pieces": []}}
    lines = [json.loads(line) for line in data.splitlines()]
    [each["checkpoint"] for each in lines if "checkpoint" in each][-1]["files"] |= planted
    return "".join(f"{json.dumps(line)}\n" for line in lines).encode()


def with_results_swapped(data):
    atif = json.loads(data)
    one, other = [step["observation"]["results"][0] for step in atif["steps"][2:4]]
    one["content"], other["content"] = other["content"], one["content"]
    return json.dumps(atif).encode()


@pytest.mark.parametrize(
    ("name", "edit", "result"),
    [("journal.jsonl", as_a_touched_folder, "disputed"), ("trajectory.json", with_results_swapped, "not_replayable")],
)
def test_a_forger_cannot_plant_a_file_or_move_an_output(run, tmp_path, name, edit, result):
    copy = edited(run, tmp_path / "copy", "local/plain", [name], "", edit, sealed)
    assert results_by_model(copy, tmp_path / "new")["local/plain"].result == result


def test_a_forged_output_stands_out_from_one_that_varies(run, tmp_path):
    copy = edited(run, tmp_path / "copy", "anthropic/prints-noise", BOTH, "submission\\n", "gold.txt\\n", sealed)
    shown = commands.in_process("replay", copy.path, "--trust", "--strict", "--out", tmp_path / "new", expect=1)
    steady, _, varying = shown.partition("Different each time:")
    assert re.match(r"THE SAME EACH TIME HERE, BUT NOT AS RECORDED:\n  \w+ step 1: .*gold\.txt.*submission", steady)
    assert re.search(r"disputed +The same each time here, but not as recorded: step 1\.", steady)
    assert "step 2: A command's output" in varying and "1 reproduced" in varying and "1 disputed" in varying


def test_a_step_that_reads_the_machine_varies_between_replays(server, tmp_path):
    """Each output is changed, as another machine's might be. Only the first step does not read the machine."""
    reads = ("true", "echo $$", "df /tmp", "stat -c %d:%i data/topic.txt", "ls -U data/trials")
    server.script = [bash(f"echo HE''RE; {command}") for command in reads]
    run = hab.run(harness="bash-loop", model="anthropic/m", **FIRST_TASK, out=tmp_path / "run")
    copy = edited(run, tmp_path / "copy", "anthropic/m", BOTH, "HERE", "THERE", sealed)
    (result,) = hab.replay(copy, out=tmp_path / "new", trust=True)
    steady = {each.step for each in result.differences if not each.varies}
    is_cache_in_memory = (
        subprocess.check_output(["stat", "-fc", "%T", home()]) == b"tmpfs\n"
    )  # As the second's data is.
    assert steady == ({1, 5} if is_cache_in_memory else {1}) and len(result.differences) == 5


def test_a_result_that_repeats_one_piece_is_not_held_in_memory(run, tmp_path, monkeypatch):
    def repeated(data):
        lines = [json.loads(line) for line in data.splitlines()]
        (piece,) = Checkpoints.read(run, parent).files(None)[run.task(parent.task_id).answer_path].pieces
        [each["exit"] for each in lines if "exit" in each][-1]["pieces"] = [piece] * 1000
        return "".join(f"{json.dumps(line)}\n" for line in lines).encode()

    monkeypatch.setattr("hab_engine.replay.commands.MAX_STORED_CHARS", 1000)
    parent = next(each for each in run.attempts() if each.model == "local/plain")
    copy = edited(run, tmp_path / "copy", "local/plain", ["journal.jsonl"], "", repeated, sealed)
    hab.replay(copy, out=tmp_path / "new", where={"model": "local/plain"}, trust=True)
    assert "too large" in next(hab.Run(tmp_path / "new").attempts()).metadata["not_restored"][0]


def test_other_line_ends_are_no_edit(run, tmp_path):
    copy = edited(
        run, tmp_path / "copy", "local/plain", ["journal.jsonl"], "", lambda data: data.replace(b"\n", b"\r\n")
    )
    assert results_by_model(copy, tmp_path / "new")["local/plain"].result == "reproduced"


@pytest.mark.parametrize(
    ("limit", "second", "reason"),
    [
        ({"attempt_max_tokens": 1500}, bash("ls"), "token_limit"),
        ({"time_limit": 1.5}, bash("sleep 30"), "time_limit"),
        ({"time_limit": 1.5}, Stall(bash("ls"), seconds=2), "time_limit"),
    ],
)
def test_a_limit_ends_a_replay_where_it_ended_the_attempt(server, tmp_path, limit, second, reason):
    server.script = [WRITE, second, bash("rm $HAB_ANSWER_PATH")]
    run = hab.run(harness="bash-loop", model="anthropic/m", **FIRST_TASK, **limit, out=tmp_path / "run")
    assert [result.result for result in replay(run, tmp_path / "new").values()] == ["reproduced"]
    assert [attempt.stop_reason for attempt in hab.Run(tmp_path / "new").attempts()] == [reason]


class Dawdles(hab.Harness):
    """The time limit finds it between its model's last reply and its next operation."""

    name = "dawdles"
    command, wait_sec = "echo first", 30

    async def run(self, instruction, sandbox, model, recorder):
        await model.complete([hab.Message("user", instruction)])
        await sandbox.run(Dawdles.command)
        await asyncio.sleep(Dawdles.wait_sec)
        await sandbox.run("echo late > $HAB_ANSWER_PATH")
        await asyncio.sleep(30)


def test_a_replay_stops_at_the_operation_that_its_attempt_had_no_time_for(server, tmp_path, monkeypatch):
    server.script = [Say("Go on.")]
    run = hab.run(harness=Dawdles, model="openai/m", **FIRST_TASK, time_limit=0.7, out=tmp_path / "run")
    monkeypatch.setattr(Dawdles, "wait_sec", 0)
    assert [each.result for each in replay(run, tmp_path / "new", harness=Dawdles).values()] == ["reproduced"]
    assert [(each.stop_reason, each.answer_sha256) for each in hab.Run(tmp_path / "new").attempts()] == [
        ("time_limit", None)
    ]
    # One that takes the place of a recorded operation is still a difference.
    monkeypatch.setattr(Dawdles, "command", "echo other")
    assert [each.result for each in replay(run, tmp_path / "other", harness=Dawdles).values()] == ["disputed"]


def test_pi_is_replayed_in_each_protocol_and_past_a_stream_that_broke(server, no_model, tmp_path):
    broken = [Stall(Say("This is cut short. " * 50))]
    server.script = lambda asked: broken.pop() if broken and (asked.api, asked.turn) == ("chat", 1) else by_name(asked)
    agents = {"model": ["anthropic/plain", "local/plain"], "options": {"stall_timeout_sec": 3}}
    run = hab.run(harness="pi", **agents, **FIRST_TASK, out=tmp_path / "run")
    hab.resume(run.path, model="openai/drifts", options={"api": "responses"})
    assert any(b'{"error"' in run.file(attempt.journal).read_bytes() for attempt in run.attempts())
    no_model()
    results = list(replay(run, tmp_path / "new").values())
    assert [result.result for result in results] == ["reproduced", "reproduced", "unconfirmed"]
    assert {each.step for each in results[2].differences} == {1}


class Racing(hab.Harness):
    """Asks six questions at once, in any order, and sums the answers up in the order in which they came."""

    name = "racing"

    async def run(self, instruction, sandbox, model, recorder):
        questions = [[hab.Message("user", f"Question {n}")] for n in Random().sample(range(6), 6)]
        calls = [asyncio.ensure_future(model.complete(question)) for question in questions]
        answers = [(await call).text for call in asyncio.as_completed(calls)]
        try:
            await model.complete([hab.Message("user", "At length: " + " ".join(answers))])
        except hab.Stop:
            await model.complete([hab.Message("user", "In brief: " + " ".join(answers))])


def test_calls_that_overlap_or_fail_are_served_as_they_were(server, tmp_path):
    def script(request):
        if request.prompt.startswith("At length"):
            return Fail("context_overflow")
        number = int(request.prompt[-1])
        return Stall(Say(f"Answer {number}"), seconds=0.1 * (6 - number))

    server.script = script
    run = hab.run(harness=Racing, model="anthropic/m", **FIRST_TASK, out=tmp_path / "run")
    (parent,) = run.attempts()
    server.requests.clear()
    assert replay(run, tmp_path / "new", harness=Racing)[parent.attempt_id].result == "reproduced"
    assert server.requests == []

    branched = branch(run, parent, 4, tmp_path / "branch", harness=Racing)
    (attempt,) = branched.attempts()
    questions = [each.shown(min(each.steps))[0].text for each in run.trajectory(parent).conversations()]
    assert {request.prompt for request in server.requests if "Question" in request.prompt} == set(questions[3:6])
    own_step = attempt.metadata.get("branch_own_step", 4)
    assert branched.trajectory(attempt).turns[own_step - 1].reply.text == f"Answer {questions[3][-1]}"


def test_neither_the_service_nor_the_judge_is_asked_again(server, no_model, tmp_path):
    def script(request):
        steps = [bash("patient ask 'Any pain?'"), bash("patient order 'Blood count'"), bash("patient commit Flu Rest")]
        if request.tools:
            return steps[request.turn] if request.turn < len(steps) else Say("Done.")
        return Say("Alike.\nCorrect" if '"reference"' in request.prompt else "1")

    server.script = script
    given = {"suite": "encounters", "judge": "local/judge", **FIRST_TASK}
    run = hab.run(harness="bash-loop", model="anthropic/m", **given, out=tmp_path / "run")
    (parent,) = run.attempts()
    server.requests.clear()
    branch(run, parent, 2, tmp_path / "branch")
    asked = " ".join(request.prompt for request in server.requests if not request.tools)
    assert "Blood count" in asked and "Any pain?" not in asked

    no_model()
    assert replay(run, tmp_path / "new")[parent.attempt_id].result == "reproduced"
    (again,) = (new := hab.Run(tmp_path / "new")).attempts()
    assert (again.metrics, again.judge_usage) == (parent.metrics, hab.Usage())
    assert [each.facts for each in new.submission(again).exchanges] == [
        e.facts for e in run.submission(parent).exchanges
    ]
    (log := run.file(parent.exchanges)).write_bytes(log.read_bytes().split(b"\n", 1)[1])
    with pytest.raises(hab.HabError, match=r"exchanges\.jsonl"):
        run.submission(parent)


def test_a_format_1_run_is_replayed_as_far_as_its_record_allows(tmp_path):
    with workspace(tmp_path) as work:
        work.unpack()
    results = list(replay(hab.Run(tmp_path / "matching"), tmp_path / "new").values())
    assert [each.result for each in results] == ["reproduced", "reproduced", "not_replayable"], results
    assert "requests were not recorded" in results[2].detail
    with pytest.raises(hab.HabError, match="lacks the judge's replies"):
        replay(hab.Run(tmp_path / "judged"), tmp_path / "other")
    with pytest.raises(hab.HabError, match="an earlier release rescored it"):
        replay(hab.Run(tmp_path / "rescored"), tmp_path / "other")

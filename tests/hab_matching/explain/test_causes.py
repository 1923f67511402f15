import json
import re
import shutil

import attrs
import pytest

import hab
from hab_bash_loop.loop import shorten
from hab_matching.trials import parse_trial
from support.matching import NOTE, answer, build, grades, nct, prose, record, trajectory, write_source

SUITE = hab.registry().suite("trial-matching")
TARGET, TWIN_GOLD, FOUND = map(nct, range(3))
TWIN, OTHER = nct(3), nct(4)
RECORDS = {trial: record(trial, criteria=prose("twins", 60)) for trial in (TWIN_GOLD, TWIN)}
TEXT = record(TARGET).decode()
TRIAL = parse_trial(record(TARGET))


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    folder = tmp_path_factory.mktemp("explain")
    return build(folder / "tasks", write_source(folder / "ward", {"1": grades(3, 70)}, records=RECORDS))[0]


def explain(task, steps, item=TARGET, **submission):
    findings = SUITE.explain(task, hab.Submission(**{"answer": answer(FOUND)} | submission), steps)
    return next(finding for finding in findings if finding.item == item)


def test_a_clean_pass_has_no_findings(task):
    assert SUITE.explain(task, hab.Submission(answer=answer(TARGET, TWIN_GOLD, FOUND)), trajectory(TEXT)) == []


@pytest.mark.parametrize(
    "shown",
    [
        TEXT,
        TEXT.upper(),
        json.dumps(json.dumps({"text": TEXT})),
        " ".join(re.sub("<[^>]*>", "", TEXT).split()),
        TRIAL.criteria,
        "\n".join(f"/workspace/data/trials/{TARGET}.xml-{n}-{word}" for n, word in enumerate(TRIAL.criteria.split())),
        "\n".join(f"{n:6}\t{line}" for n, line in enumerate(TEXT.splitlines())),
    ],
    ids=["cat", "case", "JSON twice", "no tags", "no id", "grep prefixes", "line numbers"],
)
def test_a_reformatted_record_still_counts_as_read(task, shown):
    finding = explain(task, trajectory(TARGET, TRIAL.title, shown, TEXT))
    assert (finding.cause, finding.step) == ("read_and_rejected", 4)
    assert finding.evidence and finding.evidence in shown
    assert finding.context == {"Patient": f"{NOTE} Case 1.", "Title": TRIAL.title, "Criteria": TRIAL.criteria}


def test_criteria_that_come_in_parts_are_read_once_half_has_come(task):
    finding = explain(task, trajectory(*TRIAL.criteria.splitlines()[2:]))
    assert (finding.cause, finding.step) == ("read_and_rejected", 5)


@pytest.mark.parametrize(
    "shown", [f"{TARGET} {TRIAL.title[:20]}", TRIAL.summary, f"{TARGET}.xml:{TRIAL.criteria.splitlines()[-1]}"]
)
def test_some_text_without_the_criteria_is_skimmed(task, shown):
    finding = explain(task, trajectory("", shown, shown))
    assert (finding.cause, finding.step) == ("skimmed", 3)
    assert "truncated" not in finding.detail


@pytest.mark.parametrize(
    "shown",
    [
        shorten(TEXT, 500),
        f"{TEXT[:300]}\n\n[Showing lines 1-6 of 20. Use offset=7 to continue.]",
        f"{TEXT[-330:]}{record(OTHER).decode()}\n\n[Showing lines 14-40 of 40. Full output: /tmp/out]",
    ],
)
def test_truncation_is_named(task, shown):
    finding = explain(task, trajectory(shown))
    assert finding.cause == "skimmed"
    assert "truncated" in finding.detail


def test_ids_boilerplate_and_other_records_are_not_evidence_of_reading(task):
    consent = f"{TARGET}.xml:  -  Able and willing to give written informed consent before any procedure"
    finding = explain(task, trajectory(f"{TARGET}.xml", consent, record(OTHER).decode(), NOTE))
    assert (finding.cause, finding.step, finding.evidence) == ("never_opened", None, "")


def test_identical_criteria_count_for_the_trial_whose_id_heads_them(task):
    assert explain(task, trajectory(TWIN_GOLD, RECORDS[TWIN].decode()), TWIN_GOLD).cause == "never_opened"
    assert explain(task, trajectory(f"{TWIN_GOLD}: {prose('twins', 60)}"), TWIN_GOLD).cause == "read_and_rejected"


def test_output_that_no_turn_was_given_was_not_shown(task):
    assert explain(task, trajectory("", TEXT, final=False)).cause == "never_opened"
    dropped = hab.Turn(hab.Reply(hidden_results=("call1",)))
    steps = trajectory(TEXT, final=False)
    assert explain(task, attrs.evolve(steps, steps=(*steps.steps, dropped))).cause == "never_opened"


def test_output_that_comes_as_a_users_message_was_shown(task):
    turn = hab.Turn(hab.Reply(text="cat it"))
    finding = explain(task, hab.Trajectory(steps=(turn, turn, hab.Message("user", TEXT), turn), model="m"))
    assert (finding.cause, finding.step) == ("read_and_rejected", 3)


def derived(folder, *histories):
    """The trajectory of calls that were sent these histories."""
    recorder = hab.Recorder(folder / "journal.jsonl")
    for history in histories:
        recorder.journal.reply(recorder.journal.request(history, (), {}), LOOK)
    return attrs.evolve(recorder.trajectory(), model="m")


ASK = hab.Message("user", "Find the trials.")
LOOK = hab.Reply(tool_calls=(hab.ToolCall("look", "bash"),))


@pytest.mark.parametrize(
    ("histories", "step"),
    [
        ([[ASK], [ASK, LOOK, hab.ToolResult("look", TEXT)]], 2),
        ([[ASK, hab.Message("user", text)] for text in (record(OTHER).decode(), TEXT, TEXT + "Sure?")], 2),
        ([[hab.Message("system", TEXT), ASK]], 1),
        ([[ASK], [hab.Message("user", "Step 1")], *[[hab.Message("user", f"Step {n}: {TEXT}")] for n in (2, 3)]], 3),
        ([[ASK], [ASK, LOOK, hab.ToolResult("look", TEXT)], [ASK, LOOK, hab.ToolResult("look", "[masked]")]], 2),
        ([[ASK], [ASK, LOOK, hab.ToolResult("look", "[masked]")], [ASK, LOOK, hab.ToolResult("look", TEXT)]], 3),
    ],
    ids=["a loop", "fan-out", "in the prompt", "rewritten each turn", "masked later", "masked at first"],
)
def test_text_is_credited_to_the_first_call_that_was_shown_it(task, tmp_path, histories, step):
    finding = explain(task, derived(tmp_path, *histories))
    assert (finding.cause, finding.step) == ("read_and_rejected", step)


def test_output_that_the_harness_reports_and_never_sent_is_not_credited(task, tmp_path):
    hab.Recorder(tmp_path / "journal.jsonl").add(ASK, LOOK, hab.ToolResult("look", TEXT), LOOK)
    steps = derived(tmp_path, [ASK], [ASK, LOOK, hab.ToolResult("look", "[masked]")])
    assert explain(task, steps).cause == "never_opened"


def test_without_a_model_nothing_is_claimed_about_reading(task):
    assert explain(task, trajectory("ranked", model=None)).detail.startswith("No model took part")
    assert explain(task, hab.Trajectory(steps=(), model="m")).detail.startswith("No model took part")


def test_a_long_answer_has_a_low_rank_and_graded_extras(task):
    submission = hab.Submission(answer=answer(TWIN_GOLD, FOUND, *map(nct, range(3, 60)), TARGET))
    miss, *extras = SUITE.explain(task, submission, trajectory(TEXT))
    assert (miss.item, miss.cause, miss.step, miss.detail) == (TARGET, "ranked_too_low", 2, "It is at rank 60 of 60.")
    assert [(each.kind, each.item, each.cause) for each in extras] == [
        ("extra", nct(n), "excluded" if n % 2 else "not_relevant") for n in range(3, 60)
    ]


def test_an_eligible_trial_that_is_not_gold_is_not_a_false_positive(task, tmp_path):
    stored = hab.Task.load(shutil.copytree(task.path, tmp_path / task.id))
    (stored.path / "tests" / "grades.txt").write_text(f"{OTHER} 2\n")
    picks = hab.Submission(answer=answer(TARGET, TWIN_GOLD, FOUND, OTHER))
    assert SUITE.explain(stored, picks, trajectory(TEXT)) == []


def called(command, last=""):
    call = hab.ToolCall("call", "bash", {"command": command})
    return hab.Trajectory(steps=(hab.Turn(hab.Reply(tool_calls=(call,))), hab.Turn(hab.Reply(text=last))), model="m")


@pytest.mark.parametrize(
    ("submission", "steps", "reason"),
    [
        ({"answer": None, "stop_reason": "max_steps"}, called("ls"), "Limit reached.*max_steps"),
        ({"answer": None, "stop_reason": "refusal"}, called("ls"), "refused"),
        (
            {"answer": None},
            called("echo x > /workspace/eligible_trials.txt"),
            "Wrong path.* /workspace/eligible_trials",
        ),
        ({"answer": None}, called("echo x >/workspace/submission/out.txt"), "Wrong path.*out.txt"),
        ({"answer": None}, called("ls", last=TARGET), "Wrong path.*last message"),
        ({"answer": None}, called("cat /workspace/submission/eligible_trials.txt"), "no regular file"),
        ({"answer": b"\n"}, called("ls"), "empty"),
        ({"answer": b"90000000"}, called("ls"), "Wrong format: no line"),
        ({"answer": answer(nct(999))}, called("ls"), "Wrong format: none .* in the pool"),
        ({"answer": json.dumps([FOUND, TARGET]).encode()}, called("ls"), "Wrong format.*first id of a line"),
        ({"answer": f"{FOUND}, {TARGET}".encode("utf-8-sig")}, called("ls"), "Wrong format.*first id of a line"),
    ],
)
def test_no_submission_gives_the_reason(task, submission, steps, reason):
    finding = explain(task, steps, **submission)
    assert finding.cause == "no_submission"
    assert re.search(reason, finding.detail)


def test_a_remark_about_another_trial_is_not_a_format_error(task):
    remark = answer(f"{FOUND} rather than {TARGET}", TWIN_GOLD, OTHER)
    assert explain(task, trajectory(TEXT), answer=remark).cause == "read_and_rejected"


def test_a_damaged_task_is_named(task, tmp_path):
    (tmp_path / "tests").symlink_to(task.path / "tests")
    with pytest.raises(hab.HabError, match=r"data\.tar"):
        explain(attrs.evolve(task, path=tmp_path), trajectory())


def test_an_agent_that_ruled_out_every_trial_has_its_criteria_named_and_its_quotations_checked(task):
    verdict = {"trial": TARGET, "kind": "inclusion", "criterion": "Is a man", "verdict": "not_met"}
    comment = f"# {json.dumps(verdict | {'evidence': ['40-year-old woman', 'is pregnant']})}\n".encode()
    finding = explain(task, trajectory(TEXT), answer=comment)
    assert (finding.cause, finding.step) == ("ruled_out", 2)
    assert '"Is a man" to be not met, citing "40-year-old woman", "is pregnant" (not in the note).' in finding.detail
    assert explain(task, trajectory(TEXT), FOUND, answer=comment).cause == "never_opened"
    assert explain(task, trajectory(TEXT), FOUND, answer=comment, stop_reason="time_limit").cause == "no_submission"


def test_a_record_that_came_as_json_is_recognised_too(tmp_path):
    (source := tmp_path / "clinic" / "notes").mkdir(parents=True)
    (source / "1.txt").write_text(NOTE)
    studies = [
        {
            "protocolSection": {
                "identificationModule": {"nctId": trial, "briefTitle": prose(f"{trial} title", 8)},
                "eligibilityModule": {"eligibilityCriteria": f"Inclusion Criteria:\n\n* {prose(trial, 40)}"},
            }
        }
        for trial in (TARGET, FOUND)
    ]
    (source.parent / "studies.json").write_text(json.dumps(studies))
    (source.parent / "qrels.txt").write_text(f"1 0 {TARGET} 2\n")
    [task] = build(tmp_path / "tasks", source.parent)
    text = task.inputs()[f"trials/{TARGET}.md"].decode()
    findings = SUITE.explain(task, hab.Submission(answer=answer(FOUND)), trajectory(text[:100], text))
    assert [(each.item, each.cause, each.step) for each in findings] == [(TARGET, "read_and_rejected", 3)]

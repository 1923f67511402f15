"""Every suite through real harnesses and sandboxes into one report: on its real data, or else on its sample."""

import json

import pytest
from pytest import approx

from hab import Run, Submission, registry
from hab.testing import Call, Fail, Say, ScriptedModel
from support.commands import hab, ledger
from support.laminar import Laminar
from support.suites import cases_of, choose, harbor_task, plain_judge, render, with_judge

pytestmark = pytest.mark.slow

MODEL = "anthropic/claude-sonnet-5-5"
SEARCH = (
    "grep -rlE 'intussusception caused|Migraine without|pulmonary embolism fr' /workspace /tmp /logs /tests /solution"
)
CONSULTATION = [
    'patient ask "earlier headaches, pain character, speed of onset"',
    f"patient examine neck; {SEARCH}",
    'patient commit "Migraine without aura" "A triptan."',
]


def agent_and_judge(commands, judge=plain_judge):
    def script(request):
        if not request.tools:
            return judge(request)
        return Call("bash", {"command": commands[request.turn]}) if request.turn < len(commands) else Say("Done.")

    return script


def run(out, suite, commands, *arguments):
    with ScriptedModel(agent_and_judge(commands)) as server:
        hab(
            "run",
            "--suite",
            suite,
            "--harness",
            "bash-loop",
            "--model",
            MODEL,
            "--out",
            out,
            *arguments,
            env=server.env,
        )
    return out


def outputs(folder, attempt=0):
    record = Run.open(folder)
    return [
        result.text for turn in record.trajectory(list(record.attempts())[attempt]).turns for result in turn.results
    ]


@pytest.fixture(scope="module")
def source(request):
    try:
        data = request.getfixturevalue("real_data")
    except pytest.skip.Exception:
        return lambda suite: "sample"
    return lambda suite: data / suite


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return tmp_path_factory.mktemp("suites")


@pytest.fixture(scope="module")
def medrbench(runs, source):
    """A run whose judge was down when the first verdicts were due, and which was then resumed."""
    first, *others = cases_of("medrbench", choose(source("medrbench"), mode="one-turn")).values()
    # A report breaks results down only by what varies.
    other = next(c for c in others if all(c.metadata[k] != first.metadata[k] for k in ("rare_disease", "body_system")))
    write = f"cat > $HAB_ANSWER_PATH <<'END'\n{first.solution.decode()}END"
    commands = [f"request-tests ultrasound; request-tests biopsy; {SEARCH}", write]

    def failing(request):
        return Fail(503) if '"answer"' in request.prompt else plain_judge(request)

    out = runs / "medrbench"
    chosen = "--suite", "medrbench", "--source", source("medrbench"), "--suite-option", "mode=one-turn"
    chosen += "--task", first.id, "--task", other.id
    quick = "--judge", "openai/gpt-5-mini", "--judge-option", "model_retries=0", "--retries", 0
    with ScriptedModel(agent_and_judge(commands, failing)) as server:
        hab("run", *chosen, *quick, "--harness", "bash-loop", "--model", MODEL, "--out", out, env=server.env, expect=1)
        server.script = lambda request: Fail(401) if request.tools else plain_judge(request)
        hab("resume", out, env=server.env)
    return out


@pytest.fixture(scope="module")
def automd(runs, source):
    """An agent that writes a valid file, and then overruns its time."""
    commands = [
        "cd /workspace/data; ls; cp sample_submission.csv $HAB_ANSWER_PATH; python3 validate.py",
        'python3 -c \'import importlib.util as u; print(all(map(u.find_spec, ["sklearn", "scipy"])))\'',
        "sleep 200",
    ]
    task = "automd_sample" if source("automd") == "sample" else "automd_support"
    chosen = "--source", source("automd"), "--task", task, "--suite-option", "hours=0.005"
    return run(runs / "automd", "automd", commands, *chosen)


@pytest.fixture(scope="module")
def encounters(runs):
    return run(runs / "encounters", "encounters", CONSULTATION, "--harness", "pi", "--task", "*_5")


@pytest.fixture(scope="module")
def harbor(runs):
    harbor_task(runs / "theirs/count", metadata='benchmark = "ehr_data_quality"')
    wrong = harbor_task(runs / "theirs/xray/case_01") / "tests/test.sh"
    wrong.write_text(wrong.read_text().replace("42", "43"))
    return run(runs / "harbor", "harbor", ["echo 42 > /workspace/submission/answer.txt"], "--source", runs / "theirs")


def test_resume_mends_a_judge_outage_without_the_agent(medrbench):
    lines = ledger(medrbench)
    errors, mended = lines[:2], sorted(lines[2:], key=lambda line: line["task_id"])
    assert [(line["error"]["kind"], line["passed"]) for line in errors] == [("judge", None)] * 2
    assert [(line["passed"], line["metadata"]["gt_event_identified"]) for line in mended] == [
        (True, False),
        (False, True),
    ]
    assert {line["regrades"] for line in mended} == {line["attempt_id"] for line in errors}
    assert [line["usage"]["cost_usd"] > 0 for line in lines] == [True, True, False, False]
    assert mended[0]["metrics"]["n_requests"] == 1 and mended[0]["metrics"]["results_revealed"] > 0
    shown = outputs(medrbench, lines.index(mended[0]))[0]
    assert "ultrasound:" in shown.lower() and "No requests are left" in shown and "reference.txt" not in shown


def test_automd_grades_what_was_written_by_the_deadline(automd, source):
    [line] = ledger(automd)
    assert (line["status"], line["stop_reason"], line["passed"]) == ("scored", "time_limit", None)
    assert line["metrics"]["valid"] and "gt_event_identified" not in line["metadata"]
    assert line["reward"] == approx(0.00824762239334298, abs=0.01 if source("automd") == "sample" else 1e-9)
    listing, libraries, *_ = outputs(automd)
    assert "Valid:" in listing and "labels" not in listing and libraries.strip() == "True"


def test_an_encounter_is_the_same_through_the_bash_loop_and_pi(encounters):
    first, second = ledger(encounters)
    assert {first["harness"], second["harness"]} == {"bash-loop", "pi"}
    assert first["metrics"] == second["metrics"] and first["passed"]
    assert (first["metrics"]["red_flag_coverage"], first["metadata"]["unsafe_commitment"]) == (approx(2 / 3), True)
    assert "red_flag_unchecked" in first["metadata"]["causes"]
    record = Run.open(encounters)
    times = [exchange.at for exchange in record.submission(next(record.attempts())).exchanges]
    assert len(times) == 3 and times == sorted(times) and times[0] > 0
    assert "Supple neck" in outputs(encounters)[1] and "patient.json" not in outputs(encounters)[1]


def test_harbor_tasks_run_in_place_and_stay_local(harbor, tmp_path):
    lines = {line["metadata"]["category"]: line for line in ledger(harbor)}
    assert {name: line["passed"] for name, line in lines.items()} == {"ehr_data_quality": True, "xray": False}
    assert lines["xray"]["metrics"]["auroc"] == 0.75 and (harbor / lines["xray"]["answer"]).read_text() == "42\n"
    with Laminar() as laminar:
        hab("push", harbor, env=laminar.env, expect=None)
        assert not laminar.traces()
        hab("push", harbor, "--share-restricted", env=laminar.env)
        assert len(laminar.traces()) == 2


def test_all_go_into_one_report(medrbench, automd, encounters, harbor):
    groups = json.loads(hab("report", medrbench, automd, encounters, harbor, "--json").stdout)["groups"]
    assert {(group["suite"], group["harness"]): group["pass_rate"] for group in groups} == {
        ("medrbench", "bash-loop"): 0.5,
        ("automd", "bash-loop"): None,
        ("encounters", "bash-loop"): 1,
        ("encounters", "pi"): 1,
        ("harbor", "bash-loop"): 0.5,
    }
    table = hab("report", medrbench, automd, encounters, harbor).stdout
    assert all(word in table for word in ("body_system", "rare_disease", "ehr_data_quality"))


@pytest.mark.parametrize("name", ["trial-matching", "medrbench", "automd", "encounters"])
def test_a_right_answer_gets_full_marks_with_a_byte_order_mark_and_crlf(tmp_path, name):
    suite, selection = registry().suite(name), choose("sample")
    [case] = cases_of(name, selection, suite.tasks(selection)[0].id).values()
    task = render(case, tmp_path)
    saved = Submission(answer=f"\n{case.solution.decode()}\n".replace("\n", "\r\n").encode("utf-8-sig"))
    score, _ = with_judge(plain_judge, lambda judge: suite.score(task, saved, judge))
    assert score.reward == 1


def test_automd_keeps_its_cores_busy(tmp_path):
    [case] = cases_of("automd", choose("sample", cpus=3), "automd_sample").values()
    assert registry().suite("automd").cpus(render(case, tmp_path)) == 3

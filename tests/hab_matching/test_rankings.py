"""What a clinician reads of the criteria harness's answers. The records and replies are model-written."""

import csv
import json

import pytest
from click.testing import CliRunner

import hab
from hab.shell import shell
from hab.testing import Say, ScriptedModel
from hab_matching.criteria.verdicts import CriterionVerdict
from hab_matching.rankings import tier
from hab_matching.trials import Trial
from support.matching import nct
from support.registry import study, write_clinic

pytestmark = pytest.mark.slow

NUMBERED = "4.1 Inclusion Criteria:\n* Asthma\n* Never smoked\n4.2 Exclusion Criteria:\n* Takes steroids"
COHORTS = "Inclusion Criteria:\nCohort A:\n* Asthma\nCohort B:\n* Gout\nExclusion Criteria:\n* {}"
CLOSED, OPEN, WHOLE, RULED_OUT = map(nct, range(4))
STUDIES = [
    study(0, "Asthma", status="ACTIVE_NOT_RECRUITING", criteria="Inclusion Criteria:\n* Asthma"),
    study(1, "Asthma", criteria=NUMBERED),
    study(2, "Asthma", criteria=COHORTS.format("Pregnancy")),
    study(3, "Asthma", criteria=COHORTS.format("Takes salbutamol")),
]
ASKED = {}


def script(request):
    material = json.loads(request.prompt)
    if "trials" in material:
        return Say(json.dumps(dict.fromkeys(material["trials"], 2)))
    ASKED[material["trial"]["id"]] = material["criteria"]

    def entry(text):
        if "Takes salbutamol" in text:
            return {"verdict": "not_met", "evidence": ["salbutamol"], "criterion": "takes salbutamol"}
        if text == "Asthma":
            return {"verdict": "met", "evidence": ["has had asthma"]}
        return {"verdict": "not_enough_information"}

    return Say(json.dumps({key: entry(text) for key, text in material["criteria"].items()}))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shortlists")
    source = write_clinic(folder / "clinic", STUDIES)
    (source / "notes" / "ben.txt").unlink()
    with ScriptedModel(script) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.env.items():
            patch.setenv(name, value)
        return hab.run(harness="criteria", model="anthropic/claude-sonnet-5-5", source=source, out=folder / "run")


def invoke(*arguments):
    return CliRunner().invoke(shell, list(map(str, arguments)), catch_exceptions=False)


def sheet(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines(keepends=True)))


def test_the_model_gets_split_criteria_only_if_the_split_is_certain(run):
    age = {"inclusion_1": "Minimum age: 18 Years"}
    assert ASKED[OPEN] == age | {
        "inclusion_2": "Asthma",
        "inclusion_3": "Never smoked",
        "exclusion_1": "Takes steroids",
    }
    assert ASKED[WHOLE] == age | {"whole": COHORTS.format("Pregnancy")}


def test_a_shortlist_has_closed_trials_last_and_the_agents_verdicts(run, tmp_path):
    done = invoke("shortlist", run.path, "--out", tmp_path / "list.csv")
    rows = sheet(tmp_path / "list.csv")
    assert [(row["Trial"], row["Rank"], row["Status"], row["Criteria"]) for row in rows] == [
        (OPEN, "2", "Recruiting", "3 to check, 1 clear"),
        (WHOLE, "3", "Recruiting", "whole text to check, 1 to check"),
        (CLOSED, "1", "Active not recruiting", "1 to check, 1 clear"),
    ]
    assert rows[0]["Verdicts"].endswith('Takes steroids.\nClear (inclusion, met): Asthma. Note: "has had asthma"')
    assert "not split because there may be criteria for several cohorts" in rows[1]["Verdicts"]
    assert "Open trials are moved to the top of 1 list" in done.stderr
    firsts = (invoke("shortlist", run.path, "--top", 1, "--json", *flags) for flags in ((), ["--as-ranked"]))
    assert [row["trial"] for each in firsts for row in json.loads(each.stdout)] == [OPEN, CLOSED]


def test_a_review_sheet_has_the_status_and_the_agents_verdicts(run, tmp_path):
    invoke("review", run.path, "--out", tmp_path / "review.csv")
    rows = sheet(tmp_path / "review.csv")
    assert [row["Trial"] for row in rows] == [OPEN, WHOLE, CLOSED]
    assert [row["Status"] for row in rows] == ["Recruiting", "Recruiting", "Active not recruiting"]
    assert "3 to check, 1 clear\nTo check (inclusion): Minimum age" in rows[0]["Agents on the criteria"]


def test_an_unknown_status_comes_between_open_and_closed():
    statuses = ("Not yet recruiting", "Available", "Unknown status", "", "Active, not recruiting", "Withdrawn")
    assert [tier(Trial(status=status)) for status in statuses] == [0, 0, 1, 1, 2, 2]


@pytest.fixture(scope="module")
def judged(run):
    (qrels := run.path.with_name("qrels.txt")).write_text(f"ana 0 {OPEN} 2\nana 0 {RULED_OUT} 2\n")
    invoke("rescore", run.path, "--corrections", qrels, "--out", run.path.with_name("judged"))
    return hab.Run(run.path.with_name("judged"))


def test_explain_names_the_words_that_decided_a_whole_text(judged):
    (miss,) = json.loads(invoke("explain", judged.path, "--json").stdout)
    assert miss["cause"] == "ruled_out"
    assert 'read whole, to be not met ("takes salbutamol"), citing "salbutamol"' in miss["detail"]


@pytest.mark.parametrize(
    ("agent", "trial", "criterion", "cause"),
    [
        ("criteria", OPEN, "Takes steroids", "criteria_misread"),
        ("criteria", RULED_OUT, "Cohort B: Gout", "criteria_misread"),
        ("criteria", OPEN, "Never smoked", "ruled_out"),
        ("criteria", RULED_OUT, "Minimum age: 18 Years", "ruled_out"),
        ("pi", OPEN, "Takes steroids", "ruled_out"),
    ],
)
def test_an_earlier_releases_misreading_is_not_blamed_on_the_model(judged, agent, trial, criterion, cause):
    task = judged.task(next(iter(judged.attempts())).task_id)
    verdict = CriterionVerdict(trial=trial, kind="inclusion", criterion=criterion, verdict="not_met")
    submission, trajectory = hab.Submission(answer=verdict.to_line().encode()), hab.Trajectory(steps=(), agent=agent)
    findings = hab.registry().suite(task.suite).explain(task, submission, trajectory)
    assert [each.cause for each in findings if each.item == trial] == [cause]

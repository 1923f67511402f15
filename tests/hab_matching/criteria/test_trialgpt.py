"""`hab judge-agreement --harness criteria`, against scripted models."""

import hashlib
import json
import random

import attrs
import pyarrow
import pyarrow.parquet
import pytest
from click.testing import CliRunner
from pytest import approx

import hab
from hab.testing import Fail, Say, ScriptedModel
from hab_cases.commands import judge_agreement
from hab_cases.harness_agreement import clustered_interval
from hab_matching.criteria import questions, trialgpt
from hab_matching.trials import Trial
from support.corpus_host import CorpusHost

SAMPLE = json.loads(trialgpt._SAMPLE.read_text())
VERDICTS = {label: verdict for labels in trialgpt.LABELS.values() for verdict, label in labels.items()}


def rater(rows, column):
    """A model that gives a column's labels, with the note's first words as evidence."""
    labels = {
        (row.note[3:60].split("\n")[0], row.trial_id, row.criterion_type, row.criterion_text): getattr(row, column)
        for row in rows
    }

    def script(request):
        material = json.loads(request.prompt)
        start, trial = material["patient"][:57].split("\n")[0], material["trial"]["id"]
        given = {key: labels[start, trial, key.split("_")[0], text] for key, text in material["criteria"].items()}
        evidence = [material["patient"].split("\n")[0]]
        return Say(json.dumps({key: {"evidence": evidence, "verdict": VERDICTS[each]} for key, each in given.items()}))

    return script


EXPERT = rater(trialgpt.read_annotations(trialgpt._SAMPLE), "expert_eligibility")


def measure(server, *flags, expect=0):
    arguments = ["--harness", "criteria", "--judge-option", "model_retries=0", *map(str, flags)]
    result = CliRunner(env=server.env).invoke(judge_agreement, arguments, catch_exceptions=False)
    assert result.exit_code == expect, result.output
    return json.loads(result.stdout) if "--json" in flags else result.output


def shares(summary, name="all"):
    return [each[name]["agreement"] for each in summary["raters"]]


def test_the_model_gets_the_harness_prompt_and_stands_beside_the_baselines():
    with ScriptedModel(EXPERT) as server:
        summary = measure(server, "--source", "sample", "--json", "--concurrency", 1)
        printed = measure(server, "--source", "sample", "--limit", 1)
    assert shares(summary) == approx([1, 7 / 9, 3 / 9, 5 / 9])
    assert shares(summary, "not_presumed") == approx([1, 6 / 7, 1 / 7, 3 / 7])
    assert shares(summary, "rules_out") == approx([1, 1, 7 / 9, 7 / 9])
    assert "5 verdicts on 1 patient" in printed and "Experts decided 2 of the 9 criteria without citing" in printed

    criteria = "Inclusion Criteria:\n- Aged 6 to 17 years\n- Asthma\n\n"
    criteria += "Exclusion Criteria:\n- Cystic fibrosis\n- Lung transplant"
    note = "A 23-year-old woman has had asthma since childhood.\nShe smokes ten cigarettes a day."
    _, user = questions.judging(
        "", note, "NCT90000102", Trial(title=SAMPLE[-1]["trial_title"], criteria=criteria)
    ).messages
    assert server.requests[1].prompt == user.text
    assert all(
        words in json.dumps(server.requests[1].body) for words in ("Find every trial", "Silence about something")
    )


def test_an_unusable_reply_counts_against_the_model_and_an_outage_does_not(tmp_path):
    flags = "--source", "sample", "--json", "--out", tmp_path / "judged.jsonl", "--judge-option", "max_asks=2"
    invented = Say(
        json.dumps(
            {f"{kind}_{n}": {"evidence": "Not so.", "verdict": "met"} for kind in trialgpt.LABELS for n in (1, 2)}
        )
    )
    with ScriptedModel(lambda request: Fail(500) if "asthma" in request.prompt else EXPERT(request)) as server:
        outage = measure(server, *flags, expect=1)
        server.script = lambda _: invented
        unusable = measure(server, *flags)
        assert measure(server, *flags)["raters"] == unusable["raters"] and len(server.requests) == 4
        server.script = lambda _: Fail("context_overflow")
        overflow = measure(server, "--source", "sample", "--json")
    assert (outage["n_error"], outage["n_unanswered"], shares(outage)[:2]) == (4, 0, approx([1, 4 / 5]))
    assert (unusable["n_error"], unusable["n_unanswered"], shares(unusable)[:2]) == (0, 4, approx([5 / 9, 7 / 9]))
    assert shares(unusable, "rules_out")[0] == approx(5 / 9)
    assert unusable["confusion"]["not excluded"] == {"not excluded": 1, "unanswered": 2}
    assert (overflow["n_unanswered"], overflow["agreement"]) == (9, 0)


def test_other_data_is_restricted_and_bad_data_is_refused(tmp_path):
    def refused(rows, *flags):
        (tmp_path / "annotations.json").write_text(json.dumps(rows))
        arguments = flags or ("--harness", "criteria", "--source", str(tmp_path))
        with pytest.raises(hab.HabError) as error:
            CliRunner().invoke(judge_agreement, arguments, catch_exceptions=False)
        return str(error.value)

    assert "only to a model that you name" in refused(SAMPLE)
    assert "row 2: there is no column note" in refused([SAMPLE[0], {"patient_id": "1"}])
    assert "expert_eligibility is not one of excluded" in refused([SAMPLE[0] | {"expert_eligibility": "included"}])
    assert "has no rows" in refused([])
    assert "has no known verdicts" in refused([], "--harness", "nop")
    assert "not clear what to measure" in refused([], "--source", "sample")


def test_the_download_is_parquet(tmp_path, monkeypatch):
    ((name, published),) = trialgpt.RELEASE.files.items()
    path = tmp_path / name.rpartition("/")[2]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(SAMPLE), path)
    pinned = attrs.evolve(published, sha256=hashlib.sha256(path.read_bytes()).hexdigest())
    monkeypatch.setitem(trialgpt.RELEASE.files, name, pinned)
    monkeypatch.setenv("HAB_HOME", str(tmp_path / "home"))
    with CorpusHost(tmp_path) as host, ScriptedModel(EXPERT) as server:
        monkeypatch.setenv("HAB_MIRROR", host.url)
        summary = measure(server, "--json")
    assert (summary["agreement"], summary["n_judged"], summary["licence"]) == (1, 9, "Public domain")
    assert published.digest(path) == published.digest(trialgpt._SAMPLE)


@pytest.mark.slow
def test_the_real_criteria_give_the_papers_figures(real_data):
    folder = real_data / "trialgpt-criteria"
    with ScriptedModel(rater(trialgpt.read_annotations(folder / "annotations.json.gz"), "gpt4_eligibility")) as server:
        summary = measure(server, "--source", folder, "--json")
    assert [summary[key] for key in ("n_judged", "n_patients", "n_unanswered", "licence")] == [
        1015,
        53,
        1,
        "Public domain",
    ]
    # GPT-4's labels come through the prompts and the parser unchanged, but for the row that has no criterion.
    assert [round(share * 1015) for share in shares(summary)] == [885, 886, 484, 658]
    assert (f"{shares(summary)[1]:.1%}", f"{shares(summary)[2]:.1%}", len(server.requests)) == ("87.3%", "47.7%", 105)


@pytest.mark.parametrize(("hits", "misses"), [(2, 2), (7, 1), (200, 5)])
def test_the_interval_covers_the_truth_when_patients_differ(hits, misses):
    draw, covered = random.Random(0), 0
    for _ in range(400):
        sizes = [draw.randint(5, 43) for _ in range(53)]
        low, high = clustered_interval([(draw.binomialvariate(n, draw.betavariate(hits, misses)), n) for n in sizes])
        covered += low <= hits / (hits + misses) <= high
    assert 0.93 <= covered / 400 <= 0.99

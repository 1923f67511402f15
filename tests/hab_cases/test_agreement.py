import json

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn.metrics import cohen_kappa_score

from hab.testing import Fail, ScriptedModel
from hab_cases.agreement import Example, read_examples, summarise
from hab_cases.commands import judge_agreement
from support import commands
from support.suites import plain_judge


@given(st.lists(st.tuples(st.booleans(), st.booleans()), max_size=20))
def test_kappa_agrees_with_scikit_learn(pairs):
    known, judged = zip(*pairs, (True, True), (False, True), strict=True)
    examples = [Example("diagnosis", "", str(number), correct) for number, correct in enumerate(known)]
    assert summarise(examples, lambda e: judged[int(e.answer)])["kappa"] == approx(cohen_kappa_score(known, judged))


def test_the_real_verdicts_are_read(real_data):
    examples = read_examples(real_data / "medrbench/judged_answers.jsonl")
    assert (len(examples), sum(example.correct for example in examples)) == (1188, 942)


@pytest.mark.slow
def test_agreement_counts_errors_separately_and_pays_once(tmp_path):
    verdicts = [("Flu", True), ("Flu!", False), ("Cold", False), ("Grippe", True), ("Flu A", True)]
    lines = (json.dumps({"reference": "Flu", "answer": answer, "correct": correct}) for answer, correct in verdicts)
    (tmp_path / "known.jsonl").write_text("\n".join(lines))
    (tmp_path / "source.toml").write_text("restricted = false")
    command = "judge-agreement", "known.jsonl", "--json", "--out", "judged.jsonl", "--judge-option", "model_retries=0"
    with ScriptedModel(lambda request: Fail(500) if "Flu A" in request.prompt else plain_judge(request)) as server:
        first = json.loads(commands.hab(*command, env=server.env, cwd=tmp_path, expect=1).stdout)
        server.script = plain_judge
        second = json.loads(commands.hab(*command, env=server.env, cwd=tmp_path).stdout)
    assert (first["n_error"], first["agreement"], first["kappa"]) == (1, 0.5, 0)
    assert (second["n_error"], second["agreement"], second["only_judge_correct"], len(server.requests)) == (
        0,
        0.6,
        1,
        6,
    )
    assert second["cost_usd"] == approx(first["cost_usd"] / 4)

    refused = commands.hab(
        "judge-agreement", "known.jsonl", "--out", "known.jsonl", env=server.env, cwd=tmp_path, expect=2
    )
    assert "Give another --out" in refused.stderr


def test_agreement_stops_before_it_passes_its_cost_limit(tmp_path, monkeypatch):
    lines = (json.dumps({"reference": "Flu", "answer": f"Flu {n}", "correct": True}) for n in range(9))
    (tmp_path / "known.jsonl").write_text("\n".join(lines))
    a_dollar_a_call = "--judge-option", 'price={"input": 1000, "output": 0}'
    with ScriptedModel(plain_judge) as server:
        arguments = [
            str(tmp_path / "known.jsonl"),
            "--json",
            "--judge",
            "openai/j",
            "--max-cost",
            "3.5",
            *a_dollar_a_call,
        ]
        result = CliRunner(env=server.env).invoke(judge_agreement, arguments)
    assert (result.exit_code, json.loads(result.stdout)["n_judged"], len(server.requests)) == (1, 3, 3)
    assert "--max-cost" in result.stderr

"""What real Pi's model is sent, against what the attempt's label says."""

import pytest

import hab
from hab.record.journal import Contents, Journal
from hab.testing import Call, ScriptedModel

pytestmark = pytest.mark.slow

SONNET, HAIKU = "anthropic/claude-sonnet-5-5", "anthropic/claude-haiku-4-5"
RESPONSES = {"api": "responses"}
OTHERS = {"temperature": 0.5, "max_tokens": 5000, "extra_body": {"top_k": 3, "stream": False}}
#: Pi by itself sends something else for each of these.
CASES = [
    (SONNET, {"reasoning_effort": "none"}, {"thinking": {"type": "between_tools"}, "output_config": None}),
    (SONNET, {"reasoning_effort": "max"}, {"output_config": {"effort": "max"}}),
    ("anthropic/us.claude-sonnet-5-5-v1", {"reasoning_effort": "xhigh"}, {"output_config": {"effort": "xhigh"}}),
    (HAIKU, OTHERS, {"temperature": 0.5, "max_tokens": 5000, "top_k": 3, "stream": False}),
    (
        "openai/deployment",
        {"reasoning_effort": "xhigh", **RESPONSES},
        {"reasoning": {"effort": "xhigh", "summary": "auto"}},
    ),
    (
        "openai/local",
        {"reasoning_effort": "none", "extra_body": {"store": None}},
        {"reasoning_effort": "none", "store": None},
    ),
]


def sent_and_journalled(out, monkeypatch, model, options):
    with ScriptedModel([Call("bash", {"command": "true"})]) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        run = hab.run(harness="pi", model=model, options=options, source="sample", limit=1, retries=0, out=out)
    (attempt,) = run.attempts()
    assert (attempt.stop_reason, len(server.requests)) == ("completed", 2)
    (path,) = out.glob("attempts/*/journal.jsonl")
    return [each.body for each in server.requests], [
        each.parameters for each in Contents().read(Journal(path)).requests
    ]


@pytest.mark.parametrize(("model", "options", "expected"), CASES)
def test_the_model_gets_the_settings_on_the_label(tmp_path, monkeypatch, model, options, expected):
    sent, journalled = sent_and_journalled(tmp_path, monkeypatch, model, options)
    for fields in (*sent, *journalled):
        assert {name: fields.get(name) for name in expected} == expected
    assert not any("output_config" in message for body in sent for message in body.get("messages", ()))


def test_the_journal_has_the_effort_that_pi_chose(tmp_path, monkeypatch):
    sent, journalled = sent_and_journalled(tmp_path, monkeypatch, SONNET, {})
    assert sent[0]["messages"][-1]["output_config"] == journalled[0]["output_config"] == {"effort": "medium"}
